// Packages written in Rust, such as polars, take their random bytes from bcryptprimitives.dll.
// Wine 8 lacks that library, so this stands in for it in the tests. No wheel holds it.
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* bytes, SIZE_T count) {
  return RtlGenRandom(bytes, (ULONG)count);
}

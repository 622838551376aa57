#include "common/shared_file.hpp"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>

int nnk::open_shared(const std::wstring& path, bool create) {
  const HANDLE file = CreateFileW(path.c_str(), GENERIC_READ | (create ? GENERIC_WRITE : 0),
                                  FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                                  create ? CREATE_NEW : OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) return -static_cast<int>(GetLastError());
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file), _O_NOINHERIT);
  if (descriptor >= 0) return descriptor;
  CloseHandle(file);
  return -ERROR_TOO_MANY_OPEN_FILES;
}
#endif

#include "simd/dispatch.hpp"

#include <stdexcept>
#include <string>

#if defined(NNK_X86)
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(_WIN32)
#include <windows.h>
#endif
#elif defined(NNK_NEON) && defined(__linux__)
#include <sys/auxv.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace nnk {

extern const Kernels kAvx512Kernels, kAvx2Kernels, kNeonKernels, kPortableKernels;
extern const DotKernels kAmxDots, kAvxVnniDots, kAvxVnniEvexDots, kI8mmDots;

namespace {

[[maybe_unused]] Kernels with_dots(Kernels table, const char* name, const DotKernels& dots) {
  table.name = name;
  table.dots = dots;
  return table;
}

#ifdef __APPLE__
// A feature that this version of macOS does not know is taken to be missing.
bool apple_has(const char* feature) {
  int has = 0;
  size_t size = sizeof has;
  return sysctlbyname(feature, &has, &size, nullptr, 0) == 0 && has;
}
#endif

#if defined(NNK_X86)
// Linux lets a process use the tile registers only if it asks, because they enlarge every signal's
// frame. Windows says whether it saves them, and no Mac has them.
bool system_allows_tiles() {
  [[maybe_unused]] constexpr int kTileData = 18;  // Their number among the processor's states.
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#elif defined(_WIN32)
  return GetEnabledXStateFeatures() >> kTileData & 1;
#else
  return false;
#endif
}

struct Registers {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// Not every compiler's runtime has a working __builtin_cpu_supports, so the processor is asked.
Registers cpuid(unsigned leaf, unsigned subleaf) {
  Registers answer;
  __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
  return answer;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Returns a bit for each kind of register that the system saves when it switches threads.
unsigned saved_registers() {
  unsigned low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool system_allows_avx512() {
#ifdef __APPLE__
  return apple_has("hw.optional.avx512f");  // macOS saves them only after a thread has used them.
#else
  constexpr unsigned kMasksAndWideVectors = 0xe0;
  return has_all(saved_registers(), kMasksAndWideVectors);
#endif
}

void add_wide_kernels(std::vector<const Kernels*>& found) {
  constexpr unsigned kVectors = 6, kAvxVnni = 1 << 4, kTilesAndInt8 = 3 << 24;
  const Registers basic = cpuid(1, 0), extended = cpuid(7, 0);
  if (!has_all(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT) ||
      !has_all(extended.ebx, bit_AVX2) || !has_all(saved_registers(), kVectors)) {
    return;
  }
  const bool avx512 =
      has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
      has_all(extended.ecx, bit_AVX512VNNI) && system_allows_avx512();
  if (avx512 && has_all(extended.edx, kTilesAndInt8) && system_allows_tiles()) {
    static const Kernels table = with_dots(kAvx512Kernels, "amx", kAmxDots);
    found.push_back(&table);
  }
  if (avx512) found.push_back(&kAvx512Kernels);
  const bool avx_vnni = has_all(cpuid(7, 1).eax, kAvxVnni);
  if (avx_vnni || avx512) {
    static const Kernels table =
        with_dots(kAvx2Kernels, "avxvnni", avx_vnni ? kAvxVnniDots : kAvxVnniEvexDots);
    found.push_back(&table);
  }
  found.push_back(&kAvx2Kernels);
}
#elif defined(NNK_NEON) && (defined(__linux__) || defined(__APPLE__))
void add_wide_kernels(std::vector<const Kernels*>& found) {
#ifdef __linux__
  if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return;
  // The bit is HWCAP2_I8MM, which older headers lack.
  const bool i8mm = getauxval(AT_HWCAP2) & 1 << 13;
#else
  if (!apple_has("hw.optional.arm.FEAT_DotProd")) return;
  const bool i8mm = apple_has("hw.optional.arm.FEAT_I8MM");
#endif
  static const Kernels table = with_dots(kNeonKernels, "i8mm", kI8mmDots);
  if (i8mm) found.push_back(&table);
  found.push_back(&kNeonKernels);
}
#else
void add_wide_kernels(std::vector<const Kernels*>&) {}
#endif

}  // namespace

const std::vector<const Kernels*>& supported_kernels() {
  static const auto tables = [] {
    std::vector<const Kernels*> found;
    add_wide_kernels(found);
    found.push_back(&kPortableKernels);
    return found;
  }();
  return tables;
}

const Kernels& kernels_named(std::string_view name) {
  std::string names;
  for (const Kernels* table : supported_kernels()) {
    if (name.empty() || name == table->name) return *table;
    names += (names.empty() ? "" : ", ") + std::string(table->name);
  }
  throw std::invalid_argument("NNKLEARN_SIMD is '" + std::string(name) +
                              "', but this CPU offers only: " + names);
}

}  // namespace nnk

#include "simd/dispatch.hpp"

#include <stdexcept>
#include <string>

#if defined(NNK_X86)
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif
#elif defined(NNK_NEON) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(NNK_NEON) && defined(__APPLE__)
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

#if defined(NNK_X86)
// Linux lets a process use the tile registers only if it asks, because they enlarge every signal's
// frame.
bool may_use_amx() {
#ifdef __linux__
  constexpr unsigned kTilesAndInt8 = 3 << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned features = 0, other;
  return __get_cpuid_count(7, 0, &other, &other, &other, &features) &&
         (features & kTilesAndInt8) == kTilesAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void add_wide_kernels(std::vector<const Kernels*>& found) {
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  if (avx512 && may_use_amx()) {
    static const Kernels table = with_dots(kAvx512Kernels, "amx", kAmxDots);
    found.push_back(&table);
  }
  if (avx512) found.push_back(&kAvx512Kernels);
  // Every CPU with AVX2 and FMA also has F16C, for which older compilers have no test.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  unsigned features = 0, other;  // Older compilers have no name for AVX-VNNI.
  const bool avx_vnni = __get_cpuid_count(7, 1, &features, &other, &other, &other) && features & 16;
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
  int i8mm = 0;
  size_t size = sizeof i8mm;
  sysctlbyname("hw.optional.arm.FEAT_I8MM", &i8mm, &size, nullptr, 0);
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

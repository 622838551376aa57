#include "simd/dispatch.hpp"

#include <stdexcept>
#include <string>

#if defined(NNK_NEON) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace nnk {

extern const Kernels kAvx512Kernels, kAvx2Kernels, kNeonKernels, kPortableKernels;

const std::vector<const Kernels*>& supported_kernels() {
  static const auto tables = [] {
    std::vector<const Kernels*> found;
#if defined(NNK_X86)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
      found.push_back(&kAvx512Kernels);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back(&kAvx2Kernels);
    }
#elif defined(NNK_NEON) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(&kNeonKernels);
#elif defined(NNK_NEON) && defined(__APPLE__)
    found.push_back(&kNeonKernels);
#endif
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

// Byte products for x86-64 with 256-bit VNNI. The other kernels, and the strips' shape, are AVX2's.
#include <immintrin.h>

#include "simd/kernels.hpp"

#ifndef NNK_VNNI_TABLE
#define NNK_VNNI_TABLE kAvxVnniDots
#define NNK_VNNI_ENCODING "%{vex%}"
#endif

namespace nnk {
namespace {

constexpr size_t kBytes = 32;
// 12 sums keep two ports busy through vpdpbusd's latency of 4 or 5 cycles.
constexpr size_t kTileQueries = 6, kTileVectors = 2;
constexpr int kQueryCodeLimit = 127;
constexpr bool kDotAddsBias = true;

// clang-format off
#include "simd/primitives/types.inl"
#include "simd/primitives/x86_256.inl"
// clang-format on

NNK_INLINE I dot4(I sum, B rows, B query) {
  asm(NNK_VNNI_ENCODING " vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(rows), "x"(query));
  return sum;
}

// clang-format off
#include "simd/primitives/strips.inl"
#include "simd/primitives/tile.inl"
#include "simd/generic/dot_scan.inl"
// clang-format on

}  // namespace

extern const DotKernels NNK_VNNI_TABLE = kDotTable;

}  // namespace nnk

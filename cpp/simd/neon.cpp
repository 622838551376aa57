// Kernels for 64-bit Arm with the dot-product extension.
#include <arm_neon.h>

#include "simd/kernels.hpp"

namespace nnk {
namespace {

constexpr char kName[] = "neon";
constexpr size_t kBytes = 16;
constexpr size_t kTileQueries = 6, kTileVectors = 4;  // The sums take 24 of the 32 registers.
constexpr size_t kGramTile = 5;
constexpr int kQueryCodeLimit = 127;
constexpr bool kDotAddsBias = false;  // sdot takes two signed operands.

// clang-format off
#include "simd/primitives/types.inl"
#include "simd/primitives/lanewise.inl"
// clang-format on

NNK_INLINE F fused(F a, F b, F c) { return vfmaq_f32(c, a, b); }
NNK_INLINE D fused(D a, D b, D c) { return vfmaq_f64(c, a, b); }

NNK_INLINE I dot4(I sum, B rows, B query) {
  return vdotq_s32(sum, (int8x16_t)(rows ^ 128), (int8x16_t)query);
}

NNK_INLINE I sum4(I sum, B bytes) { return (I)vdotq_u32((uint32x4_t)sum, bytes, vdupq_n_u8(1)); }

NNK_INLINE I dot_unsigned(I sum, B a, B b) { return (I)vdotq_u32((uint32x4_t)sum, a, b); }

// clang-format off
#include "simd/primitives/strips.inl"
#include "simd/primitives/tile.inl"
#include "simd/generic/table.inl"
// clang-format on

}  // namespace

extern const Kernels kNeonKernels = kTable;

}  // namespace nnk

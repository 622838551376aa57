// Byte products for 64-bit Arm with the i8mm extension. The other kernels, and the strips' shape,
// are NEON's.
#include <arm_neon.h>

#include "simd/kernels.hpp"

namespace nnk {
namespace {

constexpr size_t kBytes = 16;
// 24 sums, 3 pairs of queries and 4 vectors of rows take 31 of the 32 registers.
constexpr size_t kTileQueries = 6, kTileVectors = 4;
constexpr int kQueryCodeLimit = 127;
constexpr bool kDotAddsBias = true;
constexpr bool kSumsIn16Bits = false;

// clang-format off
#include "simd/primitives/types.inl"
#include "simd/primitives/lanewise.inl"
#include "simd/primitives/strips.inl"
// clang-format on

NNK_INLINE F fused(F a, F b, F c) { return vfmaq_f32(c, a, b); }

NNK_INLINE I dot4(I sum, B rows, B query) { return vusdotq_s32(sum, rows, (int8x16_t)query); }

// usmmla multiplies two words of two rows by two words of two queries, and adds to the lanes (row
// 0, query 0), (row 0, query 1), (row 1, query 0) and (row 1, query 1). A query that is left over
// is paired with itself, and a word that is left over goes to `dot4`.
template <size_t kQueries>
__attribute__((noinline)) void multiply_tile(const uint8_t* at, const Strips& strips,
                                             const QueryTerms* const* queries, Dots* out) {
  constexpr size_t kPairs = (kQueries + 1) / 2;
  const size_t words = strips.words;
  const int8_t* codes[2 * kPairs];
  NNK_UNROLL for (size_t q = 0; q < 2 * kPairs; ++q) {
    codes[q] = queries[smaller(q, kQueries - 1)]->code;
  }
  I sums[kPairs][kTileVectors][2] = {};
  size_t word = 0;
  for (; word + 2 <= words; word += 2, at += 2 * kWordBytes) {
    int8x16_t pairs[kPairs];
    NNK_UNROLL for (size_t p = 0; p < kPairs; ++p) {
      pairs[p] =
          vcombine_s8(vld1_s8(codes[2 * p] + 4 * word), vld1_s8(codes[2 * p + 1] + 4 * word));
    }
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
      const I first = read<I>(at + v * kBytes), second = read<I>(at + kWordBytes + v * kBytes);
      const B low = (B)vzip1q_s32(first, second), high = (B)vzip2q_s32(first, second);
      NNK_UNROLL for (size_t p = 0; p < kPairs; ++p) {
        sums[p][v][0] = vusmmlaq_s32(sums[p][v][0], low, pairs[p]);
        sums[p][v][1] = vusmmlaq_s32(sums[p][v][1], high, pairs[p]);
      }
    }
  }
  NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
      const I low = sums[q / 2][v][0], high = sums[q / 2][v][1];
      I dot = q % 2 ? vuzp2q_s32(low, high) : vuzp1q_s32(low, high);
      if (word < words) {
        dot = dot4(dot, read<B>(at + v * kBytes), (B)splat<I>(read<int32_t>(codes[q] + 4 * word)));
      }
      out[q][v] = (I)((U)dot - dot_excess(*queries[q]));
    }
  }
}

#include "simd/generic/dot_scan.inl"

}  // namespace

extern const DotKernels kI8mmDots = kDotTable;

}  // namespace nnk

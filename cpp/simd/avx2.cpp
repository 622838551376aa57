// Kernels for x86-64 with AVX2 and FMA.
#include <immintrin.h>

#include "simd/kernels.hpp"

namespace nnk {
namespace {

constexpr char kName[] = "avx2";
constexpr size_t kBytes = 32;
// 12 sums, 2 vectors of rows, a query's word and a product fill the 16 registers.
constexpr size_t kTileQueries = 6, kTileVectors = 2;
constexpr size_t kGramTile = 3;
// vpmaddubsw saturates at 16 bits, but with this limit it cannot, since 2 · 255 · 64 < 2¹⁵.
constexpr int kQueryCodeLimit = 64;
constexpr bool kDotAddsBias = true;
constexpr bool kSumsIn16Bits = true;

// clang-format off
#include "simd/primitives/types.inl"
#include "simd/primitives/x86_256.inl"
#include "simd/primitives/strips.inl"
// clang-format on

NNK_INLINE I dot4(I sum, B rows, B query) {
  const __m256i pairs = _mm256_maddubs_epi16((__m256i)rows, (__m256i)query);
  const __m256i quads = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
  // The addition is written out to keep it in place. GCC otherwise copies the sums.
  asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(quads));
  return sum;
}

NNK_INLINE I sum4(I sum, B bytes) { return dot4(sum, bytes, (B)splat<I>(0x01010101)); }

NNK_INLINE I dot_unsigned(I sum, B a, B b) {
  const __m256i pairs = _mm256_madd_epi16((__m256i)a, (__m256i)b);
  asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(pairs));
  return sum;
}

// This sums the products of a run in 16 bits, which spares a third of dot4's instructions and half
// of its multiplications. The sums wrap, and they start at minus the excess that the rows' added
// 128 will bring, so each ends as the true sum modulo 2¹⁶. The true sum fits 16 bits (see
// CodeLimits), and so the two are equal.
template <size_t kQueries>
__attribute__((noinline)) void multiply_tile(const uint8_t* at, const Strips& strips,
                                             const QueryTerms* const* queries, Dots* out) {
  const int8_t* codes[kQueries];
  NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) codes[q] = queries[q]->code;
  const size_t words = strips.words, run_words = strips.run_words;
  for (size_t word = 0, start = words; word < words; ++start) {
    I sums[kQueries][kTileVectors];
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
        sums[q][v] = splat<I>(read<int32_t>(codes[q] + 4 * start));
      }
    }
    const size_t end = smaller(word + run_words, words);
    do {
      B rows[kTileVectors];
      NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) rows[v] = read<B>(at + v * kBytes);
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
        const I code = splat<I>(read<int32_t>(codes[q] + 4 * word));
        NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
          // Both instructions are one statement, or else GCC starts all the products first and
          // spills the sums.
          I product;
          asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
              : "+x"(sums[q][v]), "=&x"(product)
              : "x"(rows[v]), "x"(code));
        }
      }
      at += kWordBytes;
    } while (++word < end);
    const auto widened = [&](size_t q, size_t v) {
      return (I)_mm256_madd_epi16((__m256i)sums[q][v], _mm256_set1_epi16(1));
    };
    if (start == words) {
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
        NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) out[q][v] = widened(q, v);
      }
    } else {
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
        NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) out[q][v] += widened(q, v);
      }
    }
  }
}

#include "simd/generic/table.inl"

}  // namespace

extern const Kernels kAvx2Kernels = kTable;

}  // namespace nnk

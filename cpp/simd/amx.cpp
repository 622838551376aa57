// Byte products for x86-64 with AMX. The other kernels, and the strips' shape, are AVX-512's.
//
// One instruction multiplies 16 words of 16 queries by those of 16 rows. A strip already holds the
// rows in the layout that the instruction wants, and the queries' codes are copied side by side.
#if !defined(__clang__)  // GCC 12 warns about the "undefined" operands inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "simd/kernels.hpp"

namespace nnk {

extern const Kernels kAvx512Kernels;

namespace {

constexpr size_t kBytes = 64;
constexpr size_t kTileQueries = 16, kTileVectors = 4;
constexpr int kQueryCodeLimit = 127;
constexpr bool kDotAddsBias = true;
constexpr bool kSumsIn16Bits = false;

// clang-format off
#include "simd/primitives/types.inl"
#include "simd/primitives/x86_512.inl"
#include "simd/primitives/strips.inl"
// clang-format on

// One instruction takes kStepWords words, and the queries' codes are copied for kStepsCopied such
// steps at a time.
constexpr size_t kStepWords = 16, kStepsCopied = 8;
// Configuring the tile registers and multiplying a part-filled tile cost about as much as AVX-512
// takes for this many queries.
constexpr size_t kFewestQueries = 12;

// GCC's intrinsics do not tell the compiler that they touch memory, so these are written out.
#define NNK_LOAD(tile, from, stride) \
  asm volatile("tileloadd (%0,%1,1), %%tmm" #tile::"r"(from), "r"(size_t{stride}) : "memory")
#define NNK_STORE(tile, to, stride) \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"(size_t{stride}) : "memory")
#define NNK_ADD_PRODUCTS(sums, queries, rows) \
  asm volatile("tdpbsud %%tmm" #rows ", %%tmm" #queries ", %%tmm" #sums::)

// Registers 0 to 3 hold the sums, register 4 the queries, and registers 5 to 7 the rows in turn.
// With fewer queries than a tile has lines, its other lines hold arbitrary values, and their sums
// are dropped.
template <size_t kQueries, size_t kVectors>
__attribute__((noinline)) void multiply_tile(const uint8_t* at, const Strips& strips,
                                             const QueryTerms* const* queries, I (*out)[kVectors]) {
  static_assert(kVectors == 1 || kVectors == 4);
  I starts[kTileQueries], sums[kTileQueries][kVectors];
  B codes[kStepsCopied][kTileQueries];
  NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
    starts[q] = (I)splat<U>(0u - dot_excess(*queries[q]));
  }
  const size_t words = strips.words;
  for (size_t first = 0; first < words; first += kStepsCopied * kStepWords) {
    const size_t steps = smaller(kStepsCopied, (words - first + kStepWords - 1) / kStepWords);
    // The last step is moved back to end with the code, and has zeros for the words that it
    // repeats.
    const auto start = [&](size_t step) {
      return smaller(first + step * kStepWords, words - kStepWords);
    };
    for (size_t step = 0; step < steps; ++step) {
      const auto fresh =
          static_cast<__mmask16>(0xffff << (first + step * kStepWords - start(step)));
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
        codes[step][q] = (B)_mm512_maskz_loadu_epi32(fresh, queries[q]->code + 4 * start(step));
      }
    }
    if (first == 0) {
      NNK_LOAD(0, starts, kBytes);
      if constexpr (kVectors > 1) {
        NNK_LOAD(1, starts, kBytes);
        NNK_LOAD(2, starts, kBytes);
        NNK_LOAD(3, starts, kBytes);
      }
    }
    for (size_t step = 0; step < steps; ++step) {
      const uint8_t* rows = at + start(step) * kWordBytes;
      NNK_LOAD(4, codes[step], kBytes);
      NNK_LOAD(5, rows, kWordBytes);
      NNK_ADD_PRODUCTS(0, 4, 5);
      if constexpr (kVectors > 1) {
        NNK_LOAD(6, rows + kBytes, kWordBytes);
        NNK_ADD_PRODUCTS(1, 4, 6);
        NNK_LOAD(7, rows + 2 * kBytes, kWordBytes);
        NNK_ADD_PRODUCTS(2, 4, 7);
        NNK_LOAD(5, rows + 3 * kBytes, kWordBytes);
        NNK_ADD_PRODUCTS(3, 4, 5);
      }
    }
  }
  I(*to)[kVectors] = kQueries == kTileQueries ? out : sums;
  NNK_STORE(0, &to[0][0], kVectors * kBytes);
  if constexpr (kVectors > 1) {
    NNK_STORE(1, &to[0][1], kVectors * kBytes);
    NNK_STORE(2, &to[0][2], kVectors * kBytes);
    NNK_STORE(3, &to[0][3], kVectors * kBytes);
  }
  if constexpr (kQueries < kTileQueries) __builtin_memcpy(out, sums, kQueries * sizeof *sums);
}

#include "simd/generic/dot_scan.inl"

// Other libraries configure the tile registers as they please, so each call configures them anew.
struct Tiles {
  Tiles() {
    alignas(64) static constexpr struct {
      uint8_t palette = 1, unused[15] = {};
      uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } kShapes;
    asm volatile("ldtilecfg %0" ::"m"(kShapes));
  }
  ~Tiles() { asm volatile("tilerelease"); }
};

bool fills_tiles(const Strips& strips, size_t queries) {
  return strips.words >= kStepWords && queries >= kFewestQueries;
}

void scan(const Strips& strips, const Askers& askers) {
  if (!fills_tiles(strips, askers.count)) return kAvx512Kernels.dots.scan(strips, askers);
  const Tiles tiles;
  kDotTable.scan(strips, askers);
}

size_t sift(const Strips& group, const Askers& askers, const Sifting& sifting) {
  if (!fills_tiles(group, askers.count)) return kAvx512Kernels.dots.sift(group, askers, sifting);
  const Tiles tiles;
  return kDotTable.sift(group, askers, sifting);
}

void refine(const Strips& group, const Askers& askers, const uint64_t* masks, uint32_t* scratch) {
  if (!fills_tiles(group, askers.count))
    return kAvx512Kernels.dots.refine(group, askers, masks, scratch);
  const Tiles tiles;
  kDotTable.refine(group, askers, masks, scratch);
}

void nearest(const Strips& strips, const QueryTerms* centres, size_t count, uint32_t* out) {
  if (!fills_tiles(strips, count))
    return kAvx512Kernels.dots.nearest_centres(strips, centres, count, out);
  const Tiles tiles;
  kDotTable.nearest_centres(strips, centres, count, out);
}

}  // namespace

extern const DotKernels kAmxDots = {kQueryCodeLimit, kSumsIn16Bits, scan, sift, refine, nearest};

}  // namespace nnk

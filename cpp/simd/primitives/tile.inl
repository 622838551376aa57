// A *tile* is the products of one strip's rows with a few queries. Here they are summed in 32 bits,
// by `dot4`.

constexpr bool kSumsIn16Bits = false;

// This multiplies the strip's first kVectors vectors of rows. It is not inlined, because next to
// the threshold test GCC spills the accumulators inside this loop.
template <size_t kQueries, size_t kVectors>
__attribute__((noinline)) void multiply_tile(const uint8_t* at, const Strips& strips,
                                             const QueryTerms* const* queries, I (*out)[kVectors]) {
  const int8_t* codes[kQueries];
  I dot[kQueries][kVectors];
  NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
    codes[q] = queries[q]->code;
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      dot[q][v] = (I)splat<U>(0u - dot_excess(*queries[q]));
    }
  }
  const size_t words = strips.words;
  size_t word = 0;
  // With so few sums, each `dot4` would wait for the one before it. So two more sets of sums take
  // words in turn with the first.
  if constexpr (kQueries * kVectors <= 2) {
    I others[2][kQueries][kVectors] = {};
    for (; word + 3 < words; word += 3, at += 3 * kWordBytes) {
      NNK_UNROLL for (size_t turn = 0; turn < 3; ++turn) {
        NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
          const B code = (B)splat<I>(read<int32_t>(codes[q] + 4 * (word + turn)));
          NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
            I& sum = turn ? others[turn - 1][q][v] : dot[q][v];
            sum = dot4(sum, read<B>(at + turn * kWordBytes + v * kBytes), code);
          }
        }
      }
    }
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
        dot[q][v] = (I)((U)dot[q][v] + (U)others[0][q][v] + (U)others[1][q][v]);
      }
    }
  }
  do {
    B rows[kVectors];
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) rows[v] = read<B>(at + v * kBytes);
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      const B code = (B)splat<I>(read<int32_t>(codes[q] + 4 * word));
      NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
        dot[q][v] = dot4(dot[q][v], rows[v], code);
      }
    }
    at += kWordBytes;
  } while (++word < words);
  NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) out[q][v] = dot[q][v];
  }
}

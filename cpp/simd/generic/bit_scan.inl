// Hamming and Jaccard keys by population count, with the threshold test fused into the tile.

// Eight sums, the rows' four halves and a query's two leave AVX2 two registers for constants.
constexpr size_t kBitQueries = 4, kBitVectors = 2;

// A byte's count gains at most 8 with each word, so this many words cannot overflow it.
constexpr size_t kWordsPerByteSum = 31;

template <size_t kQueries, bool kOverUnion>
void scan_bit_tile(const Strips& strips, const BitQuery* queries, Shortlist* lists) {
  const size_t words = strips.words;
  for (size_t row = 0; row < strips.count * kStripRows; row += kBitVectors * kFloats) {
    const uint8_t* at =
        strips.data + row / kStripRows * (words + 1) * kWordBytes + row % kStripRows * 4;
    I common[kQueries][kBitVectors] = {};
    for (size_t word = 0; word < words;) {
      B counts[kQueries][kBitVectors] = {};
      for (const size_t end = smaller(word + kWordsPerByteSum, words); word < end; ++word) {
        U bits[kBitVectors];
        NNK_UNROLL for (size_t v = 0; v < kBitVectors; ++v) {
          bits[v] = read<U>(at + word * kWordBytes + v * kBytes);
        }
        NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
          const U low = splat<U>(queries[q].halves[2 * word]);
          const U high = splat<U>(queries[q].halves[2 * word + 1]);
          NNK_UNROLL for (size_t v = 0; v < kBitVectors; ++v) {
            counts[q][v] += count_bits((B)(bits[v] & low)) + count_bits((B)(bits[v] >> 4 & high));
          }
        }
      }
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
        NNK_UNROLL for (size_t v = 0; v < kBitVectors; ++v) {
          common[q][v] = sum4(common[q][v], counts[q][v]);
        }
      }
    }
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      NNK_UNROLL for (size_t v = 0; v < kBitVectors; ++v) {
        const F both = to_float(common[q][v]);
        const F either = read<F>(at + words * kWordBytes + v * kBytes) + queries[q].ones - both;
        const F differing = either - both, limit = splat<F>(lists[q].limit);
        const unsigned mask =
            at_most(differing, kOverUnion ? limit * either * (1 + 0x1p-21f) : limit);
        if (__builtin_expect(!mask, 1)) continue;
        const F key = kOverUnion ? differing / larger(either, splat<F>(1.f)) : differing;
        lists[q].size =
            append(lists[q], lists[q].size, mask, key, key * (1 + 0x1p-20f) + 0x1p-100f,
                   lane_numbers() + static_cast<int32_t>(strips.first_slot + row + v * kFloats));
      }
    }
  }
}

// The key is the number of bits that differ. With `over_union`, it is divided by the number of bits
// that are set in either the row or the query.
void scan_bits(const Strips& strips, const BitQuery* queries, Shortlist* lists, size_t count,
               bool over_union) {
  const auto scan_several =
      over_union ? scan_bit_tile<kBitQueries, true> : scan_bit_tile<kBitQueries, false>;
  const auto scan_single = over_union ? scan_bit_tile<1, true> : scan_bit_tile<1, false>;
  size_t q = 0;
  for (; q + kBitQueries <= count; q += kBitQueries) scan_several(strips, queries + q, lists + q);
  for (; q < count; ++q) scan_single(strips, queries + q, lists + q);
}

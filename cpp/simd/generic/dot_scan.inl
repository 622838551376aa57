// The 8-bit dot-product screen, with the threshold test fused into the tile.

constexpr size_t kStripRows = kTileVectors * kFloats;
constexpr size_t kWordBytes = 4 * kStripRows;

// What `dot4` adds beyond Σ row code · query code. Sums wrap, and the final value fits.
NNK_INLINE uint32_t dot_excess(const QueryTerms& query) {
  return kDotAddsBias ? 128u * static_cast<uint32_t>(query.code_sum) : 0;
}

// Not inlined: next to the threshold test, GCC spills the accumulators inside this loop.
template <size_t kQueries>
__attribute__((noinline)) void multiply_tile(const uint8_t* at, size_t words,
                                             const QueryTerms* queries, I (*out)[kTileVectors]) {
  const int8_t* codes[kQueries];
  I dot[kQueries][kTileVectors];
  NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
    codes[q] = queries[q].code;
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
      dot[q][v] = (I)splat<U>(0u - dot_excess(queries[q]));
    }
  }
  size_t word = 0;
  do {
    B rows[kTileVectors];
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) rows[v] = read<B>(at + v * kBytes);
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      const B code = (B)splat<I>(read<int32_t>(codes[q] + 4 * word));
      NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
        dot[q][v] = dot4(dot[q][v], rows[v], code);
      }
    }
    at += kWordBytes;
  } while (++word < words);
  NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) out[q][v] = dot[q][v];
  }
}

// With kSlotsOnly the bounds are not stored. Many more rows pass then, so it does not branch
// either.
template <size_t kQueries, bool kSlotsOnly>
void scan_tile(const Strips& strips, const QueryTerms* queries, Shortlist* lists) {
  const uint8_t* at = strips.data;
  for (size_t strip = 0; strip < strips.count; ++strip, at += 4 * kWordBytes) {
    I dot[kQueries][kTileVectors];
    multiply_tile<kQueries>(at, strips.words, queries, dot);
    at += strips.words * kWordBytes;
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      const QueryTerms& query = queries[q];
      const auto term = [&](size_t field, size_t v) {
        return read<F>(at + field * kWordBytes + v * kBytes);
      };
      F lower[kTileVectors];
      F least = splat<F>(__builtin_inff());
      NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
        F key = fused(to_float(dot[q][v]) * term(1, v), splat<F>(-query.scale), term(0, v));
        key = fused(term(2, v), splat<F>(-query.error), key);
        lower[v] = fused(term(3, v), splat<F>(-query.radius), key);
        least = v ? smaller(least, lower[v]) : lower[v];
      }
      const F limit = splat<F>(lists[q].limit);
      if (!kSlotsOnly && __builtin_expect(!at_most(least, limit), 1)) continue;
      const Shortlist list = lists[q];
      size_t size = list.size;
      NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
        const size_t first = strips.first_slot + strip * kStripRows + v * kFloats;
        const I slot = lane_numbers() + static_cast<int32_t>(first);
        const unsigned mask = at_most(lower[v], limit);
        if constexpr (kSlotsOnly) {
          write(list.slot + size, compress((F)slot, mask));
          size += static_cast<size_t>(__builtin_popcount(mask));
        } else {
          const F slack = fused(term(2, v), splat<F>(query.error), term(3, v) * query.radius);
          const F extra = fused(term(0, v), splat<F>(strips.squares_slack), splat<F>(query.margin));
          size = append(list, size, mask, lower[v], fused(slack, splat<F>(2.f), lower[v] + extra),
                        slot);
        }
      }
      lists[q].size = size;
    }
  }
}

template <bool kSlotsOnly, size_t kQueries = kTileQueries>
void scan_dots(const Strips& strips, const QueryTerms* queries, Shortlist* lists, size_t count) {
  size_t q = 0;
  for (; q + kQueries <= count; q += kQueries)
    scan_tile<kQueries, kSlotsOnly>(strips, queries + q, lists + q);
  if constexpr (kQueries > 1)
    scan_dots<kSlotsOnly, kQueries / 2>(strips, queries + q, lists + q, count - q);
}

// Gives the entries from `first` on the bounds of the rows' full codes, and drops the rows
// that these rule out. The query's code is zero where a row keeps its RowTerms.
void refine_dots(const CodeRows& rows, const QueryTerms& terms, Shortlist& shortlist,
                 size_t first) {
  constexpr size_t kRows = 4;
  const Shortlist list = shortlist;
  const QueryTerms query = terms;
  const size_t stride = rows.stride;
  size_t size = first;
  for (size_t i = first; i < list.size; i += kRows) {
    uint32_t slot[kRows];
    const uint8_t* row[kRows];
    I dot[kRows];
    NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
      slot[r] = list.slot[smaller(i + r, list.size - 1)];
      row[r] = rows.data + slot[r] * stride;
      dot[r] = I{};
    }
    for (size_t j = 0; j < stride; j += kBytes) {
      const B code = read<B>(query.code + j);
      NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
        dot[r] = dot4(dot[r], read<B>(row[r] + j), code);
      }
    }
    NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
      const auto x = read<RowTerms>(row[r] + stride - sizeof(RowTerms));
      const auto product =
          static_cast<int32_t>(fold<uint32_t>((U)dot[r], kAdd) - dot_excess(query));
      const float key = x.squares - static_cast<float>(product) * x.scale * query.scale;
      const float slack = x.radius * query.error + x.error * query.radius;
      list.lower[size] = key - slack;
      list.upper[size] = key + slack + (x.squares * rows.squares_slack + query.margin);
      list.slot[size] = slot[r];
      size += (key - slack <= list.limit) & (i + r < list.size);
    }
  }
  shortlist.size = size;
}

// Estimates the keys of rows that lie anywhere in memory, as a walk on a graph meets them.

// Returns the sums of the neighbouring lanes of a, followed by those of b.
template <class V>
NNK_INLINE V add_pairs(V a, V b) {
  if constexpr (sizeof(V) == 16) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
  } else if constexpr (sizeof(V) == 32) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14) +
           __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
  } else {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28,
                                   30) +
           __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
  }
}

// Returns a vector in which each quarter adds up to the product of one of four rows with the query.
template <int kBits>
NNK_INLINE I four_products(const uint8_t* const* rows, const int8_t* query, size_t bytes) {
  I sums[4] = {};
  for (size_t at = 0; at < bytes; at += kBytes) {
    const B low = read<B>(query + at), high = kBits == 4 ? read<B>(query + bytes + at) : B{};
    NNK_UNROLL for (size_t r = 0; r < 4; ++r) {
      const B code = read<B>(rows[r] + at);
      if constexpr (kBits == 4) {
        sums[r] = dot4(dot4(sums[r], code & 15, low), (B)((W)code >> 4) & 15, high);
      } else {
        sums[r] = dot4(sums[r], code, low);
      }
    }
  }
  return add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3]));
}

template <int kBits>
void scan_packed_as(const PackedRows& given, const PackedQuery& asked, const uint32_t* slots,
                    size_t count, Shortlist& keys, Shortlist& bounds) {
  constexpr size_t kQuarters = kFloats / 4;
  const PackedRows rows = given;
  const PackedQuery query = asked;
  // `dot4` multiplies each value as it is stored, or less 128.
  const float excess =
      ((kBits == 4 ? 7.5f : 128) - (kDotAddsBias ? 0 : 128)) * static_cast<float>(query.code_sum);
  for (size_t first = 0; first < count; first += kFloats) {
    I parts[kQuarters] = {};
    PackedTerms terms[kFloats] = {};
    for (size_t part = 0; part < kQuarters && first + 4 * part < count; ++part) {
      const uint8_t* codes[4];
      NNK_UNROLL for (size_t r = 0; r < 4; ++r) {
        const size_t slot = slots[smaller(first + 4 * part + r, count - 1)];
        codes[r] = rows.codes + slot * rows.bytes;
        terms[4 * part + r] = rows.terms[slot];
      }
      parts[part] = four_products<kBits>(codes, query.code, rows.bytes);
    }
    NNK_UNROLL for (size_t left = kQuarters / 2; left > 0; left /= 2) {
      NNK_UNROLL for (size_t i = 0; i < left; ++i) {
        parts[i] = add_pairs(parts[2 * i], parts[2 * i + 1]);
      }
    }
    // Adding a pair of which one is zero picks the other.
    const I early = read<I>(terms), late = read<I>(terms + kFloats / 2);
    const I is_scale = (lane_numbers() & 1) != 0;
    const F squares = (F)add_pairs(early & ~is_scale, late & ~is_scale);
    const F scale = (F)add_pairs(early & is_scale, late & is_scale);

    const F key =
        fused((to_float(parts[0]) - excess) * scale, splat<F>(query.step), squares * query.weight);
    const F lower = fused(scale, splat<F>(query.below), key);
    const unsigned listed = first_lanes(count - first);
    const I slot = read<I>(slots + first);
    keys.size =
        append(keys, keys.size, at_most(key, splat<F>(keys.limit)) & listed, key, key, slot);
    bounds.size = append(bounds, bounds.size, at_most(lower, splat<F>(bounds.limit)) & listed,
                         lower, fused(scale, splat<F>(query.above), key), slot);
  }
}

// Appends the listed rows to two shortlists, as far as the limit of each allows. In `keys`, both
// bounds of a row are its estimated key.
void scan_packed(const PackedRows& rows, const PackedQuery& query, const uint32_t* slots,
                 size_t count, Shortlist& keys, Shortlist& bounds) {
  (rows.bits == 4 ? scan_packed_as<4> : scan_packed_as<8>)(rows, query, slots, count, keys, bounds);
}

// Codes of one, two or four bits a value, whose products with a query are looked up a nibble at a
// time (André, Kermarrec and Le Scouarnec, "Cache locality is not enough", 2015).

typedef uint16_t W __attribute__((vector_size(kBytes)));
typedef uint16_t EightW __attribute__((vector_size(16)));
typedef uint16_t SixteenW __attribute__((vector_size(32)));
typedef uint16_t HalfW __attribute__((vector_size(kBytes / 2)));

// The table entries for this many bytes of a row add up within 16 bits.
constexpr size_t kBytesPerSum = 256;

NNK_INLINE float top_level(int bits) { return static_cast<float>((1 << bits) - 1) / 2; }

// Writes each value's level as a byte. The steps are the best for Gaussian values (Max, 1960).
CodeProducts round_to_bits(const float* values, const float* other, size_t width, int bits,
                           uint8_t* code) {
  F squares{}, own{}, across{};
  for (size_t j = 0; j < width; j += kFloats) {
    squares = fused(read<F>(values + j), read<F>(values + j), squares);
  }
  const float deviation = __builtin_sqrtf(fold<float>(squares, kAdd) / static_cast<float>(width));
  const float inverse = 1 / (deviation * (bits == 4 ? 0.335f : 0.996f) + 0x1p-60f);
  const float top = top_level(bits);
  for (size_t j = 0; j < width; j += kFloats) {
    const F value = read<F>(values + j);
    const F level = rounded(smaller(larger(value * inverse + top, F{}), splat<F>(2 * top)));
    own = fused(level - top, value, own);
    across = fused(level - top, read<F>(other + j), across);
    write_code(reinterpret_cast<int8_t*>(code + j), level);
  }
  return {fold<float>(squares, kAdd), fold<float>(own, kAdd), fold<float>(across, kAdd)};
}

template <int kBits>
float fill_tables_of(const float* query, size_t width, uint8_t* tables) {
  constexpr size_t kValues = 4 / kBits, kVectors = 16 / kFloats;
  const size_t count = width / kValues;
  // The last vector may repeat some tables of the vector before it, which does not change their
  // maximum.
  F most{};
  for (size_t first = 0; first < count; first += kFloats) {
    F sum{};
    NNK_UNROLL for (size_t i = 0; i < kValues; ++i) {
      sum += magnitude(read<F>(query + i * count + smaller(first, count - kFloats)));
    }
    most = larger(most, sum);
  }
  const float step = fold<float>(most, kMax) * top_level(kBits) / kTableZero + 0x1p-60f;
  F levels[kValues][kVectors];
  NNK_UNROLL for (size_t i = 0; i < kValues; ++i) {
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      const I nibbles = lane_numbers() + static_cast<int32_t>(v * kFloats);
      const I level = nibbles >> static_cast<int32_t>(i * kBits) & ((1 << kBits) - 1);
      levels[i][v] = (to_float(level) - top_level(kBits)) / step;
    }
  }
  for (size_t table = 0; table < count; ++table) {
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      F entries = splat<F>(kTableZero + 0.5f);
      NNK_UNROLL for (size_t i = 0; i < kValues; ++i) {
        entries = fused(levels[i][v], splat<F>(query[i * count + table]), entries);
      }
      write_code(reinterpret_cast<int8_t*>(tables + 16 * table + v * kFloats), entries);
    }
  }
  return step;
}

// Writes a query's lookup tables, of which there are at least 16. Returns the size of the step that
// their entries are counted in.
float fill_tables(const float* query, size_t width, int bits, uint8_t* tables) {
  const auto fill = bits == 1   ? fill_tables_of<1>
                    : bits == 2 ? fill_tables_of<2>
                                : fill_tables_of<4>;
  return fill(query, width, tables);
}

// Adds up a vector's runs of 16 bytes, lane by lane.
template <class V>
NNK_INLINE EightW fold_runs(V v) {
  if constexpr (sizeof(V) == sizeof(EightW)) {
    return v;
  } else if constexpr (sizeof(V) == sizeof(SixteenW)) {
    return __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7) +
           __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15);
  } else {
    union {
      V whole;
      SixteenW half[2];
    } parts = {v};
    return fold_runs(parts.half[0] + parts.half[1]);
  }
}

// Appends the rows that the shortlist's limit does not rule out. Among a block's bytes, the first
// eight rows have the even positions, and the other eight have the odd ones.
void scan_nibbles(const NibbleBlocks& given, const NibbleQuery& asked, Shortlist& shortlist) {
  constexpr size_t kVectors = kNibbleRows / kFloats;
  const NibbleBlocks blocks = given;
  const NibbleQuery query = asked;
  const Shortlist list = shortlist;
  const size_t code_bytes = blocks.bytes * kNibbleRows;
  const size_t block_bytes = code_bytes + kNibbleTermBytes * kNibbleRows;
  const size_t ahead_each = blocks.ahead_bytes / blocks.count;
  size_t size = list.size, fetched = 0;
  for (size_t block = 0; block < blocks.count; ++block) {
    for (; fetched < (block + 1) * ahead_each; fetched += 64) {
      __builtin_prefetch(blocks.ahead + fetched, 0, 2);
    }
    const uint8_t* codes = blocks.data + block * block_bytes;
    F sums[kVectors] = {};
    for (size_t at = 0; at < code_bytes;) {
      // `both` accumulates each even byte plus 256 times the odd byte after it, modulo 2¹⁶.
      W both{}, odd{};
      for (const size_t end = smaller(at + kBytesPerSum * kNibbleRows, code_bytes); at < end;
           at += kBytes) {
        const B code = read<B>(codes + at);
        const W found =
            (W)(look_up(read<B>(query.tables + at), code & 15) +
                look_up(read<B>(query.tables + code_bytes + at), (B)((W)code >> 4) & 15));
        both += found;
        odd += found >> 8;
      }
      const EightW later = fold_runs(odd), earlier = fold_runs(both) - (later << 8);
      const SixteenW all = __builtin_shufflevector(earlier, later, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
                                                   11, 12, 13, 14, 15);
      NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
        const auto some = read<HalfW>(reinterpret_cast<const char*>(&all) + v * sizeof(HalfW));
        sums[v] += to_float(__builtin_convertvector(some, I));
      }
    }
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      const F offset = read<F>(codes + code_bytes + v * kBytes) + query.base;
      const F factor = read<F>(codes + code_bytes + 4 * kNibbleRows + v * kBytes);
      const F lower =
          fused(factor, fused(sums[v], splat<F>(query.step), splat<F>(query.below)), offset);
      const unsigned mask = at_most(lower, splat<F>(list.limit));
      if (__builtin_expect(!mask, 1)) continue;
      const size_t slot = blocks.first_slot + block * kNibbleRows + v * kFloats;
      size =
          append(list, size, mask, lower, fused(factor, splat<F>(query.above - query.below), lower),
                 lane_numbers() + static_cast<int32_t>(slot));
    }
  }
  shortlist.size = size;
}

// The scans that work on differences: those of grid codes for Minkowski distances, and those of k-d
// tree leaves.

// Returns v^p within a relative 10⁻⁴ · p, for 2⁻⁴ ≤ v ≤ 2⁴ and 1 ≤ p ≤ 24, and returns 0 for v = 0.
// The series for ln m on [1, 2) stops 1.3·10⁻⁵ short, and the series for e^y on |y| ≤ ½ ln 2 is
// within 6·10⁻⁵.
NNK_INLINE F real_power(F v, float p) {
  const F m = (F)(((I)v & 0x007fffff) | 0x3f800000);
  const F t = (m - 1.f) / (m + 1.f), t2 = t * t;
  F series = splat<F>(1.f / 7);
  series = fused(series, t2, splat<F>(1.f / 5));
  series = fused(series, t2, splat<F>(1.f / 3));
  series = fused(series, t2, splat<F>(1.f));
  const F log2 = fused(series * t, splat<F>(2.885390082f), to_float(((I)v >> 23) - 127)) * p;
  const F whole = rounded(log2), y = (log2 - whole) * 0.6931471806f;
  F e = splat<F>(1.f / 24);
  e = fused(e, y, splat<F>(1.f / 6));
  e = fused(e, y, splat<F>(0.5f));
  e = fused(e, y, splat<F>(1.f));
  e = fused(e, y, splat<F>(1.f));
  return v > 0 ? (F)((U)e + ((U) __builtin_convertvector(whole, I) << 23)) : F{};
}

// The running totals of |row code − query code|, for one vector of rows.
template <Norm kNorm, int kPower>
struct GridTotal {
  I bytes{};
  F powers{};

  NNK_INLINE void add(B difference, float p) {
    if constexpr (kNorm == Norm::l1) {
      bytes = sum4(bytes, difference);
    } else if constexpr (kNorm == Norm::max) {
      bytes = (I)larger((B)bytes, difference);
    } else {
      NNK_UNROLL for (int byte = 0; byte < 4; ++byte) {
        const F v = to_float((I)(((U)difference >> (8 * byte)) & 255));
        if constexpr (kPower == 3) powers = fused(v * v, v, powers);
        if constexpr (kPower == 4) powers = fused(v * v, v * v, powers);
        if constexpr (kPower == 0) powers += real_power(v * 0.0625f, p);
      }
    }
  }

  NNK_INLINE F value() const {
    if constexpr (kNorm == Norm::l1) return to_float(bytes);
    if constexpr (kNorm == Norm::max) {
      const U half = (U)larger((B)bytes, (B)((U)bytes >> 16));
      return to_float((I)larger((B)half, (B)(half >> 8)) & 255);
    }
    return powers * (kPower == 3 ? 0x1p-12f : kPower == 4 ? 0x1p-16f : 1.f);
  }
};

template <Norm kNorm, int kPower = 0>
void scan_grid_by(const Strips& strips, const int8_t* code, float p, float cutoff,
                  Shortlist& shortlist) {
  // Totals only grow, so the rows in hand are abandoned once all of them are past the cutoff.
  // Powers cost enough that it pays to take one vector of rows at a time, which can be abandoned
  // sooner.
  constexpr size_t kVectors = kNorm == Norm::real ? 1 : kTileVectors;
  constexpr size_t kWordsPerCheck = kNorm == Norm::real ? 8 : 32;
  const Shortlist list = shortlist;
  const size_t words = strips.words;
  size_t size = list.size;
  for (size_t row = 0; row < strips.count * kStripRows; row += kVectors * kFloats) {
    const uint8_t* at = strips.data + row / kStripRows * words * kWordBytes + row % kStripRows * 4;
    GridTotal<kNorm, kPower> total[kVectors];
    unsigned alive = 1;
    for (size_t word = 0; word < words && alive;) {
      for (const size_t end = smaller(word + kWordsPerCheck, words); word < end; ++word) {
        const B query = (B)splat<U>(read<uint32_t>(code + 4 * word) ^ 0x80808080u);
        NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
          const B rows = read<B>(at + word * kWordBytes + v * kBytes);
          total[v].add(larger(rows, query) - smaller(rows, query), p);
        }
      }
      alive = 0;
      NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
        alive |= at_most(total[v].value(), splat<F>(cutoff));
      }
    }
    if (!alive) continue;
    NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
      const F value = total[v].value();
      size = append(list, size, at_most(value, splat<F>(cutoff)), value, value,
                    lane_numbers() + static_cast<int32_t>(strips.first_slot + row + v * kFloats));
    }
  }
  shortlist.size = size;
}

// Appends the slots whose total is within `cutoff`, with that total as both bounds. Depending on
// the norm, the total is the sum of the absolute differences between the codes, the largest of
// them, or Σ (difference / 16)^p.
void scan_grid(const Strips& strips, const int8_t* code, Norm norm, float p, float cutoff,
               Shortlist& list) {
  const auto scan = norm == Norm::l1    ? scan_grid_by<Norm::l1>
                    : norm == Norm::max ? scan_grid_by<Norm::max>
                    : p == 3            ? scan_grid_by<Norm::real, 3>
                    : p == 4            ? scan_grid_by<Norm::real, 4>
                                        : scan_grid_by<Norm::real>;
  scan(strips, code, p, cutoff, list);
}

template <Norm kNorm>
NNK_INLINE void scan_leaf_by(const Leaf& leaf, const double* point, float spread,
                             Shortlist& shortlist) {
  const Shortlist list = shortlist;
  size_t size = list.size;
  for (size_t i = 0; i < leaf.count; i += kFloats) {
    D low{}, high{};
    for (size_t j = 0; j < leaf.width; ++j) {
      const double* column = leaf.coordinates + j * leaf.count + i;
      low = accumulate<kNorm>(low, read<D>(column) - point[j], 0);
      high = accumulate<kNorm>(high, read<D>(column + kDoubles) - point[j], 0);
    }
    const F key = narrow(low, high);
    const F lower = smaller(key, splat<F>(kLargestFloat)) * (1 - 0x1p-21f);
    const unsigned mask = at_most(lower, splat<F>(list.limit)) & first_lanes(leaf.count - i);
    size = append(list, size, mask, lower, fused(key, splat<F>(spread), splat<F>(0x1p-120f)),
                  lane_numbers() + static_cast<int32_t>(leaf.first_slot + i));
  }
  shortlist.size = size;
}

// The key is Σv², Σ|v| or max|v| of the differences v, rounded to float32. The upper bound is
// `spread` times the key.
void scan_leaf(const Leaf& leaf, const double* point, Norm norm, float spread, Shortlist& list) {
  if (norm == Norm::l2) return scan_leaf_by<Norm::l2>(leaf, point, spread, list);
  if (norm == Norm::l1) return scan_leaf_by<Norm::l1>(leaf, point, spread, list);
  scan_leaf_by<Norm::max>(leaf, point, spread, list);
}

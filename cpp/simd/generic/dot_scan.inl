// The 8-bit dot-product screen, with the threshold test next to the tile of products.

// The RowTerms that follow a strip's codes.
struct StripTerms {
  NNK_INLINE F squares(size_t v) const { return field(0, v); }
  NNK_INLINE F scale(size_t v) const { return field(1, v); }
  NNK_INLINE F radius(size_t v) const { return field(2, v); }
  NNK_INLINE F error(size_t v) const { return field(3, v); }
  NNK_INLINE F field(size_t number, size_t v) const {
    return read<F>(at + number * kWordBytes + v * kBytes);
  }

  // Returns the key as the codes estimate it. Its bounds are proved in
  // search/distance/dot_bound.hpp.
  NNK_INLINE F key(size_t v, I dot, const QueryTerms& query) const {
    return fused(to_float(dot) * scale(v), splat<F>(-query.scale), squares(v));
  }

  const uint8_t* at;
};

// Calls visit(strip, its terms, the queries' products with it) for each strip.
template <size_t kQueries, size_t kVectors = kTileVectors, class Visit>
NNK_INLINE void each_strip(const Strips& strips, const QueryTerms* const* queries, Visit visit) {
  const uint8_t* at = strips.data;
  for (size_t strip = 0; strip < strips.count; ++strip, at += 4 * kWordBytes) {
    I dots[kQueries][kVectors];
    multiply_tile<kQueries>(at, strips, queries, dots);
    at += strips.words * kWordBytes;
    visit(strip, StripTerms{at}, dots);
  }
}

// Calls tile<size>(first) over [first, count), with tiles as large as will fit.
template <size_t kQueries = kTileQueries, class Tile>
NNK_INLINE void each_tile(size_t first, size_t count, Tile tile) {
  for (; first + kQueries <= count; first += kQueries) tile.template operator()<kQueries>(first);
  if constexpr (kQueries > 1) each_tile<kQueries / 2>(first, count, tile);
}

// Returns the limits that a query's lower bounds are compared with, for the rows from `slot` on,
// where each row has a reach of its own (Strips::reaches).
NNK_INLINE F mutual_limit(F limit, const float* reaches, size_t slot, float offset) {
  return larger(limit, read<F>(reaches + slot) + offset);
}

// Appends to each asking query's shortlist the rows that its limit does not rule out, with their
// bounds. It scans the first kVectors vectors of rows in each strip.
template <size_t kMostQueries = kTileQueries, size_t kVectors = kTileVectors>
void scan_dots(const Strips& strips, const Askers& askers) {
  each_tile<kMostQueries>(0, askers.count, [&]<size_t kQueries>(size_t first) {
    const QueryTerms* queries[kQueries];
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      queries[q] = askers.terms + askers.numbers[first + q];
    }
    each_strip<kQueries, kVectors>(strips, queries, [&](size_t strip, StripTerms x, auto dots) {
      const size_t slot = strips.first_slot + strip * kStripRows;
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
        const QueryTerms& query = *queries[q];
        Shortlist& shortlist = askers.lists[askers.numbers[first + q]];
        F lower[kVectors];
        unsigned masks[kVectors], any = 0;
        NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
          lower[v] = fused(x.radius(v), splat<F>(-query.error), x.key(v, dots[q][v], query));
          lower[v] = fused(x.error(v), splat<F>(-query.radius), lower[v]);
          F limit = splat<F>(shortlist.limit);
          if (__builtin_expect(strips.reaches != nullptr, 0)) {
            limit = mutual_limit(limit, strips.reaches, slot + v * kFloats, -query.squares);
          }
          any |= masks[v] = at_most(lower[v], limit);
        }
        if (__builtin_expect(!any, 1)) continue;
        const Shortlist list = shortlist;
        size_t size = list.size;
        NNK_UNROLL for (size_t v = 0; v < kVectors; ++v) {
          const F slack = fused(x.radius(v), splat<F>(query.error), x.error(v) * query.radius);
          const F extra =
              fused(x.squares(v), splat<F>(strips.squares_slack), splat<F>(query.margin));
          size =
              append(list, size, masks[v], lower[v], fused(slack, splat<F>(2.f), lower[v] + extra),
                     lane_numbers() + static_cast<int32_t>(slot + v * kFloats));
        }
        shortlist.size = size;
      }
    });
  });
}

// Many more rows pass a lifted code than a whole one, so this does not branch on them. Every row is
// given the group's largest radius and error. That only loosens its bound, and leaves a single
// slack to compute for each query.
template <bool kMutual>
size_t sift_dots_as(const Strips& strips, const Askers& askers, const Sifting& sifting) {
  const Sifting out = sifting;
  F radii{}, errors{};
  for (size_t strip = 0; strip < strips.count; ++strip) {
    const StripTerms x{strips.data + (strip * (strips.words + 4) + strips.words) * kWordBytes};
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
      radii = larger(radii, x.radius(v));
      errors = larger(errors, x.error(v));
    }
  }
  const float radius = fold<float>(radii, kMax), error = fold<float>(errors, kMax);
  const size_t ahead_each = out.ahead_bytes * kTileQueries / askers.count;
  size_t passed = 0, fetched = 0;
  each_tile(0, askers.count, [&]<size_t kQueries>(size_t first) {
    const QueryTerms* queries[kQueries];
    uint32_t numbers[kQueries];
    float limits[kQueries], slacks[kQueries];
    uint64_t masks[kQueries] = {};
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      numbers[q] = askers.numbers[first + q];
      queries[q] = askers.terms + numbers[q];
      slacks[q] = radius * queries[q]->error + error * queries[q]->radius;
      limits[q] = askers.lists[numbers[q]].limit + slacks[q];
    }
    for (const size_t end = smaller(fetched + ahead_each, out.ahead_bytes); fetched < end;
         fetched += 64) {
      __builtin_prefetch(out.ahead + fetched, 0, 2);
    }
    each_strip<kQueries>(strips, queries, [&](size_t strip, StripTerms x, const Dots* dots) {
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
        uint64_t mask = 0;
        NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
          F limit = splat<F>(limits[q]);
          if constexpr (kMutual) {
            const size_t slot = strips.first_slot + strip * kStripRows + v * kFloats;
            limit = mutual_limit(limit, strips.reaches, slot, slacks[q] - queries[q]->squares);
          }
          mask |= uint64_t{at_most(x.key(v, dots[q][v], *queries[q]), limit)} << v * kFloats;
        }
        masks[q] |= kStripRows == kGroupRows ? mask : mask << strip * kStripRows;
      }
    });
    NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
      out.numbers[passed] = numbers[q];
      out.masks[passed] = masks[q] & out.allowed;
      passed += (masks[q] & out.allowed) != 0;
    }
  });
  return passed;
}

size_t sift_dots(const Strips& strips, const Askers& askers, const Sifting& sifting) {
  return (strips.reaches ? sift_dots_as<true> : sift_dots_as<false>)(strips, askers, sifting);
}

// Scans each part of a sifted group, for those queries for which some row of that part passed.
void refine_dots(const Strips& group, const Askers& askers, const uint64_t* masks,
                 uint32_t* scratch) {
  constexpr size_t kVectors = kStripRows > kPartRows ? kPartRows / kFloats : kTileVectors;
  constexpr size_t kRows = kVectors * kFloats;
  // A narrower tile needs more queries to hide the latency of `dot4`.
  constexpr size_t kMostQueries = kVectors < kTileVectors && kTileQueries < 8 ? 8 : kTileQueries;
  for (size_t row = 0; row < kGroupRows; row += kRows) {
    Askers some{askers.terms, askers.lists, scratch, 0};
    for (size_t i = 0; i < askers.count; ++i) {
      scratch[some.count] = askers.numbers[i];
      some.count += (masks[i] >> row & ((1u << kRows) - 1)) != 0;
    }
    Strips part = group;
    part.data += row / kStripRows * (group.words + 4) * kWordBytes + row % kStripRows * 4;
    part.first_slot += static_cast<uint32_t>(row);
    part.count = 1;
    scan_dots<kMostQueries, kVectors>(part, some);
  }
}

// Writes, for each row of the strips, the centre that is nearest to its code. A tie goes to the
// first centre.
void nearest_centres(const Strips& strips, const QueryTerms* centres, size_t count, uint32_t* out) {
  Strips strip = strips;
  strip.count = 1;
  for (size_t i = 0; i < strips.count; ++i, strip.data += (strips.words + 4) * kWordBytes) {
    F least[kTileVectors];
    I nearest[kTileVectors] = {};
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) least[v] = splat<F>(kLargestFloat);
    each_tile(0, count, [&]<size_t kQueries>(size_t first) {
      const QueryTerms* queries[kQueries];
      NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) queries[q] = centres + first + q;
      each_strip<kQueries>(strip, queries, [&](size_t, StripTerms x, const Dots* dots) {
        NNK_UNROLL for (size_t q = 0; q < kQueries; ++q) {
          NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
            const F key = fused(to_float(dots[q][v]) * x.scale(v), splat<F>(-queries[q]->scale),
                                splat<F>(queries[q]->squares));
            nearest[v] = key < least[v] ? splat<I>(static_cast<int32_t>(first + q)) : nearest[v];
            least[v] = smaller(key, least[v]);
          }
        }
      });
    });
    NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
      write(out + i * kStripRows + v * kFloats, nearest[v]);
    }
  }
}

constexpr DotKernels kDotTable = {
    .query_code_limit = kQueryCodeLimit,
    .sums_in_16_bits = kSumsIn16Bits,
    .scan = scan_dots<>,
    .sift = sift_dots,
    .refine = refine_dots,
    .nearest_centres = nearest_centres,
};

// These kernels select the nearest entries of a shortlist.

// Returns the position of the least lower bound in a list that is not empty.
size_t find_least(const Shortlist& given) {
  const Shortlist list = given;
  const I size = splat<I>(static_cast<int32_t>(list.size));
  F least = splat<F>(__builtin_inff());
  I where{}, positions = lane_numbers();
  for (size_t i = 0; i < list.size; i += kFloats, positions += static_cast<int32_t>(kFloats)) {
    const F key = positions < size ? read<F>(list.lower + i) : splat<F>(__builtin_inff());
    where = key < least ? positions : where;
    least = smaller(key, least);
  }
  const unsigned lanes = at_most(least, splat<F>(fold<float>(least, kMin)));
  return static_cast<size_t>(where[__builtin_ctz(lanes | 1u << (kFloats - 1))]);
}

// Lowers the limit to a value that at least `keep` upper bounds are within, and at most `tolerance`
// more if ties allow. It then drops the rows beyond that limit, which is safe because those `keep`
// rows are all nearer than a row whose lower bound is above it. The value is found by bisection,
// which needs no data-dependent branch for each row.
void tighten(Shortlist& shortlist, size_t keep, size_t tolerance) {
  const Shortlist list = shortlist;
  write(list.upper + list.size, splat<F>(__builtin_inff()));
  const auto count_within = [&](float value) {
    size_t count = 0;
    for (size_t i = 0; i < list.size; i += kFloats) {
      count += static_cast<size_t>(
          __builtin_popcount(at_most(read<F>(list.upper + i), splat<F>(value))));
    }
    return count;
  };

  float high = list.limit;
  size_t count = count_within(high);
  if (count >= keep) {
    F least = splat<F>(high), most = splat<F>(-kLargestFloat);
    for (size_t i = 0; i < list.size; i += kFloats) {
      const F upper = read<F>(list.upper + i);
      least = smaller(least, upper);
      most = larger(most, upper <= high ? upper : most);
    }
    float low = fold<float>(least, kMin);
    high = keep == 1 ? low : fold<float>(most, kMax);
    for (int step = 0; step < 40 && count > keep + tolerance; ++step) {
      const float middle = 0.5f * low + 0.5f * high;
      if (!(middle > low && middle < high)) break;
      const size_t within = count_within(middle);
      const bool enough = within >= keep;
      count = enough ? within : count;
      high = enough ? middle : high;
      low = enough ? low : middle;
    }
  }

  size_t size = 0;
  for (size_t i = 0; i < list.size; i += kFloats) {
    const F lower = read<F>(list.lower + i);
    const unsigned mask = at_most(lower, splat<F>(high)) & first_lanes(list.size - i);
    size = append(list, size, mask, lower, read<F>(list.upper + i), read<I>(list.slot + i));
  }
  shortlist.size = size;
  shortlist.limit = high;
}

// Moves about `count` of the entries with the least lower bounds to `to`, which must be empty, and
// leaves infinity in their place. The minima of the lanes give a first bound on the answer, so one
// pass leaves only a few more entries than are wanted, and the bisection runs over those.
void choose_least(const Shortlist& given, size_t count, size_t tolerance, Shortlist& to) {
  const Shortlist from = given;
  const F infinity = splat<F>(__builtin_inff());
  write(from.lower + from.size, infinity);
  const size_t vectors = (from.size + kFloats - 1) / kFloats;
  const size_t runs = smaller((2 * count + kFloats - 1) / kFloats, vectors);
  for (size_t run = 0; run < runs; ++run) {
    F least = infinity;
    for (size_t v = run; v < vectors; v += runs)
      least = smaller(least, read<F>(from.lower + v * kFloats));
    write(to.lower + run * kFloats, least);
    write(to.upper + run * kFloats, least);
    write(to.slot + run * kFloats, I{});
  }
  to.size = runs * kFloats;
  tighten(to, count, tolerance);

  size_t size = 0;
  for (size_t i = 0; i < from.size; i += kFloats) {
    const F key = read<F>(from.lower + i);
    const unsigned mask = at_most(key, splat<F>(to.limit));
    if (mask) size = append(to, size, mask, key, key, lane_numbers() + static_cast<int32_t>(i));
  }
  to.size = size;
  if (size > count + tolerance) tighten(to, count, tolerance);
  for (size_t i = 0; i < to.size; ++i) {
    from.lower[to.slot[i]] = __builtin_inff();
    to.slot[i] = from.slot[to.slot[i]];
  }
}

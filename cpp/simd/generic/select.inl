// Thinning a shortlist.

// Lowers the limit to a value that at least `keep` upper bounds reach, and at most `tolerance`
// more if ties allow, then drops the rows beyond it. Those `keep` rows are all nearer than a row
// whose lower bound is above that value. Bisection needs no data-dependent branch per row.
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

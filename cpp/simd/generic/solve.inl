// The steps of the NNK solver (nnk/solver.hpp) that run along all the candidates.

// Copies `count` values, and pads them with zeros to a multiple of kSumLanes. Whole vectors of
// values before `settled` become zeros too. Returns whether any other value that it copies is as
// large as the one at j.
bool copy_row(const double* from, size_t settled, size_t count, size_t j, double* to) {
  const double self = from[j];
  L matches{};
  size_t i = 0;
  for (D zero{}; i + kDoubles <= settled; i += kDoubles) {
    asm("" : "+m"(zero));  // A call of memset would cost more than these few stores.
    write(to + i, zero);
  }
  for (; i + kDoubles <= count; i += kDoubles) {
    const D values = read<D>(from + i);
    matches += values >= self;
    write(to + i, values);
  }
  for (; i % kSumLanes || i < count; i += kDoubles) {
    const D values = i < count ? widen_first(from + i, count - i) : D{};
    matches += values >= self;
    write(to + i, values);
  }
  return fold<int64_t>(matches, kAdd) < -1;
}

// Returns the first position where gradient + barred is at least `least`. There must be one.
size_t first_reaching(const double* gradient, const double* barred, size_t width, double least) {
  const D none = splat<D>(static_cast<double>(width));
  D first = none, places = __builtin_convertvector(double_lane_numbers(), D);
  for (size_t j = 0; j < width; j += kDoubles, places += kDoubles) {
    first = smaller(read<D>(gradient + j) + read<D>(barred + j) >= least ? places : none, first);
  }
  return static_cast<size_t>(static_cast<int64_t>(fold<double>(first, kMin)));
}

// Subtracts multiples of the earlier rows from kCount vectors of row m, from column `first` on.
template <size_t kCount>
void subtract_rows(const Elimination& step, size_t first) {
  const size_t m = step.m, stride = step.stride;
  const ptrdiff_t pivot = static_cast<ptrdiff_t>(step.j) - static_cast<ptrdiff_t>(first);
  double *column = step.column, *other = step.rows + first, *own = other + m * stride;
  D row[kCount];
  NNK_UNROLL for (size_t v = 0; v < kCount; ++v) row[v] = read<D>(own + v * kDoubles);
  for (size_t a = 0; a < m; ++a, other += stride) {
    asm("" : "+r"(other));  // GCC otherwise keeps an offset for each vector, and spills them.
    const D factor = splat<D>(other[pivot]);
    column[a] = factor[0];
    NNK_UNROLL for (size_t v = 0; v < kCount; ++v) {
      row[v] = fused(-factor, read<D>(other + v * kDoubles), row[v]);
    }
  }
  NNK_UNROLL for (size_t v = 0; v < kCount; ++v) write(own + v * kDoubles, row[v]);
}

// There is a function for each number of vectors. AVX2 has no registers for more, since the factor
// needs one too.
constexpr void (*kSubtractRows[])(const Elimination&, size_t) = {
    subtract_rows<1>,  subtract_rows<2>,  subtract_rows<3>,  subtract_rows<4>, subtract_rows<5>,
    subtract_rows<6>,  subtract_rows<7>,  subtract_rows<8>,  subtract_rows<9>, subtract_rows<10>,
    subtract_rows<11>, subtract_rows<12>, subtract_rows<13>, subtract_rows<14>};

Pivot eliminate(const Elimination& step) {
  constexpr size_t kMost = sizeof kSubtractRows / sizeof *kSubtractRows;
  const size_t first = step.settled / kDoubles * kDoubles, width = step.width;
  // The last vector is cleared because stray bits there could be denormal numbers, which are slow.
  write(step.column + step.m / kDoubles * kDoubles, D{});
  for (size_t j = first; j < width; j += kMost * kDoubles) {
    kSubtractRows[smaller(kMost, (width - j) / kDoubles) - 1](step, j);
  }
  double *row = step.rows + step.m * step.stride, *gradient = step.gradient;
  const double* barred = step.barred;
  const double pivot = row[step.j] + step.ridge, floored = larger(pivot, step.least_pivot);
  const double root = __builtin_sqrt(floored), inverse = 1 / root;
  const double z = gradient[step.j] * inverse;
  D steepest{};
  L places = double_lane_numbers() + static_cast<int64_t>(first - step.j);
  for (size_t j = first; j < width; j += kDoubles, places += kDoubles) {
    const L open = (read<D>(barred + j) == 0) & (places != 0);
    const D scaled = open ? read<D>(row + j) * inverse : D{};
    const D slope = open ? fused(scaled, splat<D>(-z), read<D>(gradient + j)) : D{};
    write(row + j, scaled);
    write(gradient + j, slope);
    steepest = larger(slope, steepest);
  }
  return {pivot, root, inverse, z, fold<double>(steepest, kMax)};
}

// Replaces x by U⁻¹x, for an upper triangle U that is stored by column. Both are padded to a
// multiple of kSumLanes, and what lies below the diagonal is not used. Only within a block of four
// rows does each step wait for the one before.
void back_substitute(const double* upper, size_t stride, const double* inverse_diagonal,
                     size_t size, double* x) {
  constexpr size_t kBlock = 4;
  const auto solve_block = [&]<size_t kCount>(size_t first) {
    const double* columns = upper + first * stride;
    double solved[kCount];
    NNK_UNROLL for (size_t turn = 0; turn < kCount; ++turn) {
      const size_t a = kCount - 1 - turn;
      double value = x[first + a];
      NNK_UNROLL for (size_t b = kCount - 1; b > a; --b) {
        value -= solved[b] * columns[b * stride + first + a];
      }
      solved[a] = value * inverse_diagonal[first + a];
    }
    for (size_t j = padded_to(first, kDoubles); j > 0;) {
      j -= kDoubles;
      const D before = read<D>(x + j);
      D after = before;
      NNK_UNROLL for (size_t turn = 0; turn < kCount; ++turn) {
        const size_t a = kCount - 1 - turn;
        after = fused(splat<D>(-solved[a]), read<D>(columns + a * stride + j), after);
      }
      write(x + j, double_lane_numbers() < static_cast<int64_t>(first - j) ? after : before);
    }
    NNK_UNROLL for (size_t a = 0; a < kCount; ++a) x[first + a] = solved[a];
  };
  size_t first = size / kBlock * kBlock;
  if (size - first == 1) solve_block.template operator()<1>(first);
  if (size - first == 2) solve_block.template operator()<2>(first);
  if (size - first == 3) solve_block.template operator()<3>(first);
  while (first > 0) solve_block.template operator()<kBlock>(first -= kBlock);
}

// Applies a Givens rotation to two rows. `width` is a multiple of kSumLanes.
void rotate(double* x, double* y, size_t width, double cosine, double sine) {
  for (size_t j = 0; j < width; j += kDoubles) {
    const D above = read<D>(x + j), below = read<D>(y + j);
    write(x + j, cosine * above + sine * below);
    write(y + j, cosine * below - sine * above);
  }
}

SupportSummary summarise(const double* gram, size_t stride, size_t count, const double* theta,
                         const double* weights) {
  D quadratic{}, least = splat<D>(1.);
  for (size_t i = 0; i < count; ++i) {
    if (!(weights[i] > 0)) continue;
    const double* row = gram + i * stride;
    D sum{}, lowest = splat<D>(1.);
    const auto add = [&](D values, D thetas, D shares) {
      sum = fused(values, thetas, sum);
      lowest = smaller(shares > 0 ? values : splat<D>(1.), lowest);
    };
    size_t j = 0;
    for (; j + kDoubles <= i; j += kDoubles) {
      add(read<D>(row + j), read<D>(theta + j), read<D>(weights + j));
    }
    add(widen_first(row + j, i - j), widen_first(theta + j, i - j),
        widen_first(weights + j, i - j));
    quadratic += (2 * sum + D{row[i] * theta[i]}) * theta[i];
    least = smaller(lowest, least);
  }
  return {fold<double>(quadratic, kAdd), fold<double>(least, kMin)};
}

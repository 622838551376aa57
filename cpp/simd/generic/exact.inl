// These kernels work in float64 on the rows as they are given. Every product is rounded before it
// is added, and no order of operations depends on the vector width, so every instruction set
// returns the same bits.

template <class T>
NNK_INLINE const T* row_of(const Matrix& matrix, size_t row) {
  return reinterpret_cast<const T*>(matrix.data + static_cast<ptrdiff_t>(row) * matrix.stride);
}

template <class Body>
NNK_INLINE auto with_scalar(Scalar scalar, Body body) {
  if (scalar == Scalar::f32) return body(float{});
  if (scalar == Scalar::f64) return body(double{});
  if (scalar == Scalar::f16) return body(Float16{});
  if (scalar == Scalar::i8) return body(int8_t{});
  return body(uint8_t{});
}

// Returns the largest magnitude in a row, or NaN if the row has one. The magnitudes are compared as
// integers, among which NaNs sort above infinity.
double peak(const Matrix& matrix, size_t row) {
  return with_scalar(matrix.scalar, [&]<class T>(T) {
    const T* values = row_of<T>(matrix, row);
    L most{};
    size_t j = 0;
    for (; j + kDoubles <= matrix.width; j += kDoubles) {
      most = larger(most, (L)magnitude(widen(values + j)));
    }
    most = larger(most, (L)magnitude(widen_first(values + j, matrix.width - j)));
    const int64_t bits = fold<int64_t>(most, kMax);
    return read<double>(&bits);
  });
}

// Writes columns [first, first + count) of a row divided by `divisor`, and pads them with zeros to
// a multiple of kSumLanes.
void load(const Matrix& matrix, size_t row, size_t first, size_t count, double divisor,
          double* out) {
  with_scalar(matrix.scalar, [&]<class T>(T) {
    const T* values = row_of<T>(matrix, row) + first;
    size_t j = 0;
    if (divisor == 1) {
      for (; j + kDoubles <= count; j += kDoubles) write(out + j, widen(values + j));
    } else {
      for (; j + kDoubles <= count; j += kDoubles) write(out + j, widen(values + j) / divisor);
    }
    for (; j < count || j % kSumLanes; j += kDoubles) {
      const D rest = j < count ? widen_first(values + j, count - j) : D{};
      write(out + j, divisor == 1 ? rest : rest / divisor);
    }
  });
}

template <Norm kNorm>
NNK_INLINE D accumulate(D sum, D difference, int power) {
  if constexpr (kNorm == Norm::l2) return sum + difference * difference;
  const D size = magnitude(difference);
  if constexpr (kNorm == Norm::max) return larger(sum, size);
  D term = size;
  if constexpr (kNorm == Norm::whole) {
    for (int i = 1; i < power; ++i) term *= size;
  }
  return sum + term;
}

enum class Operand { row, difference, unit_difference };

// Takes kRows rows at a time to hide the latency of the adds, and meanwhile fetches the next ones.
template <class T, Norm kNorm, Operand kOperand>
void sums_of(const Matrix& matrix, const uint32_t* rows, size_t count, size_t listed,
             const double* point, const double* divisors, int power, double* out) {
  constexpr size_t kParts = kSumLanes / kDoubles;
  constexpr size_t kRows = kParts > 2 ? 2 : 4;
  const size_t width = matrix.width;
  // Multiplying by −1 is exact, so a fused multiply-add with it is a subtraction. It runs on the
  // multipliers, which are less busy than the adders.
  const volatile double hidden = -1;
  const D minus_one = splat<D>(hidden), plus_one = -minus_one;
  for (size_t first = 0; first < count; first += kRows) {
    const T* row[kRows];
    const T* next[kRows];
    double divisor[kRows];
    D sum[kRows][kParts];
    NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
      const size_t i = smaller(first + r, count - 1);
      row[r] = row_of<T>(matrix, rows[i]);
      next[r] = row_of<T>(matrix, rows[smaller(i + kRows, listed - 1)]);
      divisor[r] = kOperand == Operand::unit_difference ? divisors[i] : 1;
      NNK_UNROLL for (size_t part = 0; part < kParts; ++part) sum[r][part] = D{};
    }
    const auto add = [&](size_t r, size_t part, size_t column, D value) {
      if constexpr (kOperand == Operand::unit_difference) value /= divisor[r];
      if constexpr (kOperand != Operand::row)
        value = fused(minus_one, read<D>(point + column), value);
      // Zen 4's adders also convert to float64, which takes them twice as long for 64-byte vectors.
      // So at that width half the sums go to the multipliers too, as a product with 1, which is
      // exact.
      sum[r][part] = kNorm == Norm::l2 && kBytes == 64 && sizeof(T) < 8 && r % 2
                         ? fused(plus_one, value * value, sum[r][part])
                         : accumulate<kNorm>(sum[r][part], value, power);
    };
    const auto add_lanes = [&](size_t j) {
      NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
        NNK_UNROLL for (size_t part = 0; part < kParts; ++part) {
          add(r, part, j + part * kDoubles, widen(row[r] + j + part * kDoubles));
        }
      }
    };
    constexpr size_t kLine = sizeof(T) == 8 ? kSumLanes : 2 * kSumLanes;
    size_t j = 0;
    for (; j + kLine <= width; j += kLine) {
      NNK_UNROLL for (size_t r = 0; r < kRows; ++r) __builtin_prefetch(next[r] + j, 0, 2);
      NNK_UNROLL for (size_t at = 0; at < kLine; at += kSumLanes) add_lanes(j + at);
    }
    if (j + kSumLanes <= width) {
      add_lanes(j);
      j += kSumLanes;
    }
    NNK_UNROLL for (size_t part = 0; part < kParts; ++part) {
      const size_t column = j + part * kDoubles;
      if (column >= width) break;
      NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
        add(r, part, column, widen_first(row[r] + column, smaller(width - column, kDoubles)));
      }
    }
    const auto combine = [](auto a, auto b) { return kNorm == Norm::max ? larger(a, b) : a + b; };
    NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
      NNK_UNROLL for (size_t half = kParts / 2; half > 0; half /= 2) {
        NNK_UNROLL for (size_t part = 0; part < half; ++part) {
          sum[r][part] = combine(sum[r][part], sum[r][part + half]);
        }
      }
      out[smaller(first + r, count - 1)] = fold<double>(sum[r][0], combine);
    }
  }
}

// Combines the differences row − point for each listed row, by any norm but Norm::real. With
// Norm::l2, a null point is the origin, and the rows are first divided by their `divisors` if any
// are given. The list goes on to `listed` rows, and the rows past `count` may be prefetched for the
// next call.
void sums(const Matrix& matrix, const uint32_t* rows, size_t count, size_t listed,
          const double* point, const double* divisors, Norm norm, int power, double* out) {
  with_scalar(matrix.scalar, [&]<class T>(T) {
    const auto sum = !point              ? sums_of<T, Norm::l2, Operand::row>
                     : divisors          ? sums_of<T, Norm::l2, Operand::unit_difference>
                     : norm == Norm::l2  ? sums_of<T, Norm::l2, Operand::difference>
                     : norm == Norm::l1  ? sums_of<T, Norm::l1, Operand::difference>
                     : norm == Norm::max ? sums_of<T, Norm::max, Operand::difference>
                                         : sums_of<T, Norm::whole, Operand::difference>;
    sum(matrix, rows, count, listed, point, divisors, power, out);
  });
}

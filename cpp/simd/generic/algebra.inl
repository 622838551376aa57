// Dense products and the exponential, at the full vector width that Eigen cannot be given.

void multiply(const Product& product) {
  const Product p = product;
  constexpr size_t kRows = 6;
  for (size_t column = 0; column < p.columns; column += kTileVectors * kFloats) {
    for (size_t first = 0; first < p.rows; first += kRows) {
      const float* a[kRows];
      F sum[kRows][kTileVectors];
      NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
        a[r] = p.a + smaller(first + r, p.rows - 1) * p.a_row_stride;
        NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) sum[r][v] = F{};
      }
      for (size_t j = 0; j < p.depth; ++j) {
        F b[kTileVectors];
        NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
          b[v] = read<F>(p.b + j * p.columns + column + v * kFloats);
        }
        NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
          const F factor = splat<F>(a[r][j * p.a_depth_stride]);
          NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) {
            sum[r][v] = fused(factor, b[v], sum[r][v]);
          }
        }
      }
      NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
        float* c = p.c + smaller(first + r, p.rows - 1) * p.columns + column;
        NNK_UNROLL for (size_t v = 0; v < kTileVectors; ++v) write(c + v * kFloats, sum[r][v]);
      }
    }
  }
}

// Loads some columns of each listed row, over its divisor unless that is 0. Every row but the first
// then becomes its offset from the first, times `unit`.
void gather_offsets(const Matrix& matrix, const uint32_t* rows, size_t count, size_t first,
                    size_t columns, const double* divisors, double unit, double* out) {
  const size_t padded = (columns + kSumLanes - 1) / kSumLanes * kSumLanes;
  for (size_t i = 0; i < count; ++i) {
    double* to = out + i * padded;
    load(matrix, rows[i], first, columns, divisors[i] ? divisors[i] : 1, to);
    with_scalar(matrix.scalar, [&]<class T>(T) {
      const T* ahead = row_of<T>(matrix, rows[smaller(i + 2, count - 1)]) + first;
      for (size_t j = 0; i && j < padded; j += kDoubles) {
        __builtin_prefetch(ahead + j);
        write(to + j, (read<D>(to + j) - read<D>(out + j)) * unit);
      }
    });
  }
}

// Adds row i · row j to gram[i][j] for i in [first, count), all j ≤ i and some j just above.
// `width` is a multiple of kSumLanes.
void add_gram(const double* rows, size_t first, size_t count, size_t width, double* gram,
              size_t stride) {
  for (size_t i = first; i < count; i += kGramTile) {
    for (size_t j = 0; j <= i; j += kGramTile) {
      const double *left[kGramTile], *right[kGramTile];
      D sum[kGramTile][kGramTile];
      NNK_UNROLL for (size_t a = 0; a < kGramTile; ++a) {
        left[a] = rows + smaller(i + a, count - 1) * width;
        right[a] = rows + smaller(j + a, count - 1) * width;
        NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) sum[a][b] = D{};
      }
      for (size_t column = 0; column < width; column += kDoubles) {
        D values[kGramTile];
        NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) values[b] = read<D>(right[b] + column);
        NNK_UNROLL for (size_t a = 0; a < kGramTile; ++a) {
          const D value = read<D>(left[a] + column);
          NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) {
            sum[a][b] = fused(value, values[b], sum[a][b]);
          }
        }
      }
      NNK_UNROLL for (size_t a = 0; a < kGramTile; ++a) {
        NNK_UNROLL for (size_t b = 0; b < kGramTile; ++b) {
          if (i + a < count && j + b < count) {
            gram[(i + a) * stride + j + b] += fold<double>(sum[a][b], kAdd);
          }
        }
      }
    }
  }
}

// From column `first`, kCount vectors at a time and then fewer.
template <size_t kCount>
NNK_INLINE void eliminate_from(const Elimination& step, size_t first) {
  for (; first + kCount * kDoubles <= step.width; first += kCount * kDoubles) {
    double* own = step.rows + step.m * step.stride + first;
    D row[kCount];
    NNK_UNROLL for (size_t v = 0; v < kCount; ++v) row[v] = read<D>(own + v * kDoubles);
    for (size_t a = 0; a < step.m; ++a) {
      const D factor = splat<D>(-step.column[a]);
      NNK_UNROLL for (size_t v = 0; v < kCount; ++v) {
        row[v] = fused(factor, read<D>(step.rows + a * step.stride + first + v * kDoubles), row[v]);
      }
    }
    NNK_UNROLL for (size_t v = 0; v < kCount; ++v) {
      double* gradient = step.gradient + first + v * kDoubles;
      write(own + v * kDoubles, row[v] * step.inverse);
      write(gradient, read<D>(gradient) - row[v] * step.inverse * step.z);
    }
  }
  if constexpr (kCount > 1) eliminate_from<kCount - 1>(step, first);
}

void eliminate(const Elimination& step) { eliminate_from<8>(Elimination(step), 0); }

// e^x in place for x ≤ 0, within two units in the last place; 0 below −708. With x = n ln 2 + r,
// |r| ≤ 0.35 and the series of e^r stops 4·10⁻¹⁸ short.
void exponentiate(double* values, size_t count) {
  constexpr double kShift = 0x1.8p52;
  for (size_t i = 0; i < count; i += kDoubles) {
    const D given = read<D>(values + i);
    const D x = larger(given, splat<D>(-708.));
    const D shifted = x * 1.4426950408889634 + kShift;
    const D n = shifted - kShift;
    const D r = (x - n * 0x1.62e42feep-1) - n * 0x1.a39ef35793c76p-33;
    double factorial = 6227020800.;
    D series = splat<D>(1 / factorial);
    NNK_UNROLL for (int order = 13; order > 0; --order) {
      factorial /= order;
      series = fused(series, r, splat<D>(1 / factorial));
    }
    const L exponent = ((L)shifted - (L)splat<D>(kShift) + 1023) << 52;
    write(values + i, given >= -708. ? series * (D)exponent : D{});
  }
}

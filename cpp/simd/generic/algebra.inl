// Dense matrix products and the exponential. They are here because they need the full vector width,
// and Eigen cannot be built with wider flags.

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

// Replaces each x ≤ 0 by e^x, within two units in the last place, or by 0 if x is below −708. It
// writes x = n ln 2 + r with |r| ≤ 0.35, and the series for e^r then stops 4·10⁻¹⁸ short.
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

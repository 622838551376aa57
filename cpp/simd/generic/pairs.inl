// Exact sums over the columns of a row and a point, for the metrics that are not norms.

template <Pairing kPairing>
NNK_INLINE D paired(D x, D q) {
  const D ones = splat<D>(1.);
  if constexpr (kPairing == Pairing::product) return x * q;
  if constexpr (kPairing == Pairing::unequal) return x != q ? ones : D{};
  const L left = x != 0, right = q != 0;
  return (D)(((left ^ right) & (L)splat<D>(kEitherWeight + 1)) |
             (left & right & (L)splat<D>(kEitherWeight)));
}

// Takes kRows rows at a time to hide the latency of the adds, and meanwhile fetches the next ones.
template <class T, Pairing kPairing>
void sum_pairs_of(const Matrix& matrix, const uint32_t* rows, size_t count, const double* point,
                  double* out) {
  constexpr size_t kParts = kSumLanes / kDoubles, kRows = kParts > 2 ? 2 : 4;
  const size_t width = matrix.width;
  for (size_t first = 0; first < count; first += kRows) {
    const T *row[kRows], *next[kRows];
    D sum[kRows][kParts] = {};
    NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
      row[r] = row_of<T>(matrix, rows[smaller(first + r, count - 1)]);
      next[r] = row_of<T>(matrix, rows[smaller(first + r + kRows, count - 1)]);
    }
    size_t j = 0;
    for (; j + kSumLanes <= width; j += kSumLanes) {
      NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
        __builtin_prefetch(next[r] + j, 0, 2);
        NNK_UNROLL for (size_t part = 0; part < kParts; ++part) {
          const size_t column = j + part * kDoubles;
          sum[r][part] += paired<kPairing>(widen(row[r] + column), read<D>(point + column));
        }
      }
    }
    NNK_UNROLL for (size_t r = 0; r < kRows; ++r) {
      NNK_UNROLL for (size_t part = 0; part < kParts; ++part) {
        const size_t column = j + part * kDoubles;
        if (column >= width) break;
        const D rest = widen_first(row[r] + column, smaller(width - column, kDoubles));
        sum[r][part] += paired<kPairing>(rest, read<D>(point + column));
      }
      NNK_UNROLL for (size_t half = kParts / 2; half > 0; half /= 2) {
        NNK_UNROLL for (size_t part = 0; part < half; ++part) sum[r][part] += sum[r][part + half];
      }
      out[smaller(first + r, count - 1)] = fold<double>(sum[r][0], kAdd);
    }
  }
}

void sum_pairs(const Matrix& matrix, const uint32_t* rows, size_t count, const double* point,
               Pairing pairing, double* out) {
  with_scalar(matrix.scalar, [&]<class T>(T) {
    const auto sum = pairing == Pairing::product   ? sum_pairs_of<T, Pairing::product>
                     : pairing == Pairing::unequal ? sum_pairs_of<T, Pairing::unequal>
                                                   : sum_pairs_of<T, Pairing::overlap>;
    sum(matrix, rows, count, point, out);
  });
}

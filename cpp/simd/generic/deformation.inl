// Deformation distances from one query to a vector of reference images, which has one image in each
// lane.

// Writes pixel (x, y) of each lane's image, times `unit`, to vector x · stride + y.
void interleave(const Matrix& matrix, const uint32_t* images, size_t width, double unit,
                size_t stride, float* out) {
  with_scalar(matrix.scalar, [&]<class T>(T) {
    const T* from[kFloats];
    for (size_t lane = 0; lane < kFloats; ++lane) from[lane] = row_of<T>(matrix, images[lane]);
    size_t pixel = 0, x = 0, y = 0;
    const auto put = [&](F values) {
      write(out + (x * stride + y) * kFloats, values);
      if (++x == width) x = 0, ++y;
    };
    if constexpr (__is_same(T, uint8_t)) {
      for (; pixel + 4 <= matrix.width; pixel += 4) {
        U four{};
        NNK_UNROLL for (size_t lane = 0; lane < kFloats; ++lane) four[lane] =
            read<uint32_t>(from[lane] + pixel);
        NNK_UNROLL for (int byte = 0; byte < 4; ++byte)
            put(to_float((I)(four >> (8 * byte) & 255)) * static_cast<float>(smaller(unit, 1e30)));
      }
    }
    for (; pixel < matrix.width; ++pixel) {
      F values{};
      NNK_UNROLL for (size_t lane = 0; lane < kFloats; ++lane) values[lane] =
          static_cast<float>(static_cast<double>(from[lane][pixel]) * unit);
      put(values);
    }
  });
}

// Turns `columns` × `rows` vectors of pixels into as many pairs of gradients. The outermost ring of
// gradients is not written.
void sobel(const float* pixels, size_t columns, size_t rows, float* gradients) {
  for (size_t x = 1; x + 1 < columns; ++x) {
    for (size_t y = 1; y + 1 < rows; ++y) {
      const auto at = [&](size_t i, size_t j) {
        return read<F>(pixels + (i * rows + j) * kFloats);
      };
      const F falling = at(x + 1, y + 1) - at(x - 1, y - 1),
              rising = at(x + 1, y - 1) - at(x - 1, y + 1);
      float* to = gradients + 2 * (x * rows + y) * kFloats;
      write(to, falling + rising + 2 * (at(x + 1, y) - at(x - 1, y)));
      write(to + kFloats, falling - rising + 2 * (at(x, y + 1) - at(x, y - 1)));
    }
  }
}

// Calls take(c, y, cost) for rows [top, bottom) of the kColumnsAtOnce columns from x on. The cost
// is the squared difference between the query's 3 × 3 gradients at (x + c, y) and the references'
// at that position plus (dx, dy).
template <class Take>
NNK_INLINE void each_cost(const ImageGroup& group, size_t x, size_t top, size_t bottom,
                          ptrdiff_t dx, ptrdiff_t dy, Take take) {
  const size_t margin = group.warp + 2, stride = 2 * (group.rows + 2 * margin);
  const size_t corner = (x + margin - 1) * stride + 2 * (top + margin - 1);
  const float* query = group.query + corner;
  const float* references = group.references + (corner + dx * stride + 2 * dy) * kFloats;
  F last[kColumnsAtOnce] = {}, last_two[kColumnsAtOnce] = {};
  for (size_t y = top; y < bottom + 2; ++y, query += 2, references += 2 * kFloats) {
    F squares[kColumnsAtOnce + 2];
    NNK_UNROLL for (size_t c = 0; c < kColumnsAtOnce + 2; ++c) {
      const F across = read<F>(references + c * stride * kFloats) - query[c * stride];
      const F down = read<F>(references + (c * stride + 1) * kFloats) - query[c * stride + 1];
      squares[c] = fused(across, across, down * down);
    }
    NNK_UNROLL for (size_t c = 0; c < kColumnsAtOnce; ++c) {
      const F three = c % 2 ? (squares[c] + squares[c + 1]) + squares[c + 2]
                            : squares[c] + (squares[c + 1] + squares[c + 2]);
      if (y >= top + 2) take(c, y - 2, last_two[c] + three);
      last_two[c] = last[c] + three;
      last[c] = three;
    }
  }
}

NNK_INLINE bool any_within(F totals, float cutoff) { return at_most(totals, splat<F>(cutoff)); }

template <bool kChoices>
void distort_with(const ImageGroup& given, float cutoff, float* totals, int32_t* choices) {
  constexpr size_t kRowsAtOnce = 32;
  const ImageGroup group = given;
  const auto warp = static_cast<ptrdiff_t>(group.warp);
  F total{};
  // The middle columns usually differ most, so they go first and the cutoff is passed sooner.
  const size_t strips = (group.columns + kColumnsAtOnce - 1) / kColumnsAtOnce;
  for (size_t turn = 0; turn < strips && any_within(total, cutoff); ++turn) {
    const size_t x =
        kColumnsAtOnce * (turn % 2 ? strips / 2 - (turn + 1) / 2 : strips / 2 + turn / 2);
    for (size_t top = 0; top < group.rows; top += kRowsAtOnce) {
      const size_t bottom = smaller(top + kRowsAtOnce, group.rows);
      F best[kRowsAtOnce][kColumnsAtOnce];
      I chosen[kChoices ? kRowsAtOnce : 1][kColumnsAtOnce] = {};
      each_cost(group, x, top, bottom, 0, 0,
                [&](size_t c, size_t y, F cost) { best[y - top][c] = cost; });
      for (ptrdiff_t dx = -warp; dx <= warp; ++dx) {
        for (ptrdiff_t dy = -warp; dy <= warp; ++dy) {
          if (dx == 0 && dy == 0) continue;
          const I shift = splat<I>(static_cast<int32_t>(
              dx * static_cast<ptrdiff_t>(group.rows + 2 * group.warp + 4) + dy));
          each_cost(group, x, top, bottom, dx, dy, [&](size_t c, size_t y, F cost) {
            if constexpr (kChoices)
              chosen[y - top][c] = cost < best[y - top][c] ? shift : chosen[y - top][c];
            best[y - top][c] = smaller(cost, best[y - top][c]);
          });
        }
      }
      for (size_t c = 0; c < smaller(kColumnsAtOnce, group.columns - x); ++c) {
        F column{};
        for (size_t y = top; y < bottom; ++y) {
          column += best[y - top][c];
          if constexpr (kChoices)
            write(choices + ((x + c) * group.rows + y) * kFloats, chosen[y - top][c]);
        }
        total += column;
      }
    }
  }
  write(totals, total);
}

// This is the image distortion model, in which each pixel takes its cheapest reference pixel within
// ± warp. It stops once every lane's total is past the cutoff. If `choices` is given, it receives
// for each pixel and lane the offset of the chosen reference pixel, counted in stored pixels.
void distort(const ImageGroup& group, float cutoff, float* totals, int32_t* choices) {
  (choices ? distort_with<true> : distort_with<false>)(group, cutoff, totals, choices);
}

// Takes one step of an alignment whose offset changes by at most 1 a step: path[i] becomes cost(i)
// plus the least of path[i − 1 … i + 1]. Returns the least of the new values.
template <class Cost>
NNK_INLINE F advance(F* path, size_t count, Cost cost) {
  F before = path[0], least = splat<F>(__builtin_inff());
  for (size_t i = 0; i < count; ++i) {
    const F here = path[i];
    path[i] = cost(i) + smaller(smaller(before, here), path[smaller(i + 1, count - 1)]);
    least = smaller(least, path[i]);
    before = here;
  }
  return least;
}

// This is the pseudo-2-D hidden Markov distortion model. Columns are aligned in order, and so are
// the pixels within each pair of columns, all within ± warp. A pixel may also move one column
// aside. With n = 2 · warp + 1, `scratch` holds (kColumnsAtOnce · (n + 2) · rows + 2) · n vectors.
void align(const ImageGroup& given, float cutoff, float* totals, float* scratch) {
  const ImageGroup group = given;
  const size_t n = 2 * group.warp + 1, plane = group.rows * n;
  const auto warp = static_cast<ptrdiff_t>(group.warp);
  F *columns = reinterpret_cast<F*>(scratch), *pixels = columns + n, *costs = pixels + n;
  for (size_t i = 0; i < n; ++i) columns[i] = F{};
  F total{};
  for (size_t x = 0; x < group.columns && any_within(total, cutoff); x += kColumnsAtOnce) {
    for (size_t i = 0; i < n + 2; ++i) {
      for (size_t j = 0; j < n; ++j) {
        each_cost(group, x, 0, group.rows, static_cast<ptrdiff_t>(i) - warp - 1,
                  static_cast<ptrdiff_t>(j) - warp, [&](size_t c, size_t y, F cost) {
                    costs[(c * (n + 2) + i) * plane + y * n + j] = cost;
                  });
      }
    }
    for (size_t c = 0; c < smaller(kColumnsAtOnce, group.columns - x); ++c) {
      total = advance(columns, n, [&](size_t i) {
        for (size_t j = 0; j < n; ++j) pixels[j] = F{};
        F least{};
        const F* left = costs + (c * (n + 2) + i) * plane;
        for (size_t y = 0; y < group.rows; ++y, left += n) {
          least = advance(pixels, n, [&](size_t j) {
            return smaller(smaller(left[j], left[plane + j]), left[2 * plane + j]);
          });
        }
        return least;
      });
    }
  }
  write(totals, total);
}

// The kernels from candidates to polytopes. The solver and its rules are the CPU's own code.
#pragma once

#include "cuda/encode.hpp"

namespace nnk::gpu {

// A query's candidates without their padding, and a power of two that brings them to unit scale.
struct Reach {
  NNK_KERNEL Reach(const Candidates& candidates, size_t query, bool cosine) {
    const double* all = candidates.distances + query * candidates.k;
    size_t real = 1;
    while (real < candidates.k && all[real] < std::numeric_limits<double>::infinity()) ++real;
    distances = {all, real};
    unit = cosine || all[real - 1] == 0 ? 1
                                        : std::ldexp(1., std::min(-std::ilogb(all[real - 1]), 880));
  }

  std::span<const double> distances;
  double unit;
};

// The squared distances among a query's candidates, from their differences. An item is a square
// tile of pairs, so that each value read serves several.
template <class T>
struct MeasurePairs {
  static constexpr size_t kTile = 4;

  Table<T> rows;
  bool cosine;
  Candidates candidates;
  double* squares;  // k × k a query.

  NNK_SHARED size_t tiles_a_query() const {
    const size_t side = ceil_div(candidates.k, kTile);
    return side * (side + 1) / 2;
  }

  NNK_KERNEL void operator()(size_t item) const {
    const size_t k = candidates.k, query = item / tiles_a_query();
    size_t down = 0, across = item % tiles_a_query();
    while (across > down) across -= ++down;
    const double unit = Reach(candidates, query, cosine).unit;

    // The tile's left rows, then its right ones.
    size_t place[2 * kTile];
    const T* row[2 * kTile];
    double factor[2 * kTile], sum[kTile][kTile] = {};
    for (size_t a = 0; a < 2 * kTile; ++a) {
      place[a] = std::min((a < kTile ? down : across) * kTile + a % kTile, k - 1);
      const auto number = static_cast<size_t>(candidates.rows[query * k + place[a]]);
      row[a] = rows.values + number * rows.width;
      factor[a] = rows.lengths[number];
    }
    for (size_t j = 0; j < rows.width; ++j) {
      double value[2 * kTile];
      for (size_t a = 0; a < 2 * kTile; ++a)
        value[a] = cosine && factor[a] ? row[a][j] / factor[a] : row[a][j];
      for (size_t a = 0; a < kTile; ++a) {
        for (size_t b = 0; b < kTile; ++b) {
          const double difference = (value[a] - value[kTile + b]) * unit;
          sum[a][b] += difference * difference;
        }
      }
    }
    double* mine = squares + query * k * k;
    for (size_t a = 0; a < kTile; ++a) {
      for (size_t b = 0; b < kTile; ++b) {
        const size_t i = place[a], j = place[kTile + b];
        const bool directionless = i != j && !(factor[a] && factor[kTile + b]);
        mine[i * k + j] = mine[j * k + i] = directionless ? 2 : sum[a][b];
      }
    }
  }
};

// An item is a query.
struct Solve {
  Candidates candidates;
  const double* squares;
  Setting setting;
  double* values;
  Eigen::Index* indices;

  NNK_SHARED static size_t values_for(size_t k) { return Solver::values_for(k) + k * k + k; }

  NNK_KERNEL void operator()(size_t query) const {
    const size_t k = candidates.k;
    const Kernel kernel = setting.rule.kernel;
    const Reach reach(candidates, query, kernel == Kernel::cosine);
    const auto distances = reach.distances.first(std::min(reach.distances.size(), setting.out.k));
    const size_t count = distances.size();
    double *gram = values + query * values_for(k), *scaled = gram + k * k;
    const double inverse = 1 / (setting.rule.sigma_for(distances) * reach.unit);
    for (size_t i = 0; i < count; ++i) {
      for (size_t j = 0; j <= i; ++j) {
        const double argument = kernel_argument(kernel, squares[(query * k + i) * k + j], inverse);
        gram[i * count + j] = gram[j * count + i] =
            kernel == Kernel::cosine ? argument : std::exp(argument);
      }
    }
    const auto size = static_cast<Eigen::Index>(count);
    Solver solver(size, scaled + k, indices + query * Solver::indices_for(k));
    const GramView matrix(gram, size, size, Eigen::OuterStride<>(size));
    if (!weigh(solver, scaled, matrix, distances, setting, query))
      setting.out.first.size[query] = -1;
  }
};

}  // namespace nnk::gpu

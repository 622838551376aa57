// Rows under a metric: the one definition of the exact distance.
#pragma once

#include <cmath>
#include <span>

#include "common/buffer.hpp"
#include "common/shared.hpp"
#include "search/distance/metric.hpp"

namespace nnk {

struct Angles {
  double latitude, longitude, cos_latitude;
};

// One row in float64, as the metric sees it.
struct Point {
  Buffer<double> values;             // Dense: zero up to a multiple of kSumLanes.
  std::span<const int32_t> columns;  // Sparse: where the values stand.
  bool directionless = false;        // A zero row, where the metric has unit rows.
  Angles angles{};                   // On the sphere, where the values are x, y and z.
};

struct Space {
  // A row's Euclidean length.
  double length(Row row) const;
  void dense_lengths(std::span<const Row> listed, double* out) const;

  void load(Row row, Point& point) const;

  // Below this a length is a denormal number, with too few bits to divide by. `load` copes.
  static constexpr double kLeastLength = 0x1p-1022;

  // The exact distance from a point, dense or sparse like the rows, to each listed row.
  void distances(const Point& point, std::span<const Row> listed, double* out) const {
    entry_of(metric.kind).distances(*this, point, listed, out);
  }

  Space with(Metric other) const { return {kernels, rows, other}; }
  Space with(const Rows& other) const { return {kernels, other, metric}; }

  const Kernels& kernels;
  Rows rows;
  Metric metric;
};

// The power of two that brings `magnitude` into [1, 2), as far as that leaves room to compute.
NNK_SHARED inline double unit_for(double magnitude) {
  if (!(magnitude > 0)) return 1;
  const int exponent = -std::ilogb(magnitude);
  return std::ldexp(1., exponent < 880 ? exponent : 880);
}

}  // namespace nnk

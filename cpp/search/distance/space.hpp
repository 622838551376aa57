// A space is some rows under a metric. It holds the one definition of the exact distance.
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

// One row in float64, in the form that the metric measures from.
struct Point {
  // A dense point's values are padded with zeros to a multiple of kSumLanes.
  Buffer<double> values;
  std::span<const int32_t> columns;  // A sparse point has the column of each value here.
  // Whether this is a row of zeros under a metric that scales rows to unit length.
  bool directionless = false;
  // On the sphere these are the row's own angles, and `values` holds its x, y and z.
  Angles angles{};
};

struct Space {
  // Returns a row's Euclidean length.
  double length(Row row) const;
  void dense_lengths(std::span<const Row> listed, double* out) const;

  void load(Row row, Point& point) const;

  // A length below this is a denormal number, which has too few bits to divide by. `load` scales
  // such a row up first.
  static constexpr double kLeastLength = 0x1p-1022;

  // Writes the exact distance from a point to each listed row. The point is dense or sparse as the
  // rows are.
  void distances(const Point& point, std::span<const Row> listed, double* out) const {
    entry_of(metric.kind).distances(*this, point, listed, out);
  }

  Space with(Metric other) const { return {kernels, rows, other}; }
  Space with(const Rows& other) const { return {kernels, other, metric}; }

  const Kernels& kernels;
  Rows rows;
  Metric metric;
};

// Returns the power of two that brings `magnitude` into [1, 2). The result is at most 2⁸⁸⁰, which
// leaves room to compute with it.
NNK_SHARED inline double unit_for(double magnitude) {
  if (!(magnitude > 0)) return 1;
  const int exponent = -std::ilogb(magnitude);
  return std::ldexp(1., exponent < 880 ? exponent : 880);
}

}  // namespace nnk

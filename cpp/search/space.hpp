// Rows under a metric: the one definition of the exact distance.
#pragma once

#include <span>

#include "common/buffer.hpp"
#include "common/rows.hpp"

namespace nnk {

// A Minkowski distance, or the cosine distance, which is half the squared distance of unit rows.
struct Metric {
  explicit Metric(double p, bool cosine = false);

  // A norm distance (between unit rows, for cosine) beyond which a row's returned distance is
  // greater than `distance`, whatever the rounding.
  double reach(double distance) const;

  // The closest of L1, L2 and L∞ that is never above this norm. It costs no powers.
  Metric floor() const;

  double p;
  bool cosine;
  Norm norm;
};

// One row in float64, at unit length under the cosine metric.
struct Point {
  Buffer<double> values;             // Dense: zero up to a multiple of kSumLanes.
  std::span<const int32_t> columns;  // Sparse: where the values stand.
  bool directionless = false;        // A zero row under the cosine metric.
};

struct Space {
  // A row's Euclidean length.
  double length(Row row) const;

  void load(Row row, Point& point) const;

  // The exact distance from a point, dense or sparse like the rows, to each listed row.
  void distances(const Point& point, std::span<const Row> listed, double* out) const;

  Space with(Metric other) const { return {kernels, rows, other}; }
  Space with(const Rows& other) const { return {kernels, other, metric}; }

  const Kernels& kernels;
  Rows rows;
  Metric metric;
};

// The power of two that brings `magnitude` into [1, 2), as far as that leaves room to compute.
double unit_for(double magnitude);

}  // namespace nnk

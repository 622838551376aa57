// The table of metrics. Code outside metric.cpp asks an entry what its metric does, and never which
// metric it is.
#pragma once

#include <span>
#include <string_view>

#include "common/rows.hpp"

namespace nnk {

struct Point;
struct Space;

enum class MetricKind { minkowski, cosine, inner_product, hamming, jaccard, haversine, count };

// A metric's geometry is the quantity that its screens bound, between a row x and a query q in the
// form that `Space::load` gives them.
enum class Geometry {
  norm,     // A norm of the differences x − q.
  product,  // The negated inner product, −x·q.
  symbols,  // The share of columns in which x and q differ.
  sets,     // Among the columns where x or q is not zero, the share where just one of them is zero.
  sphere,   // The chord between two points given by latitude and longitude.
};

// One entry of the table. The geometry chooses the screens, and `reach` converts a distance that is
// returned into the quantity that those screens bound.
struct MetricEntry {
  std::string_view name;
  Geometry geometry;
  // Whether each row is divided by its length before it is measured. A row of zeros is then at
  // distance 1 from every row.
  bool unit_rows;
  double (*reach)(double distance);
  void (*distances)(const Space&, const Point&, std::span<const Row>, double* out);
};

const MetricEntry& entry_of(MetricKind kind);

// Returns the metric of this name, and throws if the table has none.
MetricKind metric_named(std::string_view name);

// A metric of the table, with its Minkowski power. It is plain data, which the GPU takes by value.
struct Metric {
  explicit Metric(MetricKind kind, double p = 2);
  explicit Metric(double p) : Metric(MetricKind::minkowski, p) {}

  // Converts a distance into the quantity that the screens bound. If that quantity is above the
  // result for some row, then the row's returned distance is greater than `distance`, whatever the
  // rounding.
  double reach(double distance) const { return entry_of(kind).reach(distance); }

  Metric with_power(double power) const { return Metric(kind, power); }

  // Returns the metric's *floor*: the closest of L1, L2 and L∞ that is never above this norm. The
  // floor can be computed without taking powers.
  Metric floor() const;

  MetricKind kind;
  double p;
  Norm norm;
  Geometry geometry;
  bool unit_rows;
};

}  // namespace nnk

// The table of metrics. Outside metric.cpp, code asks what a metric does and never which it is.
#pragma once

#include <span>
#include <string_view>

#include "common/rows.hpp"

namespace nnk {

struct Point;
struct Space;

enum class MetricKind { minkowski, cosine, inner_product, hamming, jaccard, haversine, count };

// What a screen bounds, between rows as `Space::load` gives them.
enum class Geometry {
  norm,     // A norm of the differences.
  product,  // −x·q
  symbols,  // The share of columns that differ.
  sets,     // The same among the columns where either is not zero, counting only zero or not.
  sphere,   // The chord between two points given by latitude and longitude.
};

// One entry of the table. The geometry chooses the screens, and `reach` ties what they bound to the
// distance that is returned.
struct MetricEntry {
  std::string_view name;
  Geometry geometry;
  bool unit_rows;  // Rows count divided by their length. A zero row is at distance 1 from all.
  double (*reach)(double distance);
  void (*distances)(const Space&, const Point&, std::span<const Row>, double* out);
};

const MetricEntry& entry_of(MetricKind kind);

// Throws if the table has no such name.
MetricKind metric_named(std::string_view name);

// An entry with its power. Plain data, which the GPU takes by value.
struct Metric {
  explicit Metric(MetricKind kind, double p = 2);
  explicit Metric(double p) : Metric(MetricKind::minkowski, p) {}

  // A value of what the screens bound, beyond which a row's returned distance is greater than
  // `distance`, whatever the rounding.
  double reach(double distance) const { return entry_of(kind).reach(distance); }

  Metric with_power(double power) const { return Metric(kind, power); }

  // The closest of L1, L2 and L∞ that is never above this norm. It costs no powers.
  Metric floor() const;

  MetricKind kind;
  double p;
  Norm norm;
  Geometry geometry;
  bool unit_rows;
};

}  // namespace nnk

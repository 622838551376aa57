// The table of metrics. Outside metric.cpp, code asks what a metric does and never which it is.
#pragma once

#include <span>
#include <string_view>

#include "common/rows.hpp"

namespace nnk {

struct Point;
struct Space;

enum class MetricKind { minkowski, cosine, count };

// One entry of the table. The screens bound a norm of differences between rows as `Space::load`
// gives them, and `reach` ties that norm to the distance that is returned.
struct MetricEntry {
  std::string_view name;
  bool unit_rows;  // Rows count divided by their length. A zero row is at distance 1 from all.
  double (*reach)(double distance);
  void (*distances)(const Space&, const Point&, std::span<const Row>, double* out);
};

const MetricEntry& entry_of(MetricKind kind);

// An entry with its power. Plain data, which the GPU takes by value.
struct Metric {
  explicit Metric(MetricKind kind, double p = 2);
  explicit Metric(double p) : Metric(MetricKind::minkowski, p) {}

  // A norm distance beyond which a row's returned distance is greater than `distance`, whatever
  // the rounding.
  double reach(double distance) const { return entry_of(kind).reach(distance); }

  Metric with_power(double power) const { return Metric(kind, power); }

  // The closest of L1, L2 and L∞ that is never above this norm. It costs no powers.
  Metric floor() const;

  MetricKind kind;
  double p;
  Norm norm;
  bool unit_rows;
};

}  // namespace nnk

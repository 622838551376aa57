#include "search/metric.hpp"

#include <cmath>
#include <limits>

#include "search/differences.hpp"
#include "search/dot_bound.hpp"
#include "search/norms.hpp"

namespace nnk {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargestWholePower = 16;

void minkowski_distances(const Space& space, const Point& point, std::span<const Row> listed,
                         double* out) {
  const Metric& metric = space.metric;
  const Rows& rows = space.rows;
  const double* values = point.values.data();
  if (rows.sparse()) {
    for (const Row row : listed) {
      *out++ = scalar_distance(metric, sparse_differences(rows, row, 1, point));
    }
  } else if (metric.norm == Norm::real) {
    for (const Row row : listed) {
      *out++ = scalar_distance(metric, dense_differences(rows, row, values));
    }
  } else {
    const int power = metric.norm == Norm::whole ? static_cast<int>(metric.p) : 0;
    space.kernels.sums(rows.values, listed.data(), listed.size(), listed.size(), values, nullptr,
                       metric.norm, power, out);
    if (metric.norm == Norm::l1 || metric.norm == Norm::max) return;
    for (size_t i = 0; i < listed.size(); ++i) {
      out[i] = is_safe(out[i]) ? root(metric, out[i])
                               : rescaled_norm(metric, dense_differences(rows, listed[i], values));
    }
  }
}

// Half the squared distance of the unit rows.
void cosine_distances(const Space& space, const Point& point, std::span<const Row> listed,
                      double* out) {
  if (point.directionless) {
    std::fill_n(out, listed.size(), 1.);
    return;
  }
  if (space.rows.sparse()) {
    for (const Row row : listed) {
      const double length = space.length(row);
      const auto differences = sparse_differences(space.rows, row, length, point);
      *out++ = length ? sum_of_powers(space.metric, differences) / 2 : 1;
    }
    return;
  }
  constexpr size_t kRows = 4;  // The next ones arrive from memory during these ones' divisions.
  for (size_t first = 0; first < listed.size(); first += kRows) {
    const auto some = listed.subspan(first, std::min(kRows, listed.size() - first));
    double lengths[kRows];
    space.dense_lengths(some, lengths);
    space.kernels.sums(space.rows.values, some.data(), some.size(), listed.size() - first,
                       point.values.data(), lengths, Norm::l2, 2, out + first);
    for (size_t i = 0; i < some.size(); ++i) out[first + i] = lengths[i] ? out[first + i] / 2 : 1;
  }
}

constexpr MetricEntry kMinkowski{
    .name = "minkowski",
    .unit_rows = false,
    .reach = norm_reach,
    .distances = minkowski_distances,
};

constexpr MetricEntry kCosine{
    .name = "cosine",
    .unit_rows = true,
    .reach = cosine_reach,
    .distances = cosine_distances,
};

}  // namespace

const MetricEntry& entry_of(MetricKind kind) {
  switch (kind) {
    case MetricKind::cosine:
      return kCosine;
    case MetricKind::minkowski:
    case MetricKind::count:
      break;
  }
  return kMinkowski;
}

Metric::Metric(MetricKind kind, double p)
    : kind(kind),
      p(p),
      norm(p == 1                                          ? Norm::l1
           : p == 2                                        ? Norm::l2
           : p == kInfinity                                ? Norm::max
           : p <= kLargestWholePower && p == std::floor(p) ? Norm::whole
                                                           : Norm::real),
      unit_rows(entry_of(kind).unit_rows) {}

Metric Metric::floor() const { return with_power(p == 1 ? 1 : p <= 2 ? 2 : kInfinity); }

}  // namespace nnk

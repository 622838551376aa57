#include "search/distance/metric.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string>

#include "common/elementary.hpp"
#include "search/distance/differences.hpp"
#include "search/distance/dot_bound.hpp"
#include "search/distance/norms.hpp"

namespace nnk {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// For a whole power up to this one, repeated multiplication is cheaper than a call of pow.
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

// Returns the cosine distance to a row that cannot simply be divided by its length, because it
// holds only zeros or denormal numbers.
double cosine_of_tiny_row(const Space& space, const Point& point, Row row, double length) {
  if (length == 0) return 1;
  Point unit;
  space.load(row, unit);
  const int64_t offsets[] = {0, static_cast<int64_t>(unit.columns.size())};
  Rows alone{matrix_of(unit.values.data(), space.rows.width(), 0), 1};
  if (space.rows.sparse()) alone.offsets = offsets, alone.columns = unit.columns.data();
  return sum_of_powers(space.metric,
                       [&](auto visit) {
                         each_pair(alone, 0, point,
                                   [&](size_t j, double x, double q) { visit(j, x - q); });
                       }) /
         2;
}

// The cosine distance is half the squared Euclidean distance between the rows at unit length.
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
      *out++ = length >= Space::kLeastLength ? sum_of_powers(space.metric, differences) / 2
                                             : cosine_of_tiny_row(space, point, row, length);
    }
    return;
  }
  // Rows are taken a few at a time, so that the next few arrive from memory while these are divided
  // by their lengths.
  constexpr size_t kRows = 4;
  for (size_t first = 0; first < listed.size(); first += kRows) {
    const auto some = listed.subspan(first, std::min(kRows, listed.size() - first));
    double lengths[kRows];
    space.dense_lengths(some, lengths);
    space.kernels.sums(space.rows.values, some.data(), some.size(), listed.size() - first,
                       point.values.data(), lengths, Norm::l2, 2, out + first);
    for (size_t i = 0; i < some.size(); ++i) {
      out[first + i] = lengths[i] >= Space::kLeastLength
                           ? out[first + i] / 2
                           : cosine_of_tiny_row(space, point, some[i], lengths[i]);
    }
  }
}

// Products of the largest values allowed are near 2¹⁰¹⁰, so a sum can overflow before its last
// term. Such a sum is taken again, at a scale where no sum can overflow.
void product_distances(const Space& space, const Point& point, std::span<const Row> listed,
                       double* out) {
  const Rows& rows = space.rows;
  const auto scaled_sum = [&](Row row, double scale) {
    double lanes[kSumLanes] = {};
    each_pair(rows, row, point, [&](size_t column, double x, double q) {
      lanes[column % kSumLanes] += x * q * scale;
    });
    return sum_lanes(lanes) / scale;
  };
  if (!rows.sparse()) {
    space.kernels.sum_pairs(rows.values, listed.data(), listed.size(), point.values.data(),
                            Pairing::product, out);
  }
  for (size_t i = 0; i < listed.size(); ++i) {
    const double sum = rows.sparse() ? scaled_sum(listed[i], 1) : out[i];
    out[i] = 0 - (std::isfinite(sum) ? sum : scaled_sum(listed[i], 0x1p-32));
  }
}

void hamming_distances(const Space& space, const Point& point, std::span<const Row> listed,
                       double* out) {
  const Rows& rows = space.rows;
  if (!rows.sparse()) {
    space.kernels.sum_pairs(rows.values, listed.data(), listed.size(), point.values.data(),
                            Pairing::unequal, out);
  }
  for (size_t i = 0; i < listed.size(); ++i) {
    if (rows.sparse()) {
      out[i] = 0;
      each_pair(rows, listed[i], point, [&](size_t, double x, double q) { out[i] += x != q; });
    }
    out[i] /= static_cast<double>(rows.width());
  }
}

// Two rows of zeros are at distance 0.
void jaccard_distances(const Space& space, const Point& point, std::span<const Row> listed,
                       double* out) {
  const Rows& rows = space.rows;
  if (!rows.sparse()) {
    space.kernels.sum_pairs(rows.values, listed.data(), listed.size(), point.values.data(),
                            Pairing::overlap, out);
  }
  for (size_t i = 0; i < listed.size(); ++i) {
    double either = 0, differing = 0;
    if (rows.sparse()) {
      each_pair(rows, listed[i], point, [&](size_t, double x, double q) {
        either += x != 0 || q != 0;
        differing += (x != 0) != (q != 0);
      });
    } else {
      either = std::floor(out[i] / kEitherWeight);
      differing = out[i] - either * kEitherWeight;
    }
    out[i] = either ? differing / either : 0;
  }
}

// The rows are dense, and their two columns are latitude and longitude.
void haversine_distances(const Space& space, const Point& point, std::span<const Row> listed,
                         double* out) {
  const Angles& from = point.angles;
  for (const Row row : listed) {
    const double latitude = space.rows.at(row, 0);
    const double north = elementary::sin((from.latitude - latitude) / 2);
    const double east = elementary::sin((from.longitude - space.rows.at(row, 1)) / 2);
    const double half_chord_square =
        north * north + from.cos_latitude * elementary::cos(latitude) * east * east;
    *out++ = 2 * elementary::asin(std::sqrt(std::clamp(half_chord_square, 0., 1.)));
  }
}

constexpr double unchanged(double distance) { return distance; }

constexpr MetricEntry kMinkowski{
    .name = "minkowski",
    .geometry = Geometry::norm,
    .unit_rows = false,
    .reach = norm_reach,
    .distances = minkowski_distances,
};

constexpr MetricEntry kCosine{
    .name = "cosine",
    .geometry = Geometry::norm,
    .unit_rows = true,
    .reach = cosine_reach,
    .distances = cosine_distances,
};

constexpr MetricEntry kInnerProduct{
    .name = "inner_product",
    .geometry = Geometry::product,
    .unit_rows = false,
    .reach = unchanged,
    .distances = product_distances,
};

constexpr MetricEntry kHamming{
    .name = "hamming",
    .geometry = Geometry::symbols,
    .unit_rows = false,
    .reach = unchanged,
    .distances = hamming_distances,
};

constexpr MetricEntry kJaccard{
    .name = "jaccard",
    .geometry = Geometry::sets,
    .unit_rows = false,
    .reach = unchanged,
    .distances = jaccard_distances,
};

constexpr MetricEntry kHaversine{
    .name = "haversine",
    .geometry = Geometry::sphere,
    .unit_rows = false,
    .reach =
        [](double distance) {
          return distance < std::numbers::pi ? 2 * std::sin(distance / 2) * kRoundingRoom
                                             : kInfinity;
        },
    .distances = haversine_distances,
};

}  // namespace

const MetricEntry& entry_of(MetricKind kind) {
  switch (kind) {
    case MetricKind::cosine:
      return kCosine;
    case MetricKind::inner_product:
      return kInnerProduct;
    case MetricKind::hamming:
      return kHamming;
    case MetricKind::jaccard:
      return kJaccard;
    case MetricKind::haversine:
      return kHaversine;
    case MetricKind::minkowski:
    case MetricKind::count:
      break;
  }
  return kMinkowski;
}

MetricKind metric_named(std::string_view name) {
  for (int i = 0; i < static_cast<int>(MetricKind::count); ++i) {
    if (entry_of(MetricKind{i}).name == name) return MetricKind{i};
  }
  throw std::invalid_argument("No metric is named " + std::string(name) + ".");
}

Metric::Metric(MetricKind kind, double p)
    : kind(kind),
      p(p),
      norm(p == 1                                          ? Norm::l1
           : p == 2                                        ? Norm::l2
           : p == kInfinity                                ? Norm::max
           : p <= kLargestWholePower && p == std::floor(p) ? Norm::whole
                                                           : Norm::real),
      geometry(entry_of(kind).geometry),
      unit_rows(entry_of(kind).unit_rows) {}

Metric Metric::floor() const { return with_power(p == 1 ? 1 : p <= 2 ? 2 : kInfinity); }

}  // namespace nnk

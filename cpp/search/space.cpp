#include "search/space.hpp"

#include <cmath>
#include <limits>

#include "search/norms.hpp"

namespace nnk {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargestWholePower = 16;

auto dense_differences(const Rows& rows, Row row, const double* point) {
  return [&rows, row, point](auto visit) {
    for (size_t j = 0; j < rows.width(); ++j) visit(j, rows.at(row, j) - (point ? point[j] : 0));
  };
}

auto sparse_differences(const Rows& rows, Row row, double divisor, const Point& point) {
  return
      [&point, divisor, values = rows.entries(row), columns = rows.entry_columns(row)](auto visit) {
        size_t i = 0, j = 0;
        while (i < columns.size() || j < point.columns.size()) {
          const int32_t left = i < columns.size() ? columns[i] : INT32_MAX;
          const int32_t right = j < point.columns.size() ? point.columns[j] : INT32_MAX;
          const double x = left <= right ? values[i++] / divisor : 0;
          const double q = right <= left ? point.values[j++] : 0;
          visit(static_cast<size_t>(std::min(left, right)), x - q);
        }
      };
}

void dense_lengths(const Space& space, std::span<const Row> listed, double* out) {
  space.kernels.sums(space.rows.values, listed.data(), listed.size(), listed.size(), nullptr,
                     nullptr, Norm::l2, 2, out);
  for (size_t i = 0; i < listed.size(); ++i) {
    out[i] = is_safe(out[i])
                 ? std::sqrt(out[i])
                 : rescaled_norm(Metric(2), dense_differences(space.rows, listed[i], nullptr));
  }
}

void dense_cosines(const Space& space, const Point& point, std::span<const Row> listed,
                   double* out) {
  constexpr size_t kRows = 4;  // The next ones arrive from memory during these ones' divisions.
  for (size_t first = 0; first < listed.size(); first += kRows) {
    const auto some = listed.subspan(first, std::min(kRows, listed.size() - first));
    double lengths[kRows];
    dense_lengths(space, some, lengths);
    space.kernels.sums(space.rows.values, some.data(), some.size(), listed.size() - first,
                       point.values.data(), lengths, Norm::l2, 2, out + first);
    for (size_t i = 0; i < some.size(); ++i) out[first + i] = lengths[i] ? out[first + i] / 2 : 1;
  }
}

}  // namespace

Metric::Metric(double p, bool cosine)
    : p(p),
      cosine(cosine),
      norm(p == 1                                          ? Norm::l1
           : p == 2                                        ? Norm::l2
           : p == kInfinity                                ? Norm::max
           : p <= kLargestWholePower && p == std::floor(p) ? Norm::whole
                                                           : Norm::real) {}

double Metric::reach(double distance) const {
  return (cosine ? std::sqrt(2 * distance) + 1e-150 : distance + 1e-305) * (1 + 1e-7);
}

Metric Metric::floor() const { return Metric(p == 1 ? 1 : p <= 2 ? 2 : kInfinity, cosine); }

double Space::length(Row row) const {
  if (rows.sparse()) return scalar_distance(Metric(2), sparse_differences(rows, row, 1, Point{}));
  double length;
  dense_lengths(*this, {&row, 1}, &length);
  return length;
}

void Space::load(Row row, Point& point) const {
  const double length = metric.cosine ? this->length(row) : 1;
  point.directionless = length == 0;
  const double divisor = point.directionless ? 1 : length;
  if (!rows.sparse()) {
    kernels.load(rows.values, row, 0, rows.width(), divisor,
                 point.values.reserve(rows.width() + kPadding));
    return;
  }
  point.columns = rows.entry_columns(row);
  double* to = point.values.reserve(point.columns.size());
  for (const double value : rows.entries(row)) *to++ = value / divisor;
}

void Space::distances(const Point& point, std::span<const Row> listed, double* out) const {
  const double* values = point.values.data();
  if (point.directionless) {
    std::fill_n(out, listed.size(), 1.);
  } else if (rows.sparse()) {
    for (const Row row : listed) {
      const double divisor = metric.cosine ? length(row) : 1;
      *out++ = divisor ? scalar_distance(metric, sparse_differences(rows, row, divisor, point)) : 1;
    }
  } else if (metric.cosine) {
    dense_cosines(*this, point, listed, out);
  } else if (metric.norm == Norm::real) {
    for (const Row row : listed) {
      *out++ = scalar_distance(metric, dense_differences(rows, row, values));
    }
  } else {
    const int power = metric.norm == Norm::whole ? static_cast<int>(metric.p) : 0;
    kernels.sums(rows.values, listed.data(), listed.size(), listed.size(), values, nullptr,
                 metric.norm, power, out);
    if (metric.norm == Norm::l1 || metric.norm == Norm::max) return;
    for (size_t i = 0; i < listed.size(); ++i) {
      out[i] = is_safe(out[i]) ? root(metric, out[i])
                               : rescaled_norm(metric, dense_differences(rows, listed[i], values));
    }
  }
}

double unit_for(double magnitude) {
  return magnitude > 0 ? std::ldexp(1., std::min(-std::ilogb(magnitude), 880)) : 1;
}

}  // namespace nnk

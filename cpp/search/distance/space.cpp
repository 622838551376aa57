#include "search/distance/space.hpp"

#include <cmath>

#include "common/elementary.hpp"
#include "search/distance/differences.hpp"
#include "search/distance/norms.hpp"

namespace nnk {
namespace {

// Scales denormal values to unit length. They are first multiplied by a power of two, which makes
// them normal numbers with no rounding. `columns` is null for a dense row.
void to_unit_length(std::span<double> values, const int32_t* columns) {
  for (double& value : values) value *= 0x1p1000;
  const double length = std::sqrt(sum_of_powers(Metric(2), [&](auto visit) {
    for (size_t i = 0; i < values.size(); ++i) visit(columns ? columns[i] : i, values[i]);
  }));
  for (double& value : values) value /= length;
}

void place_on_sphere(Point& point) {
  const double latitude = point.values[0], longitude = point.values[1];
  point.angles = {latitude, longitude, elementary::cos(latitude)};
  point.values[0] = point.angles.cos_latitude * elementary::cos(longitude);
  point.values[1] = point.angles.cos_latitude * elementary::sin(longitude);
  point.values[2] = elementary::sin(latitude);
}

}  // namespace

void Space::dense_lengths(std::span<const Row> listed, double* out) const {
  kernels.sums(rows.values, listed.data(), listed.size(), listed.size(), nullptr, nullptr, Norm::l2,
               2, out);
  for (size_t i = 0; i < listed.size(); ++i) {
    out[i] = is_safe(out[i])
                 ? std::sqrt(out[i])
                 : rescaled_norm(Metric(2), dense_differences(rows, listed[i], nullptr));
  }
}

double Space::length(Row row) const {
  if (rows.sparse()) return scalar_distance(Metric(2), sparse_differences(rows, row, 1, Point{}));
  double length;
  dense_lengths({&row, 1}, &length);
  return length;
}

void Space::load(Row row, Point& point) const {
  const double length = metric.unit_rows ? this->length(row) : 1;
  point.directionless = length == 0;
  const bool tiny = length > 0 && length < kLeastLength;
  const double divisor = point.directionless || tiny ? 1 : length;
  if (!rows.sparse()) {
    kernels.load(rows.values, row, 0, rows.width(), divisor,
                 point.values.reserve(rows.width() + kPadding));
    if (metric.geometry == Geometry::sphere) place_on_sphere(point);
    if (tiny) to_unit_length({point.values.data(), rows.width()}, nullptr);
    return;
  }
  point.columns = rows.entry_columns(row);
  double* to = point.values.reserve(point.columns.size());
  for (const double value : rows.entries(row)) *to++ = value / divisor;
  if (tiny) to_unit_length({point.values.data(), point.columns.size()}, point.columns.data());
}

}  // namespace nnk

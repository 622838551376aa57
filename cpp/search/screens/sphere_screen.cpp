// The distance is 2 asin √h, where h = sin²(Δφ/2) + cos φ cos φ' sin²(Δλ/2), and 4h is the squared
// chord between the two points. So the chord orders rows as the distance does, up to rounding.
//
// If no angle is above A, then rounding a difference moves it by at most A · 2⁻⁵², and so the two
// differences move 4h by at most A · 2⁻⁵⁰. Every other step rounds a value of at most 1, and a
// dozen such steps on each side leave 4h and the computed chord's square within 2⁻⁴⁷ of each other.
// As the distance grows at least twice as fast as h, rows that are further apart than that do not
// tie. Hence an error of (A + 8) · 2⁻⁴⁹ covers everything. On Earth, that means that the tree
// leaves it to the exact distance to order rows within 1.2 metres.
#include "search/screens/sphere_screen.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// With angles up to this size, the tree still orders rows that are 300 metres apart on Earth.
constexpr double kWildAngle = 0x1p18;

}  // namespace

SphereScreen::SphereScreen(const Space& space, std::vector<Row> listed, double peak, size_t threads)
    : Screen(std::move(listed)),
      largest_angle_(4 * std::clamp(peak, std::numbers::pi, kWildAngle)) {
  if (peak > kWildAngle) {
    std::erase_if(rows, [&](Row row) {
      const bool wild =
          std::max(std::abs(space.rows.at(row, 0)), std::abs(space.rows.at(row, 1))) > kWildAngle;
      if (wild) wild_.rows.push_back(row);
      return wild;
    });
  }
  const Buffer<double> points(3 * rows.size());
  parallel_ranges(rows.size(), space.rows.grain(), threads, [&](size_t first, size_t last, size_t) {
    Point point;
    for (size_t i = first; i < last; ++i) {
      space.load(rows[i], point);
      std::copy_n(point.values.data(), 3, &points[3 * i]);
    }
  });
  std::vector<Row> places(rows.size());
  std::iota(places.begin(), places.end(), 0);
  const Space chords{space.kernels, {matrix_of(points.data(), 3, 3), rows.size()}, Metric(2)};
  // No squared chord exceeds 4, so an error of 8 already lets every row through.
  const double error = std::min((largest_angle_ + 8) * 0x1p-49, 8.);
  tree_ = std::make_unique<Tree>(chords, std::move(places), 1, threads, error);
  for (Row& row : tree_->rows) row = rows[row];
}

void SphereScreen::search(Collector& collector, std::span<const uint32_t> queries,
                          Slice slice) const {
  std::vector<uint32_t> usual, beyond;
  for (const uint32_t query : queries) {
    const Angles& angles = collector.point(query).angles;
    const double largest = std::max(std::abs(angles.latitude), std::abs(angles.longitude));
    (largest <= largest_angle_ ? usual : beyond).push_back(query);
  }
  tree_->search(collector, usual, slice);
  if (!beyond.empty()) Screen::search(collector, beyond, slice);
  wild_.search(collector, queries, slice);
}

}  // namespace nnk

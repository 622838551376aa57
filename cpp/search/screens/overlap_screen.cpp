// All three distances follow from the columns in which neither x nor q is zero. Suppose that there
// are s such columns, that the values are equal in e of them, and that |v| counts the values of v
// that are not zero. Then
//
//     Hamming = (|x| + |q| − s − e) / width,     Jaccard = (|x| + |q| − 2s) / (|x| + |q| − s),
//
// which are the exact distances, bit for bit. The inner product here has the same rounded products
// as the exact one, added in another order. For m products, the two sums differ by less than
// m · 2⁻⁵¹ Σ|x·q|.
//
// Most rows share no column with a query, and tie exactly. So bounds are compared as results are,
// by (distance, row): a row whose lower bound comes after k rows' upper bounds is no neighbour.
#include "search/screens/overlap_screen.hpp"

#include <cmath>

#include "common/parallel.hpp"

namespace nnk {

OverlapScreen::OverlapScreen(const Space& space, std::vector<Row> listed)
    : Screen(std::move(listed)), lists_(space, rows, 1), nonzeros_(rows.size()) {
  lists_.each_entry([&](uint32_t slot, double x) { nonzeros_[slot] += x != 0; });
}

void OverlapScreen::bound(const Space& space, const Entries& point, std::span<Interval> out) const {
  std::ranges::fill(out, Interval{0, 0});
  if (space.metric.geometry == Geometry::product) {
    const double rounding = static_cast<double>(point.size()) * 0x1p-51;
    lists_.each_shared(point, [&](uint32_t slot, double x, double q) {
      out[slot].middle -= x * q;
      out[slot].error += std::abs(x * q);
    });
    for (Interval& interval : out) {
      if (interval.error > 0x1p1020) interval = {0, std::numeric_limits<double>::infinity()};
      interval.error = interval.error ? interval.error * rounding + 0x1p-1020 : 0;
    }
    return;
  }
  const bool of_sets = space.metric.geometry == Geometry::sets;
  lists_.each_shared(point, [&](uint32_t slot, double x, double q) {
    if (x != 0 && q != 0) out[slot].middle += of_sets || x != q ? 1 : 2;
  });
  const auto own = static_cast<double>(
      std::count_if(point.values, point.values + point.size(), [](double q) { return q != 0; }));
  const auto width = static_cast<double>(space.rows.width());
  for (size_t slot = 0; slot < out.size(); ++slot) {
    const double shared = out[slot].middle, rest = nonzeros_[slot] + own - shared;
    out[slot].middle = of_sets ? (rest - shared) / std::max(rest, 1.) : rest / width;
  }
}

void OverlapScreen::search(Collector& collector, std::span<const uint32_t> queries,
                           Slice slice) const {
  if (slice.index > 0) return;
  EntryReader reader(collector.space);
  std::vector<Interval> bounds(rows.size());
  const size_t k = collector.request.k;
  Nearest by_upper;
  std::vector<Neighbor> pending;
  std::vector<Row> passed;
  for (const uint32_t query : queries) {
    checkpoint();
    bound(collector.space, reader.of(collector.point(query)), bounds);
    by_upper.reset(k, collector.nearest(query).threshold());
    for (size_t slot = 0; k < rows.size() && slot < rows.size(); ++slot) {
      Neighbor upper{bounds[slot].middle + bounds[slot].error, rows[slot]};
      while (by_upper.accepts(upper) && upper.row != kNoRow &&
             !collector.admits(query, upper.row)) {
        upper.row = collector.copies->after(upper.row);
      }
      if (by_upper.accepts(upper) && upper.row != kNoRow) pending.push_back(upper);
      if (pending.size() == k || slot + 1 == rows.size()) {
        by_upper.merge(pending, collector.sorter);
        pending.clear();
      }
    }
    passed.clear();
    for (size_t slot = 0; slot < rows.size(); ++slot) {
      const Neighbor lower{bounds[slot].middle - bounds[slot].error, rows[slot]};
      if (!(by_upper.worst() < lower) && collector.wants(query, lower.row))
        passed.push_back(lower.row);
    }
    collector.offer(query, passed);
  }
}

}  // namespace nnk

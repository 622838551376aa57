#include "search/query/index.hpp"

#include "search/distance/row_check.hpp"
#include "search/query/approximate.hpp"
#include "search/query/self_search.hpp"
#include "search/segments/filter_costs.hpp"

namespace nnk {
namespace {

Segments built_over(const Space& space, size_t threads) {
  Segments segments{{std::make_shared<Segment>(space)}, {}};
  segments.list[0]->build(threads);
  segments.places.append(space.rows.count, nullptr);
  return segments;
}

// Makes each byte 0 or 1, and returns the count of ones. Counting in short runs keeps the sums in
// bytes, which is several times faster.
size_t to_ones(std::span<uint8_t> bytes) {
  constexpr size_t kRun = 240;
  size_t count = 0;
  for (size_t first = 0; first < bytes.size(); first += kRun) {
    uint8_t ones = 0;
    for (uint8_t& byte : bytes.subspan(first, std::min(kRun, bytes.size() - first))) {
      ones = static_cast<uint8_t>(ones + (byte = byte != 0));
    }
    count += ones;
  }
  return count;
}

}  // namespace

Index::Index(Segments given) : segments(std::move(given)) {
  for (const Stretch& stretch : segments.places.stretches)
    selections.push_back({stretch.size(), {}, {}});
}

Index::Index(const Space& space, size_t threads) : Index(built_over(space, threads)) {}

// Returns screens from an earlier index that hold all the wanted rows and at most a quarter more,
// or null if it has none. The mask hides the extra rows.
static std::shared_ptr<const Screens> screens_covering(const Index& earlier, const Segment& segment,
                                                       const Index::Selection& wanted) {
  for (size_t i = 0; i < earlier.selections.size(); ++i) {
    const Index::Selection& old = earlier.selections[i];
    if (earlier.segments.list[i].get() != &segment || !old.screens || !old.screens->screened ||
        4 * old.screens->size > 5 * wanted.count) {
      continue;
    }
    const uint8_t *now = wanted.among.data(), *before = old.among.data();
    uint8_t added = 0;
    for (size_t row = 0, end = wanted.among.size(); row < end; ++row)
      added |= now[row] & ~before[row];
    if (!added) return old.screens;
  }
  return nullptr;
}

// A scan that skips the unwanted rows costs as much as a plain one. Where few rows are wanted, or
// many queries will come, it is cheaper to measure the wanted rows alone or to build screens for
// them.
Index Index::among(const uint8_t* mask, size_t queries, size_t threads,
                   const Index* earlier) const {
  Index some(segments);
  for (size_t i = 0; i < selections.size(); ++i) {
    const Segment& segment = *segments.list[i];
    Selection& selection = some.selections[i];
    selection.among = segments.places.stretches[i].by_row(mask);
    selection.count = to_ones(selection.among);
    if (earlier && (selection.screens = screens_covering(*earlier, segment, selection))) continue;
    const FilterPlan plan = plan_filter(segment.screens_for(0, threads), segment.space.rows.count,
                                        selection.count, queries);
    if (plan == FilterPlan::skip) continue;
    selection.screens = std::make_shared<Screens>(
        segment.space, RowFilter{nullptr, selection.among.data()}.rows_of(selection.among.size()),
        plan == FilterPlan::rebuild, threads);
  }
  return some;
}

void Index::search(const Rows& queries, const Request& request, size_t threads,
                   const Sink& sink) const {
  if (queries.count == 0) return;
  check_rows(space().with(queries), 0, queries.count, threads);
  Batch batch(*this, queries, queries.count, request, threads);
  search_with_recall(batch, RowFilter{}.rows_of(queries.count), sink);
}

bool Index::can_pair(size_t segment, size_t threads) const {
  const Screens& screens = segments.list[segment]->build(threads);
  return selections[segment].among.empty() && screens.largest().rows.size() == screens.size &&
         dynamic_cast<const CellScreen*>(&screens.largest());
}

// Each segment's rows serve as queries where they are stored, with no copy. If they are to be
// screened in pairs, they first get a rough search of their own segment and an exact search of the
// others.
void Index::search_own_rows(double recall, const NeighborTable& out, size_t threads,
                            bool always_pair) const {
  for (size_t i = 0; i < selections.size(); ++i) {
    const Space& own = segments.space(i);
    const Stretch& stretch = segments.places.stretches[i];
    std::vector<Row> listed = RowFilter{stretch.removed.get()}.rows_of(stretch.rows);
    if (listed.empty()) continue;
    std::vector<int64_t> places(stretch.rows, -1);
    for (size_t rank = 0; rank < listed.size(); ++rank) {
      places[listed[rank]] = static_cast<int64_t>(stretch.first + rank);
    }
    const Sink sink = [&](size_t row, std::span<const Neighbor> found) {
      out.write(static_cast<size_t>(places[row]), found);
    };
    Batch batch(*this, own.rows, listed.size(),
                {.k = out.k, .left_out = places.data(), .recall = recall}, threads);
    if (search_large_batch(batch, listed, sink)) continue;
    if (!can_pair(i, threads)) {
      batch.search(batch.in_order(std::move(listed), false), sink);
      continue;
    }
    const auto& screen = static_cast<const CellScreen&>(segments.list[i]->build(threads).largest());
    const bool pairs = own.metric.geometry == Geometry::norm && out.k < stretch.size() &&
                       (always_pair || pays_to_pair(own, screen, out.k));
    listed = screen.rows;
    std::erase_if(listed, [&](Row row) { return places[row] < 0; });
    if (pairs) batch.search_roughly(i);
    batch.search(listed, sink);
    if (pairs) complete_own_neighbors(own, stretch, screen, out, threads);
  }
}

}  // namespace nnk

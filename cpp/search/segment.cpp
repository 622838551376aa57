#include "search/segment.hpp"

#include <numeric>

#include "search/dot_screen.hpp"
#include "search/grid_screen.hpp"
#include "search/postings.hpp"
#include "search/survey.hpp"
#include "search/tree.hpp"

namespace nnk {
namespace {

constexpr size_t kTooFewToScreen = 16;

std::unique_ptr<Part> cell_for(const Space& space, Region region, double peak, size_t threads) {
  if (region.rows.size() <= kTooFewToScreen) return std::make_unique<Part>(std::move(region.rows));
  if (space.metric.p == 2)
    return std::make_unique<DotScreen>(space, std::move(region), peak, threads);
  return std::make_unique<GridScreen>(space, std::move(region), peak, threads);
}

double radius_of(const Space& space, const Region& region, size_t threads) {
  const Space floor = space.with(space.metric.floor());
  Point centre;
  std::ranges::copy(region.centre, centre.values.reserve(region.centre.size()));
  std::vector<double> distances(region.rows.size());
  parallel_ranges(distances.size(), space.rows.grain(), threads,
                  [&](size_t first, size_t last, size_t) {
                    floor.distances(centre, std::span(region.rows).subspan(first, last - first),
                                    &distances[first]);
                  });
  return floor.metric.reach(std::ranges::max(distances));
}

}  // namespace

Segment::Segment(const Space& space, size_t first, size_t last, size_t threads)
    : first(first), last(last), copies_(first, last) {
  const Survey found = survey(space, first, last, threads);
  const double peak = space.metric.cosine ? 1 : found.peak;
  std::vector<Row> rows(last - first);
  std::iota(rows.begin(), rows.end(), static_cast<Row>(first));
  if (!found.zero_rows.empty()) {
    first_zero_row_ = found.zero_rows[0];
    copies_.chain(found.zero_rows);
    std::erase_if(rows, [&](Row row) { return std::ranges::binary_search(found.zero_rows, row); });
  }
  copies_.collapse(space.rows, rows, threads);

  if (rows.size() <= kTooFewToScreen) {
    parts_.push_back(std::make_unique<Part>(std::move(rows)));
  } else if (space.rows.sparse()) {
    parts_.push_back(std::make_unique<Postings>(space, std::move(rows), peak));
  } else if (Tree::suits(rows.size(), space.rows.width())) {
    is_tree_ = true;
    parts_.push_back(std::make_unique<Tree>(space, std::move(rows), peak, threads));
  } else {
    build_cells(space, std::move(rows), peak, threads);
  }
}

void Segment::build_cells(const Space& space, std::vector<Row> rows, double peak, size_t threads) {
  const size_t large = rows.size() / (2 * threads), width = space.rows.width();
  std::vector<Region> regions = partition(space, std::move(rows), threads);
  std::ranges::sort(regions, std::greater{},
                    [](const Region& region) { return region.rows.size(); });
  parts_.resize(regions.size());
  radii_.resize(regions.size());
  centres_.resize(regions.size() * width);
  const auto build = [&](size_t i) {
    if (regions.size() > 1) radii_[i] = radius_of(space, regions[i], threads);
    std::copy_n(regions[i].centre.begin(), width, &centres_[i * width]);
    parts_[i] = cell_for(space, std::move(regions[i]), peak, threads);
  };
  // A large cell takes every thread, and the small ones a thread each.
  size_t built = 0;
  while (built < regions.size() && regions[built].rows.size() > large) build(built++);
  parallel_for(regions.size() - built, threads, [&](size_t i, size_t) { build(built + i); });
}

void Segment::search(Collector& collector, std::span<const uint32_t> queries, Share share) const {
  collector.copies = &copies_;
  if (parts_.size() == 1) {
    parts_[0]->search(collector, queries, share);
  } else {
    search_cells(collector, queries, share);
  }
  if (first_zero_row_ == kNoRow || share.index > 0) return;
  for (const uint32_t query : queries) collector.offer(query, {&first_zero_row_, 1});
}

// No row of a cell is nearer than its centre less its radius. Each query first visits its nearest
// cells, until it has a threshold; then each cell takes the queries that cannot rule it out.
void Segment::search_cells(Collector& collector, std::span<const uint32_t> queries,
                           Share share) const {
  constexpr double kVisited = std::numeric_limits<double>::infinity();
  const Space& space = collector.space;
  const size_t cells = parts_.size(), width = space.rows.width();
  const Space centres{space.kernels,
                      {matrix_of(centres_.data(), width, width), cells},
                      Metric(space.metric.floor().p)};
  std::vector<Row> every_cell(cells);
  std::iota(every_cell.begin(), every_cell.end(), 0);
  const Buffer<double> distances(queries.size() * cells);
  for (size_t i = 0; i < queries.size(); ++i) {
    centres.distances(collector.point(queries[i]), every_cell, &distances[i * cells]);
  }

  std::vector<std::vector<uint32_t>> visitors(cells);
  const auto reach_of = [&](uint32_t query) {
    return space.metric.reach(collector.nearest(query).threshold());
  };
  const auto may_hold = [&](size_t cell, double distance, double reach) {
    return distance * (1 - 1e-7) - radii_[cell] <= reach && distance != kVisited;
  };
  const auto visit = [&] {
    for (size_t cell = 0; cell < cells; ++cell) {
      if (!visitors[cell].empty()) parts_[cell]->search(collector, visitors[cell], share);
      visitors[cell].clear();
    }
  };

  for (size_t round = 0, sent = 1; round < std::min<size_t>(cells, 16) && sent; ++round) {
    sent = 0;
    for (size_t i = 0; i < queries.size(); ++i) {
      const double reach = reach_of(queries[i]);
      if (round >= 2 && reach != kVisited) continue;
      double* mine = &distances[i * cells];
      const auto cell = static_cast<size_t>(std::min_element(mine, mine + cells) - mine);
      if (may_hold(cell, mine[cell], reach)) visitors[cell].push_back(queries[i]);
      mine[cell] = kVisited;
      ++sent;
    }
    visit();
  }
  for (size_t i = 0; i < queries.size(); ++i) {
    const double reach = reach_of(queries[i]);
    for (size_t cell = 0; cell < cells; ++cell) {
      if (may_hold(cell, distances[i * cells + cell], reach)) visitors[cell].push_back(queries[i]);
    }
  }
  visit();
}

}  // namespace nnk

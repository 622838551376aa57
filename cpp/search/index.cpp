#include "search/index.hpp"

#include <numeric>
#include <optional>

#include "common/parallel.hpp"
#include "search/filter_costs.hpp"
#include "search/row_check.hpp"
#include "search/self_search.hpp"

namespace nnk {
namespace {

// A block's lists and codes should stay in a core's share of the last cache. A query takes this
// much for each neighbour (its list's bounds and slots, four times over), and a kilobyte of state.
constexpr size_t kBlockBytes = size_t{5} << 20, kBytesPerNeighbor = 48, kBytesPerQuery = 1024;
// A radius is taken to find one row in this many.
constexpr size_t kWithinRadiusOneIn = 64;
// Codes of this size no longer fit a second-level cache beside the queries, and so are streamed.
// They are also the least that is worth a thread of its own.
constexpr size_t kStreamedBytes = size_t{1} << 19;
// Streaming is amortised long before the larger block. Where nothing streams, small blocks balance
// the load. Both are whole tiles of queries at every level, as blocks of over two tiles are made.
constexpr size_t kLargeBlock = 960, kSmallBlock = 48, kWholeTiles = 12;
// Fewer pairs of a query and a row are done before another thread wakes. A query's own set-up
// counts as so many rows.
constexpr size_t kFewestPairsForThreads = 16384, kRowsForSetUp = 1024;
// With fewer queries a thread than this, a scan waits for memory and not for arithmetic.
constexpr size_t kFewQueries = 4;

// Among unit rows, a zero row is at distance 1 from every row, so the first rows are its nearest.
void take_first_rows(Collector& collector, uint32_t query) {
  Nearest& nearest = collector.nearest(query);
  std::vector<Neighbor> first;
  for (Row row = 0; row < collector.space.rows.count && first.size() < collector.request.k &&
                    nearest.accepts({1, row});
       ++row) {
    if (collector.admits(query, row)) first.push_back({1, row});
  }
  nearest.merge(first, collector.sorter);
}

}  // namespace

// New rows form a subindex of their own, which swallows the subindexes that are not twice its size.
// So there are at most log₂ n subindexes, and a row is rebuilt about that many times.
Index::Index(const Space& space, size_t threads, const Index* base) : space(space) {
  const size_t count = space.rows.count;
  size_t first = base ? base->space.rows.count : 0;
  if (base) {
    subindexes_ = base->subindexes_;
    filter_ = base->filter_;
    if (first == count) return;
  }
  while (!subindexes_.empty() && first - subindexes_.back()->first < 2 * (count - first)) {
    first = subindexes_.back()->first;
    subindexes_.pop_back();
  }
  subindexes_.push_back(std::make_shared<SubIndex>(space, first, count,
                                                   filter_.rows_in(first, count), true, threads));
}

Index Index::unscreened(const Space& space) {
  const size_t count = space.rows.count;
  return {space,
          std::make_shared<SubIndex>(space, 0, count, RowFilter{}.rows_in(0, count), false, 1)};
}

Index Index::without(std::span<const uint32_t> stamps, uint32_t removals) const {
  Index rest = *this;
  rest.filter_.stamps = stamps;
  rest.filter_.removals = removals;
  return rest;
}

// A scan that skips the unwanted rows costs as much as a plain one. Where few are wanted, or many
// queries will come, it is cheaper to measure those alone or to build a screen for them.
Index Index::among(const uint8_t* mask, size_t queries, size_t threads) const {
  Index some = *this;
  some.filter_.among = mask;
  bool skips = false;
  for (auto& subindex : some.subindexes_) {
    const size_t first = subindex->first, last = subindex->last;
    const FilterPlan plan = plan_filter(*subindex, mask, queries);
    if (plan == FilterPlan::skip) {
      skips = true;
      continue;
    }
    subindex = std::make_shared<SubIndex>(space, first, last, some.filter_.rows_in(first, last),
                                          plan == FilterPlan::rebuild, threads);
  }
  // Queries with no direction take rows from the filter alone.
  if (!skips && !space.metric.unit_rows) some.filter_ = {};
  return some;
}

// Neighbouring queries go through a large tree, or through cells, together. They then find the
// rows that they measure in the cache.
std::vector<Row> Index::order_of(const Rows& queries, size_t threads) const {
  std::vector<Row> order(queries.count);
  const SubIndex& largest = *subindexes_[0];
  constexpr size_t kRowsBeyondCache = 20000, kRowsPerQuery = 256;  // Sparser queries share no rows.
  if (!(largest.has_locality() || largest.has_cells()) || largest.size < kRowsBeyondCache ||
      queries.count < largest.size / kRowsPerQuery) {
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  std::vector<uint32_t> places(queries.count);
  parallel_ranges(queries.count, largest.has_cells() ? 192 : 2048, threads,
                  [&](size_t first, size_t last, size_t) {
                    largest.locate(space.with(queries), first, last, &places[first]);
                  });
  std::vector<uint32_t> starts(std::ranges::max(places) + size_t{2});
  for (const uint32_t place : places) ++starts[place + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (Row i = 0; i < queries.count; ++i) order[starts[places[i]]++] = i;
  return order;
}

// Every block of queries streams the codes from memory once, so blocks are as large as the cache
// and an even load allow.
size_t Index::block_size(size_t queries, const Request& request, size_t threads) const {
  const size_t k = request.k == kEveryRow ? space.rows.count / kWithinRadiusOneIn : request.k;
  const size_t coded = space.rows.sparse() ? 0 : std::min<size_t>(space.rows.width(), 1 << 16);
  const size_t bytes_each = kBytesPerNeighbor * k + 2 * coded + kBytesPerQuery;
  const size_t scanned = subindexes_[0]->scan_bytes();
  const bool streams = !subindexes_[0]->has_locality() && (!scanned || scanned >= kStreamedBytes);
  const size_t most = streams ? kLargeBlock : kSmallBlock;
  const size_t size = std::clamp<size_t>(kBlockBytes / bytes_each, 1, most);
  const size_t even = ceil_div(queries, round_up(ceil_div(queries, size), threads));
  return even > 2 * kWholeTiles ? round_up(even, kWholeTiles) : even;
}

void Index::search_block(Collector& collector, std::span<const Row> block, Slice slice) const {
  collector.start(block);
  std::vector<uint32_t> queries;
  for (uint32_t query = 0; query < block.size(); ++query) {
    if (!space.metric.unit_rows || !collector.point(query).directionless) {
      queries.push_back(query);
    } else if (slice.index == 0) {
      take_first_rows(collector, query);
    }
  }
  for (const auto& subindex : subindexes_) subindex->search(collector, queries, slice);
}

Index::Done Index::delivering_to(const Sink& sink) {
  return [&sink](Collector& collector, std::span<const Row> block, size_t) {
    for (uint32_t query = 0; query < block.size(); ++query) {
      sink(block[query], collector.nearest(query).result(collector.sorter));
    }
  };
}

void Index::search(const Rows& queries, const Request& request, size_t threads,
                   const Sink& sink) const {
  if (queries.count == 0) return;
  check_rows(space.with(queries), 0, queries.count, threads);
  std::vector<Row> order = order_of(queries, threads);
  Request rest = request;
  rest.effort = calibrate(queries, order, request, threads, sink);
  search_listed(queries, order, rest, threads, delivering_to(sink));
}

const CellScreen* Index::sole_cell_screen() const {
  const bool whole = subindexes_[0]->size == space.rows.count && !filter_.active();
  return whole ? dynamic_cast<const CellScreen*>(subindexes_[0]->sole_screen()) : nullptr;
}

void Index::search_own_rows(double recall, const NeighborTable& out, size_t threads,
                            bool always_pair) const {
  std::vector<int64_t> own(space.rows.count);
  std::iota(own.begin(), own.end(), 0);
  Request request{.k = out.k, .left_out = own.data(), .recall = recall};
  const Sink sink = [&](size_t query, std::span<const Neighbor> found) { out.write(query, found); };
  const CellScreen* screen = sole_cell_screen();
  if (!screen) return search(space.rows, request, threads, sink);
  std::vector<Row> order = screen->rows;
  const Effort effort = calibrate(space.rows, order, request, threads, sink);
  const bool pairs = space.metric.geometry == Geometry::norm && out.k < own.size() &&
                     (always_pair || pays_to_pair(space, *screen, out.k, effort.cells));
  request.effort = pairs ? kStartingEffort : effort;
  search_listed(space.rows, order, request, threads, delivering_to(sink));
  if (pairs) complete_own_neighbors(space, *screen, out, threads);
}

Effort Index::calibrate(const Rows& queries, std::vector<Row>& listed, const Request& request,
                        size_t threads, const Sink& sink) const {
  const bool may_miss = request.recall < 1 && request.k != kEveryRow &&
                        std::ranges::any_of(subindexes_, &SubIndex::has_cells);
  // The list is ordered by cell, so this sample is a stratified one.
  const std::vector<Row> sample = sample_of(
      listed,
      may_miss ? recall_sample_size(listed.size(), subindexes_[0]->size, space.rows.width()) : 0);
  if (sample.empty()) return {};
  const size_t examined = examined_of(request.k);
  std::vector<Effort> efforts(sample.size() * examined, {0, 0});  // Any finds a row outside cells.
  search_listed(queries, sample, request, threads,
                [&](Collector& collector, std::span<const Row> block, size_t first) {
                  delivering_to(sink)(collector, block, first);
                  std::vector<uint32_t> all(block.size());
                  std::iota(all.begin(), all.end(), 0);
                  for (const auto& subindex : subindexes_) {
                    subindex->find_efforts(collector, all, &efforts[first * examined]);
                  }
                });
  std::vector<bool> sampled(queries.count);
  for (const Row query : sample) sampled[query] = true;
  std::erase_if(listed, [&](Row query) { return sampled[query]; });
  return least_effort(efforts, examined, request.recall);
}

void Index::search_listed(const Rows& queries, std::span<const Row> listed, const Request& request,
                          size_t threads, const Done& done) const {
  size_t rows = 0;
  for (const auto& subindex : subindexes_) rows += subindex->size;
  if (listed.size() * (rows + kRowsForSetUp) < kFewestPairsForThreads || request.trace) threads = 1;
  std::vector<std::optional<Collector>> collectors(threads);
  const auto collector_of = [&](size_t thread) -> Collector& {
    return collectors[thread] ? *collectors[thread]
                              : collectors[thread].emplace(space, queries, request, filter_);
  };

  // A few queries are limited by reading the codes, so the threads divide the rows instead.
  const size_t slices = std::min(threads, subindexes_[0]->scan_bytes() / kStreamedBytes);
  if (slices > 1 && listed.size() < kFewQueries * threads) {
    parallel_for(slices, threads, [&](size_t slice, size_t) {
      search_block(collector_of(slice), listed, {slice, slices});
    });
    Collector& all = collector_of(0);
    for (uint32_t query = 0; query < listed.size(); ++query) {
      for (size_t slice = 1; slice < slices; ++slice) {
        Collector& other = collector_of(slice);
        all.nearest(query).merge(other.nearest(query).result(other.sorter), all.sorter);
      }
    }
    return done(all, listed, 0);
  }

  const size_t size = block_size(listed.size(), request, threads);
  parallel_ranges(listed.size(), size, threads, [&](size_t first, size_t last, size_t thread) {
    const auto block = listed.subspan(first, last - first);
    search_block(collector_of(thread), block, {});
    done(collector_of(thread), block, first);
  });
}

}  // namespace nnk

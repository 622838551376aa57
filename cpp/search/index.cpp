#include "search/index.hpp"

#include <numeric>
#include <optional>

#include "common/parallel.hpp"
#include "search/survey.hpp"

namespace nnk {
namespace {

// A zero row is at cosine distance 1 from every row, so the first rows are its nearest.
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

// New rows form a segment of their own, which swallows the segments that are not twice its size.
// So there are at most log₂ n segments, and a row is rebuilt about that many times.
Index::Index(const Space& space, size_t threads, const Index* base) : space(space) {
  const size_t count = space.rows.count;
  size_t first = base ? base->space.rows.count : 0;
  if (base) segments_ = base->segments_;
  if (first == count) return;
  while (!segments_.empty() && first - segments_.back()->first < 2 * (count - first)) {
    first = segments_.back()->first;
    segments_.pop_back();
  }
  segments_.push_back(std::make_shared<Segment>(space, first, count, threads));
}

// Neighbouring queries go through a large tree together.
std::vector<Row> Index::order_of(const Rows& queries, size_t threads) const {
  std::vector<Row> order(queries.count);
  const Segment& largest = *segments_[0];
  if (!largest.has_locality() || largest.last < 20000 || queries.count < largest.last / 256) {
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  std::vector<uint32_t> places(queries.count);
  parallel_ranges(queries.count, 2048, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    for (size_t i = first; i < last; ++i) {
      space.with(queries).load(static_cast<Row>(i), point);
      places[i] = largest.locality(point);
    }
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
  const size_t k = request.k == kEveryRow ? space.rows.count / 64 : request.k;
  const size_t bytes_each = 48 * k + 2 * std::min<size_t>(space.rows.width(), 1 << 16) + 1024;
  const size_t scanned = segments_[0]->scan_bytes();
  const bool streams = !segments_[0]->has_locality() && (!scanned || scanned >= (1 << 19));
  const size_t most = streams ? 960 : 48;
  const size_t size = std::clamp<size_t>((size_t{5} << 20) / bytes_each, 1, most);
  const size_t even = ceil_div(queries, round_up(ceil_div(queries, size), threads));
  return even > 24 ? round_up(even, 12) : even;
}

void Index::search_block(Collector& collector, std::span<const Row> block, Share share) const {
  collector.start(block);
  std::vector<uint32_t> queries;
  for (uint32_t query = 0; query < block.size(); ++query) {
    if (!space.metric.cosine || !collector.point(query).directionless) {
      queries.push_back(query);
    } else if (share.index == 0) {
      take_first_rows(collector, query);
    }
  }
  for (const auto& segment : segments_) segment->search(collector, queries, share);
}

void Index::search(const Rows& queries, const Request& request, size_t threads,
                   const Sink& sink) const {
  if (queries.count == 0) return;
  survey(space.with(queries), 0, queries.count, threads);
  const std::vector<Row> order = order_of(queries, threads);
  if (queries.count * (space.rows.count + 1024) < 16384) threads = 1;
  std::vector<std::optional<Collector>> collectors(threads);
  const auto collector_of = [&](size_t thread) -> Collector& {
    return collectors[thread] ? *collectors[thread]
                              : collectors[thread].emplace(space, queries, request);
  };

  // A few queries are limited by reading the codes, so the threads divide the rows instead.
  const size_t shares = std::min(threads, segments_[0]->scan_bytes() >> 19);
  if (shares > 1 && queries.count < 4 * threads) {
    parallel_for(shares, threads, [&](size_t share, size_t) {
      search_block(collector_of(share), order, {share, shares});
    });
    Collector& all = collector_of(0);
    for (uint32_t query = 0; query < queries.count; ++query) {
      for (size_t share = 1; share < shares; ++share) {
        Collector& other = collector_of(share);
        all.nearest(query).merge(other.nearest(query).result(other.sorter), all.sorter);
      }
      sink(order[query], all.nearest(query).result(all.sorter));
    }
    return;
  }

  const size_t size = block_size(queries.count, request, threads);
  parallel_ranges(queries.count, size, threads, [&](size_t first, size_t last, size_t thread) {
    Collector& collector = collector_of(thread);
    search_block(collector, std::span(order).subspan(first, last - first), {});
    for (uint32_t query = 0; query < last - first; ++query) {
      sink(order[first + query], collector.nearest(query).result(collector.sorter));
    }
  });
}

}  // namespace nnk

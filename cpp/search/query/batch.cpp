#include "search/query/batch.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "common/parallel.hpp"
#include "search/approximate/graph_screen.hpp"
#include "search/segments/filter_costs.hpp"

namespace nnk {
namespace {

// A block's shortlists and codes should stay in a core's share of the last-level cache. A query
// takes kBytesPerNeighbor for each neighbour (the bounds and slot of a list entry, four times
// over), and a kilobyte of state.
constexpr size_t kBlockBytes = size_t{5} << 20, kBytesPerNeighbor = 48, kBytesPerQuery = 1024;
// A search by radius is assumed to find one row in this many.
constexpr size_t kWithinRadiusOneIn = 64;
// Codes of this size no longer fit a second-level cache beside the queries, and so are streamed
// from memory. This size is also the least that is worth a thread of its own.
constexpr size_t kStreamedBytes = size_t{1} << 19;
// Where codes are streamed, blocks of queries are large, and that cost is amortised long before
// kLargeBlock. Where nothing is streamed, small blocks balance the load. kWholeTiles queries make
// whole tiles on every instruction set. Both sizes are multiples of that, and so is any block of
// more than twice that.
constexpr size_t kLargeBlock = 960, kSmallBlock = 48, kWholeTiles = 12;
// Fewer pairs of a query and a row than this are done before another thread wakes. A query's own
// set-up counts as kRowsForSetUp rows.
constexpr size_t kFewestPairsForThreads = 16384, kRowsForSetUp = 1024;
// With fewer queries for each thread than this, a scan waits for memory and not for arithmetic.
constexpr size_t kFewQueries = 4;
// A cell counts against the budget by how far its centre is, beside the k-th neighbour so far. The
// cells of a small segment are wide, so once the largest segment has given a limit they all look
// too far, even the one that holds the query's nearest row. Its first cells are therefore free.
constexpr size_t kFreeCellsOfOthers = 3;
// The budget is learned again when the smaller segments' share of the rows has moved by one part in
// this many. Until then, the recall moves by that share of what they lose beyond the largest.
constexpr size_t kPartsOfTheRows = 32;

// Where the metric scales rows to unit length, a query of zeros is at distance 1 from every row, so
// the first rows are its nearest.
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

// Summarises one query's probe. `truth` is empty unless this is an audit. A neighbour that no probe
// reported needs no budget, and a copy needs no more than the first row that is identical to it.
Observation observe(Probing& probing, std::span<const Neighbor> found,
                    std::span<const Neighbor> truth, const Stretch& largest) {
  const size_t count = truth.empty() ? found.size() : truth.size();
  Observation seen;
  seen.examined = std::min(count, kMostExamined);
  seen.traits = probing.traits;
  seen.scanned_bytes = probing.scanned_bytes;
  std::ranges::sort(probing.found, std::less{});
  auto next = probing.found.begin();
  float budget = 0;
  for (size_t rank = 0, i = 0; i < seen.examined; ++rank) {
    bool is_elsewhere = false;
    if (rank >= found.size() || (!truth.empty() && found[rank].distance > truth.back().distance)) {
      budget = kNoBudgetSuffices;
    } else {
      const double distance = found[rank].distance;
      while (next != probing.found.end() && next->distance < distance) ++next;
      if (next != probing.found.end() && next->distance == distance) {
        budget = next++->budget;
        is_elsewhere = !largest.holds(found[rank].row);
      } else if (rank == 0 || found[rank - 1].distance != distance) {
        budget = 0;
      }
    }
    if (rank != (2 * i + 1) * count / (2 * seen.examined)) continue;
    seen.is_elsewhere[i] = is_elsewhere;
    seen.budgets[i++] = budget;
  }
  return seen;
}

int steps_of(double ratio, double steps_per_doubling) {
  return static_cast<int>(std::log2(ratio) * steps_per_doubling + 0.5);
}

}  // namespace

// A worker holds one thread's collectors, one for each segment. Once a block has been searched, the
// first collector holds the results, with places for rows.
class Batch::Worker {
 public:
  Worker(const Batch& batch, bool observes) : batch_(batch), observes_(observes) {
    collectors_.reserve(batch.parts_.size());
    for (const Part& part : batch.parts_) {
      collectors_.emplace_back(batch.index.segments.space(part.segment), batch.queries_,
                               part.request, part.filter);
    }
  }

  void search(std::span<const Row> block, Truths truths, Slice slice) {
    probings.assign(observes_ ? block.size() : 0, {});
    Collector& first = collectors_[0];
    for (size_t i = 0; i < collectors_.size(); ++i) {
      const Part& part = batch_.parts_[i];
      Collector& collector = collectors_[i];
      collector.start(block, i ? &first : nullptr);
      collector.probings = observes_ && part.probes ? probings.data() : nullptr;
      for (size_t query = 0; query < truths.size(); ++query)
        seek(probings[query], part, truths[query]);
      search_part(part, collector, block.size(), slice);
      for (uint32_t query = 0; query < block.size(); ++query) {
        Nearest& found = collector.nearest(query);
        if (!part.stretch->counts_as_stored())
          found.renumber([&](Row row) { return part.stretch->place_of(row); });
        if (i) merge(query, found.result(collector.sorter));
      }
    }
  }

  void merge(uint32_t query, std::span<const Neighbor> found) {
    collectors_[0].nearest(query).merge(found, collectors_[0].sorter);
  }

  std::span<const Neighbor> result(uint32_t query) {
    return collectors_[0].nearest(query).result(collectors_[0].sorter);
  }

  std::vector<Probing> probings;

 private:
  static void seek(Probing& probing, const Part& part, std::span<const Neighbor> truth) {
    probing.sought.clear();
    for (const Neighbor& neighbor : truth) {
      if (part.stretch->holds(neighbor.row))
        probing.sought.push_back(part.stretch->row_at(neighbor.row));
    }
    std::ranges::sort(probing.sought);
  }

  void search_part(const Part& part, Collector& collector, size_t count, Slice slice) {
    asking_.clear();
    for (uint32_t query = 0; query < count; ++query) {
      if (!collector.space.metric.unit_rows || !collector.point(query).directionless) {
        asking_.push_back(query);
      } else if (slice.index == 0) {
        take_first_rows(collector, query);
      }
    }
    if (part.request.effort.probes()) {
      part.probes->search(collector, asking_, slice, part.graphs);
    } else {
      part.exact->search(collector, asking_, slice);
    }
  }

  const Batch& batch_;
  const bool observes_;
  std::vector<Collector> collectors_;
  std::vector<uint32_t> asking_;
};

Batch::Batch(const Index& index, const Rows& queries, size_t count, const Request& request,
             size_t threads)
    : index(index), request(request), queries_(queries), threads_(threads) {
  parts_.reserve(index.selections.size());
  for (size_t segment = 0; segment < index.selections.size(); ++segment) {
    parts_.push_back(part_for(segment, count));
    if (parts_.back().stretch->rows > parts_[0].stretch->rows) std::swap(parts_[0], parts_.back());
  }
}

Batch::Part Batch::part_for(size_t segment, size_t count) const {
  const Stretch& stretch = index.segments.places.stretches[segment];
  const Index::Selection& selection = index.selections[segment];
  const RowFilter filter{stretch.removed.get(),
                         selection.among.empty() ? nullptr : selection.among.data()};
  Part part{segment, &stretch, request, filter, selection.screens.get()};
  if (!part.exact) {
    const Segment& whole = *index.segments.list[segment];
    part.exact = request.recall < 1 ? whole.screens_for_probes(count, threads_)
                                    : whole.screens_for(count, threads_);
  }
  if (!part.exact) {
    part.unscreened = std::make_unique<Screens>(index.segments.space(segment),
                                                filter.rows_of(stretch.rows), false, 1);
    part.exact = part.unscreened.get();
  }
  if (request.left_out && !stretch.counts_as_stored()) {
    for (const int64_t place : std::span(request.left_out, queries_.count)) {
      part.left_out.push_back(stretch.holds(place) ? int64_t{stretch.row_at(place)} : -1);
    }
    part.request.left_out = part.left_out.data();
  }
  if (request.row_groups) {
    if (stretch.removed) part.groups = stretch.by_row(request.row_groups);
    part.request.row_groups =
        stretch.removed ? part.groups.data() : request.row_groups + stretch.first;
  }
  return part;
}

void Batch::search_roughly(size_t segment) {
  std::ranges::find(parts_, segment, &Part::segment)->request.rough = true;
}

bool Batch::prepare_probes(double share) {
  if (request.recall >= 1 || request.k == kEveryRow) return false;
  for (Part& part : parts_) {
    const Segment& segment = *index.segments.list[part.segment];
    const Index::Selection& selection = index.selections[part.segment];
    const bool pays = !selection.screens || pays_to_probe(*selection.screens, part.stretch->rows);
    if (pays && share >= 1) segment.build_probes(threads_);
    if (pays && segment.has_probes()) {
      part.probes = &segment.build(threads_);
    } else if (pays) {
      // Once the largest segment has probes, the smaller ones need theirs at once, or else they
      // would take most of the time.
      segment.miss_probes(parts_[0].probes ? 1 : share);
      if (selection.screens) segment.screens_for_probes(1, threads_);
    }
    if (!parts_[0].probes) return false;
  }
  const size_t largest = parts_[0].segment, rows = parts_[0].stretch->rows;
  could_walk_ = GraphScreen::pays(static_cast<double>(request.k * rows) /
                                      static_cast<double>(index.selections[largest].count + 1),
                                  rows);
  for (Part& part : parts_) {
    if (!could_walk_ || !part.probes || (&part != &parts_[0] && !walks())) continue;
    part.graphs = part.probes->graphs();
  }
  return true;
}

bool Batch::link_roughly(size_t queries) {
  Part& part = parts_[0];
  if (!could_walk_ || walks() || !part.probes->can_link() || 2 * queries < part.stretch->rows)
    return false;
  rough_graphs_ = part.probes->make_graphs(index.segments.space(part.segment), {nullptr, threads_});
  part.graphs = rough_graphs_.get();
  return true;
}

void Batch::miss_graphs(size_t queries) const {
  for (const Part& part : parts_) {
    if (could_walk_ && part.probes && !part.probes->graphs())
      index.segments.list[part.segment]->miss_graphs(queries);
  }
}

std::shared_ptr<RecallMemory> Batch::memory() const {
  const auto present = static_cast<double>(index.segments.places.count);
  double allowed = 0;
  for (const Index::Selection& selection : index.selections)
    allowed += static_cast<double>(selection.count);
  int walked = 0, others_probed = 0;
  size_t in_others = 0;
  for (const Part& part : parts_) {
    walked += part.graphs != nullptr;
    if (&part == &parts_[0] || !part.probes) continue;
    in_others += part.stretch->size();
    others_probed += kPartsOfTheRows * part.stretch->size() >= index.segments.places.count;
  }
  const auto largest = static_cast<double>(parts_[0].stretch->size());
  return index.segments.list[parts_[0].segment]->memories.of(
      {.recall = recall_class(request.recall),
       .neighbors = steps_of(static_cast<double>(request.k), 2),
       .share_allowed = steps_of((present + 1) / (allowed + 1), 0.75),
       .share_in_largest = steps_of((present + 1) / (largest + 1), 2),
       .leaves_out = request.row_groups ? 2 : request.left_out != nullptr,
       .walked = rough_graphs_ ? -1 : walked,
       .others_probed = others_probed,
       .share_in_others =
           static_cast<int>(kPartsOfTheRows * in_others / (index.segments.places.count + 1))});
}

std::vector<Row> Batch::in_order(std::vector<Row> listed, bool probing) const {
  // Order gains nothing if the rows fit the cache, or if the queries are too few to share any rows.
  constexpr size_t kRowsBeyondCache = 20000, kRowsPerQuery = 256;
  const Screens& screens = *(probing ? parts_[0].probes : parts_[0].exact);
  const Screen& largest = screens.largest(probing);
  if (!(screens.has_locality() || largest.has_cells()) || screens.size < kRowsBeyondCache ||
      listed.size() < screens.size / kRowsPerQuery) {
    return listed;
  }
  std::vector<uint32_t> localities(queries_.count);
  parallel_ranges(queries_.count, largest.has_cells() ? 192 : 2048, threads_,
                  [&](size_t first, size_t last, size_t) {
                    largest.locate(index.space().with(queries_), first, last, &localities[first]);
                  });
  std::vector<uint32_t> starts(std::ranges::max(localities) + size_t{2});
  for (const Row query : listed) ++starts[localities[query] + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Row> order(listed.size());
  for (const Row query : listed) order[starts[localities[query]]++] = query;
  return order;
}

// Every block of queries streams the codes from memory once, so blocks are as large as the cache
// and an even load allow.
size_t Batch::block_size(size_t queries, bool probing) const {
  const size_t k =
      request.k == kEveryRow ? index.segments.places.count / kWithinRadiusOneIn : request.k;
  const size_t coded = queries_.sparse() ? 0 : std::min<size_t>(queries_.width(), 1 << 16);
  const size_t bytes_each = kBytesPerNeighbor * k + 2 * coded + kBytesPerQuery;
  const Screens& screens = *parts_[0].exact;
  const size_t scanned = screens.scan_bytes();
  const bool streams =
      !probing && !screens.has_locality() && (!scanned || scanned >= kStreamedBytes);
  const size_t most = streams ? kLargeBlock : kSmallBlock;
  const size_t size = std::clamp<size_t>(kBlockBytes / bytes_each, 1, most);
  const size_t even = ceil_div(queries, round_up(ceil_div(queries, size), threads_));
  return even > 2 * kWholeTiles ? round_up(even, kWholeTiles) : even;
}

void Batch::run(std::span<const Row> listed, Effort effort, Truths truths, const Sink& sink,
                Observation* seen) {
  if (listed.empty()) return;
  effort.walks = walks() && effort.probes();
  size_t rows = 0;
  for (Part& part : parts_) {
    part.request.effort = part.probes ? effort : Effort{};
    if (&part != &parts_[0]) part.request.effort.free_cells = kFreeCellsOfOthers;
    rows += part.exact->size;
  }
  const bool few = listed.size() < kFewQueries * threads_;
  const bool alone = listed.size() * (rows + kRowsForSetUp) < kFewestPairsForThreads ||
                     request.trace || (few && effort.probes());
  const size_t threads = alone ? 1 : threads_;
  std::vector<std::optional<Worker>> workers(threads);
  const auto worker_of = [&](size_t thread) -> Worker& {
    return workers[thread] ? *workers[thread] : workers[thread].emplace(*this, seen != nullptr);
  };

  // A few queries are limited by the speed of reading the codes, so the threads divide the rows
  // among them instead of the queries.
  const size_t slices = std::min(threads, parts_[0].exact->scan_bytes() / kStreamedBytes);
  if (slices > 1 && few && !cores_are_busy()) {
    parallel_for(slices, threads, [&](size_t slice, size_t) {
      worker_of(slice).search(listed, {}, {slice, slices});
    });
    for (uint32_t query = 0; query < listed.size(); ++query) {
      for (size_t slice = 1; slice < slices; ++slice)
        workers[0]->merge(query, workers[slice]->result(query));
      sink(listed[query], workers[0]->result(query));
    }
    return;
  }

  const size_t size = alone && few ? listed.size() : block_size(listed.size(), effort.probes());
  parallel_ranges(listed.size(), size, threads, [&](size_t first, size_t last, size_t thread) {
    Worker& worker = worker_of(thread);
    const Truths own = truths.empty() ? truths : truths.subspan(first, last - first);
    worker.search(listed.subspan(first, last - first), own, {});
    for (uint32_t query = 0; query < last - first; ++query) {
      const auto found = worker.result(query);
      sink(listed[first + query], found);
      if (!seen) continue;
      seen[first + query] =
          observe(worker.probings[query], found,
                  own.empty() ? std::span<const Neighbor>{} : own[query], *parts_[0].stretch);
    }
  });
}

std::vector<Observation> Batch::audit(std::span<const Row> listed, float deviations,
                                      const Sink& sink) {
  std::vector<std::vector<Neighbor>> truths(listed.size());
  std::vector<std::pair<Row, size_t>> positions;
  for (size_t i = 0; i < listed.size(); ++i) positions.emplace_back(listed[i], i);
  std::ranges::sort(positions);
  search(listed, [&](size_t query, std::span<const Neighbor> found) {
    sink(query, found);
    const auto at = std::ranges::lower_bound(positions, std::pair<Row, size_t>(query, 0));
    truths[at->second].assign(found.begin(), found.end());
  });
  std::vector<Observation> seen(listed.size());
  run(
      listed, {kNoBudgetSuffices, deviations}, truths, [](size_t, std::span<const Neighbor>) {},
      seen.data());
  return seen;
}

}  // namespace nnk

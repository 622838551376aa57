// One call's queries on their way through an index: in what order, in which blocks, on which
// threads.
#pragma once

#include "search/query/index.hpp"

namespace nnk {

class Batch {
 public:
  // About `count` of the queries will be asked. The request's rows are places.
  Batch(const Index& index, const Rows& queries, size_t count, const Request& request,
        size_t threads);

  // Neighbouring queries go through a large tree, or through cells, together. They then find the
  // rows that they measure in the cache.
  std::vector<Row> in_order(std::vector<Row> listed, bool probing) const;

  void search(std::span<const Row> listed, const Sink& sink) { run(listed, {}, {}, sink, nullptr); }

  // From now on, near rows will do in this segment.
  void search_roughly(size_t segment);

  // Whether a recall below 1 can save anything now. `share` is as in BuiltOnce.
  bool prepare_probes(double share);

  // Also writes what was seen of each listed query, unless `seen` is null.
  void probe(std::span<const Row> listed, Effort effort, const Sink& sink, Observation* seen) {
    run(listed, effort, {}, sink, seen);
  }

  // Answers the listed queries exactly, and returns what probes would have needed.
  std::vector<Observation> audit(std::span<const Row> listed, float deviations, const Sink& sink);

  // What the largest segment has learned of such requests.
  std::shared_ptr<RecallMemory> memory() const;

  const Index& index;
  const Request request;

 private:
  // A segment, with the request and the filter in its own rows.
  struct Part {
    size_t segment;
    const Stretch* stretch;
    Request request;
    RowFilter filter;
    const Screens* exact;
    const Screens* probes = nullptr;
    std::unique_ptr<Screens> unscreened = nullptr;
    std::vector<int64_t> left_out = {}, groups = {};
  };
  // In an audit, each listed query's true neighbours.
  using Truths = std::span<const std::vector<Neighbor>>;
  class Worker;

  Part part_for(size_t segment, size_t count) const;
  size_t block_size(size_t queries, bool probing) const;
  void run(std::span<const Row> listed, Effort effort, Truths truths, const Sink& sink,
           Observation* seen);

  const Rows queries_;
  const size_t threads_;
  std::vector<Part> parts_;  // The largest first, since it gives the best limits.
};

}  // namespace nnk

// A batch takes one call's queries through an index. It decides in what order they go, in which
// blocks, and on which threads.
#pragma once

#include "search/query/index.hpp"

namespace nnk {

class Batch {
 public:
  // About `count` of the queries will be searched. The request refers to rows by their places.
  Batch(const Index& index, const Rows& queries, size_t count, const Request& request,
        size_t threads);

  // Returns the listed queries in an order that takes neighbouring queries through a large tree, or
  // through cells, together. They then find the rows that they measure in the cache.
  std::vector<Row> in_order(std::vector<Row> listed, bool probing) const;

  void search(std::span<const Row> listed, const Sink& sink) { run(listed, {}, {}, sink, nullptr); }

  // From now on, rows that are merely near will do in this segment (see Request::rough).
  void search_roughly(size_t segment);

  // Returns whether a recall below 1 can now save any time. `share` is what this call loses without
  // probes, as in Demand. Only a call that pays for them alone builds them itself.
  bool prepare_probes(double share);
  // Whether probes go on by graphs, which the largest segment decides.
  bool walks() const { return parts_[0].graphs; }
  // If there is no graph, and about as many queries will come as the largest segment has rows, this
  // builds a rough one for this batch alone, and returns true. The probes must be prepared.
  bool link_roughly(size_t queries);
  // Counts these queries towards the graphs that would have served them.
  void miss_graphs(size_t queries) const;

  // Answers the listed queries by probing. It also writes an observation of each, unless `seen` is
  // null.
  void probe(std::span<const Row> listed, Effort effort, const Sink& sink, Observation* seen) {
    run(listed, effort, {}, sink, seen);
  }

  // Answers the listed queries exactly, and returns the budgets that probes would have needed.
  std::vector<Observation> audit(std::span<const Row> listed, float deviations, const Sink& sink);

  // Returns what the largest segment has learned about requests like this one.
  std::shared_ptr<RecallMemory> memory() const;

  const Index& index;
  const Request request;

 private:
  // A part is one segment, with the request and the filter translated from places into its own
  // rows.
  struct Part {
    size_t segment;
    const Stretch* stretch;
    Request request;
    RowFilter filter;
    const Screens* exact;
    const Screens* probes = nullptr;
    const Screens::List* graphs = nullptr;
    std::unique_ptr<Screens> unscreened = nullptr;
    std::vector<int64_t> left_out = {}, groups = {};
  };
  // In an audit, these are the true neighbours of each listed query.
  using Truths = std::span<const std::vector<Neighbor>>;
  class Worker;

  Part part_for(size_t segment, size_t count) const;
  size_t block_size(size_t queries, bool probing) const;
  void run(std::span<const Row> listed, Effort effort, Truths truths, const Sink& sink,
           Observation* seen);

  const Rows queries_;
  const size_t threads_;
  bool could_walk_ = false;
  std::unique_ptr<Screens::List> rough_graphs_;
  std::vector<Part> parts_;  // The largest segment comes first, since it gives the best limits.
};

}  // namespace nnk

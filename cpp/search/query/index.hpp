// Exact search: screen cheaply with a proven bound, then rank the survivors in float64.
//
// An Index never changes. It is a list of Segments, each with its Screens. A Batch takes one call's
// queries through them, with a Collector for each thread and segment. Within a segment a row is
// known by where it is stored there, and outside by its place (tombstones.hpp).
#pragma once

#include <functional>

#include "search/segments/segment.hpp"

namespace nnk {

struct NeighborTable;

// Receives each query's neighbours in order, from any thread. It may get a query's twice.
using Sink = std::function<void(size_t query, std::span<const Neighbor>)>;

class Index {
 public:
  explicit Index(Segments segments);

  // Over one segment, which is built at once.
  Index(const Space& space, size_t threads);

  // It finds only the places whose byte in `mask` is not 0, and is ready for about so many queries.
  // What an `earlier` result built for much the same rows of a segment is used again.
  Index among(const uint8_t* mask, size_t queries, size_t threads,
              const Index* earlier = nullptr) const;

  // The queries are dense or sparse like the rows.
  void search(const Rows& queries, const Request& request, size_t threads, const Sink& sink) const;

  // The same result for the rows themselves as queries, each left out of its own search. Holding it
  // all at once lets each pair of rows be screened once, where that pays or a test insists.
  void search_own_rows(double recall, const NeighborTable& out, size_t threads,
                       bool always_pair = false) const;

  // Whether a segment's rows can be screened in pairs.
  bool can_pair(size_t segment, size_t threads) const;

  // Every segment has this metric and width.
  const Space& space() const { return segments.space(0); }

  // Which of a segment's rows may be found.
  struct Selection {
    size_t count;
    std::vector<uint8_t> among;              // Empty unless some are masked.
    std::shared_ptr<const Screens> screens;  // Of these rows alone, where that is cheaper.
  };

  Segments segments;
  std::vector<Selection> selections;
};

}  // namespace nnk

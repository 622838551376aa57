// An exact search screens the rows cheaply with a proven bound, and then ranks the survivors in
// float64.
//
// An Index never changes. It is a list of Segments, each with its Screens. A Batch takes one call's
// queries through them, with a Collector for each thread and segment. Within a segment a row is
// known by the position at which it is stored, and outside by its place (catalog/places.hpp).
#pragma once

#include <functional>

#include "search/segments/segment.hpp"

namespace nnk {

struct NeighborTable;

// A sink receives each query's neighbours, nearest first, and may be called from any thread. It may
// be called twice for one query.
using Sink = std::function<void(size_t query, std::span<const Neighbor>)>;

class Index {
 public:
  explicit Index(Segments segments);

  // Makes an index of one segment, whose screens are built at once.
  Index(const Space& space, size_t threads);

  // Returns an index that finds only the places whose byte in `mask` is not 0, prepared for about
  // `queries` queries. If an `earlier` result of this method built screens for much the same rows
  // of a segment, those are used again.
  Index among(const uint8_t* mask, size_t queries, size_t threads,
              const Index* earlier = nullptr) const;

  // The queries are dense or sparse as the rows are.
  void search(const Rows& queries, const Request& request, size_t threads, const Sink& sink) const;

  // Gives the same result as `search` with the rows themselves as queries, each left out of its own
  // search. Since the whole result is held at once, each pair of rows can be screened once for
  // both. That is done where it pays, or where a test insists by `always_pair`.
  void search_own_rows(double recall, const NeighborTable& out, size_t threads,
                       bool always_pair = false) const;

  // Whether a segment's rows can be screened in pairs.
  bool can_pair(size_t segment, size_t threads) const;

  // Every segment has this metric and width.
  const Space& space() const { return segments.space(0); }

  // A selection says which of a segment's rows may be found.
  struct Selection {
    size_t count;
    // This is as in RowFilter, and is empty unless the index has a mask.
    std::vector<uint8_t> among;
    // These are screens of the selected rows alone, which are built only where that is cheaper.
    std::shared_ptr<const Screens> screens;
  };

  Segments segments;
  std::vector<Selection> selections;
};

}  // namespace nnk

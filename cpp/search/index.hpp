// Exact search: screen cheaply with a proven bound, then rank the survivors in float64.
//
// An Index borrows its rows and never changes. It is a list of SubIndexs, each made of Screens; a
// Collector takes one thread's queries through them.
#pragma once

#include <functional>

#include "search/subindex.hpp"

namespace nnk {

class CellScreen;
struct NeighborTable;

class Index {
 public:
  // Receives each query's neighbours in order, from any thread.
  using Sink = std::function<void(size_t query, std::span<const Neighbor>)>;

  // `base`, if given, holds a prefix of the same rows. Most of its work is reused, and the rows
  // that it has removed stay so.
  Index(const Space& space, size_t threads, const Index* base = nullptr);

  // An index that costs nothing to make, and measures every row for every query.
  static Index unscreened(const Space& space);

  // The same rows less the removed ones; see RowFilter. The stamps are borrowed.
  Index without(std::span<const uint32_t> stamps, uint32_t removals) const;

  // The rows whose byte in the borrowed `mask` is 1, prepared for about this many queries.
  Index among(const uint8_t* mask, size_t queries, size_t threads) const;

  // The queries are dense or sparse like the rows.
  void search(const Rows& queries, const Request& request, size_t threads, const Sink& sink) const;

  // The same result for the rows themselves as queries, each left out of its own search. Holding it
  // all at once lets each pair of rows be screened once, where that pays or a test insists.
  void search_own_rows(double recall, const NeighborTable& out, size_t threads,
                       bool always_pair = false) const;

  // Whether that is any faster than a search with the rows as ordinary queries.
  bool has_own_order() const { return sole_cell_screen(); }

  const Space space;

 private:
  Index(const Space& space, std::shared_ptr<const SubIndex> only)
      : space(space), subindexes_{std::move(only)} {}

  std::vector<Row> order_of(const Rows& queries, size_t threads) const;
  size_t block_size(size_t queries, const Request& request, size_t threads) const;
  const CellScreen* sole_cell_screen() const;
  // Searches a sample of the listed queries exactly, takes it off the list, and returns the effort
  // that the others need for the request's recall.
  Effort calibrate(const Rows& queries, std::vector<Row>& listed, const Request& request,
                   size_t threads, const Sink& sink) const;
  // Calls done(collector, block, its place in the list) for each block of the listed queries, from
  // any thread.
  using Done = std::function<void(Collector&, std::span<const Row> block, size_t first)>;
  void search_listed(const Rows& queries, std::span<const Row> listed, const Request& request,
                     size_t threads, const Done& done) const;
  static Done delivering_to(const Sink& sink);
  void search_block(Collector& collector, std::span<const Row> block, Slice slice) const;

  std::vector<std::shared_ptr<const SubIndex>> subindexes_;  // At least one.
  RowFilter filter_;
};

}  // namespace nnk

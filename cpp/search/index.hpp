// Exact search: screen cheaply with a proven bound, then rank the survivors in float64.
//
// An Index borrows its rows and never changes. It is a list of SubIndexs, each made of Screens; a
// Collector takes one thread's queries through them.
#pragma once

#include <functional>

#include "search/subindex.hpp"

namespace nnk {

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

  const Space space;

 private:
  Index(const Space& space, std::shared_ptr<const SubIndex> only)
      : space(space), subindexes_{std::move(only)} {}

  std::vector<Row> order_of(const Rows& queries, size_t threads) const;
  size_t block_size(size_t queries, const Request& request, size_t threads) const;
  void search_block(Collector& collector, std::span<const Row> block, Slice slice) const;

  std::vector<std::shared_ptr<const SubIndex>> subindexes_;  // At least one.
  RowFilter filter_;
};

}  // namespace nnk

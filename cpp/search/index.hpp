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

  // `base`, if given, holds a prefix of the same rows, and most of its work is reused.
  Index(const Space& space, size_t threads, const Index* base = nullptr);

  // The queries are dense or sparse like the rows.
  void search(const Rows& queries, const Request& request, size_t threads, const Sink& sink) const;

  const Space space;

 private:
  std::vector<Row> order_of(const Rows& queries, size_t threads) const;
  size_t block_size(size_t queries, const Request& request, size_t threads) const;
  void search_block(Collector& collector, std::span<const Row> block, Slice slice) const;

  std::vector<std::shared_ptr<const SubIndex>> subindexes_;
};

}  // namespace nnk

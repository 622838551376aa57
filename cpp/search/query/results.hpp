// Searches that leave their results in arrays.
#pragma once

#include "search/query/index.hpp"

namespace nnk {

// k places a query. Too few neighbours are padded with the first, at infinite distance; a query
// with none at all gets row −1.
struct NeighborTable {
  size_t k;
  double* distances;
  int64_t* rows;

  void write(size_t query, std::span<const Neighbor> neighbors) const;
};

void search_nearest(const Index& index, const Rows& queries, const Request& request,
                    const NeighborTable& out, size_t threads);

std::vector<std::vector<Neighbor>> search_radius(const Index& index, const Rows& queries,
                                                 const Request& request, size_t threads);

// Keeps the k nearest of each query's `count` proposed rows, without repeats and negative numbers.
void rank_proposals(const Segments& segments, const Rows& queries, const int64_t* proposals,
                    size_t count, const NeighborTable& out, size_t threads);

}  // namespace nnk

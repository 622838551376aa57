// Searches that leave their results in arrays.
#pragma once

#include "search/query/index.hpp"

namespace nnk {

// The table has k entries for each query. If a query has too few neighbours, the rest of its
// entries repeat the first row, at infinite distance. A query with no neighbours at all gets row
// −1.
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

// Writes the k nearest of each query's `count` proposed places. Repeated and negative proposals are
// ignored.
void rank_proposals(const Segments& segments, const Rows& queries, const int64_t* proposals,
                    size_t count, const NeighborTable& out, size_t threads);

}  // namespace nnk

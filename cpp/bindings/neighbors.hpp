// The arrays that describe a search and receive its result.
#pragma once

#include "bindings/arrays.hpp"
#include "search/query/results.hpp"

namespace nnk::bindings {

using Labels = std::optional<Array<int64_t>>;

inline const int64_t* labels_for(const Labels& labels, size_t count) {
  require(!labels || has_shape(*labels, {count}), "wrong number of labels");
  return labels ? labels->data() : nullptr;
}

inline NeighborTable table_over(Array<double>& distances, Array<int64_t>& rows, size_t queries) {
  require(distances.ndim() == 2 && distances.shape(1) > 0, "no room for neighbours");
  const size_t k = extent(distances, 1);
  require(has_shape(distances, {queries, k}) && has_shape(rows, {queries, k}),
          "wrong output shape");
  return {k, distances.mutable_data(), rows.mutable_data()};
}

inline Request request_for(size_t k, size_t queries, size_t rows, const Labels& left_out,
                           const Labels& row_groups, const Labels& query_groups) {
  require(!row_groups == !query_groups, "groups on one side only");
  return {.k = k,
          .left_out = labels_for(left_out, queries),
          .row_groups = labels_for(row_groups, rows),
          .query_groups = labels_for(query_groups, queries)};
}

}  // namespace nnk::bindings

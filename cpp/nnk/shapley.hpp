// The exact Shapley value of each training row to a kNN classifier (Jia and others, "Efficient
// task-specific data valuation for nearest neighbor algorithms", VLDB 2019, theorem 1).
#pragma once

#include <cstdint>

#include "search/distance/space.hpp"

namespace nnk {

// Each row and each query has `outputs` labels, one after another.
struct Labelling {
  const int64_t* of_rows;
  const int64_t* of_queries;
  size_t outputs;
};

// For one query, a subset of the rows is worth the number of its k nearest rows that have the
// query's label, divided by k. Rows that tie for the last of the k places share those places
// equally. This writes each row's Shapley value in that game, averaged over the queries and the
// outputs. No bit of it depends on the threads, or on the order of the rows or of the queries.
void shapley_values(const Space& space, const Rows& queries, const Labelling& labels, size_t k,
                    double* out, size_t threads);

}  // namespace nnk

// Transductive few-shot labelling: Algorithm 1 of Shekkizhar and Ortega.
//
// Each round labels the open queries from the support, and then moves the most confident query of
// each predicted class into the support. Ties go to the earlier class, query and support row.
#pragma once

#include "nnk/polytope.hpp"

namespace nnk {

// The space's rows are the episodes one after another, each its support and then its queries.
struct Episodes {
  size_t count, support, queries, classes;
  const int64_t* labels;  // count × support, below `classes`.
  double* probabilities;  // count × queries × classes: as of the round in which a query moved.
};

// Threads divide the episodes, or the queries of a single one.
void transduce(const Space& space, const Episodes& episodes, size_t k, const Rule& rule,
               size_t threads);

}  // namespace nnk

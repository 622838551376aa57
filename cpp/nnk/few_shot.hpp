// Transductive few-shot labelling: Algorithm 1 of Shekkizhar and Ortega.
//
// Each round labels the open queries from the support, and then moves the most confident query of
// each predicted class into the support. Ties go to the earlier class, query and support row.
#pragma once

#include "nnk/polytope.hpp"

namespace nnk {

// The space's rows are the episodes one after another. Each episode has its support rows and then
// its queries.
struct Episodes {
  size_t count, support, queries, classes;
  const int64_t* labels;  // This holds count × support labels, each below `classes`.
  // This receives count × queries × classes values. A query's are those of the round in which it
  // moved into the support.
  double* probabilities;
};

// The threads divide the episodes among them, or the queries if there is a single episode.
void transduce(const Space& space, const Episodes& episodes, size_t k, const Rule& rule,
               size_t threads);

}  // namespace nnk

// Re-ranking candidates by a deformation distance, and weighting the nearest by NNK.
#pragma once

#include "images/matcher.hpp"
#include "search/query/results.hpp"

namespace nnk {

struct Reranking {
  Model model;
  size_t warp;
  const int64_t* candidates;  // Each query has `count` candidates.
  size_t count;
  NeighborTable out;
  // If given, this receives the NNK weights of the neighbours. A deformation distance gives no
  // valid kernel, so each neighbour is warped onto the query, and the Gaussian kernel, with a local
  // σ, is taken on the warped features.
  double* weights;
  double alpha;
};

void rerank(const Images& references, const Rows& queries, const Reranking& job, size_t threads);

}  // namespace nnk

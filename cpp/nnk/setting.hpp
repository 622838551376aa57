// The inputs and outputs of weighing. They are plain data, which the CPU and the GPU share.
#pragma once

#include <cstdint>
#include <span>

#include "nnk/kernel_table.hpp"

namespace nnk {

// With g scaled to a largest element of 1, a solver stops once no gradient exceeds this tolerance,
// which is a few dozen roundings.
constexpr double kGradientTolerance = 1e-14;

// Two candidates whose kernel value is 1 are copies if their similarities to the query also agree
// to within this tolerance. Rows that are 10⁻⁸σ apart already have K = 1 in float64, and differ by
// about that much in g.
constexpr double kCopyTolerance = 1e-7;

// This is thrown for a problem that is not convex or has no minimum, with that problem's number.
struct BadProblem {
  size_t problem;
};

// Each query has k candidates, by ascending distance. Those at infinite distance are padding.
struct Candidates {
  size_t queries, k;
  const int64_t* rows;
  const double* distances;
};

struct Rule {
  Kernel kernel;
  double sigma;  // A negative σ stands for the distance to each query's farthest candidate.
  double alpha;
  bool optimise;  // If this is false, θ = g / Σg, which is the kernel-weighted kNN.

  NNK_SHARED double sigma_for(std::span<const double> distances) const {
    return sigma < 0 ? distances.back() : sigma;
  }
};

// This points to where one query's results go. `theta` and `weights` have an element for every
// candidate.
struct Polytope {
  double *theta, *weights, *residual;
  int64_t* size;
  double* diameter;
};

// The results for many queries, with room for k candidates each.
struct Polytopes {
  size_t k;
  Polytope first;
  double* bandwidth;

  // Zeroes a query's θ and weights, so that padding has no weight, and returns where its results
  // go.
  NNK_SHARED Polytope clear(size_t query) const {
    const Polytope polytope{first.theta + query * k, first.weights + query * k,
                            first.residual + query, first.size + query, first.diameter + query};
    for (size_t i = 0; i < k; ++i) polytope.theta[i] = polytope.weights[i] = 0;
    return polytope;
  }
};

struct Setting {
  Rule rule;
  Polytopes out;  // Its k is how many candidates this setting uses.
};

}  // namespace nnk

// What weighing is asked and what it answers. Plain data, which the CPU and the GPU share.
#pragma once

#include <cstdint>
#include <span>

#include "nnk/kernel_table.hpp"

namespace nnk {

// With g scaled to a largest element of 1, a solver stops once no gradient exceeds this: a few
// dozen roundings.
constexpr double kGradientTolerance = 1e-14;

// Candidates whose kernel value is 1 are copies if their similarities to the query also agree this
// well. Rows 10⁻⁸σ apart already have K = 1 in float64, and differ by about that much in g.
constexpr double kCopyTolerance = 1e-7;

// Thrown with the number of the problem that is not a convex one with a minimum.
struct BadProblem {
  size_t problem;
};

// k candidates a query, by ascending distance. Those at infinite distance are padding.
struct Candidates {
  size_t queries, k;
  const int64_t* rows;
  const double* distances;
};

struct Rule {
  Kernel kernel;
  double sigma;  // Negative: the distance to each query's farthest candidate.
  double alpha;
  bool optimise;  // Otherwise θ = g / Σg, the kernel-weighted kNN.

  NNK_SHARED double sigma_for(std::span<const double> distances) const {
    return sigma < 0 ? distances.back() : sigma;
  }
};

// Where one query's results go. theta and weights have a place for every candidate.
struct Polytope {
  double *theta, *weights, *residual;
  int64_t* size;
  double* diameter;
};

// Results for many queries, k places each.
struct Polytopes {
  size_t k;
  Polytope first;
  double* bandwidth;

  // Zeroes the query's places, so that padding has no weight.
  NNK_SHARED Polytope clear(size_t query) const {
    const Polytope one{first.theta + query * k, first.weights + query * k, first.residual + query,
                       first.size + query, first.diameter + query};
    for (size_t i = 0; i < k; ++i) one.theta[i] = one.weights[i] = 0;
    return one;
  }
};

struct Setting {
  Rule rule;
  Polytopes out;  // Its k is how many candidates this setting uses.
};

}  // namespace nnk

// These functions take one query from its kernel values to its polytope.
#pragma once

#include <span>

#include "nnk/setting.hpp"
#include "nnk/solver.hpp"

namespace nnk {

inline size_t leading_ties(std::span<const double> values) {
  size_t count = 1;
  while (count < values.size() && values[count] == values[0]) ++count;
  return count;
}

// Fills in the size and diameter from the weights, and returns θᵀGθ.
inline double describe(const Kernels& kernels, const GramView& gram, const Polytope& out) {
  const auto k = static_cast<size_t>(gram.rows()), stride = static_cast<size_t>(gram.outerStride());
  const SupportSummary summary = kernels.summarise(gram.data(), stride, k, out.theta, out.weights);
  *out.size = std::count_if(out.weights, out.weights + k, [](double share) { return share > 0; });
  *out.diameter = std::sqrt(2 - 2 * summary.least);
  return summary.quadratic;
}

inline void share_equally(const Kernels& kernels, const GramView& gram, size_t count,
                          bool equal_query, const Polytope& out) {
  for (size_t i = 0; i < count; ++i) {
    out.weights[i] = 1 / static_cast<double>(count);
    out.theta[i] = equal_query ? out.weights[i] : 0;
  }
  *out.residual = equal_query ? 0 : 1;
  describe(kernels, gram, out);
}

// One query's problem. Its g is `scale` times `scaled`, whose first element is 1 unless g = 0.
struct Problem {
  GramView gram;
  VectorView scaled;
  double scale;
  double alpha;
  bool optimise;
};

// The first `tied` candidates tie for nearest. Returns false if the solver fails.
inline bool weigh(Solver& solver, const Problem& problem, size_t tied, const Polytope& out) {
  const VectorView& scaled = problem.scaled;
  const Eigen::Index k = scaled.size();
  if (scaled[0] == 0) {
    share_equally(solver.kernels(), problem.gram, tied, false, out);
    return true;
  }
  if (problem.optimise && problem.alpha == 0 && problem.scale >= 1) {
    Eigen::Index identical = 1;
    while (identical < k && scaled[identical] * problem.scale >= 1) ++identical;
    share_equally(solver.kernels(), problem.gram, static_cast<size_t>(identical), true, out);
    return true;
  }
  Vector theta(out.theta, k), weights(out.weights, k);
  if (!problem.optimise) {
    theta = scaled.cwiseMax(0.);
  } else if (!solver.solve(problem.gram, scaled, problem.alpha, out.theta)) {
    return false;
  }
  // Eigen's sum of an array depends on how it happens to be aligned, and so on the batch.
  double total = 0, linear = 0;
  for (Eigen::Index i = 0; i < k; ++i) total += theta[i];
  weights = theta / total;
  for (Eigen::Index i = 0; i < k; ++i) {
    theta[i] = problem.optimise ? theta[i] * problem.scale : weights[i];
    linear += theta[i] * scaled[i];
  }
  const double residual =
      1 - 2 * problem.scale * linear + describe(solver.kernels(), problem.gram, out);
  *out.residual = std::max(0., problem.optimise ? std::min(residual, 1.) : residual);
  return true;
}

// Weighs candidates that are at these distances from the query, and writes the result to the
// query's part of `setting.out`. `gram` must be under the setting's kernel and σ. `scaled` is
// scratch space, with one value for each candidate.
inline bool weigh(Solver& solver, double* scaled, const GramView& gram,
                  std::span<const double> distances, const Setting& setting, size_t query) {
  const Rule& rule = setting.rule;
  const bool has_sigma = has_bandwidth(rule.kernel);
  const double sigma = rule.sigma_for(distances);
  setting.out.bandwidth[query] = has_sigma ? sigma : std::numeric_limits<double>::quiet_NaN();
  const Polytope out = setting.out.clear(query);
  const size_t tied = leading_ties(distances);
  if (has_sigma && sigma == 0) {
    share_equally(solver.kernels(), gram, tied, distances[0] == 0, out);
    return true;
  }
  const double scale = scaled_similarities(rule.kernel, sigma, distances, scaled);
  return weigh(solver, {gram, VectorView(scaled, gram.rows()), scale, rule.alpha, rule.optimise},
               tied, out);
}

}  // namespace nnk

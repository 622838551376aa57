#include "nnk/polytope.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "common/parallel.hpp"

namespace nnk {
namespace {

using Eigen::Index;
using Vector = Eigen::Map<Eigen::VectorXd>;

size_t grain_for(size_t k, size_t width) { return 1 + (size_t{1} << 19) / (k * k * (width + 64) / 16 + 64); }

size_t leading_ties(std::span<const double> values) {
  return static_cast<size_t>(std::ranges::count(values, values[0]));
}

// One query's problem: g is `scale` times `scaled`, whose largest element is 1 unless g = 0.
struct Problem {
  GramView gram;
  VectorView scaled;
  double scale;
  double alpha;
  bool optimise;
};

// Calls body(problem number, workspace, gram, similarity) for each problem.
template <class Body>
void each_given(const GivenProblems& problems, size_t threads, Body body) {
  const size_t k = problems.k;
  std::vector<std::optional<Workspace>> workspaces(threads);
  parallel_ranges(problems.count, grain_for(k, 0), threads, [&](size_t first, size_t last, size_t thread) {
    Workspace& workspace = workspaces[thread] ? *workspaces[thread] : workspaces[thread].emplace(k);
    for (size_t i = first; i < last; ++i) {
      const auto size = static_cast<Index>(k);
      const GramView gram(problems.gram + i * k * k, size, size, Eigen::OuterStride<>(size));
      if (!body(i, workspace, gram, VectorView(problems.similarity + i * k, size))) throw BadProblem{i};
    }
  });
}

// Returns the largest similarity, or 0 if none is positive.
double scale_down(const VectorView& similarity, std::vector<double>& scaled) {
  const double largest = std::max(0., similarity.maxCoeff());
  Vector out(scaled.data(), similarity.size());
  if (largest > 0) {
    out = similarity / largest;
  } else {
    out.setZero();
  }
  return largest;
}

// False for NaN and infinity too.
bool is_symmetric(const GramView& gram) {
  double gaps = 0;
  for (Index i = 0; i < gram.rows(); ++i) {
    gaps += (gram.row(i).head(i + 1).transpose() - gram.col(i).head(i + 1)).cwiseAbs().sum();
  }
  return gaps <= 1e-6 * gram.diagonal().cwiseAbs().sum() * static_cast<double>(gram.rows()) &&
         std::isfinite(gaps);
}

// Fills in the size and diameter from the weights, and returns θᵀGθ.
double describe(const GramView& gram, const Polytope& out) {
  const VectorView theta(out.theta, gram.rows()), weights(out.weights, gram.rows());
  double least = 1, quadratic = 0;
  *out.size = 0;
  for (Index i = 0; i < gram.rows(); ++i) {
    if (!(weights[i] > 0)) continue;
    ++*out.size;
    quadratic += theta[i] * gram.row(i).dot(theta);
    for (Index j = 0; j < i; ++j) least = std::min(least, weights[j] > 0 ? gram(i, j) : 1);
  }
  *out.diameter = std::sqrt(2 - 2 * least);
  return quadratic;
}

void share_equally(const GramView& gram, size_t count, bool equal_query, const Polytope& out) {
  std::fill_n(out.weights, count, 1 / static_cast<double>(count));
  if (equal_query) std::copy_n(out.weights, count, out.theta);
  *out.residual = equal_query ? 0 : 1;
  describe(gram, out);
}

// The first `tied` candidates are the nearest. Returns false where the solver does.
bool weigh(Solver& solver, const Problem& problem, size_t tied, const Polytope& out) {
  const VectorView& scaled = problem.scaled;
  if (scaled[0] == 0) {
    share_equally(problem.gram, tied, false, out);
    return true;
  }
  if (problem.optimise && problem.alpha == 0 && problem.scale >= 1) {
    const auto identical = (scaled.array() * problem.scale >= 1).count();
    share_equally(problem.gram, static_cast<size_t>(identical), true, out);
    return true;
  }
  Vector theta(out.theta, scaled.size()), weights(out.weights, scaled.size());
  if (!problem.optimise) {
    theta = scaled.cwiseMax(0);
  } else if (!solver.solve(problem.gram, scaled, problem.alpha, out.theta)) {
    return false;
  }
  // Sums run in plain order: Eigen's would depend on where the output happens to be aligned.
  weights = theta / std::accumulate(theta.begin(), theta.end(), 0.);
  if (problem.optimise) {
    theta *= problem.scale;
  } else {
    theta = weights;
  }
  const double linear = std::inner_product(theta.begin(), theta.end(), scaled.begin(), 0.);
  const double residual = 1 - 2 * problem.scale * linear + describe(problem.gram, out);
  *out.residual = std::clamp(residual, 0., problem.optimise ? 1. : 4.);
  return true;
}

}  // namespace

Polytope Polytopes::clear(size_t query) const {
  const Polytope one{first.theta + query * k, first.weights + query * k, first.residual + query,
                     first.size + query, first.diameter + query};
  std::fill_n(one.theta, k, 0);
  std::fill_n(one.weights, k, 0);
  return one;
}

void weigh_measured(Workspace& workspace, Gram& gram, std::span<const double> distances,
                    const Setting& setting, size_t query) {
  const Rule& rule = setting.rule;
  const bool has_sigma = rule.kernel != Kernel::cosine;
  const double sigma = rule.sigma < 0 ? distances.back() : rule.sigma;
  setting.out.bandwidth[query] = has_sigma ? sigma : std::nan("");
  const Polytope out = setting.out.clear(query);
  const GramView matrix = gram.under(rule.kernel, sigma, distances.size());
  const size_t tied = leading_ties(distances);
  if (has_sigma && sigma == 0) return share_equally(matrix, tied, distances[0] == 0, out);
  const double scale = scaled_similarities(rule.kernel, sigma, distances, workspace.scaled.data());
  const Problem problem{matrix, {workspace.scaled.data(), matrix.rows()}, scale, rule.alpha, rule.optimise};
  if (!weigh(workspace.solver, problem, tied, out)) throw BadProblem{query};
}

void weigh_rows(const Space& space, const Candidates& candidates, std::span<const Setting> settings,
                size_t threads) {
  const size_t k = candidates.k;
  std::vector<std::optional<std::pair<Workspace, Gram>>> workspaces(threads);
  const size_t grain = grain_for(k, std::min<size_t>(space.rows.width(), 1 << 14));
  parallel_ranges(candidates.queries, grain, threads, [&](size_t first, size_t last, size_t thread) {
    if (!workspaces[thread]) workspaces[thread].emplace(Workspace(k), Gram(space, k));
    auto& [workspace, gram] = *workspaces[thread];
    std::vector<Row> rows(k);
    for (size_t query = first; query < last; ++query) {
      const double* all = candidates.distances + query * k;
      size_t real = 1;
      while (real < k && std::isfinite(all[real])) ++real;
      std::copy_n(candidates.rows + query * k, real, rows.begin());
      gram.measure({rows.data(), real}, all[real - 1]);

      for (const Setting& setting : settings) {
        weigh_measured(workspace, gram, {all, std::min(real, setting.out.k)}, setting, query);
      }
    }
  });
}

void kernel_weights(Kernel kernel, double sigma, std::span<const double> distances, double* out) {
  const std::span weights(out, distances.size());
  std::ranges::fill(weights, 0);
  while (distances.size() > 1 && std::isinf(distances.back())) distances = distances.first(distances.size() - 1);
  if (sigma < 0) sigma = distances.back();
  if (sigma > 0 || kernel == Kernel::cosine) scaled_similarities(kernel, sigma, distances, out);
  if (out[0] == 0) std::fill_n(out, leading_ties(distances), 1);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.);
  for (double& weight : weights) weight /= total;
}

void weigh_given(const GivenProblems& problems, bool optimise, const Polytopes& out, size_t threads) {
  each_given(problems, threads, [&](size_t i, Workspace& workspace, const GramView& whole, const VectorView& all) {
    const Index real = std::max<Index>(1, all.array().isFinite().count());
    const VectorView similarity(all.data(), real);
    const GramView gram(whole.data(), real, real, Eigen::OuterStride<>(whole.outerStride()));
    const double scale = scale_down(similarity, workspace.scaled);
    out.bandwidth[i] = std::nan("");
    return is_symmetric(gram) &&
           weigh(workspace.solver, {gram, {workspace.scaled.data(), real}, scale, problems.alpha, optimise},
                 leading_ties({all.data(), static_cast<size_t>(real)}), out.clear(i));
  });
}

void solve_given(const GivenProblems& problems, double* theta, size_t threads) {
  each_given(problems, threads, [&](size_t i, Workspace& workspace, const GramView& gram, const VectorView& similarity) {
    if (!similarity.allFinite() || !is_symmetric(gram)) return false;
    const double scale = scale_down(similarity, workspace.scaled);
    Vector out(theta + i * problems.k, similarity.size());
    const bool solved = workspace.solver.solve(gram, {workspace.scaled.data(), out.size()}, problems.alpha, out.data());
    out *= scale;
    return solved;
  });
}

}  // namespace nnk

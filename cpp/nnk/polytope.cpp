#include "nnk/polytope.hpp"

#include <cmath>
#include <numeric>
#include <optional>

#include "common/memory.hpp"
#include "common/parallel.hpp"

namespace nnk {
namespace {

// A task is about this many vector operations, or a few tenths of a millisecond. A problem takes
// one operation for every 16 products of its Gram matrix, and its solve counts as 64 more columns.
constexpr size_t kStepsPerTask = size_t{1} << 19, kProductsPerStep = 16, kColumnsForSolve = 64;
// Rows that are wider than this are sparse, and their work does not grow with the width.
constexpr size_t kWidestCounted = size_t{1} << 14;
// Tasks are no shorter than this, as long as each thread still gets several.
constexpr size_t kFewestQueriesInTask = 16, kTasksPerThread = 8;
// A Gram matrix's mean asymmetry may be this share of its mean diagonal, as in a matrix that was
// computed in float32.
constexpr double kAsymmetry = 1e-6;

using Eigen::Index;

size_t grain_for(size_t k, size_t width) {
  return 1 +
         kStepsPerTask / (k * k * (width + kColumnsForSolve) / kProductsPerStep + kColumnsForSolve);
}

// Calls body(problem number, workspace, gram, similarity) for each problem.
template <class Body>
void each_given(const GivenProblems& problems, size_t threads, Body body) {
  const size_t k = problems.k;
  std::vector<std::optional<Workspace>> workspaces(threads);
  parallel_ranges(
      problems.count, grain_for(k, 0), threads, [&](size_t first, size_t last, size_t thread) {
        Workspace& workspace = workspaces[thread] ? *workspaces[thread]
                                                  : workspaces[thread].emplace(problems.kernels, k);
        for (size_t i = first; i < last; ++i) {
          const auto size = static_cast<Index>(k);
          const GramView gram(problems.gram + i * k * k, size, size, Eigen::OuterStride<>(size));
          if (!body(i, workspace, gram, VectorView(problems.similarity + i * k, size)))
            throw BadProblem{i};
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

// A matrix that holds a NaN or an infinity does not count as symmetric.
bool is_symmetric(const GramView& gram) {
  double asymmetry = 0;
  for (Index i = 0; i < gram.rows(); ++i) {
    asymmetry += (gram.row(i).head(i + 1).transpose() - gram.col(i).head(i + 1)).cwiseAbs().sum();
  }
  return asymmetry <=
             kAsymmetry * gram.diagonal().cwiseAbs().sum() * static_cast<double>(gram.rows()) &&
         std::isfinite(asymmetry);
}

}  // namespace

void weigh_measured(Workspace& workspace, Gram& gram, std::span<const double> distances,
                    const Setting& setting, size_t query) {
  const GramView matrix =
      gram.under(setting.rule.kernel, setting.rule.sigma_for(distances), distances.size());
  if (!weigh(workspace.solver, workspace.scaled.data(), matrix, distances, setting, query))
    throw BadProblem{query};
}

void weigh_rows(const Segments& segments, const Candidates& candidates,
                std::span<const Setting> settings, size_t threads) {
  const Space& space = segments.space(0);
  const size_t k = candidates.k;
  // Each thread holds two k × k matrices in its Gram, and two in its solver.
  require_memory(32. * static_cast<double>(k * k * std::min(threads, candidates.queries)));
  std::vector<std::optional<std::pair<Workspace, Gram>>> workspaces(threads);
  // A task's first query waits for its rows to come from memory, and the others do not.
  const size_t grain = std::max(
      grain_for(k, std::min<size_t>(space.rows.width(), kWidestCounted)),
      std::min<size_t>(kFewestQueriesInTask, candidates.queries / (kTasksPerThread * threads)));
  parallel_ranges(
      candidates.queries, grain, threads, [&](size_t first, size_t last, size_t thread) {
        if (!workspaces[thread])
          workspaces[thread].emplace(Workspace(space.kernels, k), Gram(space, k));
        auto& [workspace, gram] = *workspaces[thread];
        Gatherer gatherer(segments);
        std::vector<Row> rows(2 * k);  // These are this query's rows, and then the next query's.
        for (size_t query = first; query < last; ++query) {
          const double* all = candidates.distances + query * k;
          size_t real = 1;
          while (real < k && std::isfinite(all[real])) ++real;
          const int64_t* places = candidates.rows + query * k;
          const Space& holder = gatherer.holder_of({places, real}, rows.data());
          const size_t upcoming =
              query + 1 < last ? gatherer.held_with_those({places + k, k}, &rows[k]) : 0;
          gram.read_from(holder);
          gram.measure({rows.data(), real}, all[real - 1], 1, {rows.data() + k, upcoming});

          for (const Setting& setting : settings) {
            weigh_measured(workspace, gram, {all, std::min(real, setting.out.k)}, setting, query);
          }
        }
      });
}

void kernel_weights(Kernel kernel, double sigma, std::span<const double> distances, double* out) {
  const std::span weights(out, distances.size());
  std::ranges::fill(weights, 0);
  while (distances.size() > 1 && std::isinf(distances.back()))
    distances = distances.first(distances.size() - 1);
  if (sigma < 0) sigma = distances.back();
  if (sigma > 0 || !has_bandwidth(kernel)) scaled_similarities(kernel, sigma, distances, out);
  if (out[0] == 0) std::fill_n(out, leading_ties(distances), 1);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.);
  for (double& weight : weights) weight /= total;
}

void weigh_given(const GivenProblems& problems, bool optimise, const Polytopes& out,
                 size_t threads) {
  each_given(
      problems, threads,
      [&](size_t i, Workspace& workspace, const GramView& whole, const VectorView& all) {
        const Index real = std::max<Index>(1, all.array().isFinite().count());
        const VectorView similarity(all.data(), real);
        const GramView gram(whole.data(), real, real, Eigen::OuterStride<>(whole.outerStride()));
        const double scale = scale_down(similarity, workspace.scaled);
        out.bandwidth[i] = std::nan("");
        return is_symmetric(gram) &&
               weigh(workspace.solver,
                     {gram, {workspace.scaled.data(), real}, scale, problems.alpha, optimise},
                     leading_ties({all.data(), static_cast<size_t>(real)}), out.clear(i));
      });
}

void solve_given(const GivenProblems& problems, double* theta, size_t threads) {
  each_given(
      problems, threads,
      [&](size_t i, Workspace& workspace, const GramView& gram, const VectorView& similarity) {
        if (!similarity.allFinite() || !is_symmetric(gram)) return false;
        const double scale = scale_down(similarity, workspace.scaled);
        Vector out(theta + i * problems.k, similarity.size());
        const bool solved = workspace.solver.solve(gram, {workspace.scaled.data(), out.size()},
                                                   problems.alpha, out.data());
        out *= scale;
        return solved;
      });
}

}  // namespace nnk

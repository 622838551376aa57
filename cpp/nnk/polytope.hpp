// Polytopes for batches of queries.
#pragma once

#include "nnk/gram.hpp"
#include "search/segments/gatherer.hpp"

namespace nnk {

// A thread's scratch space for problems of up to k candidates.
class Workspace {
  Buffer<double> values_;
  Buffer<Eigen::Index> indices_;

 public:
  Workspace(const Kernels& kernels, size_t k)
      : values_(Solver::values_for(k)),
        indices_(Solver::indices_for(k)),
        solver(static_cast<Eigen::Index>(k), values_.data(), indices_.data(), kernels),
        scaled(k) {}

  Solver solver;
  std::vector<double> scaled;
};

// Weighs the leading candidates of `gram`, which are at these distances from the query, and writes
// the result to the query's part of `setting.out`.
void weigh_measured(Workspace& workspace, Gram& gram, std::span<const double> distances,
                    const Setting& setting, size_t query);

// Measures each query's candidates once, and weighs them under every setting.
void weigh_rows(const Segments& segments, const Candidates& candidates,
                std::span<const Setting> settings, size_t threads);

// Writes the Nadaraya–Watson weights g / Σg of one query, which need no Gram matrix. `sigma` means
// what it does in Rule.
void kernel_weights(Kernel kernel, double sigma, std::span<const double> distances, double* out);

// Problems whose kernel values are given: `count` Gram matrices and similarity vectors.
struct GivenProblems {
  const Kernels& kernels;
  size_t count, k;
  const double *gram, *similarity;
  double alpha;
};

// Each Gram matrix must have a unit diagonal, and the similarities must descend. Similarities of −∞
// are padding.
void weigh_given(const GivenProblems& problems, bool optimise, const Polytopes& out,
                 size_t threads);

// Writes just the optimal θ, for problems of any form. It also throws BadProblem for a problem that
// is not finite and symmetric.
void solve_given(const GivenProblems& problems, double* theta, size_t threads);

}  // namespace nnk

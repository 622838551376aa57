#include "nnk/links.hpp"

#include "nnk/solver.hpp"

namespace nnk {
namespace {

// The distances come from float32 products of rounded rows. This ridge covers their errors, and
// lets the solver admit several candidates at a time.
constexpr double kRidge = 0.01;

}  // namespace

void weigh_links(const Kernels& kernels, const Neighborhood& around, double* weights) {
  constexpr size_t kMost = kMostCandidates;
  thread_local std::vector<double> values(Solver::values_for(kMost)),
      similarities((kMost + 1) * kMost + kPadding);
  Solver::Index indices[3 * kMost];
  const size_t count = around.count;
  const double inverse = 1 / std::sqrt(double{around.to_row[count - 1]});
  double *gram = similarities.data(), *g = gram + count * kMost;
  for (size_t i = 0; i < count; ++i) {
    g[i] = GaussianKernel::argument(around.to_row[i] - around.to_row[0], inverse);
    for (size_t j = 0; j < count; ++j) {
      gram[i * kMost + j] = GaussianKernel::argument(around.between[i][j], inverse);
    }
    kernels.exponentiate(gram + i * kMost, count);
  }
  kernels.exponentiate(g, count);
  const auto k = static_cast<Solver::Index>(count);
  Solver solver(k, values.data(), indices, kernels);
  // If rounding has left the problem without a minimum, the nearest candidates weigh the most.
  if (!solver.solve(GramView(gram, k, k, Eigen::OuterStride<>(kMost)), VectorView(g, k), kRidge,
                    weights)) {
    std::copy_n(g, count, weights);
  }
}

}  // namespace nnk

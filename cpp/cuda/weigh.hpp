// From the distances among a query's candidates to its polytope, by the rules of nnk/weights.hpp.
#pragma once

#include "cuda/solver.hpp"

namespace nnk::gpu {

// A block is a query. With kInShared it is one warp, and the Gram matrix and its factor are in
// shared memory. A k too large for that takes more threads, and `workspace` in global memory.
template <bool kInShared>
struct Weigh {
  static constexpr unsigned kThreads = kInShared ? kWarpSize : 256, kResident = kInShared ? 8 : 2;
  using Solver = BlockSolver<kThreads>;

  // A solution is refused if a gradient computed afresh from G is beyond this, as on the CPU.
  static constexpr double kLargestViolation = 1e-4;

  PairTable pairs;
  Setting setting;
  double* workspace;
  Status* status;
  size_t first_query;  // What the caller calls query 0.

  size_t blocks() const { return pairs.candidates.queries; }
  size_t shared_bytes() const {
    return kInShared ? Solver::values_for(setting.out.k) * sizeof(double) : 0;
  }

  // Where the solver's `solution`, which the weights are proportional to, came from.
  enum class Origin { solver, similarities, equal_to_query, nearest_ties };

  struct Summary {
    double quadratic, linear;  // sᵀGs and sᵀg, for the solution s.
    double least;              // The least kernel value between two rows with weight.
    unsigned size, violations;
  };

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    const size_t query = block.index(), k = setting.out.k;
    const Rule& rule = setting.rule;
    const Polytope& out = setting.out.first;
    const unsigned count = lesser(pairs.count(query), static_cast<unsigned>(k));
    for (size_t i = count + block.thread(); i < k; i += block.size()) {
      out.theta[query * k + i] = out.weights[query * k + i] = 0;
    }
    if (!count) {
      if (block.thread() == 0) write(query, 0, 1, {0, 0, 1, 0, 0});
      return;
    }

    const double* distances = pairs.distances(query);
    const double sigma = rule.sigma_for({distances, count});
    Solver solver(
        block, count,
        kInShared ? block.template shared<double>() : workspace + query * Solver::values_for(k));
    const double scale = fill_in(block, solver, count, sigma);
    const bool pointlike = has_bandwidth(rule.kernel) && sigma == 0;
    const Origin origin = pointlike
                              ? (distances[0] == 0 ? Origin::equal_to_query : Origin::nearest_ties)
                          : solver.g()[0] == 0            ? Origin::nearest_ties
                          : !rule.optimise                ? Origin::similarities
                          : rule.alpha == 0 && scale >= 1 ? Origin::equal_to_query
                                                          : Origin::solver;
    if (origin == Origin::solver) solver.solve(rule.alpha);

    double total = 0;
    for (unsigned i = block.thread(); i < count; i += block.size()) {
      double& value = solver.solution()[i];
      if (origin == Origin::similarities) {
        value = solver.g()[i];
      } else if (origin == Origin::equal_to_query && !pointlike) {
        value = solver.g()[i] * scale >= 1;
      } else if (origin != Origin::solver) {
        value = distances[i] == distances[0];
      }
      total += value;
    }
    total = block.reduce(total, [](double a, double b) { return a + b; });
    for (unsigned i = block.thread(); i < count; i += block.size()) {
      const double value = solver.solution()[i], weight = value / total;
      out.weights[query * k + i] = weight;
      out.theta[query * k + i] = origin == Origin::solver         ? value * scale
                                 : origin == Origin::nearest_ties ? 0
                                                                  : weight;
    }

    const Summary summary = summarise(block, solver, count, total);
    if (block.thread() != 0) return;
    const double ratio = origin == Origin::solver ? scale : 1 / total;  // θ over the solution.
    double residual =
        greater(0., 1 - 2 * scale * (ratio * summary.linear) + ratio * ratio * summary.quadratic);
    if (origin == Origin::solver) {
      residual = lesser(residual, 1.);
      if (summary.violations) atomic_min(&status->bad_problem, first_query + query);
    } else if (origin != Origin::similarities) {
      residual = origin == Origin::nearest_ties;
    }
    write(query, sigma, residual, summary);
  }

  // Writes G, and g over its largest value, which it returns.
  NNK_KERNEL double fill_in(Block<kThreads>& block, Solver& solver, unsigned count,
                            double sigma) const {
    const size_t query = block.index();
    const Kernel kernel = setting.rule.kernel;
    const double inverse = 1 / (sigma * pairs.unit(query));
    for (unsigned i = 0, j = block.thread();; j += block.size()) {
      while (j > i) j -= ++i;
      if (i >= count) break;
      const double argument =
          kernel_argument(kernel, i == j ? 0 : pairs.square(query, i, j), inverse);
      solver.gram(i, j) = has_bandwidth(kernel) ? std::exp(argument) : argument;
    }
    const double* distances = pairs.distances(query);
    const auto ratio = [&](double distance, double base) {
      return with_kernel(kernel, [&](auto entry) { return entry.ratio(distance, base, sigma); });
    };
    for (unsigned i = block.thread(); i < count; i += block.size()) {
      solver.g()[i] = ratio(distances[i], distances[0]);
    }
    block.sync();
    return ratio(distances[0], 0);
  }

  NNK_KERNEL Summary summarise(Block<kThreads>& block, const Solver& solver, unsigned count,
                               double total) const {
    const double* solution = solver.solution();
    const auto weighs = [&](unsigned i) { return solution[i] > 0 && solution[i] / total > 0; };
    Summary mine{0, 0, 1, 0, 0};
    for (unsigned i = block.thread(); i < count; i += block.size()) {
      const bool counts = weighs(i);
      double product = 0;
      for (unsigned j = 0; j < count; ++j) {
        const double value = solver.gram(i, j);
        product = std::fma(value, solution[j], product);
        if (counts && value < mine.least && weighs(j)) mine.least = value;
      }
      const double gradient = solver.g()[i] - setting.rule.alpha * solution[i] - product;
      mine.violations += !((counts ? std::abs(gradient) : gradient) < kLargestViolation);
      mine.quadratic += solution[i] * product;
      mine.linear += solution[i] * solver.g()[i];
      mine.size += counts;
    }
    return block.reduce(mine, [](const Summary& a, const Summary& b) {
      return Summary{a.quadratic + b.quadratic, a.linear + b.linear, lesser(a.least, b.least),
                     a.size + b.size, a.violations + b.violations};
    });
  }

  NNK_KERNEL void write(size_t query, double sigma, double residual, const Summary& summary) const {
    const Polytope& out = setting.out.first;
    out.residual[query] = residual;
    out.size[query] = summary.size;
    out.diameter[query] = std::sqrt(2 - 2 * summary.least);
    setting.out.bandwidth[query] =
        has_bandwidth(setting.rule.kernel) ? sigma : std::numeric_limits<double>::quiet_NaN();
  }
};

}  // namespace nnk::gpu

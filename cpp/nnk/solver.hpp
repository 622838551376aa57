// min θᵀ(G + alpha·I)θ − 2θᵀg over θ ≥ 0, by Lawson and Hanson's active-set method.
#pragma once

#include <Eigen/Core>
#include <vector>

namespace nnk {

using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using GramView = Eigen::Map<const RowMatrix, 0, Eigen::OuterStride<>>;
using VectorView = Eigen::Map<const Eigen::VectorXd>;

// Thrown with the number of the problem that is not a convex one with a minimum.
struct BadProblem {
  size_t problem;
};

// Allocates on construction and never after.
class Solver {
 public:
  explicit Solver(Eigen::Index capacity);

  // The largest element of g is 1. Identical candidates share their θ equally. Returns false if G
  // proves not to be positive semi-definite, or the minimum not to exist.
  bool solve(const GramView& gram, const VectorView& g, double alpha, double* theta);

 private:
  using Index = Eigen::Index;

  Index steepest(double tolerance) const;
  void group_copies(const GramView& gram, const VectorView& g, Index j);
  bool enter(const GramView& gram, Index j, double ridge);
  void leave(Index position);
  void back_substitute(Eigen::VectorXd& x) const;
  void descend();

  // With A the active candidates and UᵀU = G[A, A] + ridge, the rows of `factor_` are
  // U⁻ᵀ G[A, :] and z = U⁻ᵀ g[A]. So g − factorᵀz is the downhill gradient at the minimum over A.
  Index k_ = 0, size_ = 0;
  RowMatrix factor_;
  Eigen::MatrixXd upper_;
  Eigen::VectorXd inverse_diagonal_, z_, gradient_;
  Eigen::VectorXd theta_, target_;  // By position in A.
  Eigen::VectorXd barred_;          // −∞ for candidates that cannot enter, else 0.
  std::vector<Index> active_;
  std::vector<Index> leader_, copies_;  // Identical candidates enter as one.
};

}  // namespace nnk

#include "nnk/solver.hpp"

#include <Eigen/Jacobi>
#include <cmath>
#include <limits>

#include "common/parallel.hpp"

namespace nnk {
namespace {

constexpr double kBarred = -std::numeric_limits<double>::infinity();
constexpr double kTolerance = 1e-14;
constexpr Eigen::Index kNone = -1;

}  // namespace

Solver::Solver(Index capacity)
    : factor_(capacity, capacity + capacity % 2),
      upper_(capacity, capacity),
      inverse_diagonal_(capacity),
      z_(capacity),
      gradient_(capacity),
      theta_(capacity),
      target_(capacity),
      barred_(capacity),
      active_(capacity),
      leader_(capacity),
      copies_(capacity) {}

bool Solver::solve(const GramView& gram, const VectorView& g, double alpha, double* theta) {
  k_ = g.size();
  size_ = 0;
  gradient_.head(k_) = g;
  barred_.head(k_).setZero();
  std::fill_n(leader_.begin(), k_, kNone);

  double tolerance = kTolerance;
  for (Index step = 1, j; (j = steepest(tolerance)) != kNone; ++step) {
    if (leader_[j] == kNone) group_copies(gram, g, j);
    // m copies with θ/m each pay alpha·θ²/m.
    if (!enter(gram, j, alpha / static_cast<double>(copies_[j]))) return false;
    descend();
    // An exact run takes fewer than 3k steps or so. Beyond that, rounding is swapping
    // near-dependent candidates, and the tolerance rises to meet it.
    if (step > 4 * k_ + 20 && step % (4 + k_ / 4) == 0) tolerance *= 2;
    if (k_ > 256) checkpoint();
  }

  auto totals = target_.head(k_);
  totals.setZero();
  double scale = 0;
  for (Index a = 0; a < size_; ++a) {
    const Index j = active_[a];
    totals[j] = theta_[a] / static_cast<double>(copies_[j]);
    scale = std::max(scale, theta_[a] * (gram(j, j) + alpha));
  }
  for (Index j = 0; j < k_; ++j) theta[j] = leader_[j] == kNone ? 0 : totals[leader_[j]];
  // Only the floor under the pivots stops θ along a flat, downhill direction.
  return scale < 1e11 && tolerance < 1e-7;
}

// The candidate with the largest gradient above the tolerance; the earliest of equals.
Eigen::Index Solver::steepest(double tolerance) const {
  const double largest = (gradient_.head(k_) + barred_.head(k_)).maxCoeff();
  if (!(largest > tolerance)) return kNone;
  Index j = 0;
  while (gradient_[j] + barred_[j] != largest) ++j;
  return j;
}

void Solver::group_copies(const GramView& gram, const VectorView& g, Index j) {
  leader_[j] = j;
  copies_[j] = 1;
  const double self = gram(j, j);
  for (Index i = 0; i < k_; ++i) {
    if (gram(j, i) == self && leader_[i] == kNone && gram(i, i) == self &&
        std::abs(g[i] - g[j]) <= 1e-7 * g[j]) {
      leader_[i] = j;
      barred_[i] = kBarred;
      ++copies_[j];
    }
  }
}

// One more step of the Cholesky factorisation. A candidate that depends on the active ones gets a
// pivot at the level of rounding: the next descent then runs along the dependency until another
// candidate reaches zero and leaves in exchange.
bool Solver::enter(const GramView& gram, Index j, double ridge) {
  const Index m = size_;
  auto column = upper_.col(m).head(m);
  column = factor_.col(j).head(m);
  const double diagonal = gram(j, j) + ridge;
  const double pivot = diagonal - column.squaredNorm();
  if (!(diagonal > 0)) return false;
  if (pivot < -1e-5 * diagonal) {
    target_.head(m) = column;
    back_substitute(target_);
    if (pivot < -1e-5 * diagonal * (1 + target_.head(m).squaredNorm())) return false;
  }
  const double root = std::sqrt(std::max(pivot, 0x1p-52 * diagonal)), inverse = 1 / root;

  auto row = factor_.row(m).head(k_);
  row = gram.row(j);
  Index a = 0;
  for (; a + 4 <= m; a += 4) {
    row -= (column[a] * factor_.row(a).head(k_) + column[a + 1] * factor_.row(a + 1).head(k_)) +
           (column[a + 2] * factor_.row(a + 2).head(k_) + column[a + 3] * factor_.row(a + 3).head(k_));
  }
  for (; a < m; ++a) row -= column[a] * factor_.row(a).head(k_);
  row *= inverse;
  z_[m] = gradient_[j] * inverse;
  gradient_.head(k_) -= z_[m] * row.transpose();
  for (a = 0; a < m; ++a) row[active_[a]] = gradient_[active_[a]] = 0;
  row[j] = upper_(m, m) = root;
  gradient_[j] = theta_[m] = 0;
  inverse_diagonal_[m] = inverse;
  barred_[j] = kBarred;
  active_[size_++] = j;
  return true;
}

// Deletes a column of U and rotates the rest back into a triangle.
void Solver::leave(Index position) {
  barred_[active_[position]] = 0;
  const Index m = --size_;
  for (Index a = position; a < m; ++a) {
    const Index j = active_[a] = active_[a + 1];
    theta_[a] = theta_[a + 1];
    Eigen::JacobiRotation<double> rotation;
    rotation.makeGivens(factor_(a, j), factor_(a + 1, j));
    factor_.leftCols(k_).applyOnTheLeft(a, a + 1, rotation.adjoint());
    z_.applyOnTheLeft(a, a + 1, rotation.adjoint());
    factor_(a + 1, j) = 0;
    upper_.col(a).head(a + 1) = factor_.col(j).head(a + 1);
    inverse_diagonal_[a] = 1 / upper_(a, a);
  }
  gradient_.head(k_) += z_[m] * factor_.row(m).head(k_).transpose();
}

// x ← U⁻¹x, two columns at a time to shorten the chain of dependent operations.
void Solver::back_substitute(Eigen::VectorXd& x) const {
  Index a = size_ - 1;
  for (; a > 0; a -= 2) {
    const double last = x[a] *= inverse_diagonal_[a];
    const double before = x[a - 1] = (x[a - 1] - last * upper_(a - 1, a)) * inverse_diagonal_[a - 1];
    for (Index b = 0; b < a - 1; ++b) x[b] -= last * upper_(b, a) + before * upper_(b, a - 1);
  }
  if (a == 0) x[0] *= inverse_diagonal_[0];
}

// Moves θ to the minimum over the active set, dropping each candidate that reaches zero on the way.
void Solver::descend() {
  while (true) {
    target_.head(size_) = z_.head(size_);
    back_substitute(target_);
    double step = 2;
    Index blocker = kNone;
    for (Index a = 0; a < size_; ++a) {
      if (target_[a] > 0) continue;
      const double reaches_zero = theta_[a] > 0 ? theta_[a] / (theta_[a] - target_[a]) : 0;
      if (reaches_zero < step) step = reaches_zero, blocker = a;
    }
    if (blocker == kNone) break;
    theta_.head(size_) += step * (target_.head(size_) - theta_.head(size_));
    leave(blocker);
  }
  theta_.head(size_) = target_.head(size_);
}

}  // namespace nnk

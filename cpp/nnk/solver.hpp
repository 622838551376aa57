// Minimises θᵀ(G + alpha·I)θ − 2θᵀg over θ ≥ 0, by Lawson and Hanson's active-set method.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <limits>
#include <type_traits>

#include "common/parallel.hpp"
#include "nnk/setting.hpp"
#include "simd/kernels.hpp"

namespace nnk {

using RowMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using GramView = Eigen::Map<const RowMatrix, 0, Eigen::OuterStride<>>;
using Vector = Eigen::Map<Eigen::VectorXd>;
using VectorView = Eigen::Map<const Eigen::VectorXd>;

// The solver works in the caller's memory, and allocates none.
class Solver {
 public:
  using Index = Eigen::Index;

  // For up to k candidates it needs this many doubles and this many Index values.
  static size_t values_for(size_t k) { return round_up(k, kSumLanes) * (2 * k + 6); }
  static size_t indices_for(size_t k) { return 3 * k; }

  // The kernels do the steps that run along all the candidates.
  Solver(Index k, double* values, Index* indices, const Kernels& kernels)
      : kernels_(kernels),
        factor_(values + 6 * padded(k), k, padded(k)),
        upper_(values + (6 + k) * padded(k), padded(k), k),
        inverse_diagonal_(values, k),
        z_(values + padded(k), k),
        gradient_(values + 2 * padded(k), padded(k)),
        theta_(values + 3 * padded(k), k),
        target_(values + 4 * padded(k), padded(k)),
        barred_(values + 5 * padded(k), padded(k)),
        active_(indices),
        leader_(indices + k),
        copies_(indices + 2 * k) {}

  // The largest element of g must be 1. Identical candidates share their θ equally. Returns false
  // if G proves not to be positive semi-definite, or if the minimum proves not to exist.
  //
  // G is any Eigen expression, and only the rows of the candidates that enter are read. With
  // `warm`, `theta` holds the solution of a similar problem on entry, and the solver starts from
  // that.
  template <class Gram>
  bool solve(const Gram& gram, const VectorView& g, double alpha, double* theta, bool warm = false);

  const Kernels& kernels() const { return kernels_; }

 private:
  // With a ridge below this share of the diagonal, the active set is too unstable to admit
  // candidates in batches.
  static constexpr double kRidgeForBatches = 1e-3;
  // Problems with fewer candidates are solved within milliseconds, and need not look for an
  // interrupt.
  static constexpr Eigen::Index kLargeProblem = 256;
  // A user's G may come from float32, whose rounding is 6·10⁻⁸. A solve whose tolerance has had to
  // rise to that level has failed. Summed over a few hundred candidates, such rounding explains a
  // negative pivot of up to kPivotFromRounding. Multiplied by a θ of up to kLargeTheta, it explains
  // a gradient of up to kGradientFromRounding.
  static constexpr double kLoosestTolerance = 1e-7, kPivotFromRounding = 1e-5,
                          kGradientFromRounding = 1e-4;
  // With g at most 1, a θ this large can only come from a direction that is nearly flat.
  static constexpr double kLargeTheta = 1e3;
  // The test for a flat direction is costly, so two cheap tests come first, which nearly every
  // candidate fails: its gradient and its pivot must both be small beside 1.
  static constexpr double kSmallGradient = 1e-3, kSmallPivot = 1e-6;
  // A combination of candidates whose weights sum to 1 trades weight without adding any. This
  // constant stands for that 1, with room for rounding.
  static constexpr double kNearlyOne = 0.99;
  static constexpr double kBarred = -std::numeric_limits<double>::infinity();
  static constexpr Index kNone = -1;
  static constexpr double kUnknown = std::numeric_limits<double>::max();
  // Under a ridge the optimum is unique, so the order of entry is free. The earliest candidate with
  // this share of the largest gradient enters, since leading columns that are all active drop out
  // of the work.
  static constexpr double kSteepEnough = 0.5;

  static Index padded(Index k) { return static_cast<Index>(round_up(k, kSumLanes)); }
  static size_t count(Index value) { return static_cast<size_t>(value); }
  Index steepest(double tolerance, double share);
  template <class Gram>
  bool fetch(const Gram& gram, Index j);
  void rotate(Index a, double cosine, double sine);
  bool drifts(Index j, double diagonal);
  template <class Gram>
  bool admit(const Gram& gram, const VectorView& g, double alpha, Index j);
  template <class Gram>
  bool is_optimal(const Gram& gram, const VectorView& g, double alpha, const double* theta) const;
  bool enter(Index j, double ridge);
  void leave(Index position);
  void back_substitute(Vector& x) const;
  void descend();

  const Kernels& kernels_;

  // With A the active candidates and UᵀU = G[A, A] + ridge, the rows of `factor_` are
  // U⁻ᵀ G[A, :] and z = U⁻ᵀ g[A]. So g − factorᵀz is the downhill gradient at the minimum over A.
  Index k_ = 0, size_ = 0;
  Index settled_ = 0;   // The candidates before this one are all barred from entering.
  double largest_ = 0;  // The largest gradient of a candidate that can enter, or kUnknown.
  Eigen::Map<RowMatrix> factor_;
  Eigen::Map<Eigen::MatrixXd> upper_;
  Vector inverse_diagonal_, z_, gradient_;
  Vector theta_, target_;  // These are indexed by position in A.
  Vector barred_;          // This is −∞ for a candidate that cannot enter, and otherwise 0.
  Index* active_;
  // Identical candidates enter as one, their *leader*, for which `copies_` counts them.
  Index *leader_, *copies_;
};

template <class Gram>
bool Solver::solve(const Gram& gram, const VectorView& g, double alpha, double* theta, bool warm) {
  k_ = g.size();
  size_ = settled_ = 0;
  largest_ = kUnknown;
  gradient_.segment<kSumLanes>(padded(k_) - kSumLanes).setZero();
  gradient_.head(k_) = g;
  barred_.segment<kSumLanes>(padded(k_) - kSumLanes).setConstant(double{kBarred});
  barred_.head(k_).setZero();
  target_.head(padded(k_)).setZero();
  for (Index j = 0; j < k_; ++j) leader_[j] = kNone;

  for (Index j = 0; warm && j < k_; ++j) {
    if (theta[j] == 0 || leader_[j] != kNone) continue;
    if (!admit(gram, g, alpha, j)) return false;
    theta_[size_ - 1] = theta[j];
  }
  if (size_) descend();

  double tolerance = kGradientTolerance, peak = 0;
  // Under a ridge most candidates that enter stay, so several enter for each descent. Once a
  // candidate has left, the next enters alone, since only that step is sure to lower the objective.
  const bool hurries = alpha > kRidgeForBatches * gram(0, 0);
  const double share = hurries ? kSteepEnough : 1;
  for (Index step = 1, batch = 1, j; (j = steepest(tolerance, share)) != kNone; ++step) {
    const double diagonal = gram(j, j) + alpha;
    if (drifts(j, diagonal)) break;
    do {
      if (!admit(gram, g, alpha, j)) return false;
    } while (--batch && (j = steepest(tolerance, share)) != kNone);
    const Index entered = size_;
    descend();
    if (size_) peak = std::max(peak, theta_.head(size_).maxCoeff() * diagonal);
    batch = hurries && size_ == entered ? 2 + size_ / 2 : 1;
    // In exact arithmetic a solve takes fewer than about 3k steps. Beyond that, rounding is
    // swapping nearly dependent candidates, and the tolerance rises until it stops.
    if (step > 4 * k_ + 20 && step % (4 + k_ / 4) == 0) tolerance *= 2;
    if (k_ > kLargeProblem) checkpoint();
  }

  auto totals = target_.head(k_);
  totals.setZero();
  for (Index a = 0; a < size_; ++a) {
    const Index j = active_[a];
    totals[j] = theta_[a] / static_cast<double>(copies_[j]);
  }
  for (Index j = 0; j < k_; ++j) theta[j] = leader_[j] == kNone ? 0 : totals[leader_[j]];
  // Along a flat, downhill direction, only the floor under the pivots stops θ from growing. After a
  // long way in such a direction, the gradient that was carried along cannot be trusted.
  return tolerance < kLoosestTolerance && (peak < kLargeTheta || is_optimal(gram, g, alpha, theta));
}

// Checks the optimality conditions from G itself, loosely enough for a G that was computed in
// float32.
template <class Gram>
bool Solver::is_optimal(const Gram& gram, const VectorView& g, double alpha,
                        const double* theta) const {
  for (Index i = 0; i < k_; ++i) {
    double gradient = g[i] - alpha * theta[i];
    for (Index j = 0; j < k_; ++j) gradient -= gram(i, j) * theta[j];
    if (!((theta[i] > 0 ? std::abs(gradient) : gradient) < kGradientFromRounding)) return false;
  }
  return true;
}

// Returns the earliest candidate that has this share of the largest gradient, or kNone if the
// largest is not above the tolerance.
inline Eigen::Index Solver::steepest(double tolerance, double share) {
  if (largest_ == kUnknown) largest_ = (gradient_.head(k_) + barred_.head(k_)).maxCoeff();
  if (!(largest_ > tolerance)) return kNone;
  const double least = share * largest_;
  if (gradient_[settled_] >= least) return settled_;
  return static_cast<Index>(
      kernels_.first_reaching(gradient_.data(), barred_.data(), count(padded(k_)), least));
}

// Whether candidate j is a combination w of the active candidates, has a gradient that is only
// rounding, and would make θ grow. A kernel with negative values can have such flat directions with
// no end, and each step along one would multiply the rounding.
inline bool Solver::drifts(Index j, double diagonal) {
  if (gradient_[j] > kSmallGradient) return false;
  auto w = target_.head(size_);
  w = factor_.col(j).head(size_);
  const double pivot = diagonal - w.squaredNorm();
  if (pivot > kSmallPivot * diagonal) return false;
  back_substitute(target_);
  // A negative pivot shows that G came with more rounding than float64's.
  const double rounding = std::max(0x1p-49 * diagonal, -8 * pivot / (1 + w.squaredNorm()));
  return w.sum() < kNearlyOne && rounding < kPivotFromRounding * diagonal &&
         gradient_[j] < rounding * (1 + w.lpNorm<1>()) * theta_.head(size_).sum();
}

// Copies row j of G below the factor. Returns false if j is sure to have no copy.
template <class Gram>
bool Solver::fetch(const Gram& gram, Index j) {
  double* row = &factor_(size_, 0);
  const double* from = row;
  if constexpr (std::is_same_v<Gram, GramView>) {
    from = gram.data() + j * gram.outerStride();
  } else {
    factor_.row(size_).head(k_) = gram.row(j);
  }
  return kernels_.copy_row(from, count(settled_), count(k_), count(j), row);
}

// Fetches candidate j's row, bars its copies the first time, and enters it.
template <class Gram>
bool Solver::admit(const Gram& gram, const VectorView& g, double alpha, Index j) {
  const bool may_have_copies = fetch(gram, j);
  const auto row = factor_.row(size_);
  if (leader_[j] == kNone) {
    leader_[j] = j;
    copies_[j] = 1;
    const double self = row[j];
    for (Index i = settled_; may_have_copies && i < k_; ++i) {
      if (row[i] == self && leader_[i] == kNone && gram(i, i) == self &&
          std::abs(g[i] - g[j]) <= kCopyTolerance * g[j]) {
        leader_[i] = j;
        barred_[i] = kBarred;
        ++copies_[j];
      }
    }
  }
  // If m copies have θ/m each, their ridge terms add up to alpha·θ²/m.
  return enter(j, alpha / static_cast<double>(copies_[j]));
}

// Takes one more step of the Cholesky factorisation. A candidate that depends on the active ones
// gets a pivot at the level of rounding. The next descent then runs along the dependency, until
// another candidate reaches zero and leaves in exchange.
inline bool Solver::enter(Index j, double ridge) {
  const Index m = size_;
  const double diagonal = factor_(m, j) + ridge, least_pivot = 0x1p-52 * diagonal;
  if (!(diagonal > 0)) return false;
  const Pivot pivot = kernels_.eliminate(
      {factor_.data(), count(m), count(j), count(padded(k_)), count(factor_.cols()),
       count(settled_), ridge, least_pivot, barred_.data(), &upper_(0, m), gradient_.data()});
  if (pivot.value < -kPivotFromRounding * diagonal) {
    target_.head(m) = upper_.col(m).head(m);
    back_substitute(target_);
    if (pivot.value < -kPivotFromRounding * diagonal * (1 + target_.head(m).squaredNorm()))
      return false;
  }
  factor_(m, j) = upper_(m, m) = pivot.root;
  inverse_diagonal_[m] = pivot.inverse;
  z_[m] = pivot.z;
  largest_ = pivot.steepest;
  theta_[m] = 0;
  barred_[j] = kBarred;
  while (settled_ < k_ && barred_[settled_] != 0) ++settled_;
  active_[size_++] = j;
  return true;
}

// Rotates rows a and a + 1 of the factor and of z.
inline void Solver::rotate(Index a, double cosine, double sine) {
  const double turned = cosine * z_[a] + sine * z_[a + 1];
  z_[a + 1] = cosine * z_[a + 1] - sine * z_[a];
  z_[a] = turned;
  kernels_.rotate(&factor_(a, 0), &factor_(a + 1, 0), count(padded(k_)), cosine, sine);
}

// Deletes a column of U and rotates the rest back into a triangle.
inline void Solver::leave(Index position) {
  barred_[active_[position]] = 0;
  settled_ = std::min(settled_, active_[position]);
  largest_ = kUnknown;
  const Index m = --size_;
  for (Index a = position; a < m; ++a) {
    const Index j = active_[a] = active_[a + 1];
    theta_[a] = theta_[a + 1];
    const double above = factor_(a, j), below = factor_(a + 1, j);
    const double length = std::sqrt(above * above + below * below);
    rotate(a, above / length, below / length);
    factor_(a + 1, j) = 0;
    upper_.col(a).head(a + 1) = factor_.col(j).head(a + 1);
    inverse_diagonal_[a] = 1 / upper_(a, a);
  }
  gradient_.head(k_) += z_[m] * factor_.row(m).head(k_).transpose();
}

// Replaces x by U⁻¹x.
inline void Solver::back_substitute(Vector& x) const {
  kernels_.back_substitute(upper_.data(), count(upper_.rows()), inverse_diagonal_.data(),
                           count(size_), x.data());
}

// Moves θ to the minimum over the active set, dropping each candidate that reaches zero on the way.
inline void Solver::descend() {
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

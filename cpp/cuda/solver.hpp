// The active-set method of nnk/solver.hpp, with a block's threads sharing out the candidates.
//
// It sees built-in kernels only, so G is positive semi-definite with a unit diagonal and no
// negative value, and the minimum exists. Every thread takes the same branches on the same values.
// Each step starts and ends with the block in sync.
#pragma once

#include "cuda/pairs.hpp"

namespace nnk::gpu {

template <unsigned kThreads>
class BlockSolver {
 public:
  // The doubles that it works in, for up to k candidates.
  NNK_SHARED static size_t values_for(size_t k) { return triangle(k) + k * (k | 1) + 8 * k; }

  NNK_KERNEL BlockSolver(Block<kThreads>& block, unsigned k, double* values)
      : block_(block), k_(k), values_(values) {}

  // The caller fills in the lower triangle of G and all of g, whose largest element is 1.
  NNK_KERNEL double& gram(unsigned i, unsigned j) const {
    return values_[8 * k_ + k_ * (k_ | 1) + (j < i ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i)];
  }
  NNK_KERNEL double* g() const { return values_; }
  NNK_KERNEL double* solution() const { return values_ + k_; }

  // Identical candidates share their θ equally. The caller checks the result against G.
  NNK_KERNEL void solve(double alpha) {
    each(k_, [&](unsigned i) {
      gradient()[i] = g()[i];
      leader()[i] = position()[i] = kNone;
    });
    block_.sync();
    double tolerance = kGradientTolerance;
    // Under a ridge most candidates that enter stay, so several enter for each descent. Once one
    // has left, the next enters alone: only that step is sure to lower the objective.
    for (unsigned step = 1, batch = 1;; ++step) {
      const unsigned before = size_;
      for (unsigned j; size_ - before < batch && (j = steepest(tolerance)) != kNone;) {
        if (leader()[j] == kNone) claim_copies(j);
        enter(j, alpha / copies()[j]);  // m copies with θ/m each pay alpha·θ²/m.
      }
      if (size_ == before) break;
      const unsigned entered = size_;
      descend();
      batch = alpha > 1e-3 && size_ == entered ? 2 + size_ / 2 : 1;
      // An exact run takes fewer than 3k steps or so. Beyond that, rounding is swapping
      // near-dependent candidates, and the tolerance rises to meet it.
      if (step > 4 * k_ + 20 && step % (4 + k_ / 4) == 0) tolerance *= 2;
    }
    each(k_, [&](unsigned i) {
      const unsigned j = leader()[i];
      const bool weighs = j != kNone && position()[j] != kNone;
      solution()[i] = weighs ? theta()[position()[j]] / copies()[j] : 0;
    });
    block_.sync();
  }

 private:
  static constexpr unsigned kNone = ~0u;

  // The smallest value, and the earliest of equals.
  struct Least {
    double value;
    unsigned place;
  };

  // With A the active candidates and UᵀU = G[A, A] + ridge, the rows of the factor are U⁻ᵀ G[A, :]
  // and z = U⁻ᵀ g[A]. So U is the factor's active columns, and g − factorᵀz is the downhill
  // gradient at the minimum over A. An odd stride spreads a column over the banks.
  NNK_KERNEL double& factor(unsigned a, unsigned i) const {
    return values_[8 * k_ + a * (k_ | 1) + i];
  }
  NNK_KERNEL double* gradient() const { return values_ + 2 * k_; }
  // By position in A.
  NNK_KERNEL double* target() const { return solution(); }
  NNK_KERNEL double* theta() const { return values_ + 3 * k_; }
  NNK_KERNEL double* z() const { return values_ + 4 * k_; }
  NNK_KERNEL double* inverse_diagonal() const { return values_ + 5 * k_; }
  NNK_KERNEL unsigned* active() const { return reinterpret_cast<unsigned*>(values_ + 6 * k_); }
  // By candidate. Identical ones enter as one, their leader.
  NNK_KERNEL unsigned* position() const { return active() + k_; }
  NNK_KERNEL unsigned* leader() const { return active() + 2 * k_; }
  NNK_KERNEL unsigned* copies() const { return active() + 3 * k_; }

  template <class Body>
  NNK_KERNEL void each(unsigned count, Body body) const {
    for (unsigned i = block_.thread(); i < count; i += block_.size()) body(i);
  }

  // The place below `count` with the least value(place), if that is below `bound`.
  template <class Value>
  NNK_KERNEL Least least(unsigned count, double bound, Value value) const {
    Least mine{bound, kNone};
    each(count, [&](unsigned i) {
      const double here = value(i);
      if (here < mine.value) mine = {here, i};
    });
    return block_.reduce(mine, [](const Least& a, const Least& b) {
      return b.value < a.value || (b.value == a.value && b.place < a.place) ? b : a;
    });
  }

  NNK_KERNEL unsigned steepest(double tolerance) const {
    const auto uphill = [&](unsigned i) {
      const bool free = position()[i] == kNone && (leader()[i] == kNone || leader()[i] == i);
      return free ? -gradient()[i] : 0;
    };
    return least(k_, -tolerance, uphill).place;
  }

  NNK_KERNEL void claim_copies(unsigned j) const {
    block_.sync();  // All have seen that j has no leader.
    unsigned count = 0;
    each(k_, [&](unsigned i) {
      if (leader()[i] != kNone || gram(i, j) != 1) return;
      if (std::abs(g()[i] - g()[j]) <= kCopyTolerance * g()[j]) leader()[i] = j, ++count;
    });
    count = block_.reduce(count, [](unsigned a, unsigned b) { return a + b; });
    if (block_.thread() == 0) copies()[j] = count;
    block_.sync();
  }

  // One more step of the Cholesky factorisation. A candidate that depends on the active ones gets
  // a pivot at the level of rounding: the next descent then runs along the dependency until another
  // candidate reaches zero and leaves in exchange.
  NNK_KERNEL void enter(unsigned j, double ridge) {
    const unsigned m = size_++;
    const double diagonal = 1 + ridge, slope = gradient()[j];
    double squares = 0;
    each(m, [&](unsigned a) { squares = std::fma(factor(a, j), factor(a, j), squares); });
    squares = block_.reduce(squares, [](double a, double b) { return a + b; });
    const double root = std::sqrt(greater(diagonal - squares, 0x1p-52 * diagonal));
    const double inverse = 1 / root, last_z = slope * inverse;
    each(k_, [&](unsigned i) {
      if (i == j) {
        active()[m] = j, position()[j] = m;
        z()[m] = last_z, theta()[m] = 0, inverse_diagonal()[m] = inverse;
      }
      if (position()[i] != kNone) {
        factor(m, i) = i == j ? root : 0;
        gradient()[i] = 0;
        return;
      }
      double value = gram(i, j);
      for (unsigned a = 0; a < m; ++a) value = std::fma(-factor(a, j), factor(a, i), value);
      factor(m, i) = value *= inverse;
      gradient()[i] = std::fma(-last_z, value, gradient()[i]);
    });
    block_.sync();
  }

  // Deletes a column of U and rotates the rest back into a triangle.
  NNK_KERNEL void leave(unsigned place) {
    const unsigned m = --size_, leaver = active()[place];
    for (unsigned a = place; a < m; ++a) {
      const unsigned j = active()[a + 1];
      const double above = factor(a, j), below = factor(a + 1, j);
      const double inverse = 1 / std::sqrt(above * above + below * below);
      const auto rotate = [c = above * inverse, s = below * inverse](double& x, double& y) {
        const double turned = c * x + s * y;
        y = c * y - s * x;
        x = turned;
      };
      block_.sync();
      each(k_, [&](unsigned i) {
        rotate(factor(a, i), factor(a + 1, i));
        if (i != j) return;
        factor(a + 1, j) = 0;
        rotate(z()[a], z()[a + 1]);
        active()[a] = j, position()[j] = a;
        theta()[a] = theta()[a + 1], inverse_diagonal()[a] = 1 / factor(a, j);
      });
      block_.sync();
    }
    each(k_, [&](unsigned i) {
      gradient()[i] = std::fma(z()[m], factor(m, i), gradient()[i]);
      if (i == leaver) position()[i] = kNone;
    });
    block_.sync();
  }

  // target ← U⁻¹z, a column at a time. Each element is divided by its diagonal last.
  NNK_KERNEL void back_substitute() const {
    each(size_, [&](unsigned a) { target()[a] = z()[a]; });
    block_.sync();
    for (unsigned a = size_; a-- > 1;) {
      const double known = target()[a] * inverse_diagonal()[a];
      const unsigned j = active()[a];
      each(a, [&](unsigned b) { target()[b] = std::fma(-known, factor(b, j), target()[b]); });
      block_.sync();
    }
    each(size_, [&](unsigned a) { target()[a] *= inverse_diagonal()[a]; });
    block_.sync();
  }

  // Moves θ to the minimum over the active set, dropping each candidate that reaches zero on the
  // way.
  NNK_KERNEL void descend() {
    while (true) {
      back_substitute();
      const Least blocker = least(size_, 2, [&](unsigned a) {
        const double from = theta()[a], to = target()[a];
        return to > 0 ? 2 : from > 0 ? from / (from - to) : 0;
      });
      const bool arrives = blocker.place == kNone;
      each(size_, [&](unsigned a) {
        theta()[a] =
            arrives ? target()[a] : theta()[a] + blocker.value * (target()[a] - theta()[a]);
      });
      block_.sync();
      if (arrives) return;
      leave(blocker.place);
    }
  }

  Block<kThreads>& block_;
  const unsigned k_;
  unsigned size_ = 0;
  double* const values_;
};

}  // namespace nnk::gpu

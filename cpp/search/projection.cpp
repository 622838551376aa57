#include "search/projection.hpp"

#include <Eigen/Cholesky>
#include <cmath>

#include "common/parallel.hpp"
#include "common/rows.hpp"

namespace nnk {
namespace {

using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using View = Eigen::Map<const Floats, 0, Eigen::OuterStride<>>;
using Eigen::Index;

constexpr Index kProbes = 64;
constexpr Index kRemainderValues = 4;  // ρ/2 four times over, so that it does not set the scale.

// A · B by the wide kernel. B has a multiple of 64 columns.
struct Multiplier {
  template <class Left>
  Floats operator()(const Left& a, const Floats& b) const {
    Floats c(a.rows(), b.cols());
    const auto size = [](Index value) { return static_cast<size_t>(value); };
    parallel_ranges(size(a.rows()), 48, threads, [&](size_t first, size_t last, size_t) {
      kernels.multiply({a.data() + first * size(a.rowStride()), size(a.rowStride()),
                        size(a.colStride()), b.data(), c.data() + first * size(c.cols()),
                        last - first, size(b.rows()), size(b.cols())});
    });
    return c;
  }

  const Kernels& kernels;
  size_t threads;
};

Floats noise(Index rows, Index columns) {
  return Floats::NullaryExpr(rows, columns, [=](Index i, Index j) {
    return static_cast<float>(scramble(static_cast<uint64_t>(i * columns + j + 1)) >> 40) *
               0x1p-23f -
           1;
  });
}

// Gram–Schmidt by Cholesky, which keeps the span of each leading set of columns. The shift lets it
// pass dependent columns, at the price of needing several passes to finish.
void orthonormalise(Floats& basis, const Multiplier& times, int passes) {
  basis.array().rowwise() /= basis.colwise().norm().array() + 0x1p-60f;
  for (int pass = 0; pass < passes; ++pass) {
    Eigen::MatrixXd gram = times(basis.transpose(), basis).cast<double>();
    if (pass == 0 || pass + 2 < passes) gram.diagonal().array() += 1e-4;
    const Eigen::MatrixXd identity = Eigen::MatrixXd::Identity(gram.rows(), gram.cols());
    basis = times(basis, gram.llt().matrixU().solve(identity).cast<float>());
  }
}

// The lifted size that makes a search cheapest, or 0 if none pays. The last rows of the sample play
// the queries, and the `rank`-th nearest of the others sets each one's threshold.
Index cheapest_size(const View& sample, const Floats& basis, Index rank, const Multiplier& times) {
  const Index rows = sample.rows() - kProbes;
  const auto width = static_cast<float>(sample.cols());
  const Eigen::ArrayXf squares = sample.rowwise().squaredNorm();
  const auto keys_from = [&](const Floats& dots) -> Eigen::ArrayXXf {
    return (-2 * dots.topRows(rows).array()).colwise() + squares.head(rows);
  };
  Eigen::ArrayXXf exact = keys_from(times(sample, sample.bottomRows(kProbes).transpose()));
  for (auto column : exact.colwise()) {
    std::nth_element(column.data(), column.data() + rank - 1, column.data() + rows);
  }

  const Floats projected = times(sample, basis);
  Index best = 0;
  float least = 0.7f * (width + 24);
  for (Index size = 32; size <= basis.cols(); size += 32) {
    Floats lifted = projected.leftCols(size - kRemainderValues + 1);
    lifted.rightCols(1).setZero();
    lifted.rightCols(1) = (squares - lifted.rowwise().squaredNorm().array()).max(0.f).sqrt().eval();
    const Eigen::ArrayXXf lower = keys_from(times(lifted, lifted.bottomRows(kProbes).transpose()));
    const float share = (lower <= exact.row(rank - 1).replicate(rows, 1)).cast<float>().mean();
    // In code bytes a row. A threshold that is still falling lets through four times the final
    // share, and a row's own dot product costs 2.5 times as much as one in a tile.
    const float cost =
        static_cast<float>(size) + 24 + std::min(1.f, 4 * share) * 2.5f * (width + 128);
    if (cost < least) {
      least = cost;
      best = size;
    }
  }
  return best;
}

}  // namespace

std::optional<Projection> Projection::learn(const Kernels& kernels, const float* sample_data,
                                            size_t count, size_t width, size_t stride,
                                            size_t population, size_t threads) {
  const Multiplier times{kernels, threads};
  const auto d = static_cast<Index>(width);
  const Eigen::OuterStride<> apart(static_cast<Index>(stride));
  const View sample(sample_data, static_cast<Index>(count), d, apart);
  const View fitted(sample_data, sample.rows() - kProbes, d, apart);

  // Subspace iteration. The noise gives a sample of low rank a full set of columns.
  const Index columns = d >= 256 ? kLargestSize : 64;
  Floats basis = noise(d, columns);
  for (int iteration = 0; iteration < 2; ++iteration) {
    basis = times(fitted.transpose(), times(fitted, basis) * 0x1p-40f);
    basis += noise(d, columns) * (basis.cwiseAbs().maxCoeff() * 1e-6f);
    orthonormalise(basis, times, iteration ? 4 : 1);
  }
  const auto rank = static_cast<Index>(ceil_div(32 * count, population));
  const Index size = cheapest_size(sample, basis, rank, times);
  if (size == 0) return {};

  // A random rotation evens the components out, so that one scale suits them all.
  const Index components = size - kRemainderValues;
  const auto padded = static_cast<Index>(round_up(static_cast<size_t>(size), 64));
  Floats rotation = Floats::Identity(padded, padded);
  rotation.topLeftCorner(components, components) = noise(components, components);
  orthonormalise(rotation, times, 3);
  rotation.rightCols(padded - components).setZero();
  basis = times(basis.leftCols(padded), rotation);

  // The basis is within ‖PᵀP − I‖ of an orthonormal one, and each component of a product is within
  // (width + 2) · 2⁻²⁴ · ‖x‖ of its true value.
  const Eigen::MatrixXd used = basis.leftCols(components).cast<double>();
  Eigen::MatrixXd defect = -Eigen::MatrixXd::Identity(components, components);
  defect.selfadjointView<Eigen::Lower>().rankUpdate(used.transpose());
  const double skew = std::sqrt(2.) * defect.norm();
  if (!(skew < 1e-3)) return {};

  Projection projection;
  projection.kernels_ = &kernels;
  projection.width_ = width;
  projection.size_ = static_cast<size_t>(size);
  projection.error_ =
      static_cast<float>(skew + std::sqrt(size) * static_cast<double>(width + 64) * 0x1p-24 * 1.01);
  std::copy_n(basis.data(), basis.size(),
              projection.basis_.reserve(static_cast<size_t>(basis.size())));
  return projection;
}

void Projection::lift(const float* vectors, size_t count, size_t stride, const float* squares,
                      float* out) const {
  const size_t columns = round_up(size_, 64), components = size_ - kRemainderValues;
  kernels_->multiply({vectors, stride, 1, basis_.data(), out, count, width_, columns});
  for (size_t i = count; i-- > 0;) {
    float* lifted = out + i * kLargestSize;
    if (columns < kLargestSize && i) std::copy_n(out + i * columns, columns, lifted);
    const float length = Eigen::Map<Eigen::VectorXf>(lifted, static_cast<Index>(components)).norm();
    // ρ² = ‖x‖² − ‖Px‖², with the first from above and the second from below.
    const double inside = std::max(0., length * (1 - 1e-5) - error_ * std::sqrt(squares[i]));
    const double remainder = std::sqrt(std::max(0., squares[i] - inside * inside));
    std::fill_n(lifted + components, kRemainderValues, static_cast<float>(remainder * 0.500001));
  }
}

}  // namespace nnk

#include "search/codes/projection.hpp"

#include <Eigen/Cholesky>
#include <cmath>
#include <numbers>

#include "common/multiplier.hpp"
#include "common/parallel.hpp"
#include "common/rows.hpp"

namespace nnk {
namespace {

using Floats = Multiplier::Floats;
using View = Eigen::Map<const Floats, 0, Eigen::OuterStride<>>;
using Eigen::Index;

constexpr Index kTrialQueries = Projection::kTrialQueries;
constexpr Index kRemainderValues = Projection::kRemainderValues;
constexpr Index kSizeStep = kPadding;
// The lifted codes and their RowTerms may add at most kMostBytes to a row.
constexpr Index kMostBytes = 192, kTermBytes = sizeof(RowTerms);

// A slowly falling spectrum needs more columns, rows and iterations. At a lifted size of 160,
// WordNet's embeddings (effective width 130) let through 2.9% of the rows after two iterations on
// 2,048 rows, 1.9% after four on 8,192, and 1.8% after any number. At a size of 128, the same three
// plans give 1.0%, 0.84% and 0.82% for Fashion-MNIST (effective width 8).
struct Plan {
  size_t sample;
  Index columns;
  int iterations;
};
Plan plan_for(double spread) { return spread > 40 ? Plan{8192, 192, 4} : Plan{2048, 128, 2}; }

// The unit of cost is the time that a tile takes for one byte of one pair of a row and a query. A
// sift's threshold test costs kTestCost. Scanning a part of a group (kPartRows rows) costs
// kPartOverhead beyond its bytes, for its tile and its test.
constexpr float kTestCost = 16, kPartOverhead = 100;
// A group or a part goes on to the next level if any of its rows passes, so more of them pass than
// rows do. Cells limit that, by bringing the passing rows together. When counted, the share of
// groups that passed was 3.2 times that of the sample's rows (Fashion-MNIST), and the share of
// parts was 5.5 times (Fashion-MNIST) and 8.5 times (WordNet).
constexpr float kGroupsPerRow = 4, kPartsPerRow = 8;
// The sizes are chosen for queries that want this many neighbours.
constexpr size_t kUsualNeighbors = 32;
// The sizes are judged on no more rows than this, which keeps that step to a few milliseconds.
constexpr size_t kMostJudged = 2048;
// Lifting every row and query has its own price, so it must bring the scan's cost below this share
// of the cost without it.
constexpr float kWorthLifting = 0.7f;

Index padded(Index size) { return static_cast<Index>(round_up(static_cast<size_t>(size), 64)); }

View view_of(const Vectors& vectors, size_t width) {
  return {vectors.data, static_cast<Index>(vectors.count), static_cast<Index>(width),
          Eigen::OuterStride<>(static_cast<Index>(vectors.stride))};
}

Floats noise(Index rows, Index columns) {
  return Floats::NullaryExpr(rows, columns, [=](Index i, Index j) {
    const auto bits = static_cast<int32_t>(scramble(static_cast<uint64_t>(i * columns + j + 1)));
    return static_cast<float>(bits) * 0x1p-31f;
  });
}

// This is Gram–Schmidt by way of a Cholesky factorisation, which keeps the span of each leading set
// of columns. A shift of the diagonal lets it get past dependent columns, at the price of needing
// several passes to finish.
void orthonormalise(Floats& basis, const Multiplier& times, int most_passes) {
  constexpr float kShift = 1e-4f, kNearlyDone = 0.5f / 192, kDone = 2e-6f;
  basis.array().rowwise() /= basis.colwise().norm().array() + 0x1p-60f;
  const Floats identity = Floats::Identity(basis.cols(), basis.cols());
  for (int pass = 0; pass < most_passes; ++pass) {
    Floats gram = times(basis.transpose(), basis);
    const float defect = (gram - identity).cwiseAbs().maxCoeff();
    if (defect < kDone) return;
    if (defect > kNearlyDone) gram.diagonal().array() += kShift;
    basis = times(basis, gram.llt().matrixU().solve(identity));
  }
}

// Finds the leading principal components by subspace iteration. A little added noise gives even a
// sample of low rank a full set of columns.
Floats leading_components(const View& sample, Index columns, int iterations,
                          const Multiplier& times) {
  const Index width = sample.cols();
  // The iteration goes through the covariance matrix where that is cheaper.
  Floats covariance;
  if (width < 2 * iterations * columns) {
    covariance = times(sample.transpose(), View(sample.data(), sample.rows(), sample.outerStride(),
                                                sample.outerStride()));
  }
  const Floats start = noise(width, columns);
  Floats basis = start;
  for (int iteration = 1; iteration <= iterations; ++iteration) {
    basis *= 0x1p-40f;
    basis = covariance.size() ? times(covariance.leftCols(width), basis)
                              : times(sample.transpose(), times(sample, basis));
    basis += start * (basis.cwiseAbs().maxCoeff() * 1e-6f);
    orthonormalise(basis, times, iteration < iterations ? 1 : 6);
  }
  return basis;
}

// Returns, for each lifted size up to `largest` in steps of kSizeStep, the share of the rows that
// its bound lets through. The last rows of the sample play the part of queries, and the `rank`-th
// nearest of the other rows sets each query's threshold.
std::vector<float> passing_shares(const View& sample, const Floats& basis, Index largest,
                                  Index rank, const Multiplier& times) {
  const Index rows = sample.rows() - kTrialQueries;
  const Eigen::ArrayXf squares = sample.rowwise().squaredNorm();
  const Floats dots = times(sample, sample.bottomRows(kTrialQueries).transpose());
  Eigen::ArrayXXf keys = (-2 * dots.topRows(rows).array()).colwise() + squares.head(rows);
  for (auto column : keys.colwise()) {
    std::partial_sort(column.data(), column.data() + rank, column.data() + rows);
  }
  const Eigen::Array<float, 1, kTrialQueries> limits = keys.row(rank - 1);

  const Floats projected = times(sample, basis);
  std::vector<float> shares(static_cast<size_t>(largest / kSizeStep));
  parallel_for(shares.size(), times.threads, [&](size_t step, size_t) {
    const Index components = static_cast<Index>(step + 1) * kSizeStep - kRemainderValues;
    const auto inside = projected.leftCols(components);
    const Eigen::ArrayXf rest = (squares - inside.rowwise().squaredNorm().array()).max(0.f).sqrt();
    const Eigen::Array<float, 1, kTrialQueries> queries_rest = rest.tail(kTrialQueries);
    const Floats products = times(inside, inside.bottomRows(kTrialQueries).transpose());
    int passed = 0;
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < kTrialQueries; ++j) {
        passed += squares[i] - 2 * (products(i, j) + rest[i] * queries_rest[j]) <= limits[j];
      }
    }
    shares[step] = static_cast<float>(passed) / static_cast<float>(rows * kTrialQueries);
  });
  return shares;
}

// Returns the sizes of the lifted levels that make a search cheapest, the wider first.
std::vector<Index> cheapest_sizes(const std::vector<float>& shares, Index width) {
  const auto share = [&](Index size) { return shares[static_cast<size_t>(size / kSizeStep - 1)]; };
  const auto tile = [](Index size) { return static_cast<float>(size) + kTestCost; };
  std::vector<Index> best;
  float least = kWorthLifting * tile(width);
  const auto consider = [&](float cost, std::vector<Index> sizes) {
    if (cost < least) best = std::move(sizes);
    least = std::min(least, cost);
  };
  for (Index wide = kSizeStep; wide <= std::ssize(shares) * kSizeStep; wide += kSizeStep) {
    const float parts =
        std::min(1.f, kPartsPerRow * share(wide)) * (static_cast<float>(width) + kPartOverhead);
    consider(tile(wide) + parts, {wide});
    for (Index narrow = kSizeStep; narrow < wide && narrow + wide + 2 * kTermBytes <= kMostBytes;
         narrow += kSizeStep) {
      consider(tile(narrow) + std::min(1.f, kGroupsPerRow * share(narrow)) * tile(wide) + parts,
               {wide, narrow});
    }
  }
  return best;
}

// Returns the Hartley transform of the components of a lifted size, as a matrix padded with zeros.
// It is a rotation that evens the components out, so that one scale suits them all, and it is its
// own inverse.
Floats evening_rotation(Index size) {
  const Index count = size - kRemainderValues;
  const double step = 2 * std::numbers::pi / static_cast<double>(count);
  const Eigen::ArrayXd angles =
      Eigen::ArrayXd::LinSpaced(count, 0, static_cast<double>(count - 1)) * step;
  const Eigen::ArrayXf values = ((angles.cos() + angles.sin()) / std::sqrt(count)).cast<float>();
  Floats rotation = Floats::Zero(padded(size), padded(size));
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < count; ++j) rotation(i, j) = values[i * j % count];
  }
  return rotation;
}

// Returns an upper bound on ‖PᵀP − I‖, for the columns of the basis that a lifted size uses.
double skew_of(const Floats& basis, Index size) {
  const Index components = size - kRemainderValues;
  const Eigen::MatrixXd used = basis.leftCols(components).cast<double>();
  Eigen::MatrixXd defect = -Eigen::MatrixXd::Identity(components, components);
  defect.selfadjointView<Eigen::Lower>().rankUpdate(used.transpose());
  return std::sqrt(2.) * defect.norm();
}

}  // namespace

// Two vectors of noise in d columns have a mean squared cosine of 1/d.
double effective_width(const Kernels& kernels, const Vectors& vectors) {
  const View view = view_of(vectors, vectors.width);
  Eigen::ArrayXXd dots = Multiplier{kernels, 1}(view, view.transpose()).cast<double>();
  const Eigen::ArrayXd lengths = dots.matrix().diagonal().array().sqrt() + 1e-30;
  dots = (dots.colwise() / lengths).rowwise() / lengths.transpose();
  dots.matrix().diagonal().setZero();
  return 1 / (dots.square().mean() + 1e-30);
}

size_t Projection::sample_size(size_t population, double spread) {
  return std::min(plan_for(spread).sample, population / 8);
}

std::vector<Projection> Projection::learn(const Kernels& kernels, const Vectors& vectors,
                                          size_t population, double spread, size_t threads) {
  const Multiplier times{kernels, threads};
  const auto width = static_cast<Index>(vectors.width);
  const Plan plan = plan_for(spread);
  const Index columns = std::min(plan.columns, width / 128 * 64);
  const View fitted =
      view_of({vectors.data, vectors.count - kTrialQueries, 0, vectors.stride}, vectors.width);
  Floats basis = leading_components(fitted, columns, plan.iterations, times);
  Vectors judged = vectors;
  judged.count = std::min(vectors.count, kMostJudged);
  judged.data += (vectors.count - judged.count) * vectors.stride;
  const auto rank = static_cast<Index>(ceil_div(kUsualNeighbors * judged.count, population));
  const std::vector<float> shares =
      passing_shares(view_of(judged, vectors.width), basis,
                     std::min(columns, kMostBytes - kTermBytes), rank, times);

  std::vector<Projection> chain;
  for (const Index size : cheapest_sizes(shares, width)) {
    const Floats rotation = evening_rotation(size);
    const Floats rotated = times(basis.leftCols(padded(size)), rotation);
    const double skew = skew_of(rotated, size);
    if (!(skew < 1e-3)) break;
    chain.push_back({kernels, rotated.data(), static_cast<size_t>(rotated.rows()),
                     static_cast<size_t>(size), skew});
    // These are the principal components in the coordinates of the lifted vectors.
    basis = rotation.topRows(size);
  }
  return chain;
}

// The basis is within `skew` of an orthonormal one, and each component of a product is within
// (width + 2) · 2⁻²⁴ · ‖x‖ of its true value.
Projection::Projection(const Kernels& kernels, const float* basis, size_t width, size_t size,
                       double skew)
    : kernels_(&kernels),
      size_(size),
      error_(static_cast<float>(skew + std::sqrt(size) * static_cast<double>(width + 64) * 0x1p-24 *
                                           1.01)),
      basis_(width * round_up(size, 64)) {
  std::copy_n(basis, width * round_up(size, 64), basis_.data());
}

Vectors Projection::lift(const Vectors& vectors, const float* squares, float* out) const {
  const size_t columns = round_up(size_, 64), components = size_ - kRemainderValues;
  kernels_->multiply(
      {vectors.data, vectors.stride, 1, basis_.data(), out, vectors.count, vectors.width, columns});
  for (size_t i = 0; i < vectors.count; ++i) {
    float* lifted = out + i * columns;
    const float length = Eigen::Map<Eigen::VectorXf>(lifted, static_cast<Index>(components)).norm();
    // ρ² = ‖x‖² − ‖Px‖², where the first term is bounded from above and the second from below.
    const double inside = std::max(0., length * (1 - 2e-5) - error_ * std::sqrt(squares[i]));
    const double remainder = std::sqrt(std::max(0., squares[i] - inside * inside));
    std::fill_n(lifted + components, kRemainderValues, static_cast<float>(remainder * 0.500001));
  }
  return {out, vectors.count, size_, columns};
}

}  // namespace nnk

#include "nnk/gram.hpp"

#include <cmath>
#include <utility>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// This many columns are gathered at a time. The candidates' share of them stays in the second-level
// cache, and since the gathered rows are not a power of two apart, they stay out of each other's
// cache sets.
constexpr size_t kColumnsInCache = 1000;
constexpr size_t kByteColumnsInCache = 31 * kByteLanes;

// Narrower rows would be mostly padding as bytes.
constexpr size_t kLeastByteWidth = kByteLanes / 2;

// A pair is measured from its differences if more than ten bits of its products cancel.
constexpr double kLeastShare = 0x1p-10;

// This many rows make a whole number of tiles on every instruction set.
constexpr size_t kRowsPerTask = 60;

// Returns the factor that gives a row unit length, or 0 if there is none.
double inverse_of(double length) { return length >= 0x1p-1000 ? 1 / length : 0; }

}  // namespace

Gram::Gram(const Space& space, size_t capacity)
    : space_(space),
      stride_(round_up(capacity, kSumLanes)),
      squares_((capacity + 1) * stride_),
      gram_((capacity + 1) * stride_),
      vectors_(space.rows.sparse() ? 0 : (capacity + 1) * kColumnsInCache),
      factors_(stride_),
      own_(stride_),
      unscaled_(capacity) {}

// The distances come from products, as ‖a − b‖² = ‖a‖² + ‖b‖² − 2 a·b. The way in which the
// products are taken depends on the candidates' values alone, and so not on their type or on the
// batch.
void Gram::measure(std::span<const Row> candidates, double farthest, size_t threads,
                   std::span<const Row> upcoming) {
  held_.reset();
  loaded_ = kNoRow;
  unit_ = space_.metric.unit_rows ? 1 : unit_for(farthest);
  const Job job{candidates, upcoming, threads};
  bool exact = false;
  if (space_.rows.sparse()) {
    multiply_sparse(candidates);
  } else if (multiply_bytes(job)) {
    exact = !space_.metric.unit_rows;
  } else {
    multiply_offsets(job);
  }
  to_squares(candidates, exact ? 0 : kLeastShare);
}

Block Gram::block_of(std::span<const Row> rows, size_t first, size_t columns) const {
  return {space_.rows.values, rows.data(), rows.size(), first,
          std::min(columns, space_.rows.width() - first)};
}

// While it adds, this prefetches what will be gathered next: more columns, or the upcoming rows.
void Gram::add_products(const Job& job, void (*add)(const GramUpdate&), GramUpdate update,
                        const Block& gathered) const {
  const size_t next = gathered.first + gathered.columns;
  update.upcoming = next < space_.rows.width() ? block_of(job.candidates, next, gathered.columns)
                                               : block_of(job.upcoming, 0, kColumnsInCache);
  if (job.threads == 1 && update.last <= 4 * kRowsPerTask) return add(update);
  parallel_ranges(update.last, kRowsPerTask, job.threads, [&](size_t first, size_t last, size_t) {
    add({update.rows, first, last, update.width, update.gram, update.stride, {}});
  });
}

// Whole numbers from 0 to 255, such as pixels and counts, have exact products in integers.
bool Gram::multiply_bytes(const Job& job) {
  const size_t count = job.candidates.size(), width = space_.rows.width();
  if (width < kLeastByteWidth || unit_ > 0x1p400 || unit_ < 0x1p-400) return false;
  for (size_t first = 0; first < width; first += kByteColumnsInCache) {
    const Block block = block_of(job.candidates, first, kByteColumnsInCache);
    if (!space_.kernels.gather_bytes(block, vectors_.data())) return false;
    if (first == 0) std::fill_n(squares_.data(), count * stride_, 0);
    const size_t padded = round_up(block.columns, kByteLanes);
    add_products(job, space_.kernels.add_byte_gram,
                 {vectors_.data(), 0, count, padded, squares_.data(), stride_, {}}, block);
  }
  for (size_t i = 0; i < count; ++i) {
    factors_[i] = space_.metric.unit_rows ? inverse_of(std::sqrt(square(i, i))) : unit_;
    unscaled_[i] = factors_[i] == 0;
  }
  return true;
}

// Multiplies the candidates' offsets from the first candidate, so that few bits cancel.
void Gram::multiply_offsets(const Job& job) {
  const size_t count = job.candidates.size();
  if (space_.metric.unit_rows) space_.dense_lengths(job.candidates, factors_.data());
  for (size_t i = 0; i < count; ++i) {
    factors_[i] = space_.metric.unit_rows ? inverse_of(factors_[i]) : 1;
    unscaled_[i] = factors_[i] == 0;
  }
  std::fill_n(squares_.data(), count * stride_, 0);
  for (size_t first = 0; first < space_.rows.width(); first += kColumnsInCache) {
    const Block block = block_of(job.candidates, first, kColumnsInCache);
    const size_t padded = round_up(block.columns, kSumLanes);
    space_.kernels.gather_offsets(block, factors_.data(), unit_, vectors_.data());
    add_products(job, space_.kernels.add_gram,
                 {&vectors_[padded], 0, count - 1, padded, &squares_[stride_ + 1], stride_, {}},
                 block);
  }
  std::fill_n(factors_.begin(), count, 1);
}

void Gram::multiply_sparse(std::span<const Row> candidates) {
  const size_t count = candidates.size();
  for (size_t i = 0; i < count; ++i) {
    factors_[i] = space_.metric.unit_rows ? inverse_of(space_.length(candidates[i])) : unit_;
    unscaled_[i] = factors_[i] == 0;
  }
  std::fill_n(squares_.data(), count * stride_, 0);
  sparse_.add(space_.rows, candidates, factors_.data(), squares_.data(), stride_);
  std::fill_n(factors_.begin(), count, 1);
}

void Gram::to_squares(std::span<const Row> candidates, double least_share) {
  const size_t count = candidates.size();
  for (size_t i = 0; i < count; ++i) own_[i] = square(i, i) * factors_[i] * factors_[i];
  const bool any_unscaled = std::count(&unscaled_[0], &unscaled_[0] + count, 1) > 0;
  for (size_t i = 0; i < count; ++i) {
    double* row = &squares_[i * stride_];
    if (!space_.kernels.to_squares(row, i, own_.data(), factors_.data(), least_share) &&
        !any_unscaled)
      continue;
    checkpoint();
    for (size_t j = 0; j < i; ++j) {
      const double both = own_[i] + own_[j];
      if (!(row[j] >= least_share * both) || std::isinf(both) || unscaled_[i] || unscaled_[j])
        measure_exactly(candidates, i, j);
    }
  }
}

void Gram::measure_exactly(std::span<const Row> candidates, size_t i, size_t j) {
  if (loaded_ != candidates[i]) space_.load(loaded_ = candidates[i], point_);
  double distance;
  space_.distances(point_, candidates.subspan(j, 1), &distance);
  squares_[i * stride_ + j] =
      space_.metric.unit_rows ? 2 * distance : (distance * unit_) * (distance * unit_);
}

void Gram::mirror(size_t count) { space_.kernels.mirror(squares_.data(), count, stride_); }

void Gram::take(const Gram& whole, std::span<const uint32_t> places) {
  held_.reset();
  unit_ = whole.unit_;
  for (size_t i = 0; i < places.size(); ++i) {
    double* row = &squares_[i * stride_];
    for (size_t j = 0; j < i; ++j) row[j] = whole.square(places[i], places[j]);
    std::fill(row + i, row + round_up(i + 1, kSumLanes), 0);
  }
}

GramView Gram::under(Kernel kernel, double sigma, size_t count) {
  const auto size = [](size_t value) { return static_cast<Eigen::Index>(value); };
  const GramView view(gram_.data(), size(count), size(count), Eigen::OuterStride<>(size(stride_)));
  const std::tuple asked{kernel, sigma, count};
  if (std::exchange(held_, asked) == asked) return view;
  const double inverse = capped(1 / (sigma * unit_));
  for (size_t i = 0; i < count; ++i) {
    const size_t padded = round_up(i + 1, kSumLanes);
    const double* squares = &squares_[i * stride_];
    double* row = &gram_[i * stride_];
    with_kernel(kernel, [&](auto entry) {
      for (size_t j = 0; j < padded; ++j) row[j] = entry.argument(squares[j], inverse);
    });
    if (has_bandwidth(kernel)) space_.kernels.exponentiate(row, padded);
  }
  space_.kernels.mirror(gram_.data(), count, stride_);
  return view;
}

}  // namespace nnk

#include "nnk/gram.hpp"

#include <cmath>
#include <utility>

#include "common/parallel.hpp"

namespace nnk {
namespace {

constexpr size_t kColumnsInCache = 1000;  // The candidates' share stays in the second-level cache.

void mirror_lower(double* matrix, size_t count, size_t stride) {
  for (size_t first = 0; first < count; first += 64) {
    for (size_t i = first; i < count; ++i) {
      for (size_t j = first; j < std::min(i, first + 64); ++j)
        matrix[j * stride + i] = matrix[i * stride + j];
    }
  }
}

}  // namespace

Gram::Gram(const Space& space, size_t capacity)
    : space_(space),
      stride_(round_up(capacity, kSumLanes)),
      squares_(capacity * stride_),
      gram_(capacity * stride_),
      vectors_(space.rows.sparse() ? 0 : (capacity + 1) * kColumnsInCache),
      lengths_(capacity) {}

void Gram::measure(std::span<const Row> candidates, double farthest, size_t threads) {
  const size_t count = candidates.size();
  held_.reset();
  unit_ = space_.metric.unit_rows ? 1 : unit_for(farthest);
  std::fill_n(squares_.data(), count * stride_, 0);
  if (!space_.rows.sparse()) return measure_by_products(candidates, threads);
  for (size_t i = 1; i < count; ++i) {
    checkpoint();
    for (size_t j = 0; j < i; ++j) measure_exactly(candidates, i, j);
  }
}

// ‖a − b‖² = ‖a‖² + ‖b‖² − 2 a·b, about the first candidate so that little cancels. Pairs for which
// more than ten bits do cancel are measured from their differences.
void Gram::measure_by_products(std::span<const Row> candidates, size_t threads) {
  const size_t count = candidates.size(), width = space_.rows.width();
  const Kernels& kernels = space_.kernels;
  for (size_t i = 0; i < count; ++i) {
    lengths_[i] = space_.metric.unit_rows ? space_.length(candidates[i]) : 1;
  }
  for (size_t first = 0; first < width; first += kColumnsInCache) {
    const size_t columns = std::min(kColumnsInCache, width - first);
    const size_t padded = round_up(columns, kSumLanes);
    kernels.gather_offsets(space_.rows.values, candidates.data(), count, first, columns,
                           lengths_.data(), unit_, vectors_.data());
    // 60 rows are a whole number of tiles on every instruction set.
    parallel_ranges(count - 1, 60, threads, [&](size_t begin, size_t end, size_t) {
      kernels.add_gram(&vectors_[padded], begin, end, padded, &squares_[stride_ + 1], stride_);
    });
  }

  double* own = gram_.data();
  for (size_t i = 0; i < count; ++i) own[i] = squares_[i * stride_ + i];
  const bool any_zero = std::count(lengths_.data(), lengths_.data() + count, 0.) > 0;
  for (size_t i = 0; i < count; ++i) {
    double* row = &squares_[i * stride_];
    const auto cancels = [&, mine = own[i]](size_t j) {
      return row[j] < 0x1p-10 * (mine + own[j]);
    };
    size_t doubtful = any_zero;
    for (size_t j = 0; j < i; ++j) {
      row[j] = (own[i] + own[j]) - 2 * row[j];
      doubtful += cancels(j);
    }
    for (size_t j = 0; doubtful && j < i; ++j) {
      if (cancels(j) || !lengths_[i] || !lengths_[j]) measure_exactly(candidates, i, j);
    }
    std::fill(row + i, row + round_up(i + 1, kSumLanes), 0);
  }
}

void Gram::measure_exactly(std::span<const Row> candidates, size_t i, size_t j) {
  if (loaded_ != candidates[i]) space_.load(loaded_ = candidates[i], point_);
  double distance;
  space_.distances(point_, candidates.subspan(j, 1), &distance);
  squares_[i * stride_ + j] =
      space_.metric.unit_rows ? 2 * distance : (distance * unit_) * (distance * unit_);
}

void Gram::mirror(size_t count) { mirror_lower(squares_.data(), count, stride_); }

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
  mirror_lower(gram_.data(), count, stride_);
  return view;
}

}  // namespace nnk

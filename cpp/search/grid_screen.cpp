// Rows and queries are clamped to one box and rounded to its grid. Clamping brings no two values
// further apart, so by the triangle inequality, in grid steps,
//
//     ‖x − q‖ ≥ ‖x̂ − q̂‖ − rounding(x) − rounding(q)
//     ‖x − q‖ ≤ ‖x̂ − q̂‖ + rounding(x) + rounding(q) + overshoot(x) + overshoot(q).
//
// Both hold for any box, so a sample chooses it, and outliers do not coarsen the grid.
#include "search/grid_screen.hpp"

#include <cmath>

namespace nnk {
namespace {

// Higher powers leave float32's range; there the largest difference is nearly the norm anyway.
constexpr double kLargestPower = 24;

}  // namespace

GridScreen::GridScreen(const Space& space, Cluster cluster, double peak, size_t threads)
    : QuantizedScreen(space, std::move(cluster), peak),
      p_(static_cast<float>(std::min(space.metric.p, 1e30))),
      norm_(space.metric.p == 1              ? Norm::l1
            : space.metric.p > kLargestPower ? Norm::max
                                             : Norm::real),
      spread_(norm_ == Norm::max ? std::pow(static_cast<float>(width_), 1 / p_) : 1),
      slack_((norm_ == Norm::real ? 3e-4f : 1e-6f) + static_cast<float>(width_) * 0x1p-23f),
      inverse_step_(inverse_step_for(space)),
      errors_(rows.size()) {
  const size_t words = ceil_div(width_, 4);
  allocate_strips(words);
  const size_t grain = round_up(space.rows.grain(), 64);
  parallel_ranges(rows.size(), grain, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    const Buffer<float> scratch(padded_);
    const Buffer<int8_t> code(padded_);
    for (size_t slot = first; slot < last; ++slot) {
      space.load(rows[slot], point);
      errors_[slot] = encode(point, scratch.data(), code.data());
      write_words(slot, 0, words, code.data(), kPlus128);
    }
  });
  largest_rounding_ = std::ranges::max(errors_, {}, &Errors::rounding).rounding;
}

// A box that holds nearly all the sampled rows whole.
float GridScreen::inverse_step_for(const Space& space) const {
  Point point;
  const Buffer<float> vector(padded_);
  const Matrix as_row{reinterpret_cast<const char*>(vector.data()), Scalar::f32, width_, 0};
  std::vector<double> peaks;
  for (const Row row : sample_of(rows, 128)) {
    space.load(row, point);
    to_frame(point, vector.data());
    peaks.push_back(kernels_.peak(as_row, 0));
  }
  std::sort(peaks.begin(), peaks.end());
  return static_cast<float>(127 / std::max(peaks[(peaks.size() - 1) * 31 / 32] * 1.1, 0x1p-50));
}

GridScreen::Errors GridScreen::encode(const Point& point, float* scratch, int8_t* code) const {
  to_frame(point, scratch);
  const GridRounding r = kernels_.round_to_grid(scratch, width_, inverse_step_, code);
  // Each error is at most ½, so Σ|e|^p ≤ ½^(p − 2) Σe² for p ≥ 2; below 2, Hölder's inequality.
  // Float32 moves a value inside the box by less than 2⁻¹⁵ of a step.
  const auto width = static_cast<float>(width_);
  const float rounding = p_ < 2 ? std::sqrt(r.error_squares) * std::pow(width, 1 / p_ - 0.5f)
                                : 0.5f * std::pow(4 * r.error_squares + 1e-6f, 1 / p_);
  return {(rounding + std::pow(width, 1 / p_) * 0x1p-15f) * (1 + slack_),
          r.overshoot * (1 + slack_)};
}

void GridScreen::search(Collector& collector, std::span<const uint32_t> queries,
                        Slice slice) const {
  if (wants_most_rows(collector)) return Screen::search(collector, queries, slice);
  const size_t count = queries.size(), words = ceil_div(width_, 4);
  Shortlist* lists = collector.lists_for(*this, count);
  const Buffer<int8_t> codes(count * padded_);
  const Buffer<float> scratch(padded_);
  std::vector<Errors> query_errors(count);
  for (size_t i = 0; i < count; ++i) {
    query_errors[i] = encode(collector.point(queries[i]), scratch.data(), &codes[i * padded_]);
    collector.open(i, queries[i], {unit_ * inverse_step_, 1, 0});
  }

  const auto norm_of = [&](float total) {
    return norm_ == Norm::real ? 16 * std::pow(total, 1 / p_) : total;
  };
  sweep(collector, count, slice, 4 * words, words, [&](const Strips& strips) {
    for (size_t i = 0; i < count; ++i) {
      Shortlist& list = lists[i];
      const Errors query = query_errors[i];
      const float reach = (list.limit + largest_rounding_ + query.rounding) * (1 + 2 * slack_);
      size_t size = list.size;
      kernels_.scan_grid(strips, &codes[i * padded_], norm_, p_,
                         norm_ == Norm::real ? std::pow(reach / 16, p_) : reach, list);
      for (size_t entry = size; entry < list.size; ++entry) {
        const uint32_t slot = list.slot[entry];
        if (slot >= rows.size()) continue;
        const float norm = norm_of(list.lower[entry]);
        const float rounding = errors_[slot].rounding + query.rounding;
        const float overshoot = errors_[slot].overshoot + query.overshoot;
        list.lower[size] = norm * (1 - slack_) - rounding;
        list.upper[size] = (norm * spread_ + rounding + overshoot) * (1 + slack_);
        list.slot[size++] = slot;
      }
      list.size = size;
    }
  });
}

}  // namespace nnk

// Rows and queries are clamped to one box and rounded to its grid. Clamping brings no two values
// further apart, so by the triangle inequality, in grid steps,
//
//     ‖x − q‖ ≥ ‖x̂ − q̂‖ − rounding(x) − rounding(q)
//     ‖x − q‖ ≤ ‖x̂ − q̂‖ + rounding(x) + rounding(q) + overshoot(x) + overshoot(q).
//
// Here rounding(v) is how far rounding moves v, and overshoot(v) is how far clamping moves it. Both
// inequalities hold for any box, so a sample chooses the box, and outliers do not make the grid
// coarser.
#include "search/screens/grid_screen.hpp"

#include <cmath>

namespace nnk {
namespace {

// The box holds all but one in 32 of the sampled rows, which leaves out the odd outlier. It is then
// made a tenth larger, for the rows that the sample missed. Clamping a row only loosens its bounds.
constexpr size_t kSample = 128, kClampedOneIn = 32;
constexpr double kBoxMargin = 1.1;
// The first is the relative error of a norm from `real_power`, once its root is taken: it is 10⁻⁴,
// and is allowed for three times over. The second is the relative error of the few float32
// operations that follow an exact integer total.
constexpr float kSlackOfPowers = 3e-4f, kSlackOfIntegers = 1e-6f;

// Higher powers than this would leave float32's range. For them the largest difference is nearly
// the norm anyway.
constexpr double kLargestPower = 24;

}  // namespace

GridScreen::GridScreen(const Space& space, Cluster cluster, double peak, size_t threads)
    : QuantizedScreen(space.kernels, std::move(cluster.rows), ceil_div(space.rows.width(), 4)),
      frame_(space, std::move(cluster.centre), peak),
      p_(static_cast<float>(std::min(space.metric.p, 1e30))),
      norm_(space.metric.p == 1              ? Norm::l1
            : space.metric.p > kLargestPower ? Norm::max
                                             : Norm::real),
      spread_(norm_ == Norm::max ? std::pow(static_cast<float>(frame_.width), 1 / p_) : 1),
      slack_((norm_ == Norm::real ? kSlackOfPowers : kSlackOfIntegers) +
             static_cast<float>(frame_.width) * 0x1p-23f),
      inverse_step_(inverse_step_for(space)),
      errors_(rows.size()) {
  const size_t grain = round_up(space.rows.grain(), 64);
  parallel_ranges(rows.size(), grain, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    const Buffer<float> scratch(frame_.padded);
    const Buffer<int8_t> code(frame_.padded);
    for (size_t slot = first; slot < last; ++slot) {
      space.load(rows[slot], point);
      errors_[slot] = encode(point, scratch.data(), code.data());
      strips_.write(slot, 0, strips_.words(), code.data(), kPlus128);
    }
  });
  largest_rounding_ = std::ranges::max(errors_, {}, &Errors::rounding).rounding;
}

// Returns the inverse of the grid's step, for a box that holds nearly all the sampled rows whole.
float GridScreen::inverse_step_for(const Space& space) const {
  Point point;
  const Buffer<float> vector(frame_.padded);
  const Matrix as_row{reinterpret_cast<const char*>(vector.data()), Scalar::f32, frame_.width, 0};
  std::vector<double> peaks;
  for (const Row row : sample_of(rows, kSample)) {
    space.load(row, point);
    frame_.place(point, vector.data());
    peaks.push_back(kernels_.peak(as_row, 0));
  }
  std::sort(peaks.begin(), peaks.end());
  return static_cast<float>(
      127 / std::max(peaks[(peaks.size() - 1) * (kClampedOneIn - 1) / kClampedOneIn] * kBoxMargin,
                     0x1p-50));
}

GridScreen::Errors GridScreen::encode(const Point& point, float* scratch, int8_t* code) const {
  frame_.place(point, scratch);
  const GridRounding r = kernels_.round_to_grid(scratch, frame_.width, inverse_step_, code);
  // Each value's error e is at most ½, so Σ|e|^p ≤ ½^(p − 2) Σe² for p ≥ 2. For p below 2, Hölder's
  // inequality gives the bound. Float32 rounding moves a value inside the box by less than 2⁻¹⁵ of
  // a step.
  const auto width = static_cast<float>(frame_.width);
  const float rounding = p_ < 2 ? std::sqrt(r.error_squares) * std::pow(width, 1 / p_ - 0.5f)
                                : 0.5f * std::pow(4 * r.error_squares + 1e-6f, 1 / p_);
  return {(rounding + std::pow(width, 1 / p_) * 0x1p-15f) * (1 + slack_),
          r.overshoot * (1 + slack_)};
}

void GridScreen::search(Collector& collector, std::span<const uint32_t> queries,
                        Slice slice) const {
  if (collector.wants_most_of(*this)) return Screen::search(collector, queries, slice);
  const size_t count = queries.size();
  Shortlist* lists = collector.lists_for(*this, count);
  const Buffer<int8_t> codes(count * frame_.padded);
  const Buffer<float> scratch(frame_.padded);
  std::vector<Errors> query_errors(count);
  for (size_t i = 0; i < count; ++i) {
    query_errors[i] =
        encode(collector.point(queries[i]), scratch.data(), &codes[i * frame_.padded]);
    collector.open(i, queries[i], {frame_.unit * inverse_step_, 1, 0});
  }

  const auto norm_of = [&](float total) {
    return norm_ == Norm::real ? 16 * std::pow(total, 1 / p_) : total;
  };
  sweep(collector, count, slice, {nullptr, strips_.words(), 0, 0}, [&](const Strips& strips) {
    for (size_t i = 0; i < count; ++i) {
      Shortlist& list = lists[i];
      const Errors query = query_errors[i];
      const float reach = (list.limit + largest_rounding_ + query.rounding) * (1 + 2 * slack_);
      size_t size = list.size;
      kernels_.scan_grid(strips, &codes[i * frame_.padded], norm_, p_,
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

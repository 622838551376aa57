#include "learn/curves.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "common/parallel.hpp"

namespace nnk {
namespace {

constexpr size_t kRowsPerTask = 256;

std::span<const double> knots_of(const Curves& curves, size_t c) {
  return {curves.knots + curves.starts[c], curves.knots + curves.starts[c + 1] - 1};
}

// Returns how many knots are at or below the value. The search has no branch to mispredict.
size_t reached(std::span<const double> knots, double value) {
  if (knots.empty()) return 0;
  size_t first = 0;
  for (size_t left = knots.size(); left > 1; left -= left / 2)
    first += knots[first + left / 2] <= value ? left / 2 : 0;
  return first + (knots[first] <= value);
}

// A value lies at `share` of the way from this line to the next.
struct Place {
  size_t line;
  double share;
};

Place place_of(std::span<const double> knots, Reading reading, double value) {
  const size_t count = knots.size();
  if (reading == Reading::category) {
    const bool listed = value >= 0 && value < static_cast<double>(count);
    return {listed ? static_cast<size_t>(value) : count, 0};
  }
  if (std::isnan(value) || count < 2) return {std::isnan(value) ? count : 0, 0};
  const size_t line = std::clamp<size_t>(reached(knots, value), 1, count - 1) - 1;
  const double share = (value - knots[line]) / (knots[line + 1] - knots[line]);
  const double within = std::clamp(share, 0., 1.), beyond = std::abs(share - within);
  if (beyond == 0 || reading == Reading::bounded) return {line, within};
  return {line, within + std::copysign(std::log1p(std::min(beyond, 1e300)), share)};
}

size_t bin_of(std::span<const double> knots, Reading reading, double value) {
  if (reading == Reading::listed && !knots.empty()) {
    const size_t line = place_of(knots.first(knots.size() - 1), Reading::category, value).line;
    return static_cast<size_t>(std::fmin(std::fmax(knots[line], 0), 255));
  }
  const size_t count = reached(knots, value);
  if (reading != Reading::category) return count + !std::isnan(value);
  return count > 0 && knots[count - 1] == value ? count : 0;
}

}  // namespace

void sum_curves(const Curves& curves, const Values& values, const float* table, size_t width,
                double* out, size_t threads) {
  parallel_ranges(values.count, kRowsPerTask, threads, [&](size_t first, size_t last, size_t) {
    std::fill(out + first * width, out + last * width, 0.);
    for (size_t c = 0; c < curves.count; ++c) {
      const auto knots = knots_of(curves, c);
      for (size_t i = first; i < last; ++i) {
        const double value = values.data[i * values.width + static_cast<size_t>(curves.columns[c])];
        const Place place = place_of(knots, curves.readings[c], value);
        const float* from = table + (static_cast<size_t>(curves.starts[c]) + place.line) * width;
        const float* to = place.share == 0 ? from : from + width;
        const auto share = static_cast<float>(place.share);
        double* sum = out + i * width;
        for (size_t j = 0; j < width; ++j) sum[j] += from[j] + share * (to[j] - from[j]);
      }
    }
  });
}

void bin_values(const Curves& curves, const Values& values, uint8_t* out, size_t threads) {
  parallel_ranges(values.count, kRowsPerTask, threads, [&](size_t first, size_t last, size_t) {
    for (size_t c = 0; c < curves.count; ++c) {
      const auto knots = knots_of(curves, c);
      for (size_t i = first; i < last; ++i) {
        const double value = values.data[i * values.width + static_cast<size_t>(curves.columns[c])];
        out[c * values.count + i] = static_cast<uint8_t>(bin_of(knots, curves.readings[c], value));
      }
    }
  });
}

}  // namespace nnk

#include "search/codes/far_query.hpp"

#include <cmath>

namespace nnk {
namespace {

// This is four times the magnitude below which a frame puts its peak, and so twice the largest
// magnitude that a centred row's value can have.
constexpr double kLargestInFrame = 0x1p23;
// The encoder takes squared lengths up to 2¹¹⁰.
constexpr double kLongestQuery = 0x1p54;

double peak_of(const Frame& frame, const double* values) {
  return frame.kernels.peak(matrix_of(values, frame.width, 0), 0);
}

double scale_for(const Frame& frame, const Point& point) {
  return unit_for(peak_of(frame, point.values.data()) * std::sqrt(frame.width)) * kLongestQuery / 2;
}

}  // namespace

FarQuery::FarQuery(const Frame& frame, const Point& point) {
  const auto width = static_cast<double>(frame.width);
  const double unit = 2 * frame.unit * scale_for(frame, point);
  const Row only = 0;
  double centre_product;
  frame.kernels.sum_pairs(matrix_of(frame.centre.data(), frame.width, 0), &only, 1,
                          point.values.data(), Pairing::product, &centre_product);
  const double reach = kLargestInFrame * std::sqrt(width);
  const double longest =
      reach + frame.unit * peak_of(frame, frame.centre.data()) * std::sqrt(width);
  const double largest_key = 2 * kLongestQuery * longest;
  const double rounding = (width + 8) * (largest_key * 0x1p-51 + unit * 0x1p-1000 * 0x1p-70);
  in_range = rounding < 0x1p100 && largest_key / unit < 0x1p1020;
  keys = {unit, 1, -(unit * centre_product + reach * reach + rounding)};
  margin = in_range ? static_cast<float>(reach * reach + 2 * rounding) : 0;
  if (!in_range) keys = {1, 1, -std::numeric_limits<double>::infinity()};
}

void FarQuery::place(const Frame& frame, const Point& point, float* out) {
  const double scale = scale_for(frame, point);
  for (size_t j = 0; j < frame.width; ++j) out[j] = static_cast<float>(point.values[j] * scale);
  std::fill(out + frame.width, out + round_up(frame.width, kPadding), 0.f);
}

}  // namespace nnk

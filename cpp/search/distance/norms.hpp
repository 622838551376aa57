// The exact distance in scalar code, which serves sparse rows, rare cases and the GPU.
#pragma once

#include <cmath>
#include <limits>

#include "common/elementary.hpp"
#include "common/shared.hpp"
#include "search/distance/space.hpp"

namespace nnk {

// Whether a sum of powers neither overflowed nor lost bits to underflow.
NNK_SHARED inline bool is_safe(double sum) {
  return sum >= 0x1p-900 && sum < std::numeric_limits<double>::infinity();
}

NNK_SHARED inline double root(const Metric& metric, double sum) {
  if (metric.norm == Norm::l2) return std::sqrt(sum);
  return metric.norm == Norm::l1 || metric.norm == Norm::max ? sum
                                                             : elementary::pow(sum, 1 / metric.p);
}

NNK_SHARED inline double sum_lanes(const double* s) {
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

// This is the scalar counterpart of Kernels::sums, and gives the same bits. `each(visit)` must call
// visit(column, difference) by ascending column, and may skip differences of zero.
template <class Each>
NNK_SHARED double sum_of_powers(const Metric& metric, Each each, double divisor = 1) {
  double s[kSumLanes] = {};
  each([&](size_t column, double difference) {
    if (difference == 0) return;
    const double size = std::abs(divisor == 1 ? difference : difference / divisor);
    double term = size;
    if (metric.norm == Norm::real) {
      term = elementary::pow(size, metric.p);
    } else {
      for (int i = 1; i < metric.p; ++i) term *= size;
    }
    s[column % kSumLanes] += term;
  });
  return sum_lanes(s);
}

// Returns the norm, computed from differences that are divided by the largest of them, so that no
// power overflows or vanishes.
template <class Each>
NNK_SHARED double rescaled_norm(const Metric& metric, Each each) {
  double peak = 0;
  each([&](size_t, double difference) { peak = std::max(peak, std::abs(difference)); });
  if (peak == 0 || metric.norm == Norm::max) return peak;
  // Dividing by a power of two changes no rounding, so ties stay ties. Powers above 2 need terms of
  // at most 1, so they divide by the largest difference itself.
  const double divisor = metric.p <= 2 ? std::ldexp(1., std::ilogb(peak)) : peak;
  return divisor * root(metric, sum_of_powers(metric, each, divisor));
}

template <class Each>
NNK_SHARED double scalar_distance(const Metric& metric, Each each) {
  if (metric.norm == Norm::max) return rescaled_norm(metric, each);
  const double sum = sum_of_powers(metric, each);
  return is_safe(sum) ? root(metric, sum) : rescaled_norm(metric, each);
}

}  // namespace nnk

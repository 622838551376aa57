// The 8-bit screen for Manhattan, Chebyshev and the other Minkowski distances.
#pragma once

#include "search/codes/partition.hpp"
#include "search/screens/quantized_screen.hpp"

namespace nnk {

class GridScreen : public QuantizedScreen {
 public:
  GridScreen(const Space& space, Cluster cluster, double peak, size_t threads);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

 private:
  // How far encoding has moved a vector, by rounding it and by clamping it to the box. Both are
  // measured in grid steps, and in the metric's norm.
  struct Errors {
    float rounding, overshoot;
  };

  float inverse_step_for(const Space& space) const;
  Errors encode(const Point& point, float* scratch, int8_t* code) const;

  const Frame frame_;
  float p_;
  Norm norm_;     // The norm that the kernel computes.
  float spread_;  // The metric's norm is at most this many times the kernel's.
  float slack_;   // The kernel's relative error.
  float inverse_step_;
  std::vector<Errors> errors_;
  float largest_rounding_ = 0;
};

}  // namespace nnk

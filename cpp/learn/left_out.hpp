// The error of a batch of rows when each is predicted from the others by kernel weights, and its
// gradient. The Auto estimators descend along that gradient to learn a table's metric.
#pragma once

#include <cstdint>
#include <optional>

#include "simd/kernels.hpp"

namespace nnk {

// The matrices are row-major. Rows that share a group are left out together.
struct LeftOutBatch {
  size_t count, width, outputs;
  const float *rows, *targets, *weights;
  const int64_t* groups;  // If this is null, each row is left out alone.
  float ridge;
};

struct LeftOutError {
  double error;     // The weighted sum of the squared errors.
  double by_ridge;  // Its derivative for the logarithm of the ridge.
};

// Writes the error's gradient for the rows. The kernel is exp(−distance) plus a constant. Returns
// nothing if rounding has left the kernel matrix indefinite.
std::optional<LeftOutError> left_out_gradient(const Kernels& kernels, const LeftOutBatch& batch,
                                              float* by_rows);

}  // namespace nnk

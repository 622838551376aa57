// Products of Eigen's matrices at the CPU's full vector width, which Eigen itself is not built for.
#pragma once

#include <Eigen/Core>

#include "common/parallel.hpp"
#include "simd/kernels.hpp"

namespace nnk {

// Computes A · B with the SIMD kernel. B is contiguous, and has a multiple of 64 columns.
struct Multiplier {
  using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  template <class Left>
  Floats operator()(const Left& a, const Eigen::Ref<const Floats>& b) const {
    Floats c(a.rows(), b.cols());
    const auto size = [](Eigen::Index value) { return static_cast<size_t>(value); };
    parallel_ranges(size(a.rows()), 48, threads, [&](size_t first, size_t last, size_t) {
      kernels.multiply({a.data() + first * size(a.rowStride()), size(a.rowStride()),
                        size(a.colStride()), b.data(), c.data() + first * size(c.cols()),
                        last - first, size(b.rows()), size(b.cols())});
    });
    return c;
  }

  const Kernels& kernels;
  size_t threads;
};

}  // namespace nnk

// The table of NNK kernels. An entry is a type, and not a row of function pointers, so that the
// GPU can run it and loops can inline it.
//
//   argument    from the squared distance between two rows and 1/σ in the same unit: the kernel's
//               logarithm if it has a bandwidth, and else the kernel itself
//   ratio       K at one distance from the query over K at a smaller one. It is taken in the
//               exponent, so a far query does not underflow.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "common/elementary.hpp"
#include "common/shared.hpp"

namespace nnk {

enum class Kernel { cosine, gaussian, laplacian, count };

// (1 + cos) / 2, on unit rows.
struct CosineKernel {
  static constexpr const char* kName = "cosine";
  static constexpr bool kHasBandwidth = false;
  NNK_SHARED static double argument(double square, double) { return 1 - square / 4; }
  NNK_SHARED static double ratio(double distance, double base, double) {
    return base < 2 ? std::max(0., 1 - distance / 2) / (1 - base / 2) : 0;
  }
};

// exp(−d² / 2σ²)
struct GaussianKernel {
  static constexpr const char* kName = "gaussian";
  static constexpr bool kHasBandwidth = true;
  NNK_SHARED static double argument(double square, double inverse) {
    return square * (-inverse * inverse / 2);
  }
  NNK_SHARED static double ratio(double distance, double base, double sigma) {
    if (distance == base) return 1;
    return elementary::exp((base - distance) / sigma * ((base + distance) / sigma) / 2);
  }
};

// exp(−d / σ)
struct LaplacianKernel {
  static constexpr const char* kName = "laplacian";
  static constexpr bool kHasBandwidth = true;
  NNK_SHARED static double argument(double square, double inverse) {
    return std::sqrt(square) * -inverse;
  }
  NNK_SHARED static double ratio(double distance, double base, double sigma) {
    return distance == base ? 1 : elementary::exp((base - distance) / sigma);
  }
};

// Returns body(the kernel's entry).
template <class Body>
NNK_SHARED auto with_kernel(Kernel kernel, Body body) {
  switch (kernel) {
    case Kernel::gaussian:
      return body(GaussianKernel{});
    case Kernel::laplacian:
      return body(LaplacianKernel{});
    case Kernel::cosine:
    case Kernel::count:
      break;
  }
  return body(CosineKernel{});
}

NNK_SHARED inline bool has_bandwidth(Kernel kernel) {
  return with_kernel(kernel, [](auto entry) { return decltype(entry)::kHasBandwidth; });
}

// Caps 1/σ, so that its square stays finite.
NNK_SHARED inline double capped(double inverse_sigma) {
  return inverse_sigma < 1e150 ? inverse_sigma : 1e150;
}

NNK_SHARED inline double kernel_argument(Kernel kernel, double square, double inverse_sigma) {
  const double inverse = capped(inverse_sigma);
  return with_kernel(kernel, [=](auto entry) { return entry.argument(square, inverse); });
}

// Writes each K(query, candidate) divided by the largest of them, and returns that largest value.
// The distances ascend, and σ is positive.
NNK_SHARED inline double scaled_similarities(Kernel kernel, double sigma,
                                             std::span<const double> distances, double* out) {
  return with_kernel(kernel, [&](auto entry) {
    for (const double distance : distances) *out++ = entry.ratio(distance, distances[0], sigma);
    return entry.ratio(distances[0], 0, sigma);
  });
}

}  // namespace nnk

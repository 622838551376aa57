// Short vectors whose dot product bounds that of the long ones from above.
//
// For an orthonormal basis P, x·q = Px·Pq + (the remainders' dot product) ≤ Px·Pq + ρ(x) ρ(q) by
// Cauchy–Schwarz, where ρ is at least the remainder's length. So the lifted vector (Px, ρ) does it.
// Any basis is valid; the leading principal components make the bound tight.
#pragma once

#include <optional>

#include "common/buffer.hpp"
#include "simd/kernels.hpp"

namespace nnk {

class Projection {
 public:
  static constexpr size_t kLargestSize = 128;

  // From `count` centred rows, `stride` floats apart, drawn from `population`. Returns nothing if
  // the sample says that screening the full codes is cheaper.
  static std::optional<Projection> learn(const Kernels& kernels, const float* sample, size_t count,
                                         size_t width, size_t stride, size_t population,
                                         size_t threads);

  // Lifts `count` vectors to `size()` values each, kLargestSize apart. `squares` bounds their
  // squared lengths from above.
  void lift(const float* vectors, size_t count, size_t stride, const float* squares,
            float* out) const;

  size_t size() const { return size_; }

  // A computed lifted vector is within error() · ‖x‖ of a valid one.
  float error() const { return error_; }

 private:
  Projection() = default;

  const Kernels* kernels_ = nullptr;
  size_t width_ = 0, size_ = 0;
  float error_ = 0;
  Buffer<float> basis_;  // width × round_up(size, 64)
};

}  // namespace nnk

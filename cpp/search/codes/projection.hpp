// Short vectors whose dot product bounds that of the long ones from above.
//
// For an orthonormal basis P, x·q = Px·Pq + (the remainders' dot product) ≤ Px·Pq + ρ(x) ρ(q) by
// Cauchy–Schwarz, where ρ is at least the remainder's length. So the lifted vector (Px, ρ) does it,
// and it is no shorter than x. Any basis is valid; the leading principal components make the bound
// tight. A lifted vector can be lifted again, to a shorter one that is cheaper to rule rows out by.
#pragma once

#include <vector>

#include "common/archive.hpp"
#include "simd/kernels.hpp"

namespace nnk {

// `count` vectors, `stride` floats apart. The stride is a multiple of 64.
struct Vectors {
  const float* data;
  size_t count, width, stride;
};

// How many columns of plain noise would make centred vectors as nearly orthogonal as these are.
// Takes Projection::kProbes of them.
double effective_width(const Kernels& kernels, const Vectors& vectors);

class Projection {
 public:
  // The sample's vectors that play the queries: the columns of one tile of `multiply`.
  static constexpr size_t kProbes = 64;

  // A lifted vector ends with ρ/2 four times over, so that ρ does not set its scale.
  static constexpr size_t kRemainderValues = 4;

  // How many of `population` rows with that effective width to learn from.
  static size_t sample_size(size_t population, double spread);

  // The chain of up to two projections, the wider first, that the sample says is cheapest to search
  // by. It is empty if screening the whole codes is cheaper. The sample is centred and shuffled.
  static std::vector<Projection> learn(const Kernels& kernels, const Vectors& sample,
                                       size_t population, double spread, size_t threads);

  Projection(const Kernels& kernels, Reader& reader)
      : kernels_(&kernels),
        size_(reader.value<size_t>()),
        error_(reader.value<float>()),
        basis_(reader.buffer<float>()) {}
  void save(Writer& writer) const {
    writer.value(size_);
    writer.value(error_);
    writer.array(basis_);
  }

  // Writes the lifted vectors to `out`. `squares` bounds the given ones' squared lengths from
  // above.
  Vectors lift(const Vectors& vectors, const float* squares, float* out) const;

  size_t size() const { return size_; }

  // A computed lifted vector is within error() · ‖x‖ of a valid one.
  float error() const { return error_; }

 private:
  // `basis` is width × round_up(size, 64), and `skew` bounds its ‖PᵀP − I‖.
  Projection(const Kernels& kernels, const float* basis, size_t width, size_t size, double skew);

  const Kernels* kernels_;
  size_t size_;
  float error_;
  Buffer<float> basis_;
};

}  // namespace nnk

// A projection makes short vectors whose dot product bounds that of the long ones from above.
//
// For an orthonormal basis P, x·q = Px·Pq + (the remainders' dot product) ≤ Px·Pq + ρ(x) ρ(q) by
// Cauchy–Schwarz, where the *remainder* is the part of a vector outside the basis and ρ is at least
// its length. So the *lifted* vectors (Px, ρ) have such a dot product, and a lifted vector's length
// is at least that of x. Any basis is valid, and the leading principal components make the bound
// tight. A lifted vector can be lifted again, to one with fewer values that rules rows out more
// cheaply.
#pragma once

#include <vector>

#include "common/archive.hpp"
#include "simd/kernels.hpp"

namespace nnk {

// A view of `count` vectors that lie `stride` floats apart. The stride is a multiple of 64.
struct Vectors {
  const float* data;
  size_t count, width, stride;
};

// Returns how many columns of plain noise would make centred vectors as nearly orthogonal as these
// are. It takes Projection::kTrialQueries vectors.
double effective_width(const Kernels& kernels, const Vectors& vectors);

class Projection {
 public:
  // This many of the sample's vectors play the part of queries. They fill the columns of one tile
  // of `multiply`.
  static constexpr size_t kTrialQueries = 64;

  // A lifted vector ends with four copies of ρ/2 in place of ρ, so that ρ does not set the scale of
  // its code.
  static constexpr size_t kRemainderValues = 4;

  // Returns how many of `population` rows to learn from, if their effective width is `spread`.
  static size_t sample_size(size_t population, double spread);

  // Returns the chain of up to two projections, the wider first, that the sample says is cheapest
  // to search by. The chain is empty if screening the whole codes is cheaper. The sample must be
  // centred and shuffled.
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

  // Writes the lifted vectors to `out`. `squares` holds an upper bound on the squared length of
  // each given vector.
  Vectors lift(const Vectors& vectors, const float* squares, float* out) const;

  size_t size() const { return size_; }

  // A computed lifted vector is within error() · ‖x‖ of a valid one.
  float error() const { return error_; }

 private:
  // `basis` is a matrix of width × round_up(size, 64) values, and `skew` is at least its ‖PᵀP − I‖.
  Projection(const Kernels& kernels, const float* basis, size_t width, size_t size, double skew);

  const Kernels* kernels_;
  size_t size_;
  float error_;
  Buffer<float> basis_;
};

}  // namespace nnk

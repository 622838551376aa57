// The 8-bit screen for the Euclidean norm.
#pragma once

#include "search/projection.hpp"
#include "search/quantized_screen.hpp"

namespace nnk {

// Without a projection, the strips hold the rows' full codes. With one, they hold the codes of the
// lifted rows, and the full codes lie row by row for the few rows that pass.
class DotScreen : public QuantizedScreen {
 public:
  DotScreen(const Space& space, Cluster cluster, double peak, size_t threads);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

 private:
  struct Encoded;

  // Returns the queries whose guessed limits proved too tight.
  std::vector<uint32_t> scan(Collector& collector, std::span<const uint32_t> queries, Slice slice,
                             bool may_guess) const;
  void to_vector(const Point& point, float* out) const;
  bool is_spiky(const Space& space) const;
  void learn_projection(const Space& space, size_t threads);
  void store(size_t slot, const Encoded& full, const Encoded& screened);
  template <class Load, class Take>
  void encode(size_t count, int limit, Load load, Take take) const;

  bool mixes_ = false;
  std::optional<Projection> projection_;
  float rounding_;  // The relative error of a float32 sum of squares, with room to spare.
  size_t words_;
  size_t row_stride_ = 0;
  Buffer<uint8_t> code_rows_;
};

}  // namespace nnk

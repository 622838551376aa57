// The 8-bit screen for the Euclidean and cosine distances, and through far queries for the inner
// product.
#pragma once

#include <memory>

#include "search/codes/dot_encoder.hpp"
#include "search/screens/quantized_screen.hpp"

namespace nnk {

// This screen scans the whole codes of all its rows, in no particular order.
class DotScreen : public QuantizedScreen {
 public:
  DotScreen(const Space& space, std::vector<Row> rows, DotEncoder encoder, size_t threads);
  DotScreen(const Space& space, Reader& reader)
      : QuantizedScreen(space.kernels, reader), encoder_(space, reader) {}
  void save(Writer& writer) const override;

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;
  const Frame* frame() const override { return &encoder_.frame(); }

 private:
  // Returns the queries whose guessed limits proved too tight.
  std::vector<uint32_t> scan(Collector& collector, std::span<const uint32_t> queries, Slice slice,
                             bool may_guess) const;

  DotEncoder encoder_;
};

// Returns a DotScreen, or a CellScreen if the rows have enough structure to pay for its cells.
std::unique_ptr<Screen> dot_screen_for(const Space& space, Cluster cluster, double peak,
                                       size_t threads);

}  // namespace nnk

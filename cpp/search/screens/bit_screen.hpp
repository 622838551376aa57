// The screen for the Hamming and Jaccard distances. It stores one bit a value, and compares rows by
// population count.
#pragma once

#include "search/screens/quantized_screen.hpp"

namespace nnk {

class BitScreen : public QuantizedScreen {
 public:
  BitScreen(const Space& space, std::vector<Row> rows, size_t threads);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

 private:
  // Returns the queries whose guessed limits proved too tight.
  std::vector<uint32_t> scan(Collector& collector, std::span<const uint32_t> queries, Slice slice,
                             bool may_guess) const;

  size_t width_, words_;
  // Whether the key is Jaccard's, which divides by the size of the union, or else Hamming's.
  bool over_union_;
  bool only_bits_;  // Whether every value is 0 or 1.
};

}  // namespace nnk

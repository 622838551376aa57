// Choosing the splits of one tree, from the slopes and curvatures of a loss at some rows.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "learn/trees.hpp"

namespace nnk {

struct Growth {
  size_t leaves;
  // Each tree merges a number's bins into about `cells` cells, at a random offset, and each leaf
  // tries about `thresholds` of their edges.
  size_t cells, thresholds;
  // The best of all the chosen column's bins replaces that edge if it gains this many times as
  // much.
  float sharper;
  // The share of the columns that a tree may use, and the share of those that a leaf tries.
  float tree_columns, split_columns;
  float ridge;  // This is added to each leaf's curvature, in the gain of a split.
  float least;  // The least curvature of a leaf.
};

// The sums, over some rows, of kSize − 1 slopes and then of the curvature that those share.
template <size_t kSize>
struct alignas(4 * kSize) Sums {
  float values[kSize];

  float curvature() const { return values[kSize - 1]; }

  Sums operator+(Sums other) const {
    for (size_t j = 0; j < kSize; ++j) other.values[j] += values[j];
    return other;
  }

  Sums operator-(Sums other) const {
    for (size_t j = 0; j < kSize; ++j) other.values[j] = values[j] - other.values[j];
    return other;
  }

  float squares() const {
    float total = 0;
    for (size_t j = 0; j + 1 < kSize; ++j) total += values[j] * values[j];
    return total;
  }
};

struct Split {
  uint8_t parent = 0;
  uint16_t column = 0;
  uint64_t test = 0;
  float gain = 0;
};

template <size_t kSize>
class Grower {
 public:
  Grower(const Bins& bins, const Growth& growth);
  ~Grower();

  // Returns the splits for a *bag* of rows, which ascend. The result does not depend on `threads`.
  std::vector<Split> grow(std::span<const uint32_t> rows, const Sums<kSize>* slopes, uint64_t seed,
                          size_t threads);

 private:
  class Work;
  std::unique_ptr<Work> work_;
};

}  // namespace nnk

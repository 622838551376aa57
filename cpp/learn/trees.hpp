// Oblivious trees, in which every node of a level makes the same test (Kohavi and Li, 1995). A
// row's leaf is then the bits of its tests, which a block of rows computes side by side.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace nnk {

constexpr size_t kDeepestTree = 8, kMostCategoryBins = 64;

// Columns by rows. A category's bins are below kMostCategoryBins.
struct Bins {
  const uint8_t* data;
  size_t columns, rows;
  const bool* categorical;

  const uint8_t* column(size_t c) const { return data + c * rows; }
};

// Each level has a column and a test: the lowest bin of a number that passes, or the set of a
// category's bins that pass, as bits. The first level gives a leaf's highest bit.
struct Trees {
  size_t count, depth, width;
  const int32_t* columns;
  const uint64_t* tests;
  const float* leaves;  // Trees by leaves by `width`.
};

// Appends one bit to each row's leaf.
void apply_test(const uint8_t* bins, size_t count, bool categorical, uint64_t test,
                uint8_t* leaves);

// Rows by `width`: the sum of each row's leaves.
void sum_trees(const Trees& trees, const Bins& bins, double* out, size_t threads);

// Rows by columns by `width`: each level's change in the mean leaf of the `usual` rows that have
// passed the same tests so far, credited to its column. With the usual rows' mean sum, these add
// up to the row's sum.
void credit_columns(const Trees& trees, const Bins& usual, const Bins& bins, double* out);

// The first `trained` rows are learned from, and the others say when to stop.
struct Boosting {
  Bins bins;
  size_t trained, width;
  const float *targets, *start;  // Rows by `width`.
  const float* weights;
  bool classifies;  // By a sigmoid if the width is 1, and otherwise by a softmax.
  size_t depth, most_trees, patience;
  float rate, column_share;
  uint64_t seed;
};

struct Grown {
  std::vector<int32_t> columns;
  std::vector<uint64_t> tests;
  std::vector<float> leaves;
};

// Gradient boosting with Newton steps (Friedman, 2001), up to the least loss on the held rows.
Grown boost(const Boosting& boosting);

}  // namespace nnk

// Oblivious trees, in which every node of a level makes the same test (Kohavi and Li, 1995). A
// row's leaf is then the bits of its tests, which a block of rows computes side by side.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace nnk {

constexpr size_t kDeepestTree = 8, kMostCategoryBins = 64;

// The bins are a matrix of columns × rows. A categorical column's bins are below kMostCategoryBins.
struct Bins {
  const uint8_t* data;
  size_t columns, rows;
  const bool* categorical;

  const uint8_t* column(size_t c) const { return data + c * rows; }
};

// Each level has a column and a test. For a number, the test is the lowest bin that passes. For a
// category, it has a bit for each bin that passes. The first level gives the highest bit of a
// leaf's number.
struct Trees {
  size_t count, depth, width;
  const int32_t* columns;
  const uint64_t* tests;
  const float* leaves;  // This holds trees × leaves × `width` values.
};

// Appends the outcome of one test to each row's leaf number, as its lowest bit.
void apply_test(const uint8_t* bins, size_t count, bool categorical, uint64_t test,
                uint8_t* leaves);

// Writes rows × `width` values, which are the sum of each row's leaves over the trees.
void sum_trees(const Trees& trees, const Bins& bins, double* out, size_t threads);

// Writes rows × columns × `width` values. At each level of a tree, the mean leaf of the `usual`
// rows that have passed the same tests as a row changes, and that change is credited to the level's
// column. A row's credits and the usual rows' mean sum add up to the row's own sum.
void credit_columns(const Trees& trees, const Bins& usual, const Bins& bins, double* out);

// The first `trained` rows are learned from, and the others say when to stop.
struct Boosting {
  Bins bins;
  size_t trained, width;
  const float *targets, *start;  // Each holds rows × `width` values.
  const float* weights;
  bool classifies;  // A classifier uses a sigmoid if the width is 1, and otherwise a softmax.
  size_t depth, most_trees, patience;
  float rate, column_share;
  uint64_t seed;
};

struct Grown {
  std::vector<int32_t> columns;
  std::vector<uint64_t> tests;
  std::vector<float> leaves;
};

// Runs gradient boosting with Newton steps (Friedman, 2001), and keeps the trees up to the least
// loss on the held-out rows.
Grown boost(const Boosting& boosting);

}  // namespace nnk

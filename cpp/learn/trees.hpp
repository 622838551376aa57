// Decision trees over binned columns. A tree is the list of its splits, in the order in which they
// were made (see Splits), and a vector of values for each of its leaves.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/kernels.hpp"

namespace nnk {

constexpr size_t kMostLeaves = 256, kMostCategoryBins = 64;

// The bins are a matrix of columns × rows. A categorical column's bins are below kMostCategoryBins.
struct Bins {
  const uint8_t* data;
  size_t columns, rows;
  const bool* categorical;

  const uint8_t* column(size_t c) const { return data + c * rows; }
};

// The trees' splits, and then their leaves, stand one tree after another. Tree t has `sizes[t]`
// splits, and one leaf more.
struct Trees {
  size_t count, width;
  const uint8_t* sizes;
  Splits splits;
  const float* leaves;  // This holds `width` values for each leaf.
};

inline bool passes(uint8_t bin, bool categorical, uint64_t test) {
  return categorical ? test >> (bin & 63) & 1 : bin >= static_cast<uint8_t>(test);
}

// Writes the leaves of the rows from `first` up to `last` in one tree.
void find_leaves(const Kernels& kernels, const Splits& tree, const Bins& bins, size_t first,
                 size_t last, uint8_t* leaves);

// Writes rows × `width` values, which are the sum of each row's leaves over the trees.
void sum_trees(const Kernels& kernels, const Trees& trees, const Bins& bins, double* out,
               size_t threads);

// Writes rows × columns × `width` values. At each split on a row's path, the mean leaf of the
// `usual` rows that have come the same way changes, and that change is credited to the split's
// column. A row's credits and the usual rows' mean sum add up to the row's own sum.
void credit_columns(const Kernels& kernels, const Trees& trees, const Bins& usual, const Bins& bins,
                    double* out);

}  // namespace nnk

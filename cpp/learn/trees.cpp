#include "learn/trees.hpp"

#include <array>
#include <cstring>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// Follows one row's path, calls visit(split, passed) at each split on it, and returns its leaf.
template <class Visit>
uint8_t follow(const Splits& tree, const Bins& bins, size_t row, Visit visit) {
  uint8_t leaf = 0;
  for (size_t s = 0; s < tree.count; ++s) {
    const void* next = std::memchr(tree.parents + s, leaf, tree.count - s);
    if (!next) break;
    s = static_cast<size_t>(static_cast<const uint8_t*>(next) - tree.parents);
    const size_t c = tree.columns[s];
    const bool passed = passes(bins.column(c)[row], bins.categorical[c], tree.tests[s]);
    visit(s, passed);
    leaf = passed ? static_cast<uint8_t>(s + 1) : leaf;
  }
  return leaf;
}

// Calls visit(splits, leaves) for each tree.
template <class Visit>
void for_each_tree(const Trees& trees, Visit visit) {
  const Splits& all = trees.splits;
  for (size_t t = 0, s = 0; t < trees.count; s += trees.sizes[t++]) {
    visit(Splits{trees.sizes[t], all.parents + s, all.columns + s, all.tests + s},
          trees.leaves + (s + t) * trees.width);
  }
}

}  // namespace

void find_leaves(const Kernels& kernels, const Splits& tree, const Bins& bins, size_t first,
                 size_t last, uint8_t* leaves) {
  size_t row = first;
  for (; row + kSplitRows <= last; row += kSplitRows)
    kernels.split_rows(tree, {bins.data + row, bins.rows, bins.categorical}, leaves + row - first);
  for (; row < last; ++row) leaves[row - first] = follow(tree, bins, row, [](size_t, bool) {});
}

void sum_trees(const Kernels& kernels, const Trees& trees, const Bins& bins, double* out,
               size_t threads) {
  constexpr size_t kFewestForKernel = 8;
  const size_t width = trees.width;
  parallel_ranges(bins.rows, kSplitRows, threads, [&](size_t first, size_t last, size_t) {
    // The block's bins are copied together, and padded so that the kernel can take them.
    const size_t count = last - first, rows = count < kFewestForKernel ? count : kSplitRows;
    std::vector<uint8_t> copied(bins.columns * rows);
    for (size_t c = 0; c < bins.columns; ++c)
      std::copy_n(bins.column(c) + first, count, &copied[c * rows]);
    const Bins block{copied.data(), bins.columns, rows, bins.categorical};
    std::array<uint8_t, kSplitRows> leaves;
    double* __restrict sums = out + first * width;
    std::fill_n(sums, count * width, 0.);
    for_each_tree(trees, [&](const Splits& tree, const float* __restrict values) {
      find_leaves(kernels, tree, block, 0, rows, leaves.data());
      if (width == 1) {
        for (size_t i = 0; i < count; ++i) sums[i] += values[leaves[i]];
        return;
      }
      for (size_t i = 0; i < count; ++i)
        for (size_t j = 0; j < width; ++j) sums[i * width + j] += values[leaves[i] * width + j];
    });
  });
}

void credit_columns(const Kernels& kernels, const Trees& trees, const Bins& usual, const Bins& bins,
                    double* out) {
  const size_t width = trees.width;
  std::fill_n(out, bins.rows * bins.columns * width, 0.);
  std::vector<uint8_t> leaves(usual.rows);
  std::vector<double> counts(kMostLeaves), means(kMostLeaves * width);
  // For each split, this holds how the mean changes for a row that fails, and for one that passes.
  std::vector<double> changes(2 * kMostLeaves * width);
  for_each_tree(trees, [&](const Splits& tree, const float* values) {
    checkpoint();
    find_leaves(kernels, tree, usual, 0, usual.rows, leaves.data());
    std::fill_n(counts.begin(), tree.count + 1, 0.);
    for (const uint8_t leaf : leaves) ++counts[leaf];
    std::copy_n(values, (tree.count + 1) * width, means.begin());
    // The splits are undone from the last, and each merges its two leaves into the parent.
    for (size_t s = tree.count; s-- > 0;) {
      const size_t parent = tree.parents[s];
      counts[parent] += counts[s + 1];
      const double share = counts[parent] > 0 ? counts[s + 1] / counts[parent] : 0.5;
      for (size_t j = 0; j < width; ++j) {
        const double gap = means[(s + 1) * width + j] - means[parent * width + j];
        changes[2 * s * width + j] = -share * gap;
        changes[(2 * s + 1) * width + j] = (1 - share) * gap;
        means[parent * width + j] += share * gap;
      }
    }
    for (size_t i = 0; i < bins.rows; ++i) {
      follow(tree, bins, i, [&](size_t s, bool passed) {
        double* credit = out + (i * bins.columns + tree.columns[s]) * width;
        for (size_t j = 0; j < width; ++j) credit[j] += changes[(2 * s + passed) * width + j];
      });
    }
  });
}

}  // namespace nnk

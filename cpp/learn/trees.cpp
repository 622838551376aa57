#include "learn/trees.hpp"

#include <array>

#include "common/parallel.hpp"

namespace nnk {
namespace {

constexpr size_t kRowsPerBlock = 256;

void find_leaves(const Trees& trees, size_t tree, const Bins& bins, size_t first, size_t count,
                 uint8_t* leaves) {
  std::fill_n(leaves, count, 0);
  for (size_t at = tree * trees.depth; at < (tree + 1) * trees.depth; ++at) {
    const auto column = static_cast<size_t>(trees.columns[at]);
    apply_test(bins.column(column) + first, count, bins.categorical[column], trees.tests[at],
               leaves);
  }
}

}  // namespace

void apply_test(const uint8_t* __restrict bins, size_t count, bool categorical, uint64_t test,
                uint8_t* __restrict leaves) {
  const auto lowest = static_cast<uint8_t>(test);
  if (!categorical) {
    for (size_t i = 0; i < count; ++i)
      leaves[i] = static_cast<uint8_t>(2 * leaves[i] + (bins[i] >= lowest));
  } else if ((test & (test - 1)) == 0 && test != 0) {  // One category: this loop is vectorised.
    const auto only = static_cast<uint8_t>(__builtin_ctzll(test));
    for (size_t i = 0; i < count; ++i)
      leaves[i] = static_cast<uint8_t>(2 * leaves[i] + (bins[i] == only));
  } else {
    for (size_t i = 0; i < count; ++i)
      leaves[i] = static_cast<uint8_t>(2 * leaves[i] + ((test >> (bins[i] & 63)) & 1));
  }
}

void sum_trees(const Trees& trees, const Bins& bins, double* out, size_t threads) {
  const size_t width = trees.width;
  parallel_ranges(bins.rows, kRowsPerBlock, threads, [&](size_t first, size_t last, size_t) {
    std::array<uint8_t, kRowsPerBlock> leaves;
    const size_t count = last - first;
    double* __restrict sums = out + first * width;
    std::fill_n(sums, count * width, 0.);
    for (size_t tree = 0; tree < trees.count; ++tree) {
      find_leaves(trees, tree, bins, first, count, leaves.data());
      const float* __restrict values = trees.leaves + (tree << trees.depth) * width;
      if (width == 1) {
        for (size_t i = 0; i < count; ++i) sums[i] += values[leaves[i]];
        continue;
      }
      for (size_t i = 0; i < count; ++i)
        for (size_t j = 0; j < width; ++j) sums[i * width + j] += values[leaves[i] * width + j];
    }
  });
}

void credit_columns(const Trees& trees, const Bins& usual, const Bins& bins, double* out) {
  const size_t width = trees.width, n_leaves = size_t{1} << trees.depth;
  std::fill_n(out, bins.rows * bins.columns * width, 0.);
  std::vector<uint8_t> leaves(std::max(usual.rows, bins.rows));
  // Node v has the children 2v and 2v + 1, and the root is 1.
  std::vector<double> counts(2 * n_leaves), means(2 * n_leaves * width);
  for (size_t tree = 0; tree < trees.count; ++tree) {
    checkpoint();
    find_leaves(trees, tree, usual, 0, usual.rows, leaves.data());
    std::fill(counts.begin(), counts.end(), 0.);
    for (size_t i = 0; i < usual.rows; ++i) ++counts[n_leaves + leaves[i]];
    std::copy_n(trees.leaves + tree * n_leaves * width, n_leaves * width, &means[n_leaves * width]);
    for (size_t node = n_leaves - 1; node > 0; --node) {
      counts[node] = counts[2 * node] + counts[2 * node + 1];
      const double share = counts[node] > 0 ? counts[2 * node + 1] / counts[node] : 0.5;
      for (size_t j = 0; j < width; ++j) {
        means[node * width + j] =
            (1 - share) * means[2 * node * width + j] + share * means[(2 * node + 1) * width + j];
      }
    }
    find_leaves(trees, tree, bins, 0, bins.rows, leaves.data());
    for (size_t i = 0; i < bins.rows; ++i) {
      size_t node = n_leaves + leaves[i];
      for (size_t level = trees.depth; level-- > 0; node /= 2) {
        const auto column = static_cast<size_t>(trees.columns[tree * trees.depth + level]);
        double* credit = out + (i * bins.columns + column) * width;
        for (size_t j = 0; j < width; ++j)
          credit[j] += means[node * width + j] - means[node / 2 * width + j];
      }
    }
  }
}

}  // namespace nnk

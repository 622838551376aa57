// The dot products among a few sparse rows, at the cost of their entries and their shared columns.
#pragma once

#include "common/buffer.hpp"
#include "common/rows.hpp"

namespace nnk {

class SparseProducts {
 public:
  // Adds to out[i · stride + j], for j ≤ i, the product of listed rows i and j, each times its
  // factor. A column that all of them use is first moved by its value in the first row: that keeps
  // the distances, and an offset such as a year's then cancels no bits.
  void add(const Rows& rows, std::span<const Row> listed, const double* factors, double* out,
           size_t stride);

 private:
  // A column that some listed row uses, and where its entries stand in `values_` and `owners_`.
  struct Column {
    int32_t number;
    uint32_t count, total, first;
    double origin;
  };

  std::vector<Column> table_;  // Open addressing, so that a huge width costs no memory.
  Buffer<Column*> columns_;    // For each entry of the listed rows in turn.
  Buffer<double> values_;
  Buffer<uint32_t> owners_;
};

}  // namespace nnk

// Computes the dot products among a few sparse rows. The cost depends on their entries and their
// shared columns, and not on their width.
#pragma once

#include "common/buffer.hpp"
#include "common/rows.hpp"

namespace nnk {

class SparseProducts {
 public:
  // Adds to out[i · stride + j], for j ≤ i, the product of listed rows i and j, each times its
  // factor. A column that all the rows use is first shifted by its value in the first row. That
  // keeps the distances, and a large common offset, such as that of a year, then cancels no bits.
  void add(const Rows& rows, std::span<const Row> listed, const double* factors, double* out,
           size_t stride);

 private:
  // A column that some listed row uses, and where its entries stand in `values_` and `owners_`.
  struct Column {
    int32_t number;
    uint32_t count, total, first;
    double origin;
  };

  // The table uses open addressing, so that a huge width costs no memory.
  std::vector<Column> table_;
  Buffer<Column*> columns_;  // This holds the column of each entry of the listed rows, in turn.
  Buffer<double> values_;
  Buffer<uint32_t> owners_;
};

}  // namespace nnk

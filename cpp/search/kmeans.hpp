// Groups rows into cells by k-means on their codes. No bound rests on the result, only time.
#pragma once

#include "search/dot_encoder.hpp"

namespace nnk {

// Each row's code, plus 128, and then its RowTerms.
struct CodeTable {
  const uint32_t* data;
  size_t count;
  const CodeFormat& format;

  const uint32_t* row(size_t number) const { return data + number * (format.words() + kTermWords); }
};

struct Grouping {
  std::vector<uint32_t> order;  // The table's rows, cell by cell.
  std::vector<uint32_t> ends;   // Where each cell ends in that order.
  std::vector<float> centres;   // round_up(size, kPadding) values each.
};

// Cells of about `cell_rows` rows, with near cells next to each other. The result does not depend
// on the threads.
Grouping group_rows(const Kernels& kernels, const CodeTable& table, size_t cell_rows,
                    size_t threads);

}  // namespace nnk

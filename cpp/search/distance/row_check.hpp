// The first pass over some rows, which finds out whether they can be measured at all.
#pragma once

#include <vector>

#include "search/distance/space.hpp"

namespace nnk {

// Squares of differences stay finite for values up to this magnitude.
constexpr double kLargestValue = 1e152;

// This is thrown for the first row that holds a NaN, an infinity or a value beyond kLargestValue.
struct BadRow {
  size_t row;
};

struct RowSummary {
  double peak = 0;  // The largest magnitude in any row.
  // The rows of zeros, in ascending order. They are listed only under a metric that scales rows to
  // unit length.
  std::vector<Row> zero_rows;
};

RowSummary check_rows(const Space& space, size_t first, size_t last, size_t threads);
RowSummary check_rows(const Space& space, std::span<const Row> listed, size_t threads);

}  // namespace nnk

// The first pass over rows: can they be used at all?
#pragma once

#include <vector>

#include "search/distance/space.hpp"

namespace nnk {

// Squares of differences stay finite up to here.
constexpr double kLargestValue = 1e152;

// Thrown for the first row that holds a NaN, an infinity or a value beyond kLargestValue.
struct BadRow {
  size_t row;
};

struct RowSummary {
  double peak = 0;             // The largest magnitude.
  std::vector<Row> zero_rows;  // Ascending; listed only where the metric has unit rows.
};

RowSummary check_rows(const Space& space, size_t first, size_t last, size_t threads);
RowSummary check_rows(const Space& space, std::span<const Row> listed, size_t threads);

}  // namespace nnk

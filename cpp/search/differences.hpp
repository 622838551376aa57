// A row's differences from a point, column by column, in the form that norms.hpp takes.
#pragma once

#include "search/space.hpp"

namespace nnk {

inline auto dense_differences(const Rows& rows, Row row, const double* point) {
  return [&rows, row, point](auto visit) {
    for (size_t j = 0; j < rows.width(); ++j) visit(j, rows.at(row, j) - (point ? point[j] : 0));
  };
}

inline auto sparse_differences(const Rows& rows, Row row, double divisor, const Point& point) {
  return
      [&point, divisor, values = rows.entries(row), columns = rows.entry_columns(row)](auto visit) {
        size_t i = 0, j = 0;
        while (i < columns.size() || j < point.columns.size()) {
          const int32_t left = i < columns.size() ? columns[i] : INT32_MAX;
          const int32_t right = j < point.columns.size() ? point.columns[j] : INT32_MAX;
          const double x = left <= right ? values[i++] / divisor : 0;
          const double q = right <= left ? point.values[j++] : 0;
          visit(static_cast<size_t>(std::min(left, right)), x - q);
        }
      };
}

}  // namespace nnk

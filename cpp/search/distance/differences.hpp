// These functions walk along a row and a point together, column by column, and give their
// differences in the form that norms.hpp takes.
#pragma once

#include "search/distance/space.hpp"

namespace nnk {

inline auto dense_differences(const Rows& rows, Row row, const double* point) {
  return [&rows, row, point](auto visit) {
    for (size_t j = 0; j < rows.width(); ++j) visit(j, rows.at(row, j) - (point ? point[j] : 0));
  };
}

// Calls visit(column, x, q) by ascending column, for each column where the row or the point has an
// entry.
template <class Visit>
void each_sparse_pair(const Rows& rows, Row row, const Point& point, Visit visit) {
  const auto values = rows.entries(row);
  const auto columns = rows.entry_columns(row);
  size_t i = 0, j = 0;
  while (i < columns.size() || j < point.columns.size()) {
    const int64_t left = i < columns.size() ? columns[i] : INT64_MAX;
    const int64_t right = j < point.columns.size() ? point.columns[j] : INT64_MAX;
    const double x = left <= right ? values[i++] : 0;
    const double q = right <= left ? point.values[j++] : 0;
    visit(static_cast<size_t>(std::min(left, right)), x, q);
  }
}

template <class Visit>
void each_pair(const Rows& rows, Row row, const Point& point, Visit visit) {
  if (rows.sparse()) return each_sparse_pair(rows, row, point, visit);
  for (size_t j = 0; j < rows.width(); ++j) visit(j, rows.at(row, j), point.values[j]);
}

inline auto sparse_differences(const Rows& rows, Row row, double divisor, const Point& point) {
  return [&rows, row, divisor, &point](auto visit) {
    each_sparse_pair(rows, row, point, [&](size_t column, double x, double q) {
      visit(column, (x == 0 ? x : x / divisor) - q);
    });
  };
}

}  // namespace nnk

// Presents a point as a list of columns and values, whether the rows are stored sparse or dense.
#pragma once

#include <vector>

#include "search/distance/space.hpp"

namespace nnk {

struct Entries {
  std::span<const int32_t> columns;
  const double* values;

  size_t size() const { return columns.size(); }
};

// Each result is valid until the reader's next call, and no longer than the point that it came
// from.
class EntryReader {
 public:
  explicit EntryReader(const Space& space) : space_(space) {}

  Entries of(const Point& point) {
    if (space_.rows.sparse()) return {point.columns, point.values.data()};
    columns_.clear();
    values_.clear();
    const double* values = point.values.data();
    for (size_t j = 0, width = space_.rows.width(); j < width; ++j) {
      if (values[j] == 0) continue;
      columns_.push_back(static_cast<int32_t>(j));
      values_.push_back(values[j]);
    }
    return {columns_, values_.data()};
  }

  Entries of_row(Row row) {
    space_.load(row, point_);
    return of(point_);
  }

 private:
  const Space& space_;
  Point point_;
  std::vector<int32_t> columns_;
  std::vector<double> values_;
};

}  // namespace nnk

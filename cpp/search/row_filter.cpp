#include "search/row_filter.hpp"

#include <cstring>

namespace nnk {

std::vector<Row> RowFilter::rows_in(size_t first, size_t last) const {
  std::vector<Row> rows;
  if (!among) rows.reserve(last - first);
  for (size_t row = first; row < last; ++row) {
    if (among) {
      const void* next = std::memchr(among + row, 1, last - row);
      if (!next) break;
      row = static_cast<size_t>(static_cast<const uint8_t*>(next) - among);
    }
    if (passes(static_cast<Row>(row))) rows.push_back(static_cast<Row>(row));
  }
  return rows;
}

}  // namespace nnk

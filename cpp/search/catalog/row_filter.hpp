// A filter says which of a segment's rows a search may find.
#pragma once

#include <cstring>

#include "search/catalog/tombstones.hpp"

namespace nnk {

struct RowFilter {
  const Tombstones* removed = nullptr;
  // If this is given, it holds 1 for each row that may be found and 0 for the others, and `removed`
  // is ignored.
  const uint8_t* among = nullptr;

  bool active() const { return removed || among; }
  bool passes(Row row) const { return among ? among[row] : !removed || !removed->has(row); }

  // Returns the rows below `count` that pass the filter.
  std::vector<Row> rows_of(size_t count) const {
    std::vector<Row> rows;
    if (!among) rows.reserve(count);
    for (size_t row = 0; row < count; ++row) {
      if (among) {
        const void* next = std::memchr(among + row, 1, count - row);
        if (!next) break;
        row = static_cast<size_t>(static_cast<const uint8_t*>(next) - among);
      }
      if (passes(static_cast<Row>(row))) rows.push_back(static_cast<Row>(row));
    }
    return rows;
  }
};

}  // namespace nnk

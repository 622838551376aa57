// What the screens did in one search on one thread, for tests of their bounds.
#pragma once

#include <vector>

#include "common/rows.hpp"

namespace nnk {

struct Trace {
  // A row that stayed on a shortlist until it was ranked. With no k and no radius, all do.
  struct Bounds {
    int64_t query, row;
    int64_t list;  // Keys can be compared within one list only.
    double lower, upper;
    double key;     // Of the row's exact distance: what a search that far would use as its limit.
    double offset;  // The list's KeyMap::offset, whose rounding `key` includes.
  };

  std::vector<Bounds> bounds;
  int64_t lists = 0;
  size_t listed = 0;    // Rows that a screen put on a shortlist.
  size_t measured = 0;  // Rows whose exact distance was computed.
};

}  // namespace nnk

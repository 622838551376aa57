// A trace records what the screens did in one search on one thread, so that tests can check their
// bounds.
#pragma once

#include <vector>

#include "common/rows.hpp"

namespace nnk {

struct Trace {
  // The bounds of a row that stayed on a shortlist until it was ranked. In a search with no k and
  // no radius, every row stays.
  struct Bounds {
    int64_t query, row;
    int64_t list;  // The row's shortlist. Keys can be compared within one list only.
    double lower, upper;
    // The key of the row's exact distance, which a search out to that distance would use as its
    // limit.
    double key;
    double offset;  // The list's KeyMap::offset. `key` includes the rounding of this offset.
  };

  std::vector<Bounds> bounds;
  int64_t lists = 0;
  size_t listed = 0;    // How many rows the screens put on a shortlist.
  size_t measured = 0;  // How many rows had their exact distance computed.
};

}  // namespace nnk

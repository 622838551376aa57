// Which of an index's rows a search may find.
#pragma once

#include <span>
#include <vector>

#include "common/rows.hpp"

namespace nnk {

struct RowFilter {
  // A row's stamp is 0, or the number of the removal that took it out; rows past the end have none.
  // Only the first `removals` count, so all the states of an index share one array, and a later
  // removal may write to it during a search: a stamp is only ever changed from 0 to a later number.
  std::span<const uint32_t> stamps;
  uint32_t removals = 0;
  const uint8_t* among = nullptr;  // If given, 1 for the rows that may be found and else 0.

  bool active() const { return removals || among; }

  bool passes(Row row) const {
    if (among && !among[row]) return false;
    return row >= stamps.size() || __atomic_load_n(&stamps[row], __ATOMIC_RELAXED) - 1 >= removals;
  }

  // The rows in [first, last) that pass.
  std::vector<Row> rows_in(size_t first, size_t last) const;
};

}  // namespace nnk

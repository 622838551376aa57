// The three ways to answer queries among some of a subindex's rows, and which is cheapest.
#pragma once

#include "search/subindex.hpp"

namespace nnk {

enum class FilterPlan {
  skip,     // Scan as usual, and pass over the unwanted rows.
  measure,  // Measure every wanted row exactly.
  rebuild,  // Build screens for the wanted rows.
};

// `mask` has a byte of 0 or 1 for each row of the index.
FilterPlan plan_filter(const SubIndex& subindex, const uint8_t* mask, size_t queries);

}  // namespace nnk

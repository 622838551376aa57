// There are three ways to answer queries among some of a segment's rows. This file estimates which
// is cheapest.
#pragma once

#include "search/segments/screens.hpp"

namespace nnk {

enum class FilterPlan {
  skip,     // Scan as usual, and pass over the unwanted rows.
  measure,  // Measure every wanted row exactly.
  rebuild,  // Build screens for the wanted rows.
};

// `whole` is the screens of all the segment's rows, or null if those are not built yet.
FilterPlan plan_filter(const Screens* whole, size_t rows, size_t wanted, size_t queries);

// Whether probing all of a segment's rows costs less than searching the `chosen` ones exactly.
bool pays_to_probe(const Screens& chosen, size_t rows);

}  // namespace nnk

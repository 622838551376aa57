// Every row's nearest among the others, with each pair of rows screened once instead of twice.
#pragma once

#include "search/query/results.hpp"
#include "search/screens/cell_screen.hpp"

namespace nnk {

// Whether a rough search and half a scan cost less than a whole scan.
bool pays_to_pair(const Space& space, const CellScreen& screen, size_t k);

// The screen holds every row of a segment. `table` holds, by place and in order, k other rows for
// each that is present. Any row of the segment that is nearer takes the place of one.
void complete_own_neighbors(const Space& space, const Stretch& stretch, const CellScreen& screen,
                            const NeighborTable& table, size_t threads);

}  // namespace nnk

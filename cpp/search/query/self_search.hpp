// Finds every row's nearest neighbours among the other rows, and screens each pair of rows once
// instead of twice.
#pragma once

#include "search/query/results.hpp"
#include "search/screens/cell_screen.hpp"

namespace nnk {

// Whether a rough search and half a scan cost less than a whole scan.
bool pays_to_pair(const Space& space, const CellScreen& screen, size_t k);

// Makes a rough result exact. The screen holds every row of a segment. For each of those rows that
// is present, `table` holds k other rows, by place and nearest first. Any row of the segment that
// is nearer replaces one of them.
void complete_own_neighbors(const Space& space, const Stretch& stretch, const CellScreen& screen,
                            const NeighborTable& table, size_t threads);

}  // namespace nnk

// Every row's nearest among the others, with each pair of rows screened once instead of twice.
#pragma once

#include "search/cell_screen.hpp"
#include "search/results.hpp"

namespace nnk {

// The effort of the search that gives `complete_own_neighbors` its start.
constexpr Effort kStartingEffort{1.f / 32, 0.45f};

// Whether that start and half a scan cost less than a search of this share of the cells.
bool pays_to_pair(const Space& space, const CellScreen& screen, size_t k, double cells);

// `table` holds, in order, k other rows for each row of the space, which are all the screen's.
// Makes them the nearest.
void complete_own_neighbors(const Space& space, const CellScreen& screen,
                            const NeighborTable& table, size_t threads);

}  // namespace nnk

// Groups rows into cells of one or two hundred, for a search that visits only the nearest cells.
#pragma once

#include "search/codes/kmeans.hpp"

namespace nnk {

// This runs `group_rows`, and then moves each row to the nearest of the cells around its own. That
// mends the borders which the first splits drew: on sentences and word vectors, a search then needs
// a fifth to a third fewer rows. A second such step would save 4% more.
Grouping small_cells(const Kernels& kernels, const CodeTable& table, size_t threads);

}  // namespace nnk

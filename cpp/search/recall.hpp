// How little of an index a batch of queries may visit and still find a given share of its
// neighbours. A sample of the batch is searched exactly, and shows what each of its neighbours
// would have taken.
#pragma once

#include <span>

namespace nnk {

// How many of a batch's queries to search exactly. 0 if the others would be too few to matter.
size_t recall_sample_size(size_t queries);

// The least effort that the sample vouches for. `efforts` holds, for each of its queries, the
// effort at which each of k neighbours is found.
double least_effort(std::span<const float> efforts, size_t k, double recall);

}  // namespace nnk

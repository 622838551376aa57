// Weighs the candidates for a row's links in the search graph.
#pragma once

#include "search/approximate/linking.hpp"

namespace nnk {

// This is a Linking::weigh. It solves NNK's problem under the Gaussian kernel, whose σ is the
// distance to the farthest candidate.
void weigh_links(const Kernels& kernels, const Neighborhood& around, double* weights);

}  // namespace nnk

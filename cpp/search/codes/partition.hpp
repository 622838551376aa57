// Splits rows into clusters that 8 bits can resolve.
//
// A code's error is a fixed share of the row's distance from the centre. Where neighbours are far
// closer than that (one huge column, tight far-apart clusters, a thin manifold), one screen rules
// nothing out. Smaller clusters, each with its own centre, make the codes finer, and most of them
// can then be skipped whole.
//
// Rows that are far from all others, as a fill value makes them, are set apart first. They are too
// few for a sample to find, and one of them is enough to spoil a centre or a scale.
#pragma once

#include <vector>

#include "search/distance/space.hpp"

namespace nnk {

struct Cluster {
  std::vector<Row> rows;
  std::vector<double> centre;  // Zero up to a multiple of kSumLanes.
  // The median, over a sample, of the distance to the nearest other row over that to the centre.
  // Isotropic noise in many dimensions gives √2.
  double nearness;
  double peak = 0;  // No value is much farther than this from the centre's.
};

// `peak` is the largest magnitude in any row.
std::vector<Cluster> partition(const Space& space, std::vector<Row> rows, double peak,
                               size_t threads);

}  // namespace nnk

// Splits rows into clusters that 8 bits can resolve.
//
// A code's error is a fixed share of the row's distance from the centre. Where neighbours are far
// closer together than that (as with one huge column, tight far-apart clusters or a thin manifold),
// a single screen rules nothing out. Smaller clusters, each with its own centre, make the codes
// finer, and a query can then skip most of the clusters whole.
//
// Rows that are far from all others, as a fill value makes them, are set apart first. They are too
// few for a sample to find, and one of them is enough to spoil a centre or a scale.
#pragma once

#include <vector>

#include "search/distance/space.hpp"

namespace nnk {

struct Cluster {
  std::vector<Row> rows;
  std::vector<double> centre;  // It is padded with zeros to a multiple of kSumLanes.
  // The *nearness* is the median, over a sample, of a row's distance to the nearest other row
  // divided by its distance to the centre. Isotropic noise in many dimensions gives √2.
  double nearness;
  double peak = 0;  // No value differs from the centre's by much more than this.
};

// `peak` is the largest magnitude in any row.
std::vector<Cluster> partition(const Space& space, std::vector<Row> rows, double peak,
                               size_t threads);

}  // namespace nnk

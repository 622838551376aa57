// Builds the links of a graph over a ProbeScreen's rows.
//
// A row's NNK neighbours surround it, so from any row one of them lies towards the query. A first
// graph links each row to the nearest rows of the cells around it. A walk on that graph then finds
// each row's candidates, which are weighed. A row's links are its heaviest candidates, then by
// turns the rows that chose it and its other candidates with any weight, and then its nearest.
#pragma once

#include "search/approximate/packed_codes.hpp"

namespace nnk {

constexpr size_t kMostCandidates = 64;

// The squared distances from a row to its candidates, which ascend and are above 0, and those among
// the candidates.
struct Neighborhood {
  size_t count;
  float to_row[kMostCandidates];
  float between[kMostCandidates][kMostCandidates];
};

// What a build of graphs needs from its caller.
struct Linking {
  // Writes each candidate's weight. The solver lies in a layer above the search (nnk/links.hpp).
  // Without it the build ends with the first graph, which is *rough*, but far quicker.
  void (*weigh)(const Kernels&, const Neighborhood&, double* weights);
  size_t threads;
  // This is told now and then, on the caller's thread, what share is done. It may throw.
  std::function<void(double)> report = [](double) {};
  // If this is not empty, it holds kLinks rows for each row of the segment: its links in an earlier
  // graph, with kNoRow for each that is lost.
  std::span<const Row> earlier = {};
};

// Returns kLinks slots for each slot. The result does not depend on the number of threads.
Buffer<uint32_t> link_rows(const Space& space, const ProbeScreen& cells, const PackedCodes& codes,
                           const Linking& linking);

}  // namespace nnk

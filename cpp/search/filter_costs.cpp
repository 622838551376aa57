// Costs are in units of one row measured exactly for one of many queries. They were timed on
// WordNet's 107,659 × 384 embeddings on two Zen 4 cores, where that unit is 29 ns. Near a crossing,
// either way will do.
#include "search/filter_costs.hpp"

#include <cmath>
#include <numeric>

namespace nnk {
namespace {

// A lone query also waits for the row to come from memory: 55 ns.
constexpr double kFetch = 0.9;
// Building takes 0.4 µs a row, or 1.4 to 2.4 µs where there are rows enough to learn cells from.
constexpr double kBuild = 14, kBuildWithCells = 60, kFewestForCells = 4096;
// Scanning a row takes 3.7, 3.2, 1.6 and 0.8 ns a query in calls of 1, 10, 100 and 1,000 queries.
constexpr double kScan = 1. / 8, kScanPower = 0.8;
// Fewer rows are scanned less well, since a limit is found no sooner.
constexpr double kSmallerScan = 1.3;
// Not timed: a walk meets a few leaves' worth of rows for each share of them that is wanted.
constexpr double kTreeWalk = 20;

// Of bytes that are 0 or 1. Short runs keep the sums in bytes, which is several times faster.
size_t count_ones(std::span<const uint8_t> bytes) {
  constexpr size_t kRun = 240;
  size_t count = 0;
  for (; bytes.size() >= kRun; bytes = bytes.subspan(kRun)) {
    count += std::accumulate(bytes.begin(), bytes.begin() + kRun, uint8_t{0});
  }
  return std::accumulate(bytes.begin(), bytes.end(), count);
}

}  // namespace

FilterPlan plan_filter(const SubIndex& subindex, const uint8_t* mask, size_t count) {
  const auto wanted =
      static_cast<double>(count_ones({mask + subindex.first, mask + subindex.last}));
  const auto queries = static_cast<double>(count), all = static_cast<double>(subindex.size);
  const auto measure = [&](double rows) { return rows * (queries + kFetch); };
  const auto search = [&](double rows) {
    return subindex.has_locality() ? queries * kTreeWalk * rows / (wanted + 1)
                                   : rows * kScan * std::pow(queries, kScanPower);
  };
  const bool learns = subindex.has_cells() && wanted >= kFewestForCells;
  const double rebuilding =
      wanted * (learns ? kBuildWithCells : kBuild) + kSmallerScan * search(wanted);
  if (subindex.screened && search(all) <= std::min(measure(wanted), rebuilding))
    return FilterPlan::skip;
  return rebuilding < measure(wanted) ? FilterPlan::rebuild : FilterPlan::measure;
}

}  // namespace nnk

// The unit of cost is the time to measure one row exactly for one of many queries. The costs were
// timed on WordNet's 107,659 × 384 embeddings on two Zen 4 cores, where that unit is 29 ns. They
// need not be precise, since either plan will do where two cost about the same.
#include "search/segments/filter_costs.hpp"

#include <cmath>

namespace nnk {
namespace {

// A lone query also waits for the row to come from memory, and takes 55 ns in all.
constexpr double kFetch = 0.9;
// Building screens takes 0.4 µs a row, or 1.4 to 2.4 µs where there are enough rows to learn cells
// from.
constexpr double kBuild = 14, kBuildWithCells = 60, kFewestForCells = 4096;
// Scanning a row takes 3.7, 3.2, 1.6 and 0.8 ns a query in calls of 1, 10, 100 and 1,000 queries.
constexpr double kScan = 1. / 8, kScanPower = 0.8;
// A scan of fewer rows costs this much more for each row, since it finds a limit no sooner.
constexpr double kSmallerScan = 1.3;
// This cost was not timed. A walk through a tree meets a few leaves' worth of rows, divided by the
// share of the rows that is wanted.
constexpr double kTreeWalk = 20;

// A probe among few wanted rows goes through many cells. It then costs about as much as measuring
// one in kProbeAsMeasuredOneIn of the segment's rows, or as scanning one in kProbeAsScannedOneIn of
// them in a batch.
constexpr size_t kProbeAsMeasuredOneIn = 64, kProbeAsScannedOneIn = 4;

}  // namespace

FilterPlan plan_filter(const Screens* whole, size_t n_rows, size_t n_wanted, size_t n_queries) {
  const auto wanted = static_cast<double>(n_wanted), all = static_cast<double>(n_rows);
  const auto queries = static_cast<double>(n_queries);
  const auto measure = [&](double rows) { return rows * (queries + kFetch); };
  const auto search = [&](double rows) {
    return whole && whole->has_locality() ? queries * kTreeWalk * rows / (wanted + 1)
                                          : rows * kScan * std::pow(queries, kScanPower);
  };
  const bool learns = whole && whole->largest().has_cells() && wanted >= kFewestForCells;
  const double rebuilding =
      wanted * (learns ? kBuildWithCells : kBuild) + kSmallerScan * search(wanted);
  if (search(all) <= std::min(measure(wanted), rebuilding)) return FilterPlan::skip;
  return rebuilding < measure(wanted) ? FilterPlan::rebuild : FilterPlan::measure;
}

bool pays_to_probe(const Screens& chosen, size_t rows) {
  return chosen.size * (chosen.screened ? kProbeAsScannedOneIn : kProbeAsMeasuredOneIn) > rows;
}

}  // namespace nnk

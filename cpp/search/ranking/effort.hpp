// What a request asks of a search with a recall below 1, and what that search reports back. The
// collector only carries these between the layers that use them (approximate/ and query/).
#pragma once

#include <array>
#include <compare>
#include <limits>
#include <vector>

#include "common/rows.hpp"

namespace nnk {

constexpr float kNoBudgetSuffices = std::numeric_limits<float>::infinity();

// How hard a query probes. The default values mean an exact search, and
// approximate/probe_screen.hpp explains the others.
struct Effort {
  bool probes() const { return deviations > 0; }

  float budget = 0;  // About how many cells a query visits.
  // How many standard deviations below its estimate a row's key is taken to reach.
  float deviations = 0;
  bool walks = false;  // Whether a query goes on from its first cells by a graph, if there is one.
  size_t free_cells = 0;  // A query visits so many of its nearest cells whatever the budget.
};

// A query's *traits* say how it lies among the largest screen's cells, and among the rows that its
// filter allows. They do not depend on the budget.
using Traits = std::array<float, 3>;

// Records what the ProbeScreens saw of one query.
struct Probing {
  struct Found {
    double distance;
    float budget;  // The least budget that reaches the row's cell.
    auto operator<=>(const Found&) const = default;
  };

  // In an audit, these are the query's true neighbours in the segment being probed, in ascending
  // order.
  std::vector<Row> sought;
  std::vector<Found> found;
  Traits traits{};
  bool has_traits = false;
  double scanned_bytes = 0;
};

}  // namespace nnk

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

// The default is the exact search. See probe_screen.hpp for what the others do.
struct Effort {
  bool probes() const { return deviations > 0; }

  float budget = 0;      // About how many cells a query visits.
  float deviations = 0;  // How far below its estimate a row's key is taken to reach.
};

// What the ProbeScreens saw of one query.
struct Probing {
  struct Found {
    double distance;
    float budget;  // The least that reaches the row's cell.
    auto operator<=>(const Found&) const = default;
  };

  std::vector<Row> sought;  // In an audit, the true neighbours in the segment at hand, ascending.
  std::vector<Found> found;
  // Two measures of how the query lies among the largest screen's cells, whatever the budget.
  std::array<float, 2> traits{};
  bool has_traits = false;
  double scanned_bytes = 0;
};

}  // namespace nnk

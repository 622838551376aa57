// Finds how little work queries may do and still find a given share of their neighbours.
//
// Some queries are *audited*: they are answered exactly, and then probed until the cells of all
// their true neighbours have been visited. That shows, for each neighbour, the least budget that
// finds it.
#pragma once

#include <array>
#include <bitset>
#include <span>

#include "search/ranking/effort.hpp"

namespace nnk {

// Recalls whose shares of missed rows are within a factor of two fall in one class, and get the
// same Effort::deviations.
int recall_class(double recall);
float deviations_for(double recall);

// At most this many of a query's k neighbours are examined, at evenly spread ranks. More would
// hardly sharpen the estimate of recall, which varies most from one query to the next.
constexpr size_t kMostExamined = 32;

// The summary of a Probing that is kept after its query has been answered.
struct Observation {
  std::span<const float> needs() const { return {budgets.data(), examined}; }

  // For each examined neighbour, this is the least budget that finds it.
  std::array<float, kMostExamined> budgets;
  size_t examined = 0;
  // This says which of them were found by probing another segment than the largest.
  std::bitset<kMostExamined> is_elsewhere;
  Traits traits{};
  double scanned_bytes = 0;
};

// A query's recall varies by about 0.1, so the mean of the fewest audits has a standard error of
// 0.006. With more audits, less budget is needed as a margin for safety.
constexpr size_t kFewestAudits = 288, kMostAudits = 1024;

// Returns the least budget that the audits show to reach the recall, or kNoBudgetSuffices.
float least_budget(std::span<const Observation> audits, double recall);

}  // namespace nnk

// How little work queries may do and still find a given share of their neighbours.
//
// Some are *audited*: they are answered exactly, and then probed until the cells of all their true
// neighbours have been visited. That shows, for each neighbour, the least budget that finds it.
#pragma once

#include <array>
#include <span>

#include "search/ranking/effort.hpp"

namespace nnk {

// Recalls whose shares of missed rows are within a factor of two get the same deviations.
int recall_class(double recall);
float deviations_for(double recall);

// Of a query's k neighbours, this many are examined, at evenly spread ranks. More would hardly
// sharpen the estimate, which varies most from one query to the next.
constexpr size_t kMostExamined = 32;

// What is kept of that.
struct Observation {
  std::span<const float> needs() const { return {budgets.data(), examined}; }

  std::array<float, kMostExamined> budgets;  // The least that finds each examined neighbour.
  size_t examined = 0;
  std::array<float, 2> traits{};
  double scanned_bytes = 0;
};

// A query's recall varies by about 0.1, so this many audits have a standard error of 0.006. More
// need less budget for safety.
constexpr size_t kFewestAudits = 288, kMostAudits = 1024;

// The least budget that the audits vouch for.
float least_budget(std::span<const Observation> audits, double recall);

}  // namespace nnk

#include "search/approximate/recall.hpp"

#include <cmath>

namespace nnk {
namespace {

// The true recall may fall short by the tolerance. It falls further short only when the audits'
// mean is this many standard errors too high, which happens about one time in 700.
constexpr double kTolerance = 0.01, kStandardErrors = 3;

}  // namespace

int recall_class(double recall) {
  return static_cast<int>(std::clamp(std::ceil(-std::log2(1 - recall)), 2., 12.));
}

// This gives 1.75 at a recall of 0.95, and 2.25 at 0.99. Fewer deviations lose rows that more cells
// must make up for, and more deviations measure rows in vain, but the time hardly moves within 0.3
// of these values.
float deviations_for(double recall) {
  return 0.5f + 0.25f * static_cast<float>(recall_class(recall));
}

float least_budget(std::span<const Observation> audits, double recall) {
  std::vector<std::pair<float, uint32_t>> needs;
  double queries = 0;
  for (uint32_t i = 0; i < audits.size(); ++i) {
    for (const float budget : audits[i].needs()) needs.emplace_back(budget, i);
    queries += audits[i].examined > 0;
  }
  std::ranges::sort(needs);
  std::vector<double> found(audits.size());  // Each query's recall at the budget so far.
  double sum = 0, squares = 0;
  for (const auto& [budget, query] : needs) {
    const double gain = 1 / static_cast<double>(audits[query].examined);
    squares += (2 * found[query] + gain) * gain;
    found[query] += gain;
    sum += gain;
    // The variance allows for one query that finds nothing, which a sample can easily miss.
    const double mean = sum / queries, variance = (squares + 1) / queries - mean * mean;
    const double surely = mean - kStandardErrors * std::sqrt(variance / queries);
    if (mean >= recall && surely >= recall - kTolerance) return budget;
  }
  return kNoBudgetSuffices;
}

}  // namespace nnk

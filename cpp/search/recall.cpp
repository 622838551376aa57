#include "search/recall.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace nnk {
namespace {

// The recall may fall this far short, and does so only when the sample's mean is this many standard
// errors too high: in about one batch of 700.
constexpr double kTolerance = 0.01, kStandardErrors = 3;

// A query's recall varies by about 0.1, so the smallest sample has a standard error of 0.006. A
// larger one needs less effort for safety, and is taken while it costs 3% of the exact search.
constexpr size_t kSmallestSample = 256, kLargestSample = 1024, kSampleOneIn = 32;

}  // namespace

size_t recall_sample_size(size_t queries) {
  if (2 * queries < 3 * kSmallestSample) return 0;
  return std::clamp(queries / kSampleOneIn, kSmallestSample, kLargestSample);
}

double least_effort(std::span<const float> efforts, size_t k, double recall) {
  std::vector<size_t> order(efforts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return efforts[i]; });
  std::vector<double> found(efforts.size() / k);
  const auto queries = static_cast<double>(found.size()), each = static_cast<double>(k);
  double sum = 0, squares = 0;  // Of `found`.
  for (size_t i = 0; i < order.size(); ++i) {
    double& own = found[order[i] / k];
    squares += 2 * own++ + 1;
    ++sum;
    if (i + 1 < order.size() && efforts[order[i + 1]] == efforts[order[i]]) continue;
    // The variance allows for one query that finds nothing, which a sample can easily miss.
    const double mean = sum / each / queries;
    const double variance = (squares / (each * each) + 1) / queries - mean * mean;
    const double surely = mean - kStandardErrors * std::sqrt(variance / queries);
    if (mean >= recall && surely >= recall - kTolerance) return efforts[order[i]];
  }
  return 1;
}

}  // namespace nnk

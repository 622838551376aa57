#include "search/recall.hpp"

#include <cmath>
#include <vector>

namespace nnk {
namespace {

// The recall may fall this far short, and does so only when the sample's mean is this many standard
// errors too high: in about one batch of 700.
constexpr double kTolerance = 0.01, kStandardErrors = 3;

// A query's recall varies by about 0.1, so the smallest sample has a standard error of 0.006. A
// larger one needs less effort for safety, and is taken while it costs 3% of the exact search.
constexpr size_t kSmallestSample = 256, kLargestSample = 1024, kSampleOneIn = 32;

// A lower overlap may lose this share of the neighbours that can be spared.
constexpr double kLostToOverlap = 0.2;

// Examining a sampled query encodes it up to six times, which takes about as long as scanning this
// many rows for each of its columns, and for 128 more.
constexpr size_t kRowsPerColumn = 100;

// The least share of the cells that reaches the recall under this overlap, or 1.
float least_cells(std::span<const Effort> needs, size_t examined, double recall, float overlap) {
  std::vector<size_t> order;
  for (size_t i = 0; i < needs.size(); ++i) {
    if (needs[i].overlap <= overlap) order.push_back(i);
  }
  std::ranges::sort(order, {}, [&](size_t i) { return needs[i].cells; });
  std::vector<double> found(needs.size() / examined);
  const auto queries = static_cast<double>(found.size()), each = static_cast<double>(examined);
  double sum = 0, squares = 0;  // Of `found`.
  for (const size_t i : order) {
    squares += 2 * found[i / examined]++ + 1;
    ++sum;
    // The variance allows for one query that finds nothing, which a sample can easily miss.
    const double mean = sum / each / queries;
    const double variance = (squares / (each * each) + 1) / queries - mean * mean;
    const double surely = mean - kStandardErrors * std::sqrt(variance / queries);
    if (mean >= recall && surely >= recall - kTolerance) return needs[i].cells;
  }
  return 1;
}

}  // namespace

size_t recall_sample_size(size_t queries, size_t rows, size_t width) {
  const size_t sample = std::clamp(queries / kSampleOneIn, kSmallestSample, kLargestSample);
  const bool pays = 2 * queries >= 3 * sample &&
                    (queries - sample) * rows >= sample * (width + 128) * kRowsPerColumn;
  return pays ? sample : 0;
}

Effort least_effort(std::span<const Effort> needs, size_t examined, double recall) {
  for (const float overlap : kOverlaps) {
    const auto lost =
        std::ranges::count_if(needs, [&](Effort need) { return need.overlap > overlap; });
    if (static_cast<double>(lost) >
        kLostToOverlap * (1 - recall) * static_cast<double>(needs.size()))
      continue;
    if (const float cells = least_cells(needs, examined, recall, overlap); cells < 1)
      return {cells, overlap};
  }
  return {least_cells(needs, examined, recall, 1), 1};
}

}  // namespace nnk

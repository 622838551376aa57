#include "search/codes/partition.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// A centre is the mean of a sample, and is off by 1/√sample of the spread, which is a sixth to a
// sixteenth. With such samples, each level of splitting reads only a twelfth of the rows.
constexpr size_t kSampleOneIn = 12, kSmallestSample = 32, kLargestSample = 256;
// A cluster is split if more than one tested row in this many has a neighbour that is too near. A
// single such row may be chance.
constexpr size_t kNearRowsOneIn = 6;
// Every query measures its distance to every centre, so clusters must stay few. A cluster is not
// split if it has no more than kRowsPerRoot · √rows rows, or no more than a few strips' worth.
constexpr size_t kRowsPerRoot = 3, kFewestToSplit = 256;
// This many take a few milliseconds, mostly in cache misses.
constexpr size_t kRowsPerCheckpoint = 65536;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The dot-product bound cannot separate squared distances below about 0.03 r², for rows at distance
// r from the centre. A cluster is split when its tested rows have neighbours within twice that
// squared distance, which is this share of r.
constexpr double kTooNear = 0.25;
constexpr size_t kTestedRows = 12;
constexpr size_t kMostLevels = 96;

// A row is *far* if it lies this many typical distances from a typical row. A nearer row moves the
// mean of a full sample by at most an eighth of a typical distance.
constexpr double kFar = 32;
// The typical distance is the one an eighth of the way up among this many random pairs. So it is a
// distance between ordinary rows as long as over a third of the rows are ordinary.
constexpr size_t kPairs = 64;
constexpr size_t kMostFarLevels = 16;

double value_at(const Space& space, Row row, size_t column) {
  return space.rows.at(row, column) / (space.metric.unit_rows ? space.length(row) : 1);
}

// Returns the middle of the widest empty interval that reaches into the central half of the values'
// range. A cut there runs between clusters, and not through one.
double cut_through(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  const double quarter = (values.back() - values.front()) / 4;
  double widest = 0, cut = values.front();
  for (size_t i = 1; i < values.size(); ++i) {
    const double interval = values[i] - values[i - 1];
    if (interval > widest && values[i] >= values.front() + quarter &&
        values[i - 1] <= values.back() - quarter) {
      widest = interval;
      cut = values[i - 1] + interval / 2;
    }
  }
  return cut;
}

// Sets the cluster's centre and nearness. If its codes would be too coarse, this splits it: it
// removes some of the rows, and returns those.
std::vector<Row> examine(const Space& space, Cluster& cluster, bool may_split) {
  const size_t width = space.rows.width();
  const auto sample = sample_of(cluster.rows, std::clamp<size_t>(cluster.rows.size() / kSampleOneIn,
                                                                 kSmallestSample, kLargestSample));
  cluster.centre.assign(round_up(width, kSumLanes), 0);
  cluster.nearness = kInfinity;
  std::vector<double> low(width, kInfinity), high(width, -kInfinity);
  Point point;
  for (const Row row : sample) {
    space.load(row, point);
    const double* values = point.values.data();
    for (size_t j = 0; j < width; ++j) {
      cluster.centre[j] += values[j];
      low[j] = std::min(low[j], values[j]);
      high[j] = std::max(high[j], values[j]);
    }
  }
  // The mean is clamped, since rounding must not move it off the value of a huge constant column.
  for (size_t j = 0; j < width; ++j) {
    cluster.centre[j] =
        std::clamp(cluster.centre[j] / static_cast<double>(sample.size()), low[j], high[j]);
  }
  if (!may_split) return {};

  const Space centre{space.kernels, {matrix_of(cluster.centre.data(), width, 0), 1}, Metric(2)};
  std::vector<double> distances(sample.size()), ratios;
  for (const Row row : sample_of(sample, kTestedRows)) {
    checkpoint();
    space.load(row, point);
    space.distances(point, sample, distances.data());
    double nearest = kInfinity, radius;
    for (const double distance : distances)
      nearest = distance ? std::min(nearest, distance) : nearest;
    const Row only = 0;
    centre.distances(point, {&only, 1}, &radius);
    ratios.push_back(space.metric.reach(nearest) / radius);
  }
  std::sort(ratios.begin(), ratios.end());
  cluster.nearness = ratios[ratios.size() / 2];
  if (ratios[ratios.size() / kNearRowsOneIn] > kTooNear) return {};

  size_t column = 0;
  for (size_t j = 0; j < width; ++j) {
    if (high[j] - low[j] > high[column] - low[column]) column = j;
  }
  std::vector<double> values;
  for (const Row row : sample) values.push_back(value_at(space, row, column));
  const double cut = cut_through(std::move(values));
  std::vector<Row> below(cluster.rows.size()), above(cluster.rows.size());
  size_t count = 0;
  for (size_t i = 0; i < cluster.rows.size(); ++i) {
    if (i % kRowsPerCheckpoint == 0) checkpoint();
    const Row row = below[count] = above[i - count] = cluster.rows[i];
    count += value_at(space, row, column) <= cut;
  }
  if (count == 0 || count == below.size()) return {};
  cluster.rows.assign(below.begin(), below.begin() + static_cast<ptrdiff_t>(count));
  return {above.begin(), above.end() - static_cast<ptrdiff_t>(count)};
}

// Removes the far rows from the cluster and returns them. It lowers the cluster's peak to suit the
// rows that remain.
std::vector<Row> split_far_rows(const Space& space, Cluster& cluster, size_t threads) {
  std::vector<Row>& rows = cluster.rows;
  std::vector<std::pair<double, Row>> pairs;
  Point point;
  for (size_t i = 0; i < std::min(kPairs, rows.size()); ++i) {
    const Row row = rows[scramble(2 * i + 1) % rows.size()];
    double distance;
    space.load(row, point);
    space.distances(point, {&rows[scramble(2 * i + 2) % rows.size()], 1}, &distance);
    if (distance > 0) pairs.emplace_back(space.metric.reach(distance), row);
  }
  if (pairs.empty()) return {};
  std::ranges::sort(pairs);
  const auto [typical, middle] = pairs[pairs.size() / 8];
  const double far = kFar * typical;
  const double longest = space.metric.unit_rows ? 1 : cluster.peak * std::sqrt(space.rows.width());
  if (2 * longest <= far) return {};

  std::vector<double> distances(rows.size());
  space.load(middle, point);
  parallel_ranges(rows.size(), space.rows.grain(), threads, [&](size_t first, size_t last, size_t) {
    space.distances(point, std::span(rows).subspan(first, last - first), &distances[first]);
  });
  std::vector<Row> outside;
  size_t count = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (space.metric.reach(distances[i]) > far) {
      outside.push_back(rows[i]);
    } else {
      rows[count++] = rows[i];
    }
  }
  rows.resize(count);
  cluster.peak = std::min(cluster.peak, far);
  return outside;
}

}  // namespace

std::vector<Cluster> partition(const Space& space, std::vector<Row> rows, double peak,
                               size_t threads) {
  const Space euclidean = space.with(space.metric.with_power(2));
  const size_t smallest =
      std::max<size_t>(kFewestToSplit, kRowsPerRoot * static_cast<size_t>(std::sqrt(rows.size())));
  std::vector<Cluster> done, open;
  while (!rows.empty()) {
    open.push_back({std::exchange(rows, {}), {}, 0, peak});
    if (open.size() <= kMostFarLevels && open.back().rows.size() > smallest)
      rows = split_far_rows(euclidean, open.back(), threads);
  }
  for (size_t level = 0; !open.empty(); ++level) {
    std::vector<std::vector<Row>> split_off(open.size());
    parallel_for(open.size(), threads, [&](size_t i, size_t) {
      split_off[i] =
          examine(euclidean, open[i], open[i].rows.size() > smallest && level < kMostLevels);
    });
    std::vector<Cluster> next;
    for (size_t i = 0; i < open.size(); ++i) {
      const double own_peak = open[i].peak;
      (split_off[i].empty() ? done : next).push_back(std::move(open[i]));
      if (!split_off[i].empty()) next.push_back({std::move(split_off[i]), {}, 0, own_peak});
    }
    open = std::move(next);
  }
  return done;
}

}  // namespace nnk

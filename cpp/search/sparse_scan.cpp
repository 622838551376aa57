// Short rows mostly share no column with a query. If they are of unit length they are then all
// equally far from it, and only the rounding of the exact sums orders them. So this computes those
// very sums, bit for bit, but for several rows at once and with no branch on their columns.
//
// An exact sum adds its terms to kSumLanes partial sums, by ascending column. Within one of them,
// the query's columns cut a row's entries into runs. Each run is added by going through all the
// entries and adding 0 for those outside it, which changes no bit.
#include "search/sparse_scan.hpp"

#include <array>

#include "common/parallel.hpp"
#include "search/norms.hpp"

namespace nnk {
namespace {

typedef double Pair __attribute__((vector_size(16)));
constexpr size_t kPairs = 4, kStripRows = 2 * kPairs;  // Enough sums to hide an addition's latency.
constexpr size_t kBlockRows = 32 * kStripRows;         // Short rows then stay in cache.
constexpr double kNoColumn = std::numeric_limits<double>::infinity();

using Values = std::array<Pair, kPairs>;  // One for each row of a strip.

double term_of(const Metric& metric, double difference) {
  return metric.norm == Norm::l2 ? difference * difference : std::abs(difference);
}

// A query's entries, by the partial sum that they belong to.
struct Query {
  struct Entry {
    double column, value;
  };
  std::array<std::vector<Entry>, kSumLanes> lanes;
};

// Consecutive rows, with their entries side by side.
class Strip {
 public:
  void load(const Space& space, std::span<const Row> rows, Point& point) {
    for (auto& lane : lanes_) lane.clear();
    totals_ = {};
    for (size_t r = 0; r < rows.size(); ++r) {
      space.load(rows[r], point);
      size_t depths[kSumLanes] = {};
      for (size_t i = 0; i < point.columns.size(); ++i) {
        const size_t lane = point.columns[i] % kSumLanes;
        if (depths[lane] == lanes_[lane].size()) {
          lanes_[lane].emplace_back().columns.fill(Pair{kNoColumn, kNoColumn});
        }
        Layer& layer = lanes_[lane][depths[lane]++];
        const double term = term_of(space.metric, point.values[i]);
        layer.columns[r / 2][r % 2] = point.columns[i];
        layer.values[r / 2][r % 2] = point.values[i];
        layer.terms[r / 2][r % 2] = term;
        totals_[lane][r / 2][r % 2] += term;
      }
    }
  }

  Values sums(const Metric& metric, const Query& query) const {
    std::array<Values, kSumLanes> s;
    for (size_t lane = 0; lane < kSumLanes; ++lane) {
      s[lane] = query.lanes[lane].empty() ? totals_[lane] : partial_sums(metric, lane, query);
    }
    Values out;
    for (size_t p = 0; p < kPairs; ++p) {
      out[p] =
          ((s[0][p] + s[4][p]) + (s[2][p] + s[6][p])) + ((s[1][p] + s[5][p]) + (s[3][p] + s[7][p]));
    }
    return out;
  }

 private:
  struct Layer {
    Values columns, values, terms;
  };

  Values partial_sums(const Metric& metric, size_t lane, const Query& query) const {
    Values sums{};
    double previous = -1;
    for (const auto& [column, value] : query.lanes[lane]) {
      Values shared{};
      for (const Layer& layer : lanes_[lane]) {
        for (size_t p = 0; p < kPairs; ++p) {
          const Pair before = layer.columns[p] < column ? layer.terms[p] : Pair{};
          sums[p] += layer.columns[p] > previous ? before : Pair{};
          shared[p] += layer.columns[p] == column ? layer.values[p] : Pair{};
        }
      }
      for (size_t p = 0; p < kPairs; ++p) {
        const Pair gap = shared[p] - value;
        sums[p] += metric.norm == Norm::l2 ? gap * gap : gap < 0 ? -gap : gap;
      }
      previous = column;
    }
    for (const Layer& layer : lanes_[lane]) {
      for (size_t p = 0; p < kPairs; ++p) {
        sums[p] += layer.columns[p] > previous ? layer.terms[p] : Pair{};
      }
    }
    return sums;
  }

  std::array<std::vector<Layer>, kSumLanes> lanes_;
  std::array<Values, kSumLanes> totals_;  // The partial sums against a query with no entry.
};

}  // namespace

bool can_scan_sparse(const Metric& metric) {
  return (metric.kind == MetricKind::minkowski || metric.kind == MetricKind::cosine) &&
         (metric.norm == Norm::l1 || metric.norm == Norm::l2);
}

void scan_sparse(Collector& collector, std::span<const uint32_t> queries,
                 std::span<const Row> rows) {
  if (queries.empty()) return;
  const Metric metric = collector.space.metric;
  std::vector<Query> asked(queries.size());
  for (size_t i = 0; i < queries.size(); ++i) {
    const Point& point = collector.point(queries[i]);
    for (size_t j = 0; j < point.columns.size(); ++j) {
      asked[i].lanes[point.columns[j] % kSumLanes].push_back(
          {1. * point.columns[j], point.values[j]});
    }
  }

  std::vector<Strip> strips(kBlockRows / kStripRows);
  std::vector<Row> entering;
  Point point;
  for (size_t first = 0; first < rows.size(); first += kBlockRows) {
    const auto block = rows.subspan(first, std::min(kBlockRows, rows.size() - first));
    for (size_t r = 0; r < block.size(); r += kStripRows) {
      strips[r / kStripRows].load(collector.space,
                                  block.subspan(r, std::min(kStripRows, block.size() - r)), point);
    }
    for (size_t i = 0; i < queries.size(); ++i) {
      if (i % 16 == 0) checkpoint();
      const Nearest& nearest = collector.nearest(queries[i]);
      entering.clear();
      for (size_t r = 0; r < block.size(); r += kStripRows) {
        const Values sums = strips[r / kStripRows].sums(metric, asked[i]);
        for (size_t j = 0; j < std::min(kStripRows, block.size() - r); ++j) {
          // A row's copies come after it, so they cannot enter if it cannot.
          const double sum = sums[j / 2][j % 2];
          const Neighbor found{metric.unit_rows ? sum / 2 : root(metric, sum), block[r + j]};
          if ((nearest.accepts(found) || !is_safe(sum)) && collector.wants(queries[i], found.row))
            entering.push_back(found.row);
        }
      }
      collector.offer(queries[i], entering);
    }
  }
}

}  // namespace nnk

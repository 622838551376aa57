// Sparse rows with few entries mostly share no column with a query. If they are of unit length they
// are then all equally far from it, and only the rounding of the exact sums puts them in order. So
// this file computes those very sums, bit for bit, but for many rows at once and with no branch on
// their columns.
//
// An exact sum adds its terms to kSumLanes partial sums, by ascending column. Within one partial
// sum, the query's columns cut a row's entries into runs. Each run is added by going through all
// the entries and adding 0 for those outside it, which changes no bit.
#include "search/screens/sparse_scan.hpp"

#include <array>
#include <utility>

#include "common/parallel.hpp"
#include "search/distance/entries.hpp"
#include "search/distance/norms.hpp"

namespace nnk {
namespace {

typedef double Pair __attribute__((vector_size(16)));

// The sums of a block of this many rows stay in the first-level cache.
constexpr size_t kBlockRows = 256;

struct Entry {
  double column, value;
};
using List = std::vector<Entry>;
using Sums = std::array<double, kBlockRows>;

template <class T>
T term_of(const Metric& metric, T difference) {
  return metric.norm == Norm::l2 ? difference * difference
         : difference < 0        ? -difference
                                 : difference;
}

// A lane holds those entries of a block of rows that belong to one partial sum. Its layer t holds
// the t-th entry of each row that has one, two rows to a vector. The rows with the most entries
// come first, so no layer is longer than the one before.
class Lane {
 public:
  // The caller puts each row's entries here, and `arrange` moves them into the layers.
  std::array<List, kBlockRows> entries;

  void arrange(const Metric& metric) {
    rows_.clear();
    for (uint32_t row = 0; row < kBlockRows; ++row) {
      totals_[row] = 0;
      for (const Entry& entry : entries[row]) totals_[row] += term_of(metric, entry.value);
      if (!entries[row].empty()) rows_.push_back(row);
    }
    std::ranges::sort(rows_, std::greater{}, [&](uint32_t row) { return entries[row].size(); });
    cells_.clear();
    layer_sizes_.clear();
    for (size_t depth = 0; !rows_.empty() && depth < entries[rows_[0]].size(); ++depth) {
      size_t i = 0;
      for (; i < rows_.size() && depth < entries[rows_[i]].size(); ++i) {
        if (i % 2 == 0) cells_.emplace_back().columns = Pair{-1, -1};
        const Entry& entry = entries[rows_[i]][depth];
        cells_.back().columns[i % 2] = entry.column;
        cells_.back().values[i % 2] = entry.value;
        cells_.back().terms[i % 2] = term_of(metric, entry.value);
      }
      layer_sizes_.push_back(ceil_div(i, 2));
    }
    for (const uint32_t row : rows_) entries[row].clear();
  }

  // Returns each row's partial sum against the query's entries. The result is valid until the next
  // call.
  const Sums& sums(const Metric metric, const List& query) {
    if (query.empty()) return totals_;
    const size_t pairs = ceil_div(rows_.size(), 2);
    Pair sums[kBlockRows / 2], shared[kBlockRows / 2];
    for (size_t i = 0; i < pairs; ++i) sums[i] = shared[i] = Pair{};
    double previous = -1, alone = 0;
    for (const Entry& entry : query) {
      const double column = entry.column, value = entry.value;
      each_cell([&](size_t i, const Cell& cell) {
        const Pair before = cell.columns < column ? cell.terms : Pair{};
        sums[i] += cell.columns > previous ? before : Pair{};
        shared[i] += cell.columns == column ? cell.values : Pair{};
      });
      for (size_t i = 0; i < pairs; ++i) {
        sums[i] += term_of(metric, std::exchange(shared[i], Pair{}) - value);
      }
      alone += term_of(metric, value);
      previous = column;
    }
    each_cell([&](size_t i, const Cell& cell) {
      sums[i] += cell.columns > previous ? cell.terms : Pair{};
    });
    out_.fill(alone);
    for (size_t i = 0; i < rows_.size(); ++i) out_[rows_[i]] = sums[i / 2][i % 2];
    return out_;
  }

 private:
  struct Cell {
    Pair columns, values, terms;
  };

  template <class Visit>
  void each_cell(Visit visit) const {
    const Cell* cell = cells_.data();
    for (const size_t size : layer_sizes_) {
      for (size_t i = 0; i < size; ++i) visit(i, *cell++);
    }
  }

  std::vector<uint32_t> rows_;
  std::vector<Cell> cells_;
  std::vector<size_t> layer_sizes_;
  // `totals_` holds the partial sums against a query that has no entry in this lane.
  Sums totals_, out_;
};

// Returns a cutoff on the sums. A row from `lowest` on whose sum is larger, and safe (see
// `is_safe`), cannot enter the result, and neither can a copy of it.
double largest_entering_sum(const Metric& metric, const Nearest& nearest, Row lowest) {
  const double threshold = nearest.threshold();
  const bool rooted = !metric.unit_rows && metric.norm == Norm::l2;
  double sum = (rooted ? threshold * threshold : metric.unit_rows ? 2 * threshold : threshold);
  sum *= 1 + 0x1p-50;  // This is past every sum whose root rounds to the threshold.
  while (is_safe(sum) &&
         !nearest.accepts({metric.unit_rows ? sum / 2 : root(metric, sum), lowest})) {
    sum = std::nextafter(sum, 0.);
  }
  return sum;
}

}  // namespace

bool can_scan_sparse(const Metric& metric) {
  return (metric.kind == MetricKind::minkowski || metric.kind == MetricKind::cosine) &&
         (metric.norm == Norm::l1 || metric.norm == Norm::l2);
}

void scan_sparse(Collector& collector, std::span<const uint32_t> queries,
                 std::span<const Row> rows) {
  if (queries.empty()) return;
  const Metric metric = collector.space.metric;
  std::vector<std::array<List, kSumLanes>> asked(queries.size());
  EntryReader reader(collector.space);
  const auto deal = [](const Entries& point, auto lane_for) {
    for (size_t j = 0; j < point.columns.size(); ++j) {
      lane_for(point.columns[j] % kSumLanes).push_back({1. * point.columns[j], point.values[j]});
    }
  };
  for (size_t i = 0; i < queries.size(); ++i) {
    deal(reader.of(collector.point(queries[i])),
         [&](size_t lane) -> List& { return asked[i][lane]; });
  }

  std::vector<Lane> lanes(kSumLanes);
  std::vector<Row> entering;
  for (size_t first = 0; first < rows.size(); first += kBlockRows) {
    const auto block = rows.subspan(first, std::min(kBlockRows, rows.size() - first));
    for (size_t r = 0; r < block.size(); ++r) {
      deal(reader.of_row(block[r]), [&](size_t lane) -> List& { return lanes[lane].entries[r]; });
    }
    for (Lane& lane : lanes) lane.arrange(metric);
    const Row lowest = std::ranges::min(block);

    for (size_t i = 0; i < queries.size(); ++i) {
      if (i % 16 == 0) checkpoint();
      const double* s[kSumLanes];
      for (size_t j = 0; j < kSumLanes; ++j) s[j] = lanes[j].sums(metric, asked[i][j]).data();
      Sums sums;
      for (size_t r = 0; r < kBlockRows; ++r) {
        const double partial[] = {s[0][r], s[1][r], s[2][r], s[3][r],
                                  s[4][r], s[5][r], s[6][r], s[7][r]};
        sums[r] = sum_lanes(partial);
      }
      const double cutoff = largest_entering_sum(metric, collector.nearest(queries[i]), lowest);
      entering.clear();
      for (size_t r = 0; r < block.size(); ++r) {
        if (!(sums[r] > cutoff && is_safe(sums[r])) && collector.wants(queries[i], block[r]))
          entering.push_back(block[r]);
      }
      collector.offer(queries[i], entering);
    }
  }
}

}  // namespace nnk

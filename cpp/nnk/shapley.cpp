// Sort the rows by their distance from one query. Let m(p) be 1 if the row in place p = 1, 2, … has
// the query's label, and let w(p) = 1 / max(k, p). Jia's recursion then unrolls to
//
//     value(p) = m(p) w(p) − Σ m(j) (w(j − 1) − w(j)), over j > p.
//
// A row earns its own vote, less the votes of the farther rows that it pushes out of the k places.
//
// When tied rows share their places, a subset's worth is its mean worth over all the orders of
// those rows. Shapley values are linear in the worth, so they are the mean of the formula over
// those orders. Suppose that t rows tie for places a to b, and that their m add up to M. Each of
// them is equally likely to stand in each place, and the others are equally likely to stand behind
// it. So with w̄ for the mean of w over those places, a row among them gets
//
//     m w̄ − (M − m) / (t − 1) · (w̄ − w(b)) − behind,
//
// and they add (M / t) (w(a − 1) − w(b)) to `behind` for all the nearer rows.
#include "nnk/shapley.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "common/parallel.hpp"

namespace nnk {
namespace {

// Every distance is needed, so no screen can help. A thread measures a tile of rows from a block of
// queries while the tile is in its cache, and holds all the distances of that block.
constexpr size_t kMostQueries = 16, kMostDistances = size_t{1} << 23, kTileValues = 4096;

struct Keyed {
  uint32_t key;
  Row row;
};

// Returns an integer that never falls as the distance rises. Near distances may share one.
uint32_t key_of(double distance) {
  constexpr double kLargestFloat = 0x1p127;
  const float rounded = static_cast<float>(std::clamp(distance, -kLargestFloat, kLargestFloat));
  const auto bits = std::bit_cast<uint32_t>(rounded + 0.f);  // Adding zero turns −0 into +0.
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

// One thread's buffers, and its sums over the queries that it has taken.
class Valuer {
 public:
  // The sums are integers, in units of 1 / `scale`, so the order of the additions changes nothing.
  Valuer(size_t n_rows, const Labelling& labels, std::span<const double> w, double scale)
      : labels_(labels), w_(w), scale_(scale), sorted_(n_rows), spare_(n_rows), sums_(n_rows) {}

  void add_queries(const Space& space, const Rows& queries, size_t first, size_t last) {
    const size_t n_rows = space.rows.count, count = last - first;
    double* distances = distances_.reserve(count * n_rows);
    for (size_t i = 0; i < count; ++i) {
      space.with(queries).load(static_cast<Row>(first + i), points_[i]);
    }
    const size_t grain = space.rows.grain();
    std::vector<Row> tile(round_up(1 + grain * kTileValues / kValuesPerTask, 4));
    for (size_t start = 0; start < n_rows; start += tile.size()) {
      checkpoint();
      std::iota(tile.begin(), tile.end(), static_cast<Row>(start));
      const std::span listed(tile.data(), std::min(tile.size(), n_rows - start));
      for (size_t i = 0; i < count; ++i) {
        space.distances(points_[i], listed, distances + i * n_rows + start);
      }
    }
    for (size_t i = 0; i < count; ++i) {
      checkpoint();
      sort_rows(distances + i * n_rows);
      add_values(distances + i * n_rows, labels_.of_queries + (first + i) * labels_.outputs);
    }
  }

  int64_t sum(size_t row) const { return sums_[row]; }

 private:
  // A radix sort orders the rows by key, and then the few that share a key are compared exactly.
  void sort_rows(const double* distances) {
    constexpr size_t kPasses = 3, kBits = 11, kMask = (1 << kBits) - 1;
    std::array<std::array<uint32_t, kMask + 1>, kPasses> places{};
    for (Row row = 0; row < sorted_.size(); ++row) {
      const uint32_t key = key_of(distances[row]);
      sorted_[row] = {key, row};
      for (size_t pass = 0; pass < kPasses; ++pass) ++places[pass][key >> pass * kBits & kMask];
    }
    for (size_t pass = 0; pass < kPasses; ++pass) {
      auto& next = places[pass];
      std::exclusive_scan(next.begin(), next.end(), next.begin(), 0u);
      for (const Keyed keyed : sorted_) spare_[next[keyed.key >> pass * kBits & kMask]++] = keyed;
      sorted_.swap(spare_);
    }
    const auto nearer = [=](Keyed a, Keyed b) { return distances[a.row] < distances[b.row]; };
    for (auto first = sorted_.begin(), last = first; first != sorted_.end(); first = last) {
      while (++last != sorted_.end() && last->key == first->key) {
      }
      if (!std::is_sorted(first, last, nearer)) std::sort(first, last, nearer);
    }
  }

  // Walks from the farthest rows to the nearest, taking each set of tied rows at once.
  void add_values(const double* distances, const int64_t* wanted) {
    const auto matches = [&](Keyed keyed) {
      const int64_t* own = labels_.of_rows + keyed.row * labels_.outputs;
      int count = own[0] == wanted[0];
      for (size_t output = 1; output < labels_.outputs; ++output) {
        count += own[output] == wanted[output];
      }
      return static_cast<double>(count);
    };
    const auto add = [&](Keyed keyed, double value) {
      sums_[keyed.row] += static_cast<int64_t>(value * scale_);
    };
    double behind = 0;
    for (size_t b = sorted_.size(), a; b > 0; b = a - 1) {
      const Keyed farthest = sorted_[b - 1];
      for (a = b; a > 1 && sorted_[a - 2].key == farthest.key &&
                  distances[sorted_[a - 2].row] == distances[farthest.row];) {
        --a;
      }
      if (a == b) {
        const double m = matches(farthest);
        add(farthest, m * w_[b] - behind);
        behind += m * (w_[b - 1] - w_[b]);
        continue;
      }
      const std::span tied(sorted_.data() + a - 1, b - a + 1);
      const auto t = static_cast<double>(tied.size());
      const double mean_w = std::accumulate(w_.data() + a, w_.data() + b + 1, 0.) / t;
      const double pushed = (mean_w - w_[b]) / (t - 1);
      double total = 0;
      for (const Keyed keyed : tied) total += matches(keyed);
      for (const Keyed keyed : tied) {
        const double m = matches(keyed);
        add(keyed, m * mean_w - (total - m) * pushed - behind);
      }
      behind += total / t * (w_[a - 1] - w_[b]);
    }
  }

  Labelling labels_;
  std::span<const double> w_;
  double scale_;
  std::array<Point, kMostQueries> points_;
  Buffer<double> distances_;
  std::vector<Keyed> sorted_, spare_;
  std::vector<int64_t> sums_;
};

}  // namespace

void shapley_values(const Space& space, const Rows& queries, const Labelling& labels, size_t k,
                    double* out, size_t threads) {
  const size_t n_rows = space.rows.count;
  threads = std::min(threads, queries.count);
  const size_t block =
      std::min({kMostQueries, ceil_div(kMostDistances, n_rows), ceil_div(queries.count, threads)});
  require_memory(8. * static_cast<double>(n_rows * (1 + threads * (block + 3))));

  // These are k times the w above, and so at most 1. No value exceeds 1 either, so no sum
  // overflows.
  std::vector<double> w(n_rows + 1);
  for (size_t place = 0; place <= n_rows; ++place) {
    w[place] = static_cast<double>(k) / static_cast<double>(std::max(k, place));
  }
  const size_t terms = queries.count * labels.outputs;
  const double scale = std::ldexp(1., 62 - static_cast<int>(std::bit_width(terms)));

  std::vector<Valuer> valuers;
  for (size_t thread = 0; thread < threads; ++thread)
    valuers.emplace_back(n_rows, labels, w, scale);
  parallel_ranges(queries.count, block, threads, [&](size_t first, size_t last, size_t thread) {
    valuers[thread].add_queries(space, queries, first, last);
  });
  const double divisor = scale * static_cast<double>(terms) * static_cast<double>(k);
  for (size_t row = 0; row < n_rows; ++row) {
    int64_t sum = 0;
    for (const Valuer& valuer : valuers) sum += valuer.sum(row);
    out[row] = static_cast<double>(sum) / divisor;
  }
}

}  // namespace nnk

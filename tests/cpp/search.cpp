// Every method of search, on every instruction set, must find the same rows with the same bits as
// plain loops do.
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "check.hpp"
#include "common/elementary.hpp"
#include "nnk/links.hpp"
#include "search/approximate/graph_screen.hpp"
#include "search/query/results.hpp"
#include "simd/dispatch.hpp"

namespace nnk::tests {
namespace {

using Vector = std::vector<double>;

double ordered_sum(const Vector& terms) {
  double s[8] = {};
  for (size_t j = 0; j < terms.size(); ++j) s[j % 8] += terms[j];
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

double plain_distance(const Vector& a, const Vector& b, double p) {
  Vector terms(a.size());
  for (size_t j = 0; j < a.size(); ++j) {
    const double difference = std::abs(a[j] - b[j]);
    terms[j] = p == 2     ? difference * difference
               : p == 3   ? difference * difference * difference
               : p == 1.5 ? elementary::pow(difference, p)
                          : difference;
  }
  if (std::isinf(p)) return std::ranges::max(terms);
  return p == 2 ? std::sqrt(ordered_sum(terms)) : elementary::pow(ordered_sum(terms), 1 / p);
}

double plain_cosine(Vector a, Vector b) {
  const Vector origin(a.size());
  const double length_a = plain_distance(a, origin, 2), length_b = plain_distance(b, origin, 2);
  if (length_a == 0 || length_b == 0) return 1;
  for (size_t j = 0; j < a.size(); ++j) {
    const double difference = a[j] / length_a - b[j] / length_b;
    a[j] = difference * difference;
  }
  return ordered_sum(a) / 2;
}

enum class Shape { noise, low_rank, clusters, ties };

template <class T>
std::vector<T> make_rows(Shape shape, size_t count, size_t width) {
  std::mt19937 random(static_cast<unsigned>(count + width));
  std::vector<T> values(count * width);
  for (size_t i = 0; i < count; ++i) {
    double factors[7];
    for (double& factor : factors) factor = static_cast<double>(random() % 200);
    for (size_t j = 0; j < width; ++j) {
      const double noise = static_cast<double>(random() % 25500) / 100;
      values[i * width + j] =
          static_cast<T>(shape == Shape::noise      ? noise
                         : shape == Shape::low_rank ? factors[j % 7] + noise / 16
                         : shape == Shape::clusters
                             ? static_cast<double>(scramble(i % 3 * width + j) % 250) + noise / 64
                             : std::floor(noise / 200));
    }
  }
  return values;
}

template <class T>
void compare(Shape shape, size_t count, size_t width, size_t k, const Metric& metric) {
  constexpr size_t kQueries = 9;
  const std::vector<T> values = make_rows<T>(shape, count, width);
  const auto row = [&](size_t i) {
    return Vector(values.data() + i * width, values.data() + (i + 1) * width);
  };
  std::vector<std::vector<Neighbor>> expected(kQueries);
  for (size_t q = 0; q < kQueries; ++q) {
    for (Row i = 0; i < count; ++i) {
      expected[q].push_back({metric.unit_rows ? plain_cosine(row(i), row(q))
                                              : plain_distance(row(i), row(q), metric.p),
                             i});
    }
    std::sort(expected[q].begin(), expected[q].end());
  }

  const Scalar scalar = sizeof(T) == 1 ? Scalar::u8 : sizeof(T) == 4 ? Scalar::f32 : Scalar::f64;
  const Matrix matrix{reinterpret_cast<const char*>(values.data()), scalar, width,
                      static_cast<ptrdiff_t>(width * sizeof(T))};
  for (const Kernels* kernels : supported_kernels()) {
    Segments segments;
    for (const size_t size : {count - count / 8, count / 8}) {
      Matrix part = matrix;
      part.data += segments.places.count * width * sizeof(T);
      segments.list.push_back(std::make_shared<Segment>(Space{*kernels, {part, size}, metric}));
      segments.places.append(size, nullptr);
    }
    const Index index(segments);
    Vector distances(kQueries * k);
    std::vector<int64_t> rows(kQueries * k);
    search_nearest(index, {matrix, kQueries}, {.k = k}, {k, distances.data(), rows.data()}, 2);
    const double radius = expected[0][k - 1].distance;
    const auto within = search_radius(index, {matrix, 1}, {.radius = radius}, 2)[0];
    bool same = std::ssize(within) ==
                std::ranges::count_if(expected[0], [&](auto n) { return n.distance <= radius; });
    for (size_t i = 0; i < kQueries * k; ++i) {
      same &=
          rows[i] == expected[i / k][i % k].row && distances[i] == expected[i / k][i % k].distance;
    }
    check(same, std::string(kernels->name) + " search of " + std::to_string(count) + " x " +
                    std::to_string(width) + ", p = " + std::to_string(metric.p));
  }
}

// Compares the search in pairs with the ordinary search, which `compare` checks, and a search with
// a recall below 1 with both.
void compare_own_rows(size_t count, size_t width, size_t k) {
  const std::vector<float> values = make_rows<float>(Shape::low_rank, count, width);
  const Rows rows{{reinterpret_cast<const char*>(values.data()), Scalar::f32, width,
                   static_cast<ptrdiff_t>(width * sizeof(float))},
                  count};
  const Index index({*supported_kernels()[0], rows, Metric(2)}, 2);
  Vector paired(count * k), some(count * k);
  std::vector<int64_t> paired_rows(count * k), some_rows(count * k), own(count);
  std::iota(own.begin(), own.end(), 0);
  index.search_own_rows(1, {k, paired.data(), paired_rows.data()}, 2, true);
  for (const double recall : {1., 0.8}) {
    constexpr size_t kQueries = 2000;
    search_nearest(index, {rows.values, kQueries},
                   {.k = k, .left_out = own.data(), .recall = recall},
                   {k, some.data(), some_rows.data()}, 2);
    size_t same = 0, found = 0;
    for (size_t i = 0; i < kQueries * k; ++i) {
      same += some[i] == paired[i] && some_rows[i] == paired_rows[i];
      found += some[i] <= paired[i / k * k + k - 1];
    }
    check(index.can_pair(0, 1) && (same == kQueries * k) == (recall == 1) &&
              static_cast<double>(found) >= recall * static_cast<double>(kQueries * k),
          "own rows at a recall of " + std::to_string(recall));
  }
}

Rows rows_in(const std::vector<float>& values, size_t width, size_t first, size_t count) {
  return {{reinterpret_cast<const char*>(&values[first * width]), Scalar::f32, width,
           static_cast<ptrdiff_t>(width * sizeof(float))},
          count};
}

// Two threads ask a few queries at a time, and so share what the index learns about recall.
void compare_probes(const Kernels& kernels, size_t width, MetricKind kind, size_t n_rows = 3000) {
  constexpr size_t kQueries = 480, kAtOnce = 20, k = 5;
  const std::vector<float> values = make_rows<float>(Shape::low_rank, n_rows + kQueries, width);
  const auto rows_from = [&](size_t first, size_t count) {
    return rows_in(values, width, first, count);
  };
  const Index index({kernels, rows_from(0, n_rows), Metric(kind)}, 2);
  index.segments.list[0]->build_probes(2);
  Vector exact(kQueries * k), some(kQueries * k);
  std::vector<int64_t> rows(kQueries * k);
  search_nearest(index, rows_from(n_rows, kQueries), {.k = k}, {k, exact.data(), rows.data()}, 2);
  const auto ask = [&](size_t first) {
    for (; first < kQueries; first += 2 * kAtOnce) {
      search_nearest(index, rows_from(n_rows + first, kAtOnce), {.k = k, .recall = 0.7},
                     {k, &some[first * k], &rows[first * k]}, 1);
    }
  };
  // A graph is built beside the first pass, and serves the second.
  const auto link = [&] { index.segments.list[0]->build_graphs({weigh_links, 2}); };
  const bool has_graph = n_rows >= GraphScreen::kFewestRows;
  for (int pass = 0; pass <= has_graph; ++pass) {
    std::thread other(ask, kAtOnce), builder(link);
    ask(0);
    link();
    other.join();
    builder.join();
  }
  check(index.segments.list[0]->has_graphs() == has_graph, "a graph for many rows only");
  size_t found = 0;
  for (size_t i = 0; i < some.size(); ++i) found += some[i] <= exact[i / k * k + k - 1];
  check(found > (kFewestAudits + (kQueries - kFewestAudits) * 6 / 10) * k && found < some.size(),
        std::string(kernels.name) + " probes of " + std::to_string(width) + " columns");
}

// A graph is built over fewer rows than a segment would link. A walk with a small budget finds most
// neighbours, and one with a vast budget and wide bounds finds them all.
void compare_walks(const Kernels& kernels, size_t width) {
  constexpr size_t kRows = 600, kQueries = 20, k = 5;
  const std::vector<float> values = make_rows<float>(Shape::low_rank, kRows + kQueries, width);
  const Rows queries = rows_in(values, width, kRows, kQueries);
  const Index index({kernels, rows_in(values, width, 0, kRows), Metric(2)}, 2);
  Vector exact(kQueries * k);
  std::vector<int64_t> rows(kQueries * k);
  search_nearest(index, queries, {.k = k}, {k, exact.data(), rows.data()}, 1);

  const Screens& screens = index.segments.list[0]->build(1);
  const ProbeScreen cells(index.space(), screens.largest(), 2);
  Screens::List graphs;
  graphs.push_back(std::make_unique<GraphScreen>(index.space(), cells, Linking{weigh_links, 2}));
  const std::vector<Row> listed = RowFilter{}.rows_of(kQueries);
  for (const Effort effort : {Effort{20, 2, true}, Effort{1e30f, 6, true}}) {
    const Request request{.k = k, .effort = effort};
    Collector collector(index.space(), queries, request);
    collector.start(listed);
    screens.search(collector, listed, {}, &graphs);
    size_t found = 0;
    for (const Row query : listed) {
      for (const Neighbor& neighbor : collector.nearest(query).result(collector.sorter)) {
        found += neighbor.distance <= exact[query * k + k - 1];
      }
    }
    check(
        PackedCodes::bits_for(cells) && 10 * found >= (effort.budget > 20 ? 10 : 9) * kQueries * k,
        std::string(kernels.name) + " walks over " + std::to_string(width) + " columns");
  }
}

// Compares the kernel's keys with sums in float64, for every length of the list's last vector.
void compare_packed(const Kernels& kernels, int bits) {
  constexpr size_t kRows = 40, kBytes = 128;
  std::vector<uint8_t> codes(kRows * kBytes);
  std::vector<int8_t> query(2 * kBytes);
  std::vector<PackedTerms> terms(kRows);
  std::vector<uint32_t> slots(kRows + kPadding);
  const size_t width = kBytes * 8 / static_cast<size_t>(bits);
  const int limit = bits == 4 ? 127 : kernels.packed_query_limit;
  int32_t sum = 0;
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint8_t>(scramble(i + 1));
  for (size_t j = 0; j < width; ++j) {
    sum += query[j] = static_cast<int8_t>(j % 3 ? limit : -static_cast<int>(scramble(j) % limit));
  }
  for (uint32_t i = 0; i < kRows; ++i) terms[i] = {100.f * i, 1.f + i}, slots[i] = i * 7 % kRows;
  bool same = true;
  for (size_t count = 1; count <= kRows; ++count) {
    ShortlistRoom rooms[2];
    Shortlist keys = rooms[0].cleared(kRows), bounds = rooms[1].cleared(kRows);
    kernels.scan_packed({codes.data(), terms.data(), kBytes, bits},
                        {query.data(), sum, 1, -0.5f, -2, 3}, slots.data(), count, keys, bounds);
    same &=
        keys.size == count && bounds.size == count &&
        keys.lower[kernels.find_least(keys)] == *std::min_element(keys.lower, keys.lower + count);
    for (size_t i = 0; same && i < count; ++i) {
      const auto [squares, scale] = terms[slots[i]];
      double key = squares;
      for (size_t j = 0; j < width; ++j) {
        const int byte = codes[slots[i] * kBytes + j % kBytes];
        key -=
            0.5 * scale * query[j] * (bits == 8 ? byte - 128 : (byte >> j / kBytes * 4 & 15) - 7.5);
      }
      same = keys.slot[i] == slots[i] && std::abs(keys.lower[i] - key) <= 1 &&
             std::abs(bounds.lower[i] - (key - 2 * scale)) <= 1 &&
             std::abs(bounds.upper[i] - (key + 3 * scale)) <= 1;
    }
  }
  check(same, std::string(kernels.name) + " keys of " + std::to_string(bits) + " bits");
}

}  // namespace

void test_search() {
  for (const Metric& metric : {Metric(2), Metric(MetricKind::cosine), Metric(1), Metric(3),
                               Metric(1.5), Metric(INFINITY)}) {
    for (const Shape shape : {Shape::noise, Shape::clusters, Shape::ties}) {
      compare<float>(shape, 700, 3, 5, metric);
      compare<double>(shape, 1300, 17, 20, metric);
      compare<uint8_t>(shape, 129, 67, 1, metric);
      compare<float>(shape, 65, 9, 65, metric);
    }
  }
  compare<float>(Shape::low_rank, 4800, 131, 10, Metric(2));
  compare<uint8_t>(Shape::low_rank, 4800, 260, 10, Metric(MetricKind::cosine));
  compare_own_rows(4200, 128, 6);
  for (const Kernels* kernels : supported_kernels()) {
    compare_probes(*kernels, 45, MetricKind::inner_product);
    for (const int bits : {4, 8}) compare_packed(*kernels, bits);
  }
  compare_probes(*supported_kernels()[0], 100, MetricKind::minkowski);
  compare_probes(*supported_kernels()[0], 230, MetricKind::cosine);
  compare_walks(*supported_kernels()[0], 128);
  compare_walks(*supported_kernels().back(), 60);
#ifdef __SANITIZE_THREAD__  // So many rows would take minutes unoptimised, or in an emulator.
  compare_probes(*supported_kernels()[0], 16, MetricKind::minkowski, GraphScreen::kFewestRows);
#endif
}

}  // namespace nnk::tests

// Tests of sparse rows, few-shot labelling, image distances and Shapley values, on cases with an
// evident answer.
#include <numeric>

#include "check.hpp"
#include "images/rerank.hpp"
#include "nnk/few_shot.hpp"
#include "nnk/shapley.hpp"
#include "simd/dispatch.hpp"

namespace nnk::tests {
namespace {

// Row i has the values 1 and i in two neighbouring columns of very many.
void check_sparse(const Kernels& kernels, const Metric& metric) {
  constexpr size_t kRows = 300;
  std::vector<double> values;
  std::vector<int32_t> columns;
  std::vector<int64_t> offsets{0}, found(kRows), own(kRows);
  for (int32_t i = 0; i < int32_t{kRows}; ++i) {
    values.insert(values.end(), {1, 1. * i});
    columns.insert(columns.end(), {i % 7 * 4096, i % 7 * 4096 + 1});
    offsets.push_back(2 * i + 2);
  }
  const Rows rows{matrix_of(values.data(), 1 << 30, 0), kRows, offsets.data(), columns.data()};
  std::vector<double> distances(kRows);
  search_nearest(Index({kernels, rows, metric}, 2), rows, {.k = 1},
                 {1, distances.data(), found.data()}, 2);
  std::iota(own.begin(), own.end(), 0);
  check(found == own, "sparse rows find themselves");
}

// The rows lie along an arc, with a labelled row at each end.
void check_few_shot(const Kernels& kernels, Kernel kernel) {
  constexpr size_t kQueries = 40;
  std::vector<double> values{1, 0, 0, 1}, probabilities(2 * kQueries);
  for (size_t i = 0; i < kQueries; ++i) values.insert(values.end(), {kQueries - i - 0.5, i + 0.5});
  const int64_t labels[] = {0, 1};
  transduce({kernels,
             {matrix_of(values.data(), 2, 2), kQueries + 2},
             Metric(kernel == Kernel::cosine ? MetricKind::cosine : MetricKind::minkowski)},
            {1, 2, kQueries, 2, labels, probabilities.data()}, 9, {kernel, -1, 0, true}, 2);
  check(probabilities.front() > 0.5 && probabilities.back() > 0.5,
        "few-shot labels follow the arc");
}

// Image i is one bright pixel of value i + 1; the query is image 6 moved by a pixel.
void check_images(const Kernels& kernels, Model model) {
  constexpr size_t kImages = 19, kHeight = 35, kWidth = 3, kPixels = kHeight * kWidth, kNearest = 5;
  std::vector<uint8_t> pixels((kImages + 1) * kPixels);
  for (size_t i = 0; i < kImages; ++i) pixels[i * kPixels + 100] = static_cast<uint8_t>(i + 1);
  pixels[kImages * kPixels + 100 - kWidth] = 7;
  const auto from = [&](size_t first, size_t count) {
    return Rows{
        {reinterpret_cast<const char*>(&pixels[first * kPixels]), Scalar::u8, kPixels, kPixels},
        count};
  };
  int64_t candidates[kImages], rows[kNearest];
  std::iota(candidates, candidates + kImages, 0);
  double distances[kNearest], weights[kNearest];
  rerank({kernels, from(0, kImages), kHeight, kWidth, kImages}, from(kImages, 1),
         {model, 2, candidates, kImages, {kNearest, distances, rows}, weights, 0}, 1);
  check(rows[0] == 6 && distances[0] == 0 && weights[0] == 1, "a moved image is at distance 0");
}

// The rows lie on a line, two at each point. If every label is right, the first k rows earn all the
// worth in any order, so by symmetry each row is worth the same.
void check_shapley(const Kernels& kernels) {
  constexpr size_t kRows = 1001, kQueries = 37;
  std::vector<double> places(kRows), values(kRows);
  for (size_t i = 0; i < kRows; ++i) places[i] = static_cast<double>(i / 2);
  const std::vector<int64_t> labels(kRows, 3);
  const Matrix line = matrix_of(places.data(), 1, 1);
  shapley_values({kernels, {line, kRows}, Metric(2)}, {line, kQueries},
                 {labels.data(), labels.data(), 1}, 5, values.data(), 2);
  const auto is_even = [](double value) { return std::abs(value * kRows - 1) < 1e-9; };
  check(std::ranges::all_of(values, is_even), "rows of one class have equal Shapley values");
}

}  // namespace

void test_applications() {
  for (const Kernels* kernels : supported_kernels()) {
    for (const Metric& metric : {Metric(2), Metric(MetricKind::cosine), Metric(1), Metric(20)})
      check_sparse(*kernels, metric);
    for (const Kernel kernel : {Kernel::cosine, Kernel::gaussian}) check_few_shot(*kernels, kernel);
    for (const Model model : {Model::idm, Model::p2dhmdm}) check_images(*kernels, model);
    check_shapley(*kernels);
  }
}

}  // namespace nnk::tests

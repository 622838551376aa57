// On every instruction set and on several threads, boosted trees must learn a rule of a number and
// a category, and the metric's gradient must match the change in its error.
#include <algorithm>
#include <cmath>
#include <random>

#include "check.hpp"
#include "learn/boosting.hpp"
#include "learn/left_out.hpp"
#include "simd/dispatch.hpp"

namespace nnk::tests {
namespace {

// Returns how many held-out rows have the class that their scores say.
size_t rightly_classed(const Kernels& kernels, size_t rows, size_t held, size_t classes) {
  std::mt19937 random(3);
  std::vector<uint8_t> values(2 * rows);
  std::vector<float> targets(rows), weights(rows, 1), start(classes);
  for (size_t i = 0; i < rows; ++i) {
    values[i] = static_cast<uint8_t>(random() % 256);
    values[rows + i] = static_cast<uint8_t>(random() % 64);
    targets[i] = values[i] < 128 ? 0 : values[rows + i] % 2 ? 1 : static_cast<float>(classes - 1);
  }
  const bool categorical[] = {false, true};
  const Bins bins{values.data(), 2, rows, categorical};
  const Growth growth{.leaves = 8,
                      .cells = 32,
                      .thresholds = 8,
                      .sharper = 1,
                      .tree_columns = 1,
                      .split_columns = 1,
                      .ridge = 1,
                      .least = 0.01f};
  const auto booster = make_booster({.kernels = kernels,
                                     .bins = bins,
                                     .trained = rows - held,
                                     .width = classes,
                                     .targets = targets.data(),
                                     .weights = weights.data(),
                                     .start = start.data(),
                                     .classifies = true,
                                     .growth = growth,
                                     .rate = 0.5f,
                                     .ridge = 1,
                                     .bag = 0.9f,
                                     .favour = 0.1f,
                                     .seed = 0});
  for (int tree = 0; tree < 4; ++tree) booster->grow(3);
  const Grown& grown = booster->grown();
  const Splits splits{grown.tests.size(), grown.parents.data(), grown.columns.data(),
                      grown.tests.data()};
  std::vector<double> scores(rows * classes);
  sum_trees(kernels, {4, classes, grown.sizes.data(), splits, grown.leaves.data()}, bins,
            scores.data(), 3);
  size_t right = 0;
  for (size_t i = rows - held; i < rows; ++i) {
    const double* own = &scores[i * classes];
    right += std::max_element(own, own + classes) - own == static_cast<int>(targets[i]);
  }
  return right;
}

bool follows_its_error(const Kernels& kernels) {
  constexpr size_t kRows = 20, kWidth = 3;
  std::mt19937 random(5);
  std::vector<float> rows(kRows * kWidth), targets(kRows), weights(kRows, 1), gradient(rows.size());
  for (float& value : rows) value = static_cast<float>(random() % 100) / 50;
  for (size_t i = 0; i < kRows; ++i) targets[i] = rows[i * kWidth] * rows[i * kWidth + 1];
  const auto error_at = [&](float step) {
    std::vector<float> moved = rows;
    moved[0] += step;
    const LeftOutBatch batch{kRows,          kWidth,         1,       moved.data(),
                             targets.data(), weights.data(), nullptr, 0.3f};
    return left_out_gradient(kernels, batch, gradient.data()).value().error;
  };
  const double expected = (error_at(0.02f) - error_at(-0.02f)) / 0.04;
  error_at(0);
  return std::abs(gradient[0] - expected) < 0.02 * std::abs(expected);
}

}  // namespace

void test_learn() {
  for (const Kernels* kernels : supported_kernels()) {
    const std::string name = kernels->name;
    // Only the first gets enough rows for several threads, since emulators are slow.
    const size_t rows = kernels == supported_kernels().front() ? 9003 : 1503;
    check(rightly_classed(*kernels, rows, 100, 5) >= 99, "boosted trees, " + name);
    check(follows_its_error(*kernels), "the gradient of the left-out error, " + name);
  }
}

}  // namespace nnk::tests

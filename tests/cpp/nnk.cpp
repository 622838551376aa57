// On every instruction set, polytopes must meet the optimality conditions of a Gram matrix that
// plain loops compute.
#include <cmath>
#include <random>

#include "check.hpp"
#include "nnk/polytope.hpp"
#include "search/query/results.hpp"
#include "simd/dispatch.hpp"

// Eigen and operator new both end in malloc, which the sanitizers let a program watch.
#if defined(__SANITIZE_ADDRESS__)
#define NNK_WATCH_MALLOC
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define NNK_WATCH_MALLOC
#endif
#endif

#ifdef NNK_WATCH_MALLOC
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                         void (*)(const volatile void*));
#endif

namespace nnk::tests {
namespace {

void check_optimum(const Kernels& kernels, size_t width, size_t k, Kernel kernel, double alpha) {
  constexpr size_t kRows = 80;
  std::mt19937 random(7);
  std::vector<double> values((kRows + 1) * width);
  for (double& value : values) value = static_cast<double>(random() % 1000) / 100;
  const Space space{kernels, {matrix_of(values.data(), width, width), kRows}, Metric(2)};
  std::vector<double> distances(k), theta(k), weights(k);
  std::vector<int64_t> rows(k);
  const Index index(space, 1);
  search_nearest(index, {matrix_of(&values[kRows * width], width, width), 1}, {.k = k},
                 {k, distances.data(), rows.data()}, 1);
  double residual, diameter, sigma;
  int64_t size;
  const Setting setting{{kernel, -1, alpha, true},
                        {k, {theta.data(), weights.data(), &residual, &size, &diameter}, &sigma}};
  weigh_rows(index.segments, {1, k, rows.data(), distances.data()}, {&setting, 1}, 1);

  const auto similarity = [&](size_t a, size_t b) {
    double squares = 0;
    for (size_t j = 0; j < width; ++j)
      squares += std::pow(values[a * width + j] - values[b * width + j], 2);
    return std::exp(kernel == Kernel::gaussian ? -squares / (2 * sigma * sigma)
                                               : -std::sqrt(squares) / sigma);
  };
  bool optimal = size > 0;
  for (size_t i = 0; i < k; ++i) {
    double gradient = similarity(rows[i], kRows) - alpha * theta[i];
    for (size_t j = 0; j < k; ++j) gradient -= similarity(rows[i], rows[j]) * theta[j];
    optimal &= theta[i] >= 0 && (theta[i] > 0 ? std::abs(gradient) : gradient) < 1e-9;
  }
  check(optimal, std::string(kernels.name) + " polytope in " + std::to_string(width) + " columns");
}

#ifdef NNK_WATCH_MALLOC
void check_solving_allocates_nothing() {
  static size_t allocations = 0;
  __sanitizer_install_malloc_and_free_hooks([](const volatile void*, size_t) { ++allocations; },
                                            [](const volatile void*) {});
  const Eigen::MatrixXd rows = Eigen::MatrixXd::Random(41, 12);
  const RowMatrix gram = rows.topRows(40) * rows.topRows(40).transpose();
  Eigen::VectorXd g = rows.topRows(40) * rows.row(40).transpose(), theta(40);
  g /= g.maxCoeff();
  Workspace workspace(kernels_named(""), 40);
  const size_t before = allocations;
  const bool solved = workspace.solver.solve(gram, {g.data(), 40}, 0, theta.data());
  const size_t after = allocations;
  check(solved && before > 0 && after == before, "solving allocates nothing");
}
#endif

}  // namespace

void test_nnk() {
#ifdef NNK_WATCH_MALLOC
  check_solving_allocates_nothing();
#endif
  for (const Kernels* kernels : supported_kernels()) {
    for (const size_t width : {1, 2, 13, 1003}) {
      for (const size_t k : {1, 8, 31}) {
        check_optimum(*kernels, width, k, Kernel::gaussian, 0);
        check_optimum(*kernels, width, k, Kernel::laplacian, 0.5);
      }
    }
  }
}

}  // namespace nnk::tests

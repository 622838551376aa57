// The GPU's kernels on the host stand-in, against plain loops. These run under the sanitizers, with
// the GPU's own block sizes and with a few odd ones, which are quicker.
#include <cmath>
#include <cstdio>
#include <random>

#include "cuda/index.cu"

namespace nnk::gpu {
namespace {

constexpr unsigned kAsOnGpu = 1024;

int passes = 0, failures = 0;

void use_threads(unsigned count) {
  setenv("NNKLEARN_STAND_IN_THREADS", std::to_string(count).c_str(), 1);
}

void check(bool passed, const std::string& what) {
  ++(passed ? passes : failures);
  if (!passed) std::printf("FAILED with %u threads: %s\n", host::most_threads(), what.c_str());
}

template <class T>
struct Matrix {
  size_t count, width;
  std::vector<T> values;

  // Gaussian, or with `levels` whole numbers below that, which tie.
  Matrix(size_t count, size_t width, unsigned levels = 0) : count(count), width(width) {
    std::mt19937 random(static_cast<unsigned>(count + width));
    std::normal_distribution<double> normal(0.5);
    for (size_t i = 0; i < count * width; ++i) {
      values.push_back(static_cast<T>(levels ? random() % levels : normal(random)));
    }
  }

  const T* operator[](size_t row) const { return &values[row * width]; }

  Source source(size_t first = 0, size_t last = SIZE_MAX) const {
    return {reinterpret_cast<const char*>((*this)[first]),
            false,
            sizeof(T) == 4 ? Element::f32 : Element::f64,
            std::min(last, count) - first,
            width,
            static_cast<ptrdiff_t>(width * sizeof(T)),
            sizeof(T)};
  }
};

template <class Term>
double ordered_sum(size_t width, Term term) {
  double s[8] = {};
  for (size_t j = 0; j < width; ++j) s[j % 8] += term(j);
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

template <class T>
double plain_distance(const T* a, const T* b, size_t width, Distance distance) {
  const auto dot = [&](const T* x, const T* y) {
    return ordered_sum(width, [&](size_t j) { return double{x[j]} * y[j]; });
  };
  if (distance == Distance::inner_product) return -dot(a, b);
  const bool unit = distance == Distance::cosine;
  const double left = unit ? std::sqrt(dot(a, a)) : 1, right = unit ? std::sqrt(dot(b, b)) : 1;
  if (!left || !right) return 1;
  const double sum = ordered_sum(width, [&](size_t j) {
    const double gap = a[j] / left - b[j] / right;
    return gap * gap;
  });
  return unit ? sum / 2 : std::sqrt(sum);
}

struct Found {
  Found(size_t queries, size_t k) : k(k), distances(queries * k), rows(queries * k) {}
  Neighbors table() { return {k, distances.data(), rows.data()}; }
  bool operator==(const Found&) const = default;

  size_t k;
  std::vector<double> distances;
  std::vector<int64_t> rows;
};

// Searches for the first rows, and returns how many exact distances that took.
template <class T>
size_t compare(const std::string& what, const Index& index, const Matrix<T>& X, Distance distance,
               size_t queries, size_t k, const Filter& filter = {}) {
  Found found(queries, k), expected(queries, k);
  const size_t measured = index.search(X.source(0, queries), filter, found.table());
  for (size_t q = 0; q < queries; ++q) {
    std::vector<Neighbor> all;
    for (size_t i = 0; i < (filter.among ? filter.among->size() : index.rows().count); ++i) {
      const Row row = filter.among ? (*filter.among)[i] : static_cast<Row>(i);
      if (filter.left_out && filter.left_out[q] == row) continue;
      if (filter.row_groups && filter.row_groups[row] == filter.query_groups[q]) continue;
      all.push_back({plain_distance(X[row], X[q], X.width, distance), row});
    }
    std::partial_sort(all.begin(), all.begin() + std::min(k, all.size()), all.end());
    for (size_t i = 0; i < k; ++i) {
      expected.distances[q * k + i] = i < all.size() ? all[i].distance : kInfinity;
      expected.rows[q * k + i] = all.empty() ? -1 : int64_t{all[i < all.size() ? i : 0].row};
    }
  }
  check(found == expected, what);
  return measured;
}

template <class T>
Index quickly_built(const Matrix<T>& X, Distance distance) {
  const unsigned threads = host::most_threads();
  use_threads(1);
  const Index index(X.source(), distance);
  use_threads(threads);
  return index;
}

void test_search_with_whole_blocks() {
  use_threads(kAsOnGpu);
  const Matrix<float> few(40, 3, 2), wide(300, 200);
  compare("encoding", Index(few.source(), Distance::cosine), few, Distance::cosine, 2, 5);
  compare("more steps than stages", quickly_built(wide, Distance::euclidean), wide,
          Distance::euclidean, 2, 7);
  const Matrix<double> narrow(1100, 2);
  compare("more neighbours than threads", quickly_built(narrow, Distance::inner_product), narrow,
          Distance::inner_product, 1, 270);
}

void test_search() {
  use_threads(5);
  const Matrix<float> X(300, 5, 3);
  std::vector<int64_t> own(X.count), groups(X.count);
  std::vector<uint32_t> thirds;
  for (uint32_t i = 0; i < X.count; ++i) {
    own[i] = i, groups[i] = i / 290;
    if (i % 3 == 0) thirds.push_back(i);
  }
  for (const Distance distance : {Distance::euclidean, Distance::cosine, Distance::inner_product}) {
    compare("ties", Index(X.source(), distance), X, distance, 3, 9, {.left_out = own.data()});
  }
  const Index index = quickly_built(X, Distance::euclidean);
  const auto filtered = [&](const char* what, const Filter& filter) {
    compare(what, index, X, Distance::euclidean, 4, 12, filter);
  };
  filtered("too few outside the group",
           {.row_groups = groups.data(), .query_groups = groups.data()});
  filtered("among", {.left_out = own.data(), .among = thirds});
  filtered("among none", {.among = std::span<const uint32_t>()});

  use_threads(1);
  const Matrix<float> small(140, 2);
  compare("two blocks of queries", quickly_built(small, Distance::euclidean), small,
          Distance::euclidean, 140, 2);
  // Each query's list takes 8 bytes a row.
  use_threads(2);
  const Matrix<float> longer(700, 2);
  compare("three batches", quickly_built(longer, Distance::cosine), longer, Distance::cosine,
          2 * kMostScratchBytes / (8 * longer.count) + 1, 20, {.left_out = own.data()});

  const Matrix<float> equal(500, 2, 1);
  const size_t measured = compare("a list overflows", quickly_built(equal, Distance::euclidean),
                                  equal, Distance::euclidean, 2, 1, {.left_out = own.data()});
  check(list_capacity(1, 500) < 500 - 128 && measured == 2 * 499, "ties are all measured, once");
}

void test_pruning() {
  use_threads(1);
  Matrix<float> X(2000, 24);
  for (size_t i = 0; i < X.count; ++i) X.values[i * X.width] += static_cast<float>(i) / 100;
  for (const Distance distance : {Distance::euclidean, Distance::cosine, Distance::inner_product}) {
    const size_t measured = compare("sorted rows", quickly_built(X, distance), X, distance, 4, 5);
    check(measured < 4 * X.count / 10, "the screen prunes: " + std::to_string(measured));
  }
}

void test_extending() {
  use_threads(1);
  const Matrix<float> X(60, 3);
  const Index first(X.source(0, 40), Distance::cosine), second = first.extended(X.source(40, 45));
  const Index third = second.extended(X.source(45)), branch = second.extended(X.source(0, 9));
  check(third.rows().data == second.rows().data, "rows are added in place");
  check(branch.rows().data != second.rows().data, "a place is taken only once");
  for (const Index& index : {first, second, third}) {
    compare("extended", index, X, Distance::cosine, 3, 40);
  }
}

// Weighs on the device straight after the search, and checks the optimality conditions.
void check_optimum(const Matrix<double>& X, size_t queries, size_t k, Kernel kernel, double alpha) {
  const Distance distance = kernel == Kernel::cosine ? Distance::cosine : Distance::euclidean;
  std::vector<int64_t> own(queries), size(queries);
  std::iota(own.begin(), own.end(), 0);
  std::vector<double> theta(queries * k), weights(theta), residual(queries), diameter(queries),
      sigma(queries);
  const Polytope first{theta.data(), weights.data(), residual.data(), size.data(), diameter.data()};
  const Setting setting{{kernel, -1, alpha, true}, {k, first, sigma.data()}};
  Found found(queries, k);
  quickly_built(X, distance)
      .search(X.source(0, queries), {.left_out = own.data()}, found.table(), {&setting, 1});

  bool optimal = true;
  for (size_t q = 0; q < queries; ++q) {
    const int64_t* rows = &found.rows[q * k];
    const double* mine = &theta[q * k];
    const auto similarity = [&](size_t a, size_t b) {
      const double d = a == b ? 0 : plain_distance(X[a], X[b], X.width, distance);
      if (kernel == Kernel::cosine) return 1 - d / 2;
      return std::exp(kernel == Kernel::gaussian ? -d * d / (2 * sigma[q] * sigma[q])
                                                 : -d / sigma[q]);
    };
    double loss = 1;
    for (size_t i = 0; i < k; ++i) {
      double product = 0;
      for (size_t j = 0; j < k; ++j)
        product += mine[j] ? similarity(rows[i], rows[j]) * mine[j] : 0;
      const double g = similarity(rows[i], q), gradient = g - alpha * mine[i] - product;
      optimal &= mine[i] >= 0 && (mine[i] > 0 ? std::abs(gradient) : gradient) < 1e-9;
      loss += mine[i] * (product - 2 * g);
    }
    optimal &= std::abs(loss - residual[q]) < 1e-12;
  }
  check(optimal,
        "polytopes of " + std::to_string(k) + " in " + std::to_string(X.width) + " columns");
}

void test_polytopes() {
  const Matrix<double> plane(120, 2), space(120, 70), copies(120, 3, 3);
  use_threads(kAsOnGpu);
  check_optimum(plane, 2, 37, Kernel::gaussian, 0);
  check_optimum(space, 1, 9, Kernel::laplacian, 0.5);
  use_threads(3);
  check_optimum(plane, 3, 90, Kernel::gaussian, 0);  // Too many for shared memory.
  check_optimum(plane, 3, 20, Kernel::cosine, 0);
  check_optimum(space, 2, 70, Kernel::gaussian, 0.1);
  check_optimum(copies, 3, 30, Kernel::cosine, 0.1);
  check_optimum(copies, 2, 1, Kernel::cosine, 0);
}

}  // namespace
}  // namespace nnk::gpu

int main() {
  using namespace nnk::gpu;
  test_search_with_whole_blocks();
  test_search();
  test_pruning();
  test_extending();
  test_polytopes();
  std::printf("the GPU's stand-in: %d passed, %d failed\n", passes, failures);
  return failures != 0;
}

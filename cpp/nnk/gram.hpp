// The Gram matrix of a query's candidates.
#pragma once

#include <cmath>
#include <optional>
#include <tuple>

#include "nnk/sparse_products.hpp"
#include "nnk/weights.hpp"
#include "search/distance/space.hpp"

namespace nnk {

// This measures the distances among some candidates once, and then gives the Gram matrix of any
// kernel on the first few of them.
class Gram {
 public:
  Gram(const Space& space, size_t capacity);

  // From now on the candidates are rows of this space, which differs from the earlier space only in
  // its rows.
  void read_from(const Space& space) { space_.rows = space.rows; }

  // No candidate is farther than `farthest` from the query. The `upcoming` rows, which the next
  // call will measure, are fetched from memory meanwhile.
  void measure(std::span<const Row> candidates, double farthest, size_t threads = 1,
               std::span<const Row> upcoming = {});

  // Fills in the upper triangle, which is read by `distance` and by another Gram's `take`.
  void mirror(size_t count);

  // Instead of measuring, this copies the distances among some of another Gram's candidates.
  void take(const Gram& whole, std::span<const uint32_t> places);

  // Both give the distance between candidates i and j. `square` gives it squared and in an
  // arbitrary unit, which is 1 for unit rows. `distance` gives it in the space's metric.
  double square(size_t i, size_t j) const { return squares_[i * stride_ + j]; }
  double distance(size_t i, size_t j) const {
    return space_.metric.unit_rows ? square(i, j) / 2 : std::sqrt(square(i, j)) / unit_;
  }

  // Returns the Gram matrix of the first `count` candidates. The view is valid until the next call.
  // Asking for the same matrix again costs nothing.
  GramView under(Kernel kernel, double sigma, size_t count);

 private:
  struct Job {
    std::span<const Row> candidates, upcoming;
    size_t threads;
  };

  // Each of these leaves the candidates' products in `squares_`, and the factors to scale them by
  // in `factors_`.
  bool multiply_bytes(const Job& job);
  void multiply_offsets(const Job& job);
  void multiply_sparse(std::span<const Row> candidates);

  Block block_of(std::span<const Row> rows, size_t first, size_t columns) const;
  void add_products(const Job& job, void (*add)(const GramUpdate&), GramUpdate update,
                    const Block& gathered) const;
  void to_squares(std::span<const Row> candidates, double least_share);
  void measure_exactly(std::span<const Row> candidates, size_t i, size_t j);

  Space space_;
  size_t stride_;
  double unit_ = 1;
  Buffer<double> squares_;  // Below its diagonal, this holds the squared distances times unit_².
  Buffer<double> gram_, vectors_;
  std::vector<double> factors_, own_;
  // This flags the candidates with no usable length, whose products mean nothing.
  std::vector<uint8_t> unscaled_;
  SparseProducts sparse_;
  std::optional<std::tuple<Kernel, double, size_t>> held_;  // The arguments that gave gram_.
  Point point_;
  Row loaded_ = kNoRow;
};

}  // namespace nnk

// The Gram matrix of a query's candidates.
#pragma once

#include <cmath>
#include <optional>
#include <tuple>

#include "nnk/sparse_products.hpp"
#include "nnk/weights.hpp"
#include "search/distance/space.hpp"

namespace nnk {

// Measures the distances among candidates once, and gives any kernel on any leading set of them.
class Gram {
 public:
  Gram(const Space& space, size_t capacity);

  // From now on the candidates are rows of this space, which differs in its rows alone.
  void read_from(const Space& space) { space_.rows = space.rows; }

  // No candidate is farther than `farthest` from the query. The `upcoming` rows, which the next
  // call will measure, are fetched from memory meanwhile.
  void measure(std::span<const Row> candidates, double farthest, size_t threads = 1,
               std::span<const Row> upcoming = {});

  // Fills in the upper triangle, which `distance` and another's `take` read.
  void mirror(size_t count);

  // Instead of measuring, copies the distances among some of another's candidates.
  void take(const Gram& whole, std::span<const uint32_t> places);

  // Between the candidates at two places: squared and in some unit (1 for unit rows), and
  // in the space's metric.
  double square(size_t i, size_t j) const { return squares_[i * stride_ + j]; }
  double distance(size_t i, size_t j) const {
    return space_.metric.unit_rows ? square(i, j) / 2 : std::sqrt(square(i, j)) / unit_;
  }

  // The view lasts until the next call. Asking for the same matrix again costs nothing.
  GramView under(Kernel kernel, double sigma, size_t count);

 private:
  struct Job {
    std::span<const Row> candidates, upcoming;
    size_t threads;
  };

  // Each leaves the candidates' products in `squares_`, and `factors_` to scale them by.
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
  Buffer<double> squares_;  // Squared distances times unit_², below the diagonal.
  Buffer<double> gram_, vectors_;
  std::vector<double> factors_, own_;
  std::vector<uint8_t> unscaled_;  // Candidates with no usable length, whose products mean nothing.
  SparseProducts sparse_;
  std::optional<std::tuple<Kernel, double, size_t>> held_;  // The arguments that gave gram_.
  Point point_;
  Row loaded_ = kNoRow;
};

}  // namespace nnk

// The exact neighbours that a query has found so far.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "common/buffer.hpp"
#include "common/rows.hpp"

namespace nnk {

struct Neighbor {
  double distance;
  Row row;

  friend constexpr bool operator<(const Neighbor& a, const Neighbor& b) {
    return a.distance < b.distance || (a.distance == b.distance && a.row < b.row);
  }
};

// Sorts neighbours by (distance, row). That takes linear time unless the distances bunch together.
class Sorter {
 public:
  // The result is valid until the next call.
  std::span<const Neighbor> sorted(std::span<const Neighbor> neighbors);

 private:
  Buffer<Neighbor> out_;
  Buffer<uint32_t> buckets_, starts_;
};

constexpr size_t kEveryRow = std::numeric_limits<size_t>::max();

// Keeps the k nearest rows, or, with k = kEveryRow, all the rows within a radius.
class Nearest {
 public:
  void reset(size_t k, double radius) {
    k_ = k;
    worst_ = {radius, kNoRow};
    kept_.clear();
  }

  // No row that is farther than this distance can enter the result.
  double threshold() const { return worst_.distance; }
  const Neighbor& worst() const { return worst_; }
  bool empty() const { return kept_.empty(); }
  bool accepts(const Neighbor& neighbor) const { return neighbor < worst_; }

  void merge(std::span<const Neighbor> accepted, Sorter& sorter);

  // Replaces each row by map(row). The map must keep the rows in the same order.
  template <class Map>
  void renumber(Map map) {
    for (Neighbor& neighbor : kept_) neighbor.row = map(neighbor.row);
    if (worst_.row != kNoRow) worst_ = kept_.back();
  }

  // Returns the neighbours, nearest first. In a search by radius, the result is valid only until
  // the sorter's next call.
  std::span<const Neighbor> result(Sorter& sorter) const {
    return k_ == kEveryRow ? sorter.sorted(kept_) : kept_;
  }

 private:
  size_t k_ = 0;
  Neighbor worst_{};
  std::vector<Neighbor> kept_;
};

}  // namespace nnk

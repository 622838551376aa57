// The parts that hold one run of consecutive rows, and the choice of method for them.
#pragma once

#include <memory>

#include "search/collector.hpp"

namespace nnk {

class Segment {
 public:
  Segment(const Space& space, size_t first, size_t last, size_t threads);

  void search(Collector& collector, std::span<const uint32_t> queries, Share share) const;

  // See Part.
  size_t scan_bytes() const { return parts_.size() == 1 ? parts_[0]->scan_bytes() : 0; }
  bool has_locality() const { return is_tree_; }
  uint32_t locality(const Point& point) const { return parts_[0]->locality(point); }

  const size_t first, last;

 private:
  void build_cells(const Space& space, std::vector<Row> rows, double peak, size_t threads);
  void search_cells(Collector& collector, std::span<const uint32_t> queries, Share share) const;

  Copies copies_;
  std::vector<std::unique_ptr<Part>> parts_;
  bool is_tree_ = false;
  Row first_zero_row_ = kNoRow;  // Under the cosine metric these have no place in any part.

  // With several parts, each lies in a ball of the metric's floor norm.
  std::vector<double> centres_, radii_;
};

}  // namespace nnk

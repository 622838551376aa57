// The screens that hold some or all of one run of consecutive rows, and the choice of method for
// them.
#pragma once

#include <memory>

#include "search/collector.hpp"

namespace nnk {

class SubIndex {
 public:
  // `rows` ascend within [first, last). Unless `screened`, nothing is read or built, and a search
  // measures them all.
  SubIndex(const Space& space, size_t first, size_t last, std::vector<Row> rows, bool screened,
           size_t threads);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const;

  // See Screen.
  size_t scan_bytes() const { return screens_.size() == 1 ? screens_[0]->scan_bytes() : 0; }
  bool has_locality() const { return is_tree_; }
  bool has_cells() const { return screens_[0]->has_cells(); }  // The first screen is the largest.
  void locate(const Space& queries, size_t first, size_t last, uint32_t* places) const {
    screens_[0]->locate(queries, first, last, places);
  }
  void find_efforts(Collector& collector, std::span<const uint32_t> queries,
                    Effort* efforts) const {
    collector.copies = &copies_;
    for (const auto& screen : screens_) screen->find_efforts(collector, queries, efforts);
  }

  // The screen, if one alone holds every row in a slot of its own.
  const Screen* sole_screen() const {
    return screens_[0]->rows.size() == size ? screens_[0].get() : nullptr;
  }

  const size_t first, last, size;
  const bool screened;

 private:
  void build_clusters(const Space& space, std::vector<Row> rows, double peak, size_t threads);
  void bound_products(const Space& centres, const Point& point, std::span<const double> lengths,
                      double* bounds) const;
  void search_clusters(Collector& collector, std::span<const uint32_t> queries, Slice slice) const;

  Copies copies_;
  std::vector<std::unique_ptr<Screen>> screens_;
  bool is_tree_ = false;
  Row first_zero_row_ = kNoRow;  // Among unit rows, these have no place in any screen.

  // With several screens, each lies in a ball of the metric's floor norm.
  std::vector<double> centres_, radii_;
};

}  // namespace nnk

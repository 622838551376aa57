// The screen for the haversine distance, which is a k-d tree over points on the unit sphere.
#pragma once

#include "search/screens/tree.hpp"

namespace nnk {

class SphereScreen : public Screen {
 public:
  // `peak` is the largest angle in any row.
  SphereScreen(const Space& space, std::vector<Row> rows, double peak, size_t threads);

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;
  uint32_t locality(const Point& point) const override { return tree_->locality(point); }

 private:
  // The tree's bounds hold only for queries whose angles are no larger than this.
  double largest_angle_;
  std::unique_ptr<Tree> tree_;
  // Rows with a fill value for an angle are kept out of the tree, where they would widen every
  // bound.
  Screen wild_{{}};
};

}  // namespace nnk

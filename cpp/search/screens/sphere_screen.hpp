// The screen for the haversine distance: a k-d tree over points on the unit sphere.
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
  double largest_angle_;  // Of the queries that the tree's bounds allow for.
  std::unique_ptr<Tree> tree_;
  Screen wild_{{}};  // Rows with a fill value for an angle, which would widen every bound.
};

}  // namespace nnk

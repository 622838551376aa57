// The screens that hold some or all of a segment's rows, and the choice of method for them.
#pragma once

#include <memory>

#include "common/built_once.hpp"
#include "search/ranking/collector.hpp"

namespace nnk {

class Screens {
 public:
  // `rows` ascend. Unless `screened`, nothing is read or built, and a search measures them all.
  Screens(const Space& space, std::vector<Row> rows, bool screened, size_t threads);

  // Only the screens by dot products can be saved. For any other, `save` returns false.
  Screens(const Space& space, Reader& reader);
  bool save(Writer& writer) const;

  // It probes if the request's effort says so, wherever probes have been built.
  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const;

  // Whether a recall below 1 can save anything here, by way of ProbeScreens.
  bool can_probe() const;
  bool has_probes() const { return probes_.get(); }
  // Whether they are there after this call, whose `share` is as in BuiltOnce.
  bool prepare_probes(const Space& space, double share, size_t threads) const;

  // The screen with the most rows.
  const Screen& largest(bool probing = false) const { return screen_for(0, probing); }

  // See Screen.
  size_t scan_bytes() const { return screens_.size() == 1 ? screens_[0]->scan_bytes() : 0; }
  bool has_locality() const { return is_tree_; }

  const size_t size;
  const bool screened;

 private:
  using List = std::vector<std::unique_ptr<Screen>>;

  void build_clusters(const Space& space, std::vector<Row> rows, double peak, size_t threads);
  template <class ThreadsOrReader>
  std::unique_ptr<List> probes_of(const Space& space, ThreadsOrReader& source) const;
  const Screen& screen_for(size_t cluster, bool probing) const;
  void bound_products(const Space& centres, const Point& point, std::span<const double> lengths,
                      double* bounds) const;
  void search_clusters(Collector& collector, std::span<const uint32_t> queries, Slice slice) const;

  Copies copies_;
  List screens_;            // One for each cluster, the largest first.
  BuiltOnce<List> probes_;  // For as many of those as are large enough.
  bool is_tree_ = false;
  Row first_zero_row_ = kNoRow;  // Among unit rows, these have no place in any screen.

  // With several screens, each lies in a ball of the metric's floor norm.
  std::vector<double> centres_, radii_;
};

}  // namespace nnk

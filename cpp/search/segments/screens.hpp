// `Screens` holds the screens for some or all of a segment's rows, and chooses which kind they are.
#pragma once

#include <memory>

#include "common/built_once.hpp"
#include "search/ranking/collector.hpp"

namespace nnk {

struct Linking;
class ProbeScreen;

class Screens {
 public:
  using List = std::vector<std::unique_ptr<Screen>>;

  // The `rows` are in ascending order. If `screened` is false, nothing is read or built, and a
  // search measures every row.
  Screens(const Space& space, std::vector<Row> rows, bool screened, size_t threads);

  // Only the screens that work by dot products can be saved. For any other kind, `save` returns
  // false.
  Screens(const Space& space, Reader& reader);
  bool save(Writer& writer) const;

  // This probes if the request's effort says so, in each cluster whose ProbeScreen has been built.
  // It searches the other clusters exactly. If `graphs` are given, it walks on those.
  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice,
              const List* graphs = nullptr) const;

  // Whether ProbeScreens would let a recall below 1 save any time here.
  bool can_probe() const;
  bool has_probes() const { return probes_.get(); }
  // Builds the ProbeScreens, if they would save any time and are not built yet.
  void build_probes(const Space& space, size_t threads) const;

  // Whether the ProbeScreens are built, and a graph over them would save more time.
  bool can_link() const;
  // There is a GraphScreen for each ProbeScreen that one suits, and null for the others. `graphs`
  // returns null until they are built, and `make_graphs` makes some that are not kept.
  const List* graphs() const { return graphs_.get(); }
  std::unique_ptr<List> make_graphs(const Space& space, const Linking& linking) const;
  // Builds the graphs if `can_link`. It returns false at once if another thread is building them.
  bool build_graphs(const Space& space, const Linking& linking) const;
  // This is GraphScreen::copy_links, for every graph.
  void copy_links(std::span<const Row> renumbered, Row* earlier) const;

  // Returns the screen with the most rows.
  const Screen& largest(bool probing = false) const { return screen_for(0, probing); }

  // `scan_bytes` is as in Screen. `has_locality` says whether the screen is a tree, in which a
  // query reads only the rows around it.
  size_t scan_bytes() const { return screens_.size() == 1 ? screens_[0]->scan_bytes() : 0; }
  bool has_locality() const { return is_tree_; }

  const size_t size;
  const bool screened;

 private:
  void build_clusters(const Space& space, std::vector<Row> rows, double peak, size_t threads);
  template <class ThreadsOrReader>
  std::unique_ptr<List> probes_of(const Space& space, ThreadsOrReader& source) const;
  const ProbeScreen& cells_of(size_t cluster) const;
  const Screen& screen_for(size_t cluster, bool probing, const List* graphs = nullptr) const;
  void bound_products(const Space& centres, const Point& point, std::span<const double> lengths,
                      double* bounds) const;
  void search_clusters(Collector& collector, std::span<const uint32_t> queries, Slice slice,
                       const List* graphs) const;

  Copies copies_;
  List screens_;  // There is a screen for each cluster, the largest first.
  // There is a ProbeScreen for each cluster that is large enough to have one.
  BuiltOnce<List> probes_;
  BuiltOnce<List> graphs_;
  bool is_tree_ = false;
  // Where the metric scales rows to unit length, the rows of zeros are in no screen. This is the
  // first of them, and the others are its copies.
  Row first_zero_row_ = kNoRow;

  // If there are several screens, each one's rows lie within a ball in the norm of Metric::floor.
  std::vector<double> centres_, radii_;
};

}  // namespace nnk

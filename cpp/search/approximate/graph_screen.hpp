// The screen for a recall below 1 once a graph has been built. It has the slots of a ProbeScreen,
// whose cells give each walk its start.
#pragma once

#include "search/approximate/linking.hpp"

namespace nnk {

class GraphScreen : public Screen {
 public:
  // With fewer rows than this, the cells alone are as quick.
  static constexpr size_t kFewestRows = 1 << 14;
  static bool suits(const ProbeScreen& cells);
  // Whether a walk is quicker than the cells alone, if about so many of a screen's rows lie within
  // the distance of the k-th neighbour. A filter makes that more than k.
  static bool pays(double within, size_t rows);

  // The `cells` are borrowed.
  GraphScreen(const Space& space, const ProbeScreen& cells, const Linking& linking);
  GraphScreen(const Space& space, const ProbeScreen& cells, Reader& reader);
  void save(Writer& writer) const override;

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;

  // Writes the links in the form of Linking::earlier, for a segment in which each row has the
  // number `renumbered`[row], or kNoRow if it is left out.
  void copy_links(std::span<const Row> renumbered, Row* earlier) const;

 private:
  class Walker;

  const ProbeScreen& cells_;
  PackedCodes codes_;
  Buffer<uint32_t> links_;
};

}  // namespace nnk

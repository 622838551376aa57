// The screen for a recall below 1. It holds the same rows as an exact screen, in small cells.
//
// A query *probes* its nearest cells: it estimates their rows' keys from a few bits a value.
// Nothing here is proven. A row is lost if its cell is not visited or if its estimate is far too
// high, and audits (recall.hpp) measure both losses.
//
// The n-th cell is visited while n · (D² / d²)⁵ is within the budget, where D is the distance to
// the cell's centre and d is the distance to the k-th neighbour so far. So a query with near
// neighbours stops early. For the same recall on sentences, word vectors and images, that rule
// scans 15% to 30% fewer rows than a fixed count of cells does. Powers from 4 to 8 do about equally
// well.
#pragma once

#include "search/approximate/nibble_encoder.hpp"
#include "search/approximate/router.hpp"

namespace nnk {

class ProbeScreen : public Screen {
 public:
  static bool suits(const Screen& exact);

  // The `exact` screen is borrowed. It answers the queries whose keys cannot be estimated.
  ProbeScreen(const Space& space, const Screen& exact, size_t threads);
  ProbeScreen(const Space& space, const Screen& exact, Reader& reader);
  void save(Writer& writer) const override;

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;
  void locate(const Space& queries, size_t first, size_t last, uint32_t* localities) const override;
  bool has_cells() const override { return true; }

 private:
  struct Scratch;
  class Visit;

  ProbeScreen(const Space& space, const Screen& exact, std::vector<Row> rows);

  // Encodes a query into `scratch`, and returns false if its keys cannot be estimated.
  bool encode(const Point& point, Scratch& scratch) const;
  void write_cells(const CodeTable& table, const Grouping& cells, std::span<const uint32_t> order,
                   size_t threads);

  const Screen& exact_;
  const Kernels& kernels_;
  NibbleEncoder encoder_;
  CodeFormat format_;  // The format of the 8-bit codes of the cells' centres.
  Router router_;
  // This holds the first block of each cell, and then the end. A cell's last block is padded.
  std::vector<uint32_t> first_blocks_;
  Buffer<uint8_t> blocks_;
  float spread_ = 0;  // The mean squared distance from a row to its cell's centre.
};

}  // namespace nnk

// The screen for a recall below 1. It holds the same rows as an exact screen, in small cells.
//
// A query probes its nearest cells, and estimates their rows' keys from a few bits a value. Nothing
// here is proven: rows are lost if their cell is not visited or their estimate is far too high, and
// audits (recall.hpp) measure both.
//
// The n-th cell is visited while n · (D² / d²)⁵ is within the budget, where D is the distance to
// its centre and d that to the k-th neighbour so far. So a query with near neighbours stops early.
// For the same recall on sentences, word vectors and images, that scans 15% to 30% fewer rows than
// a fixed count of cells does. Powers from 4 to 8 do about equally well.
#pragma once

#include "search/approximate/nibble_encoder.hpp"
#include "search/approximate/router.hpp"

namespace nnk {

class ProbeScreen : public Screen {
 public:
  static bool suits(const Screen& exact);

  // `exact` is borrowed. It takes the queries that cannot be estimated.
  ProbeScreen(const Space& space, const Screen& exact, size_t threads);
  ProbeScreen(const Space& space, const Screen& exact, Reader& reader);
  void save(Writer& writer) const override;

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;
  void locate(const Space& queries, size_t first, size_t last, uint32_t* places) const override;
  bool has_cells() const override { return true; }

 private:
  struct Scratch;
  class Visit;

  ProbeScreen(const Space& space, const Screen& exact, std::vector<Row> rows);

  // False if the query cannot be estimated.
  bool encode(const Point& point, Scratch& scratch) const;
  void write_cells(const CodeTable& table, const Grouping& cells, std::span<const uint32_t> order,
                   size_t threads);

  const Screen& exact_;
  const Kernels& kernels_;
  NibbleEncoder encoder_;
  CodeFormat format_;  // Of the centres.
  Router router_;
  std::vector<uint32_t> first_blocks_;  // For each cell, and the end. Its last block is padded.
  Buffer<uint8_t> blocks_;
  float spread_ = 0;  // The mean squared distance of a row from its centre.
};

}  // namespace nnk

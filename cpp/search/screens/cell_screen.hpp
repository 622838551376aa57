// The 8-bit dot-product screen for rows that have structure.
//
// The slots hold the rows cell by cell, and a query visits its nearest cells first. Its limit is
// then nearly final for the rest of the scan, and the rows that pass lie together. An exact search
// goes on to every other cell, whereas a rough search (Request::rough) stops after the nearest.
#pragma once

#include "search/codes/cells.hpp"

namespace nnk {

// Each group of rows is first *sifted* by the lifted levels, the shortest first, which give only a
// lower bound. The whole codes then give both bounds for the parts of the group that pass.
class CellScreen : public Screen {
 public:
  CellScreen(const Space& space, std::vector<Row> rows, DotEncoder encoder, size_t threads);
  CellScreen(const Space& space, Reader& reader);
  void save(Writer& writer) const override;

  void search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const override;
  size_t scan_bytes() const override { return rows.size() * strips_.back().words() * 4; }
  void locate(const Space& queries, size_t first, size_t last, uint32_t* localities) const override;
  bool has_cells() const override { return true; }
  const Frame* frame() const override { return &encoder_.frame(); }

  const DotEncoder& encoder() const { return encoder_; }
  size_t groups() const { return ceil_div(rows.size(), kGroupRows); }

  // A sieve takes groups of rows through the levels, for a block of queries and their shortlists.
  class Sieve {
   public:
    // `reaches` has the same meaning as Strips::reaches.
    Sieve(const CellScreen& screen, const QueryCodes& codes, Shortlist* lists,
          const float* reaches = nullptr);

    // Returns those of the `asking` queries for which some `allowed` row of the group passes every
    // lifted level.
    std::span<const uint32_t> sift(size_t group, std::span<const uint32_t> asking,
                                   uint64_t allowed);

    // Sifts the group and returns the same queries. It also appends to their shortlists the rows
    // that the whole codes do not rule out.
    std::span<const uint32_t> pass(size_t group, std::span<const uint32_t> asking,
                                   uint64_t allowed);

   private:
    Strips strips(size_t level, size_t group) const;
    Askers askers(size_t level, std::span<const uint32_t> asking) const {
      return {codes_.terms[level].data(), lists_, asking.data(), asking.size()};
    }

    const CellScreen& screen_;
    const QueryCodes& codes_;
    Shortlist* const lists_;
    const float* const reaches_;
    std::vector<uint32_t> passed_, scratch_;
    std::vector<uint64_t> masks_;
  };

 private:
  std::vector<size_t> rounds_for(const Collector& collector) const;

  // Returns the level at which the cells were found: the longest lifted level if there is one, and
  // otherwise level 0.
  size_t cell_level() const { return encoder_.levels() > 1; }
  void arrange(std::span<const uint32_t> order, size_t threads);

  DotEncoder encoder_;
  std::vector<StripArray> strips_;  // The codes of each level.
  Cells cells_;
};

}  // namespace nnk

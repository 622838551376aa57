// A *cell* is a run of slots that hold near rows. This file finds which cells a query should visit
// first.
#pragma once

#include "search/codes/kmeans.hpp"

namespace nnk {

using CellRange = std::pair<uint32_t, uint32_t>;  // The first cell and the last, inclusive.

// Holds, for each cell, the set of a block's queries that visit it.
class Visitors {
 public:
  Visitors(size_t cells, size_t queries) : words_(ceil_div(queries, 64)), bits_(cells * words_) {}

  void add(size_t cell, size_t query) {
    bits_[cell * words_ + query / 64] |= uint64_t{1} << query % 64;
  }

  // Returns a bit for each of the 64 queries from 64 · `word` on, which is set if that query visits
  // any of these cells.
  uint64_t of(CellRange cells, size_t word) const {
    uint64_t found = 0;
    for (size_t cell = cells.first; cell <= cells.second; ++cell)
      found |= bits_[cell * words_ + word];
    return found;
  }

 private:
  size_t words_;
  std::vector<uint64_t> bits_;
};

class Cells {
 public:
  Cells() = default;
  Cells(const Kernels& kernels, const CodeFormat& format, const Grouping& grouping);
  Cells(const Kernels& kernels, const CodeFormat& format, Reader& reader);
  void save(Writer& writer) const;

  size_t count() const { return count_; }

  // Returns the cells that have a row in this group of slots. A query that visits a cell scans
  // every such group whole, so cells need no padding.
  CellRange in_group(size_t group) const { return in_group_[group]; }

  // Calls take(i, list) for each query i. The list holds every cell, in order, with its key for
  // that query.
  void measure(std::span<const QueryTerms> queries,
               const std::function<void(size_t, Shortlist&)>& take) const;

  // Returns a Visitors for each of the ascending `counts`, in which each query visits about that
  // many of its nearest cells.
  std::vector<Visitors> nearest(std::span<const QueryTerms> queries,
                                std::span<const size_t> counts) const;

 private:
  const Kernels* kernels_ = nullptr;
  size_t count_ = 0;
  Strips layout_{};
  StripArray centres_;
  std::vector<CellRange> in_group_;
};

}  // namespace nnk

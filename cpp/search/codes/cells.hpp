// Runs of slots that hold near rows, and which of them a query should visit first.
#pragma once

#include "search/codes/kmeans.hpp"

namespace nnk {

using CellRange = std::pair<uint32_t, uint32_t>;  // The first and the last.

// For each cell, a set of the queries of a block.
class Visitors {
 public:
  Visitors(size_t cells, size_t queries) : words_(ceil_div(queries, 64)), bits_(cells * words_) {}

  void add(size_t cell, size_t query) {
    bits_[cell * words_ + query / 64] |= uint64_t{1} << query % 64;
  }

  // Which of the queries from 64 · `word` on visit any of these cells.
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

  // The cells with a row in this group of slots. A query that visits a cell scans
  // every such group whole, so cells need no padding.
  CellRange in_group(size_t group) const { return in_group_[group]; }

  // Calls take(i, list) with every cell, in order, and its key for the i-th query.
  void measure(std::span<const QueryTerms> queries,
               const std::function<void(size_t, Shortlist&)>& take) const;

  // For each of the ascending `counts`, the queries that have a cell among that many nearest.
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

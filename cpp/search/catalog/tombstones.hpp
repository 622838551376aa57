// Which of a segment's rows are removed, and how the rows that are left are counted.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "common/rows.hpp"

namespace nnk {

// A bit for each row. It never changes: a removal copies it, which takes 50 µs a million rows.
class Tombstones {
 public:
  // Those of `earlier`, which may be null, and these too.
  Tombstones(size_t rows, const Tombstones* earlier, std::span<const Row> removed);

  size_t rows() const { return rows_; }
  size_t present() const { return before_.back(); }
  bool has(Row row) const { return !(is_present_[row / 64] >> row % 64 & 1); }

  // How many rows that are present come before this one, and the inverse.
  Row rank(Row row) const {
    const uint64_t earlier = is_present_[row / 64] & ((uint64_t{1} << row % 64) - 1);
    return before_[row / 64] + static_cast<Row>(std::popcount(earlier));
  }
  Row select(Row rank) const;

  // The rows that are removed here and not in `earlier`, which may be null.
  std::vector<Row> since(const Tombstones* earlier) const;

 private:
  size_t rows_;
  std::vector<uint64_t> is_present_;
  std::vector<Row> before_;  // For each word and the end, the rows present before it.
};

}  // namespace nnk

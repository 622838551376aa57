// Tombstones record which of a segment's rows have been removed.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "common/rows.hpp"

namespace nnk {

// There is one bit for each row. The bits never change: a removal makes a copy, which takes 50 µs
// for a million rows.
class Tombstones {
 public:
  // The new tombstones mark the `removed` rows, and also those of `earlier`, which may be null.
  Tombstones(size_t rows, const Tombstones* earlier, std::span<const Row> removed);

  size_t rows() const { return rows_; }
  size_t present() const { return before_.back(); }
  bool has(Row row) const { return !(is_present_[row / 64] >> row % 64 & 1); }

  // `rank` returns how many present rows come before a row. `select` is its inverse: it returns the
  // present row that has this rank.
  Row rank(Row row) const {
    const uint64_t earlier = is_present_[row / 64] & ((uint64_t{1} << row % 64) - 1);
    return before_[row / 64] + static_cast<Row>(std::popcount(earlier));
  }
  Row select(Row rank) const;

  // Returns the rows that are removed here and not in `earlier`, which may be null.
  std::vector<Row> since(const Tombstones* earlier) const;

 private:
  size_t rows_;
  std::vector<uint64_t> is_present_;
  // For each word of bits, and for the end, this counts the present rows that come before it.
  std::vector<Row> before_;
};

}  // namespace nnk

// What users call a segment's rows: each row has a number, and perhaps an id.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "search/catalog/ids.hpp"

namespace nnk {

// The numbers and ids of one segment's rows, with a hash table from an id to its row.
class RowNames {
 public:
  // `numbers` holds an ascending number for each row. If it is null, the numbers are consecutive
  // and begin with `first`. The `ids`, if given, are unique. Both are borrowed and never change.
  //
  // `hashes` holds the hash of each id. The caller computes them, because hashing an object may
  // need a lock (Python's) that building the table does not.
  RowNames(size_t count, int64_t first, const int64_t* numbers, std::optional<IdView> ids,
           std::span<const uint64_t> hashes);

  int64_t number_of(Row row) const { return numbers_ ? numbers_[row] : first_ + row; }
  bool has_consecutive_numbers() const { return !numbers_; }

  // A row without an id has its number as its id.
  Id id_of(Row row) const { return ids ? ids->at(row) : Id{number_of(row)}; }

  // Each of these returns kNoRow if the segment has no such row.
  Row row_with_number(int64_t number) const;
  Row row_with_id(const Id& id, uint64_t hash) const;

  // Starts to fetch the part of the table that `row_with_id` will read for this hash.
  void prefetch(uint64_t hash) const { __builtin_prefetch(table_.data() + slot_of(hash)); }

  // A loop over many hashes prefetches this far ahead of the hash that it is using.
  static constexpr size_t kHashesAhead = 16;

  const size_t count;
  const std::optional<IdView> ids;

 private:
  size_t slot_of(uint64_t hash) const { return (hash >> 32) * table_.size() >> 32; }
  size_t slot_after(size_t slot) const { return slot + 1 < table_.size() ? slot + 1 : 0; }

  const int64_t first_;
  const int64_t* const numbers_;
  // The table uses open addressing. The upper 32 bits of an entry are the lower half of its id's
  // hash, and the lower 32 bits are its row.
  std::vector<uint64_t> table_;
};

}  // namespace nnk

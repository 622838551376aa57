// What users call a segment's rows: each has a number, and perhaps an id.
#pragma once

#include "bindings/arrays.hpp"

namespace nnk::bindings {

// An integer of 64 bits, or else a Python object: a string or a larger integer.
struct Id {
  // From an array of int64 or of objects.
  static Id at(const py::array& ids, size_t i);

  uint64_t hash() const;
  bool operator==(const Id& other) const;

  int64_t value;
  PyObject* object = nullptr;
};

class RowNames {
 public:
  // `numbers` ascend, or else are None and run on from `first`. `ids` are unique, or None. Both are
  // borrowed, and never change.
  RowNames(size_t count, int64_t first, const std::optional<Array<int64_t>>& numbers,
           const std::optional<py::array>& ids);

  int64_t number_of(Row row) const { return numbers_ ? numbers_[row] : first_ + row; }
  bool runs_on() const { return !numbers_; }

  // kNoRow where there is none. A row without an id has its number as its id.
  Row row_numbered(int64_t number) const;
  Row row_of(const Id& id, uint64_t hash) const;
  void prefetch(uint64_t hash) const { __builtin_prefetch(table_.data() + slot_of(hash)); }

  const size_t count;
  const std::optional<py::array> ids;

 private:
  size_t slot_of(uint64_t hash) const { return (hash >> 32) * table_.size() >> 32; }

  const int64_t first_;
  const std::optional<Array<int64_t>> held_numbers_;
  const int64_t* const numbers_;
  // Open addressing. An entry has the lower half of its id's hash above its row.
  std::vector<uint64_t> table_;
};

// Refuses any other array.
void require_ids(const py::array& ids);

}  // namespace nnk::bindings

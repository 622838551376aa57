// Which of a segment's rows are removed, and how the rows that are left are counted.
#pragma once

#include <bit>
#include <memory>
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

// A segment's share of the places. A row's *place* counts the rows present in all the segments, in
// order, so it is where the row stands in a table of just those.
struct Stretch {
  size_t first;  // The place of its first row that is present.
  size_t rows;   // Removed ones included.
  std::shared_ptr<const Tombstones> removed;

  size_t size() const { return removed ? removed->present() : rows; }
  bool holds(int64_t place) const { return static_cast<size_t>(place) - first < size(); }
  bool is_present(Row row) const { return !removed || !removed->has(row); }
  bool counts_as_stored() const { return first == 0 && !removed; }

  Row place_of(Row row) const {
    return static_cast<Row>(first) + (removed ? removed->rank(row) : row);
  }
  Row row_at(int64_t place) const {
    const auto rank = static_cast<Row>(static_cast<size_t>(place) - first);
    return removed ? removed->select(rank) : rank;
  }

  // Calls visit(row, place, count) for each run of rows that are present.
  template <class Visit>
  void each_run(Visit visit) const {
    size_t row = 0, place = first;
    for (const Row gap : removed ? removed->since(nullptr) : std::vector<Row>{}) {
      visit(row, place, gap - row);
      place += gap - row;
      row = gap + size_t{1};
    }
    visit(row, place, rows - row);
  }

  // From a value for each place to one for each of these rows. Removed rows get zero.
  template <class T>
  std::vector<T> by_row(const T* by_place) const {
    std::vector<T> values(rows);
    each_run([&](size_t row, size_t place, size_t count) {
      std::copy_n(by_place + place, count, values.data() + row);
    });
    return values;
  }
};

// The stretches of a list of segments.
struct Places {
  void append(size_t rows, std::shared_ptr<const Tombstones> removed) {
    count += stretches.emplace_back(Stretch{count, rows, std::move(removed)}).size();
  }

  size_t segment_at(int64_t place) const {
    size_t segment = 0;
    while (!stretches[segment].holds(place)) ++segment;
    return segment;
  }

  std::vector<Stretch> stretches;
  size_t count = 0;
};

}  // namespace nnk

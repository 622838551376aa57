// How the rows that are present in a list of segments are counted.
#pragma once

#include <memory>
#include <vector>

#include "search/catalog/tombstones.hpp"

namespace nnk {

// A *stretch* is the range of places that one segment's rows take. A row's *place* counts the rows
// that are present in all the segments, in order, so it is the row's position in a table of just
// those rows.
struct Stretch {
  size_t first;  // The place of the segment's first present row.
  size_t rows;   // How many rows the segment stores, including removed ones.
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

  // Calls visit(row, place, count) for each run of consecutive present rows, with the row and the
  // place at which the run begins.
  template <class Visit>
  void each_run(Visit visit) const {
    size_t row = 0, place = first;
    for (const Row removed_row : removed ? removed->since(nullptr) : std::vector<Row>{}) {
      visit(row, place, removed_row - row);
      place += removed_row - row;
      row = removed_row + size_t{1};
    }
    visit(row, place, rows - row);
  }

  // Turns an array with a value for each place into one with a value for each of this segment's
  // rows. Removed rows get zero.
  template <class T>
  std::vector<T> by_row(const T* by_place) const {
    std::vector<T> values(rows);
    each_run([&](size_t row, size_t place, size_t count) {
      std::copy_n(by_place + place, count, values.data() + row);
    });
    return values;
  }
};

// The stretches of a list of segments, in order.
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

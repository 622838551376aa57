// An inverted index, which lists for each column the rows that have an entry there.
#pragma once

#include "search/distance/entries.hpp"

namespace nnk {

class InvertedLists {
 public:
  // A row is known by its slot, which is its position in `rows`. Every value is multiplied by
  // `unit`.
  InvertedLists(const Space& space, std::span<const Row> rows, double unit);

  // Calls visit(slot, x, q) for each column that a row shares with the point.
  template <class Visit>
  void each_shared(const Entries& point, Visit visit) const {
    for (size_t i = 0; i < point.size(); ++i) {
      const int32_t column = point.columns[i];
      const double q = point.values[i] * unit_;
      const size_t bucket = column & bucket_mask_;
      for (const Entry& entry :
           std::span(entries_.data() + starts_[bucket], entries_.data() + starts_[bucket + 1])) {
        if (entry.column == column) visit(entry.slot, entry.value, q);
      }
    }
  }

  // Calls visit(slot, x) for every entry.
  template <class Visit>
  void each_entry(Visit visit) const {
    for (const Entry& entry : std::span(entries_.data(), starts_.back()))
      visit(entry.slot, entry.value);
  }

 private:
  struct Entry {
    double value;
    uint32_t slot;
    int32_t column;
  };

  double unit_;
  // Columns are hashed into a number of buckets that is a power of two, so that a huge width costs
  // no memory.
  size_t bucket_mask_;
  std::vector<size_t> starts_;
  Buffer<Entry> entries_;
};

}  // namespace nnk

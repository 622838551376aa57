// This lets a search pass over a query's own group in one step. Where the groups are sites or
// subjects, that group lies all around the query, and rejecting it row by row would make
// leave-one-out quadratic.
#pragma once

#include <limits>
#include <unordered_map>

#include "search/ranking/copies.hpp"

namespace nnk {

// Holds what one thread has learned about the rows' groups during one search.
class OwnGroups {
 public:
  static constexpr int64_t kMixed = std::numeric_limits<int64_t>::min();

  explicit OwnGroups(const int64_t* row_groups) : groups_(row_groups) {}

  // Returns the group that these rows and all their copies share, or kMixed if they share none.
  int64_t sole_group(std::span<const Row> rows, const Copies& copies);

  // Returns the first later copy of a row that is in a different group from it, or kNoRow.
  Row copy_in_other_group(Row row, const Copies& copies);

  // Returns a list in which `owner` (a tree, or a set of clusters) can keep the sole group of each
  // of its parts. The list is empty the first time.
  std::vector<int64_t>& notes_for(const void* owner) { return notes_[owner]; }

 private:
  const int64_t* groups_;
  std::unordered_map<const void*, std::vector<int64_t>> notes_;
  const Copies* linked_ = nullptr;  // The copies that `links_` belongs to.
  const Row* links_ = nullptr;
  std::unordered_map<const Copies*, std::vector<Row>> all_links_;
};

}  // namespace nnk

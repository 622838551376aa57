// Passing over a query's own group in one step. Where groups are sites or subjects, that group is
// all around the query, and rejecting it row by row would make leave-one-out quadratic.
#pragma once

#include <limits>
#include <unordered_map>

#include "search/ranking/copies.hpp"

namespace nnk {

// What one thread has learned of the rows' groups during one search.
class OwnGroups {
 public:
  static constexpr int64_t kMixed = std::numeric_limits<int64_t>::min();

  explicit OwnGroups(const int64_t* row_groups) : groups_(row_groups) {}

  // The one group of these rows and all their copies, or kMixed.
  int64_t sole_group(std::span<const Row> rows, const Copies& copies);

  // The first later copy of a row that is in another group than it, or kNoRow.
  Row copy_in_other_group(Row row, const Copies& copies);

  // Room for the sole groups of some parts of `owner`. It is empty the first time.
  std::vector<int64_t>& notes_for(const void* owner) { return notes_[owner]; }

 private:
  const int64_t* groups_;
  std::unordered_map<const void*, std::vector<int64_t>> notes_;
  const Copies* linked_ = nullptr;  // Whose `links_` were used last.
  const Row* links_ = nullptr;
  std::unordered_map<const Copies*, std::vector<Row>> all_links_;
};

}  // namespace nnk

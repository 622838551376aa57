#include "search/ranking/own_groups.hpp"

namespace nnk {

int64_t OwnGroups::sole_group(std::span<const Row> rows, const Copies& copies) {
  for (const Row row : rows) {
    if (groups_[row] != groups_[rows[0]] || copy_in_other_group(row, copies) != kNoRow)
      return kMixed;
  }
  return rows.empty() ? kMixed : groups_[rows[0]];
}

Row OwnGroups::copy_in_other_group(Row row, const Copies& copies) {
  if (copies.after(row) == kNoRow) return kNoRow;
  if (linked_ != &copies) {
    std::vector<Row>& links = all_links_[&copies];
    if (links.empty()) {
      links.resize(copies.size());
      for (size_t i = links.size(); i-- > 0;) {
        const Row next = copies.after(static_cast<Row>(i));
        const bool same = next != kNoRow && groups_[next] == groups_[i];
        links[i] = same ? links[next] : next;
      }
    }
    linked_ = &copies;
    links_ = links.data();
  }
  return links_[row];
}

}  // namespace nnk

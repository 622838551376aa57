#include "nnk/tie_order.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <tuple>
#include <vector>

#include "common/parallel.hpp"

namespace nnk {
namespace {

constexpr size_t kQueriesForAThread = 256;

struct Tied {
  std::array<uint64_t, 2> keys;
  int64_t row;
  size_t turn = 0;
  bool has_copy = false;
};

void put_in_order(std::span<Tied> tie, size_t shared_by_copies) {
  std::ranges::sort(tie, {}, [](const Tied& t) { return std::tie(t.keys[0], t.keys[1], t.row); });
  bool has_copies = false;
  for (size_t i = 1; i < tie.size(); ++i) {
    if (tie[i].keys[shared_by_copies] != tie[i - 1].keys[shared_by_copies]) continue;
    tie[i].turn = tie[i - 1].turn + 1;
    has_copies = tie[i].has_copy = tie[i - 1].has_copy = true;
  }
  if (has_copies) std::ranges::stable_sort(tie, {}, &Tied::turn);
}

}  // namespace

void order_ties(const ListedRows& listed, const ValueKeys& keys, size_t k, int64_t* rows,
                bool* repeated, size_t threads) {
  const auto order_one = [&](size_t query, std::vector<Tied>& tie) {
    const double* distances = listed.distances + query * listed.width;
    const int64_t* given = listed.rows + query * listed.width;
    int64_t* chosen = rows + query * k;
    bool* has_copy = repeated + query * k;
    for (size_t first = 0, end = 1; first < k; first = end++) {
      const bool is_real = std::isfinite(distances[first]);
      while (is_real && end < listed.width && distances[end] == distances[first]) ++end;
      chosen[first] = first && std::isinf(distances[first]) ? chosen[0] : given[first];
      has_copy[first] = false;
      if (end == first + 1) continue;
      tie.clear();
      for (const int64_t row : std::span(given + first, given + end))
        tie.push_back({{keys.keys[2 * row], keys.keys[2 * row + 1]}, row});
      put_in_order(tie, keys.shared_by_copies);
      for (size_t i = first; i < std::min(end, k); ++i) {
        chosen[i] = tie[i - first].row;
        has_copy[i] = tie[i - first].has_copy;
      }
    }
  };
  parallel_ranges(listed.queries, kQueriesForAThread, threads,
                  [&](size_t first, size_t last, size_t) {
                    std::vector<Tied> tie;
                    for (size_t query = first; query < last; ++query) order_one(query, tie);
                  });
}

}  // namespace nnk

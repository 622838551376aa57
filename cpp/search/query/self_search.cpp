// A row's k-th distance so far is at least its final one. Let reach(x) be that distance, with room
// for rounding. If y is among the nearest rows of x, then the two lie within reach(x) of each
// other. So whichever of them comes first in the slots lists the other, when it scans the later
// slots as the query q with the test
//
//     lower(key) ≤ max(reach(x)², reach(y)²) − ‖q‖²,
//
// since key + ‖q‖² is their squared distance. ‖q‖² is bounded from below and the reaches from
// above, each with room for the subtraction's rounding. The exact distance has the same bits either
// way round, so it is measured once and offered to both rows.
#include "search/query/self_search.hpp"

#include <atomic>
#include <numeric>
#include <thread>

#include "common/parallel.hpp"
#include "search/distance/dot_bound.hpp"

namespace nnk {
namespace {

// A block has about as many queries as a block of an ordinary search.
constexpr size_t kBlockRows = 12 * kGroupRows;
constexpr size_t kListRoom = 2 * kGroupRows + kPadding;

// This gives the threads access to the table by a segment's rows, with a spin lock for each row. A
// lock is held for a few dozen nanoseconds.
class SharedTable {
 public:
  SharedTable(const NeighborTable& table, const Stretch& stretch)
      : table_(table), stretch_(stretch), locks_(stretch.rows) {}

  bool holds(Row owner, Row row) {
    const Lock lock(locks_[owner]);
    return unlocked_holds(stretch_.place_of(owner), stretch_.place_of(row));
  }

  void offer(Row owner, Neighbor neighbor) {
    const size_t line = stretch_.place_of(owner);
    neighbor.row = stretch_.place_of(neighbor.row);
    double* distances = table_.distances + line * table_.k;
    int64_t* rows = table_.rows + line * table_.k;
    const auto precedes = [&](size_t place) {
      return neighbor < Neighbor{distances[place], static_cast<Row>(rows[place])};
    };
    const Lock lock(locks_[owner]);
    size_t place = table_.k - 1;
    if (!precedes(place) || unlocked_holds(line, neighbor.row)) return;
    for (; place > 0 && precedes(place - 1); --place) {
      distances[place] = distances[place - 1];
      rows[place] = rows[place - 1];
    }
    distances[place] = neighbor.distance;
    rows[place] = neighbor.row;
  }

 private:
  struct Lock {
    explicit Lock(std::atomic_flag& flag) : flag(flag) {
      while (flag.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
    }
    ~Lock() { flag.clear(std::memory_order_release); }
    std::atomic_flag& flag;
  };

  bool unlocked_holds(size_t line, Row row) const {
    const std::span<const int64_t> rows(table_.rows + line * table_.k, table_.k);
    return std::ranges::find(rows, int64_t{row}) != rows.end();
  }

  const NeighborTable table_;
  const Stretch& stretch_;
  std::vector<std::atomic_flag> locks_;
};

// Takes each slot in [first, last) as a query, and scans the slots after it. `reaches` holds the
// squared reach of each slot.
void pair_block(const Space& space, const Stretch& stretch, const CellScreen& screen,
                const float* reaches, size_t first, size_t last, SharedTable& table) {
  const size_t count = last - first;
  Point point;
  const QueryCodes codes = screen.encoder().encode_queries(count, [&](size_t i) -> const Point& {
    space.load(screen.rows[first + i], point);
    return point;
  });
  const Buffer<float> bounds(2 * count * kListRoom);
  const Buffer<uint32_t> slots(count * kListRoom);
  std::vector<Shortlist> lists(count);
  for (size_t i = 0; i < count; ++i) {
    lists[i] = {&bounds[2 * i * kListRoom], &bounds[(2 * i + 1) * kListRoom], &slots[i * kListRoom],
                0, reaches[first + i] - codes.terms[0][i].squares};
  }

  // Most of the pairs that pass are in the table from the start, and need not be measured again.
  const auto drain = [&](size_t i) {
    Shortlist& list = lists[i];
    const Row own = screen.rows[first + i];
    Row others[kListRoom];
    size_t size = 0;
    for (size_t entry = 0; entry < list.size; ++entry) {
      const size_t slot = list.slot[entry];
      if (slot <= first + i) continue;
      const Row other = screen.rows[slot];
      if (!stretch.is_present(own) || !stretch.is_present(other)) continue;
      const float lower = list.lower[entry],
                  their_limit = reaches[slot] - codes.terms[0][i].squares;
      if ((lower <= list.limit && !table.holds(own, other)) ||
          (lower <= their_limit && !table.holds(other, own))) {
        others[size++] = other;
      }
    }
    list.size = 0;
    if (size == 0) return;
    double distances[kListRoom];
    space.load(own, point);
    space.distances(point, {others, size}, distances);
    for (size_t j = 0; j < size; ++j) {
      table.offer(own, {distances[j], others[j]});
      table.offer(others[j], {distances[j], own});
    }
  };

  std::vector<uint32_t> everyone(count);
  std::iota(everyone.begin(), everyone.end(), 0);
  CellScreen::Sieve sieve(screen, codes, lists.data(), reaches);
  for (size_t group = first / kGroupRows; group < screen.groups(); ++group) {
    if (group % 16 == 0) checkpoint();
    const auto asking =
        std::span(everyone).first(std::min(count, (group + 1) * kGroupRows - first));
    for (const uint32_t i : sieve.pass(group, asking, ~0ull)) {
      if (lists[i].size > kGroupRows) drain(i);
    }
  }
  for (size_t i = 0; i < count; ++i) drain(i);
}

}  // namespace

bool pays_to_pair(const Space& space, const CellScreen& screen, size_t k) {
  // The rough search takes as long for one row as scanning kStartBytes · width · (30 + k) bytes.
  constexpr double kStartBytes = 200;
  const double start = kStartBytes * static_cast<double>(space.rows.width() * (30 + k));
  return start < 0.5 * static_cast<double>(screen.scan_bytes());
}

void complete_own_neighbors(const Space& space, const Stretch& stretch, const CellScreen& screen,
                            const NeighborTable& table, size_t threads) {
  const size_t count = screen.rows.size();
  std::vector<float> reaches(round_up(count, kGroupRows));
  for (size_t slot = 0; slot < count; ++slot) {
    if (!stretch.is_present(screen.rows[slot])) continue;
    const size_t line = stretch.place_of(screen.rows[slot]);
    const double farthest = table.distances[(line + 1) * table.k - 1];
    const double reach = space.metric.reach(farthest) * screen.encoder().unit();
    reaches[slot] = static_cast<float>(rounded_up(reach * reach));
  }
  SharedTable shared(table, stretch);
  // The first blocks have the most slots to scan, so the threads finish together.
  parallel_ranges(count, kBlockRows, threads, [&](size_t first, size_t last, size_t) {
    pair_block(space, stretch, screen, reaches.data(), first, last, shared);
  });
}

}  // namespace nnk

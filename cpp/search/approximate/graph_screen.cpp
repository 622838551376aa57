#include "search/approximate/graph_screen.hpp"

#include <bit>

#include "common/parallel.hpp"
#include "search/approximate/walk.hpp"

namespace nnk {
namespace {

// On sentence embeddings, the time for a given recall moves by less than a tenth if any of these is
// halved or doubled.
constexpr size_t kFirstCells = 2, kSeeds = 16, kHopsPerCell = 8;
// A walk that has taken this many hops, and kHopsPerNeighbor more for each neighbour, is far from
// the rows that it may find. Cells then cover the ground faster.
constexpr size_t kMostHops = 1024, kHopsPerNeighbor = 4;

// A walk must meet every row within the k-th distance, and cells are the cheaper way to meet many.
constexpr double kMostWithin = 1024, kRowsForEachWithin = 64;

// A row that a walk meets takes as long as a scan of this many times its bytes.
constexpr double kCostOfScatter = 3;

// Records the budget at which each slot was found. Only the few slots that end up among the
// neighbours are ever looked up, so they are hashed only when asked for.
class Budgets {
 public:
  void clear() { noted_.clear(); }
  void note(uint32_t slot, float budget) { noted_.push_back({slot, budget}); }

  void make_table() {
    table_.assign(std::bit_ceil(4 * noted_.size() + 1), {kNoRow, 0});
    for (const Entry& entry : noted_) entry_of(entry.slot) = entry;
  }
  float of(uint32_t slot) { return entry_of(slot).budget; }

 private:
  struct Entry {
    uint32_t slot;
    float budget;
  };

  Entry& entry_of(uint32_t slot) {
    for (size_t at = scramble(slot);; ++at) {
      Entry& entry = table_[at & (table_.size() - 1)];
      if (entry.slot == slot || entry.slot == kNoRow) return entry;
    }
  }

  std::vector<Entry> noted_, table_;
};

}  // namespace

bool GraphScreen::suits(const ProbeScreen& cells) {
  return cells.rows.size() >= kFewestRows && PackedCodes::bits_for(cells);
}

bool GraphScreen::pays(double within, size_t rows) {
  return within <= std::min(kMostWithin, static_cast<double>(rows) / kRowsForEachWithin);
}

GraphScreen::GraphScreen(const Space& space, const ProbeScreen& cells, const Linking& linking)
    : Screen(cells.rows),
      cells_(cells),
      codes_(space, cells, linking.threads),
      links_(link_rows(space, cells, codes_, linking)) {}

GraphScreen::GraphScreen(const Space& space, const ProbeScreen& cells, Reader& reader)
    : Screen(cells.rows),
      cells_(cells),
      codes_(space, cells, reader),
      links_(reader.buffer<uint32_t>()) {
  Reader::require(links_.size() == rows.size() * kLinks);
}

void GraphScreen::save(Writer& writer) const {
  codes_.save(writer);
  writer.array(links_);
}

void GraphScreen::copy_links(std::span<const Row> renumbered, Row* earlier) const {
  for (size_t slot = 0; slot < rows.size(); ++slot) {
    if (rows[slot] == kNoRow || renumbered[rows[slot]] == kNoRow) continue;
    for (size_t i = 0; i < kLinks; ++i) {
      const uint32_t other = links_[slot * kLinks + i];
      if (other != slot) earlier[renumbered[rows[slot]] * kLinks + i] = renumbered[rows[other]];
    }
  }
}

// Answers a query by a walk.
class GraphScreen::Walker final : Visit, Walk::Owner {
 public:
  Walker(const GraphScreen& screen, Collector& collector, uint32_t query, ProbeScreen::Probe& probe,
         Budgets& budgets)
      : Visit(screen, collector, query, probe), screen_(screen), budgets_(budgets) {}

  void run(Walk& walk) {
    const Effort effort = collector_.request.effort;
    const Walk::Plan plan{.budget = effort.budget,
                          .deviations = effort.deviations,
                          .first_cells = kFirstCells,
                          .seeds = kSeeds,
                          .hops_per_cell = kHopsPerCell,
                          .most_hops = kMostHops + kHopsPerNeighbor * collector_.request.k};
    budgets_.clear();
    const size_t met =
        walk.run(screen_.codes_, screen_.links_.data(), screen_.rows.size(), probe_, plan, *this);
    collector_.close(0);
    if (!probing_) return;
    budgets_.make_table();
    report([&](uint32_t slot) { return budgets_.of(slot); });
    probing_->scanned_bytes +=
        kCostOfScatter * static_cast<double>(met * screen_.codes_.rows().bytes);
  }

 private:
  Shortlist& found() override { return list_; }

  bool take(std::span<const uint32_t> slots, size_t first_new, float spent) override {
    for (size_t i = first_new; i < list_.size; ++i) {
      __builtin_prefetch(&screen_.rows[list_.slot[i]]);
      if (probing_) budgets_.note(list_.slot[i], spent);
    }
    collector_.prune_if_due(0);
    for (size_t i = 0; audits_ && i < slots.size(); ++i) see(screen_.rows[slots[i]]);
    return !has_seen_all(spent);
  }

  const GraphScreen& screen_;
  Budgets& budgets_;
};

void GraphScreen::search(Collector& collector, std::span<const uint32_t> queries,
                         Slice slice) const {
  cells_.each_probe(collector, queries, slice, [&](uint32_t query, ProbeScreen::Probe& probe) {
    thread_local Walk walk;
    thread_local Budgets budgets;
    Walker(*this, collector, query, probe, budgets).run(walk);
  });
}

}  // namespace nnk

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

// Answers one query by a walk, using the collector's first shortlist.
class GraphScreen::Visit final : Walk::Owner {
 public:
  Visit(const GraphScreen& screen, Collector& collector, uint32_t query, Budgets& budgets)
      : screen_(screen),
        collector_(collector),
        budgets_(budgets),
        list_(*collector.lists_for(screen, 1)),
        probing_(collector.probings ? &collector.probings[query] : nullptr),
        query_(query),
        audits_(collector.request.effort.budget == kNoBudgetSuffices),
        unseen_(audits_ ? probing_->sought.size() : 0) {}

  void run(ProbeScreen::Probe& probe, Walk& walk) {
    const Effort effort = collector_.request.effort;
    budgets_.clear();
    collector_.ranked.clear();
    collector_.open(0, query_, probe.keys());
    const Walk::Plan plan{effort.budget, effort.deviations,
                          kFirstCells,   kSeeds,
                          kHopsPerCell,  kMostHops + kHopsPerNeighbor * collector_.request.k};
    const size_t met =
        walk.run(screen_.codes_, screen_.links_.data(), screen_.rows.size(), probe, plan, *this);
    collector_.close(0);
    if (!probing_) return;
    budgets_.make_table();
    const double threshold = collector_.nearest(query_).threshold();
    for (const auto [distance, slot] : collector_.ranked) {
      if (distance <= threshold) probing_->found.push_back({distance, budgets_.of(slot)});
    }
    probing_->scanned_bytes +=
        kCostOfScatter * static_cast<double>(met * screen_.codes_.rows().bytes);
    probe.report(*probing_, collector_.filter);
  }

 private:
  Shortlist& found() override { return list_; }

  bool take(std::span<const uint32_t> slots, size_t first_new, float spent) override {
    for (size_t i = first_new; i < list_.size; ++i) {
      __builtin_prefetch(&screen_.rows[list_.slot[i]]);
      if (probing_) budgets_.note(list_.slot[i], spent);
    }
    collector_.prune_if_due(0);
    if (!audits_) return true;
    for (const uint32_t slot : slots) {
      unseen_ -= count_sought(*probing_, *collector_.copies, screen_.rows[slot]);
    }
    return unseen_ || spent == 0;
  }

  const GraphScreen& screen_;
  Collector& collector_;
  Budgets& budgets_;
  Shortlist& list_;
  Probing* const probing_;
  const uint32_t query_;
  const bool audits_;
  size_t unseen_;  // In an audit, this counts the true neighbours that were not yet met.
};

void GraphScreen::search(Collector& collector, std::span<const uint32_t> queries,
                         Slice slice) const {
  cells_.each_probe(collector, queries, slice, [&](uint32_t query, ProbeScreen::Probe& probe) {
    thread_local Walk walk;
    thread_local Budgets budgets;
    Visit(*this, collector, query, budgets).run(probe, walk);
  });
}

}  // namespace nnk

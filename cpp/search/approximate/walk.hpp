// A walk takes one query over a graph of rows, always going on from the nearest row that it has not
// yet gone on from. Those rows are its *frontier*, and a *hop* reads the links of one of them.
//
// The n-th hop is taken while n · (D² / d²)¹⁶ is within the budget, where D is the distance to the
// frontier and d is the distance to the k-th neighbour so far. So an easy query stops early.
//
// The walk starts from the best rows of the nearest cells, and scans one more cell every few hops.
// If the frontier runs out or the hops grow too many, it goes on by cells alone. So a large enough
// budget reaches every row, whether or not any link leads there.
#pragma once

#include "search/approximate/packed_codes.hpp"

namespace nnk {

// Each slot has this many links to other slots. A link that is not needed leads to the slot itself.
constexpr size_t kLinks = 32;

class Walk {
 public:
  struct Plan {
    float budget = 0, deviations = 0;  // These are as in Effort.
    // The walk starts from the `seeds` best rows of the `first_cells` nearest cells.
    size_t first_cells = 0, seeds = 0;
    size_t hops_per_cell = 1, most_hops = 0;
    uint32_t own_slot = kNoRow;  // If this is given, the walk starts there instead.
  };

  // The owner of a walk keeps its result, which is the shortlist of the rows that may be nearest.
  class Owner {
   public:
    virtual Shortlist& found() = 0;
    // The keys of these slots have been estimated, at a budget of `spent`, and the entries of the
    // shortlist from `first_new` on came of that. The owner may now prune the list. It returns
    // whether the walk should go on.
    virtual bool take(std::span<const uint32_t> slots, size_t first_new, float spent) = 0;

   protected:
    ~Owner() = default;
  };

  // Returns how many rows' keys were estimated. The memory of a walk is kept for the next one.
  size_t run(const PackedCodes& codes, const uint32_t* links, size_t slots,
             ProbeScreen::Probe& probe, const Plan& plan, Owner& owner);

 private:
  void seed();
  void scan_cell();
  uint32_t hop();
  bool affords(float key);
  void gather(const uint32_t* slots, size_t count);
  void estimate(size_t end);
  void follow_limit();

  const Kernels* kernels_;
  PackedRows rows_;
  const uint32_t* links_;
  ProbeScreen::Probe* probe_;
  Plan plan_;
  Owner* owner_;
  Shortlist* found_;
  PackedCodes::Query query_;

  ShortlistRoom frontier_room_, cell_room_;
  Shortlist frontier_, in_cell_;
  size_t frontier_due_;  // The size at which the frontier is next pruned.
  // These are the slots that were met, in order, of which the first `estimated_` have their keys.
  // The vector is longer than that, and `is_met_` has a bit for every slot.
  std::vector<uint32_t> met_;
  std::vector<uint64_t> is_met_;
  size_t n_met_ = 0, estimated_;

  size_t hops_;
  float spent_, limit_, inverse_scale_;
  bool has_cells_, goes_on_;
};

}  // namespace nnk

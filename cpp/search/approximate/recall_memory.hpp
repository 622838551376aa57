// An index remembers the budget that its queries need, for the sake of queries that come a few at a
// time.
//
// The first queries are all audited, and after that only a small share. Those audits are too few to
// show soon that the queries have changed, so every query is watched instead. A probe reports, at
// no cost, how its query lies among the cells and how many of its neighbours were found late. If
// any of those values drifts, for all the queries or for a few of them, the audits start again.
// They also start again if more or fewer of the neighbours are found in the smaller segments. One
// budget does not find the same share there as in the largest, and the traits see only the largest.
//
// The neighbours of a query that is far from all rows are nearly tied, so the estimates can lose
// too many of them at any budget. In that case too the audits start again, once, with more
// deviations.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "search/approximate/recall.hpp"
#include "search/approximate/rise_detector.hpp"

namespace nnk {

// Holds what has been learned about one kind of request. Any thread may call its methods.
class RecallMemory {
 public:
  // Returns how many of the next `queries` should be audited, in an index of so many rows.
  size_t audits_due(size_t queries, size_t rows);
  // Returns the Effort::deviations that audits must use. `learn` ignores audits that used another
  // value.
  float deviations(double recall);
  void learn(std::span<const Observation> audits, double recall, float deviations);

  // Returns nothing while too few queries have been audited.
  std::optional<Effort> effort_for(double recall);

  // Takes note of queries that were probed with this budget. Returns false if they differ from the
  // queries that the budget was learned from, whose audits are then forgotten.
  bool still_holds(std::span<const Observation> seen, float budget);

 private:
  struct Answer {
    float budget;
    RiseDetector late, more_elsewhere, fewer_elsewhere;
  };

  void start_again(float extra_deviations);

  std::mutex mutex_;
  float extra_deviations_ = 0;
  std::vector<Observation> audits_;  // Only the latest audits are kept.
  size_t audited_ = 0, unaudited_ = 0;
  std::map<double, Answer> answers_;  // There is one for each recall that was asked for.
  // There is a detector for each trait, and another for its negative.
  std::vector<RiseDetector> traits_;
};

// Two requests need the same budget only if they agree in all these fields. Each field is coarse,
// so that requests within a small factor of each other agree.
struct RequestKind {
  int recall, neighbors, share_allowed, share_in_largest, leaves_out;
  int walked;  // How many segments are searched by their graphs, or −1 for rough ones.
  // These say how many of the smaller segments are probed, and what share of the rows they hold. A
  // segment without cells is searched exactly, so its audits show no need of any budget.
  int others_probed, share_in_others;
  auto operator<=>(const RequestKind&) const = default;
};

class RecallMemories {
 public:
  ~RecallMemories() { delete table_.load(); }
  std::shared_ptr<RecallMemory> of(const RequestKind& kind) const;

 private:
  // A forked child starts a new table, since the old table's locks may be held by a thread that the
  // child does not have.
  struct Table {
    long process;
    std::mutex mutex;
    std::map<RequestKind, std::shared_ptr<RecallMemory>> memories;
  };

  mutable std::atomic<Table*> table_ = nullptr;
};

}  // namespace nnk

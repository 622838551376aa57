// What an index has learned of the budget that its queries need, for those that come a few at a
// time.
//
// The first are all audited, and then a small share. Those are too few to show soon that the
// queries have changed, so every query is watched instead. It tells, at no cost, how it lies among
// the cells and how many of its neighbours came late. If any of that drifts, the audits start
// again.
//
// The neighbours of a query far from all rows are nearly tied, so the estimates can lose too many
// of them at any budget. The audits then start again too, once, with more deviations.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "search/approximate/recall.hpp"

namespace nnk {

// Page's cumulative sum, which grows while a value's mean is above what it has been.
class RiseDetector {
 public:
  // Both are in standard deviations: a rise that goes unnoticed, and the sum that raises the alarm.
  RiseDetector(double allowance, double threshold) : allowance_(allowance), threshold_(threshold) {}

  void learn(double value);
  bool alarmed_by(double value);

 private:
  double allowance_, threshold_;
  double count_ = 0, sum_ = 0, squares_ = 0, excess_ = 0;
};

// For one kind of request. Any thread may call it.
class RecallMemory {
 public:
  // How many of the next `queries` to audit, among so many rows.
  size_t audits_due(size_t queries, size_t rows);
  // The deviations that audits must have. `learn` passes over those that had others.
  float deviations(double recall);
  void learn(std::span<const Observation> audits, double recall, float deviations);

  // Nothing while too few queries have been audited.
  std::optional<Effort> effort_for(double recall);

  // Takes note of queries that had this budget. False if they differ from those that it was learned
  // from, which are then forgotten.
  bool still_holds(std::span<const Observation> seen, float budget);

 private:
  struct Answer {
    float budget;
    RiseDetector late;
  };

  void start_again(float extra_deviations);

  std::mutex mutex_;
  float extra_deviations_ = 0;
  std::vector<Observation> audits_;  // The latest.
  size_t audited_ = 0, unaudited_ = 0;
  std::map<double, Answer> answers_;  // By recall.
  std::vector<RiseDetector> traits_;  // For each trait, and for its negative.
};

// Requests need the same budget only if they agree in these, each to within a small factor.
struct RequestKind {
  int recall, neighbors, share_allowed, share_in_largest, leaves_out;
  auto operator<=>(const RequestKind&) const = default;
};

class RecallMemories {
 public:
  ~RecallMemories() { delete table_.load(); }
  std::shared_ptr<RecallMemory> of(const RequestKind& kind) const;

 private:
  // A forked child starts a new table, since a thread that it lacks may hold this one's locks.
  struct Table {
    long process;
    std::mutex mutex;
    std::map<RequestKind, std::shared_ptr<RecallMemory>> memories;
  };

  mutable std::atomic<Table*> table_ = nullptr;
};

}  // namespace nnk

#include "search/approximate/recall_memory.hpp"

#include "common/parallel.hpp"

namespace nnk {
namespace {

// The cost of an audit grows in proportion to the rows, and that of a probe hardly faster than
// their square root. So audits are spaced further apart in a larger index, and take about a tenth
// of the time.
constexpr size_t kAuditOneIn = 512, kRowsPerSpacing = 256;

// A neighbour is *late* if a quarter of the budget would have missed it. Where the recall falls by
// 0.01, the share of late neighbours rises by about an eighth of its standard deviation.
constexpr float kLate = 0.25f;
// By Siegmund's formula, a watch on a mean raises a false alarm less than once in a million
// queries. A rise of a quarter of a standard deviation in the late share is noticed in about 400
// queries, and a rise of three standard deviations in any of the values in about 17.
constexpr double kLateAllowance = 0.12, kLateThreshold = 50;
// Below this recall, the watch on the late share leaves out the farthest neighbours: half of them
// at a recall of 0.8, and never more than three quarters.
constexpr double kHighRecall = 0.9, kLeftOutSlope = 5, kLeastWatched = 0.25;
constexpr double kTraitAllowance = 0.3, kTraitThreshold = 45;

// At a recall of 0.95, these extra deviations cut the tied neighbours that the estimates lose from
// 4% to 0.6%.
constexpr float kExtraDeviations = 0.75f;

constexpr size_t kMostRecalls = 16, kMostKinds = 64;

// Returns the share of a query's neighbours for whose index `holds` is true. An audit also sees the
// neighbours that lie beyond the budget, and a probe finds other rows in their stead. So that the
// two can be compared, only the neighbours within the budget count, if there are any. Of those,
// only the nearest count, up to the share `nearest` of all.
template <class Holds>
double share_of(const Observation& seen, float budget, double nearest, Holds holds) {
  const bool has_any =
      std::ranges::any_of(seen.needs(), [&](float need) { return need <= budget; });
  double count = 0, total = 0;
  for (size_t i = 0; i < seen.examined && total < nearest * static_cast<double>(seen.examined);
       ++i) {
    const bool counts = !has_any || seen.budgets[i] <= budget;
    count += counts && holds(i);
    total += counts;
  }
  return count / std::max(total, 1.);
}

// At a low recall, many of the farther rows that a probe finds are no true neighbours, and those
// are late more often than any that an audit sees. So the farther rows are then left out.
double late_share(const Observation& seen, float budget, double recall) {
  const double nearest = std::clamp(1 - kLeftOutSlope * (kHighRecall - recall), kLeastWatched, 1.);
  return share_of(seen, budget, nearest, [&](size_t i) {
    return seen.budgets[i] > kLate * budget && seen.budgets[i] <= budget;
  });
}

double share_elsewhere(const Observation& seen, float budget) {
  if (seen.is_elsewhere.none()) return 0;
  return share_of(seen, budget, 1, [&](size_t i) { return seen.is_elsewhere[i]; });
}

double signed_trait(const Observation& seen, size_t detector) {
  return detector % 2 ? -seen.traits[detector / 2] : seen.traits[detector / 2];
}

template <class Value>
std::vector<double> values_of(std::span<const Observation> audits, Value value) {
  std::vector<double> values(audits.size());
  std::ranges::transform(audits, values.begin(), value);
  return values;
}

}  // namespace

size_t RecallMemory::audits_due(size_t queries, size_t rows) {
  const std::lock_guard lock(mutex_);
  if (audited_ < kFewestAudits) return std::min(queries, kFewestAudits - audited_);
  const size_t spacing = std::max(kAuditOneIn, rows / kRowsPerSpacing);
  const size_t due = (unaudited_ += queries) / spacing;
  unaudited_ %= spacing;
  return std::min(due, queries);
}

void RecallMemory::start_again(float extra_deviations) {
  audits_.clear();
  answers_.clear();
  traits_.clear();
  audited_ = 0;
  extra_deviations_ = extra_deviations;
}

float RecallMemory::deviations(double recall) {
  const std::lock_guard lock(mutex_);
  return deviations_for(recall) + extra_deviations_;
}

void RecallMemory::learn(std::span<const Observation> audits, double recall, float deviations) {
  const std::lock_guard lock(mutex_);
  if (deviations != deviations_for(recall) + extra_deviations_) return;
  for (const Observation& audit : audits) {
    if (audits_.size() < kMostAudits) audits_.emplace_back();
    audits_[audited_++ % kMostAudits] = audit;
    // A new budget restarts the watches that depend on it, so the budgets are computed again only
    // after a fair number of new audits.
    if (audited_ % (kFewestAudits / 8) == 0) answers_.clear();
  }
  if (audited_ < kFewestAudits) return;
  for (size_t i = traits_.size(); i < 2 * Traits{}.size(); ++i) {
    traits_.emplace_back(values_of(audits_, [&](auto& audit) { return signed_trait(audit, i); }),
                         kTraitAllowance, kTraitThreshold);
  }
}

std::optional<Effort> RecallMemory::effort_for(double recall) {
  const std::lock_guard lock(mutex_);
  if (audited_ < kFewestAudits) return {};
  const float deviations = deviations_for(recall) + extra_deviations_;
  if (const auto known = answers_.find(recall); known != answers_.end())
    return Effort{known->second.budget, deviations};
  if (answers_.size() == kMostRecalls) answers_.clear();
  const float budget = least_budget(audits_, recall);
  if (budget == kNoBudgetSuffices && extra_deviations_ == 0) {
    start_again(kExtraDeviations);
    return {};
  }
  const auto late =
      values_of(audits_, [&](auto& audit) { return late_share(audit, budget, recall); });
  const auto watch_elsewhere = [&](double sign) {
    const auto share = [&](auto& audit) { return sign * share_elsewhere(audit, budget); };
    return RiseDetector(values_of(audits_, share), kTraitAllowance, kTraitThreshold);
  };
  answers_.emplace(
      recall,
      Answer{
          budget, {late, kLateAllowance, kLateThreshold}, watch_elsewhere(1), watch_elsewhere(-1)});
  return Effort{budget, deviations};
}

bool RecallMemory::still_holds(std::span<const Observation> seen, float budget) {
  const std::lock_guard lock(mutex_);
  if (audited_ < kFewestAudits) return false;  // Another thread has raised the alarm.
  const auto answer =
      std::ranges::find(answers_, budget, [](auto& known) { return known.second.budget; });
  bool alarmed = false;
  for (const Observation& observation : seen) {
    if (answer != answers_.end()) {
      const double elsewhere = share_elsewhere(observation, budget);
      alarmed |= answer->second.late.alarmed_by(late_share(observation, budget, answer->first));
      alarmed |= answer->second.more_elsewhere.alarmed_by(elsewhere);
      alarmed |= answer->second.fewer_elsewhere.alarmed_by(-elsewhere);
    }
    for (size_t i = 0; i < traits_.size(); ++i)
      alarmed |= traits_[i].alarmed_by(signed_trait(observation, i));
  }
  if (alarmed) start_again(0);
  return !alarmed;
}

std::shared_ptr<RecallMemory> RecallMemories::of(const RequestKind& kind) const {
  Table* table = table_;
  if (!table || table->process != process_generation()) {
    auto fresh = std::make_unique<Table>();
    fresh->process = process_generation();
    if (table_.compare_exchange_strong(table, fresh.get())) table = fresh.release();
  }
  const std::lock_guard lock(table->mutex);
  if (table->memories.size() == kMostKinds && !table->memories.contains(kind)) {
    table->memories.erase(table->memories.begin());
  }
  std::shared_ptr<RecallMemory>& memory = table->memories[kind];
  if (!memory) memory = std::make_shared<RecallMemory>();
  return memory;
}

}  // namespace nnk

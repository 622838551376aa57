#include "search/query/approximate.hpp"

#include <cmath>
#include <numeric>

namespace nnk {
namespace {

// Building the probes takes about as long as searching exactly for kLargeBatch queries in a batch.
// Even the smallest call counts for kShareOfACall of that, since a query is slower alone than in a
// batch.
constexpr size_t kLargeBatch = 1536;
constexpr double kShareOfACall = 1. / 8;
// A large batch audits more than kFewestAudits queries as long as that costs no more than 1% of its
// exact search.
constexpr size_t kAuditOneIn = 100;

// In a batch, an exact search reads about this many bytes of codes in the time that a probe reads
// one. So rows with little structure are found sooner exactly, which a few trial probes can show.
constexpr double kBytesPerProbedByte = 6;
constexpr size_t kTrialQueries = 32;
// Building a rough graph takes as long for each row as a probe that reads this many bytes a column.
constexpr double kWorthARoughGraph = 1000;

// Removes an evenly spread sample of `count` queries from the list, and audits those.
std::vector<Observation> audit_some(Batch& batch, std::vector<Row>& listed, size_t count,
                                    float deviations, const Sink& sink) {
  const std::vector<Row> sample = sample_of(listed, count);
  auto next = sample.begin();
  std::erase_if(
      listed, [&](Row query) { return next != sample.end() && *next == query && (++next, true); });
  return batch.audit(sample, deviations, sink);
}

// Returns how many bytes a probe reads with this effort, from a few trial queries.
double bytes_probed(Batch& batch, std::span<const Row> listed, Effort effort) {
  if (effort.budget == kNoBudgetSuffices) return kNoBudgetSuffices;
  if (listed.size() < 8 * kTrialQueries) return 0;
  std::vector<Observation> seen(kTrialQueries);
  batch.probe(
      sample_of(listed, seen.size()), effort, [](size_t, std::span<const Neighbor>) {},
      seen.data());
  double scanned = 0;
  for (const Observation& observation : seen) scanned += observation.scanned_bytes / kTrialQueries;
  return scanned;
}

bool pays(const Batch& batch, double bytes) {
  const size_t exact =
      batch.index.segments.places.count * (batch.index.space().rows.width() + sizeof(RowTerms));
  return kBytesPerProbedByte * bytes < static_cast<double>(exact);
}

// Answers queries with the budget that the index remembers. It leaves on the list the queries that
// must be searched exactly after all.
void search_from_memory(Batch& batch, std::vector<Row>& listed, const Sink& sink) {
  const std::shared_ptr<RecallMemory> memory = batch.memory();
  const double recall = batch.request.recall;
  // Queries that raise the alarm of a drift are searched again, and are then audited as the first
  // of their kind.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const size_t due = memory->audits_due(listed.size(), batch.index.segments.places.count);
    const bool is_own_sample = due == kFewestAudits && !memory->effort_for(recall);
    if (due) {
      const float deviations = memory->deviations(recall);
      memory->learn(audit_some(batch, listed, due, deviations, sink), recall, deviations);
    }
    if (listed.empty()) return;
    const Effort effort = memory->effort_for(recall).value_or(Effort{.budget = kNoBudgetSuffices});
    if (!pays(batch, bytes_probed(batch, listed, effort))) return;
    if (is_own_sample) {  // These queries cannot differ from a sample of themselves.
      batch.probe(listed, effort, sink, nullptr);
      return listed.clear();
    }
    std::vector<Observation> seen(listed.size());
    batch.probe(listed, effort, sink, seen.data());
    // The observations are shuffled, because near queries have been put together and a run of them
    // would look like a drift.
    for (size_t i = 1; i < seen.size(); ++i) std::swap(seen[i], seen[scramble(i) % (i + 1)]);
    if (memory->still_holds(seen, effort.budget)) return listed.clear();
  }
}

}  // namespace

bool search_large_batch(Batch& batch, std::span<const Row> queries, const Sink& sink) {
  if (queries.size() < kLargeBatch || !batch.prepare_probes(1)) return false;
  std::vector<Row> listed = batch.in_order({queries.begin(), queries.end()}, true);
  const double recall = batch.request.recall;
  const float deviations = deviations_for(recall);
  const size_t count = std::clamp(listed.size() / kAuditOneIn, kFewestAudits, kMostAudits);
  const auto audited = [&] {
    const std::vector<Observation> audits = audit_some(batch, listed, count, deviations, sink);
    if (const auto memory = batch.memory(); !memory->effort_for(recall)) {
      memory->learn(audits, recall, deviations);
    }
    return Effort{least_budget(audits, recall), deviations};
  };
  Effort effort = audited();
  double bytes = bytes_probed(batch, listed, effort);
  const auto width = static_cast<double>(batch.index.space().rows.width());
  if (bytes > kWorthARoughGraph * width && std::isfinite(bytes) &&
      batch.link_roughly(listed.size())) {
    effort = audited();
    bytes = bytes_probed(batch, listed, effort);
  }
  if (!pays(batch, bytes)) return false;
  batch.probe(listed, effort, sink, nullptr);
  return true;
}

void search_with_recall(Batch& batch, std::vector<Row> listed, const Sink& sink) {
  const double share = std::max(kShareOfACall, static_cast<double>(listed.size()) / kLargeBatch);
  if (batch.prepare_probes(share)) {
    batch.miss_graphs(listed.size());
    // A sample of its own would cost a batch more than all its walks.
    if (listed.size() < kLargeBatch || batch.walks()) {
      listed = batch.in_order(std::move(listed), true);
      search_from_memory(batch, listed, sink);
    } else if (search_large_batch(batch, listed, sink)) {
      return;
    }
  }
  if (!listed.empty()) batch.search(batch.in_order(std::move(listed), false), sink);
}

}  // namespace nnk

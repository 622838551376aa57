#include "search/ranking/collector.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "common/parallel.hpp"
#include "search/distance/dot_bound.hpp"

namespace nnk {
namespace {

// A guess allows for this many standard deviations more neighbours than are expected so far, which
// fails once in 2,000 guesses. It allows for a few more besides, since small counts are skewed.
constexpr double kGuessDeviations = 3.3, kGuessExtra = 4;
// For a smaller k than this, that margin is most of k, which leaves a guess nothing to save.
constexpr size_t kFewestToGuess = 16;
// A failed guess makes a query scan twice, so guessing stops once more than one guess in this many
// has failed. It then costs more than it could save.
constexpr size_t kFailuresOneIn = 8;
// A screen that works well leaves a few times k rows on a list. A list that stays longer than this
// allows is ranked early, which bounds its memory.
constexpr size_t kListedForEach = 6, kListedBeyond = 1024;
// About a millisecond's worth of rows is measured between checkpoints. Rows that are wider than
// kWidestCounted are sparse, and their work does not grow with the width. A short list needs no
// checkpoint, unless its metric calls pow.
constexpr size_t kValuesPerCheckpoint = size_t{1} << 20, kWidestCounted = size_t{1} << 14,
                 kShortList = 128;
// Copies are merged into the result in batches, which are large enough to pay for a merge and small
// enough to lower the threshold soon.
constexpr size_t kFewestCopiesToMerge = 64, kMostCopiesToMerge = 4096;

// Where the rows are wide and do not fit the second-level cache, each row is read once for all of a
// block's queries. That pays if the queries do fit that cache, and if each row is on kListsPerRow
// lists on average.
constexpr size_t kWideRowBytes = 1024, kCachedBytes = size_t{1} << 20, kListsPerRow = 8;

constexpr float kNoGuess = std::numeric_limits<float>::infinity();

// A block of rows of this size fits the smallest second-level caches in use.
constexpr size_t kBlockBytes = size_t{1} << 18;
// A block has at least this many rows, because each query is converted again for each block, which
// costs about as much as measuring two rows.
constexpr size_t kFewestRowsInBlock = 64;

}  // namespace

void Screen::search(Collector& collector, std::span<const uint32_t> queries, Slice slice) const {
  const size_t first = rows.size() * slice.index / slice.count;
  const size_t last = rows.size() * (slice.index + 1) / slice.count;
  if (first == last) return;
  // A step is long enough to pay for its merge with the k rows so far. Within that, it is short
  // enough for its rows to stay in the cache for every query.
  const size_t in_cache = kBlockBytes / (collector.space.rows.bytes(rows[first]).size() + 1);
  const size_t k = collector.request.k == kEveryRow ? 0 : collector.request.k;
  const size_t step =
      std::max({kFewestRowsInBlock, std::min(in_cache, Collector::kScanRows), 4 * k});
  for (size_t at = first; at < last; at += step) {
    checkpoint();
    for (const uint32_t query : queries) {
      collector.offer(query, std::span(rows).subspan(at, std::min(step, last - at)));
    }
  }
}

void Screen::locate(const Space& queries, size_t first, size_t last, uint32_t* localities) const {
  Point point;
  for (size_t i = first; i < last; ++i) {
    queries.load(static_cast<Row>(i), point);
    *localities++ = locality(point);
  }
}

void Collector::reset(uint32_t query) {
  nearest_[query].reset(request.k, earlier_        ? earlier_->nearest_[query].threshold()
                                   : request.radii ? request.radii[query_rows_[query]]
                                                   : request.radius);
}

void Collector::start(std::span<const Row> queries, const Collector* earlier) {
  query_rows_ = queries;
  earlier_ = earlier;
  if (nearest_.size() < queries.size()) nearest_.resize(queries.size());
  for (uint32_t query = 0; query < queries.size(); ++query) reset(query);
}

const Point& Collector::point(uint32_t query) {
  if (loaded_ != query_rows_[query]) queries_.load(loaded_ = query_rows_[query], point_);
  return point_;
}

bool Collector::admits(uint32_t query, Row row) const {
  const Row asked = query_rows_[query];
  return left_out(query) != row && filter.passes(row) &&
         !(request.row_groups && request.row_groups[row] == request.query_groups[asked]);
}

Row Collector::next_copy(uint32_t query, Row row) {
  return request.row_groups && request.row_groups[row] == group_of(query)
             ? own_groups.copy_in_other_group(row, *copies)
             : copies->after(row);
}

bool Collector::wants(uint32_t query, Row row) {
  while (!admits(query, row)) {
    if (!copies->any() || (row = next_copy(query, row)) == kNoRow) return false;
  }
  return true;
}

Shortlist* Collector::lists_for(const Screen& screen, size_t count, bool may_guess) {
  screen_ = &screen;
  // Sorted rows make guesses fail, and guessing stops after too many failures.
  may_guess_ = may_guess && request.k != kEveryRow && keep() >= kFewestToGuess &&
               kFailuresOneIn * failures_ <= guesses_ + kFailuresOneIn;
  likely_keep_ = keep();
  longest_list_ = (request.k == kEveryRow ? 0 : kListedForEach * keep()) + kListedBeyond;
  // Each list takes an odd number of cache lines, which keeps the lists out of each other's cache
  // sets.
  const size_t most = std::min(longest_list_ + kScanRows, screen.rows.size());
  const size_t room = round_up(most + 2 * kGroupRows, 32) + kPadding;
  bounds_.reserve(2 * count * room);
  slots_.reserve(count * room);
  lists_.resize(count);
  states_.resize(count);
  for (size_t i = 0; i < count; ++i) {
    lists_[i] = {&bounds_[2 * i * room], &bounds_[(2 * i + 1) * room], &slots_[i * room], 0, 0};
  }
  return lists_.data();
}

void Collector::has_seen(double share) {
  if (!may_guess_) return;
  const double expected = share * static_cast<double>(keep());
  const double likely =
      expected + kGuessDeviations * std::sqrt(expected * (1 - share)) + kGuessExtra;
  likely_keep_ = std::min(keep(), static_cast<size_t>(likely));
}

void Collector::open(size_t list, uint32_t query, KeyMap keys) {
  const bool may_guess = may_guess_ && nearest_[query].empty();
  guesses_ += may_guess;
  states_[list] = {query,
                   keys,
                   0,
                   may_guess,
                   kNoGuess,
                   request.trace ? request.trace->lists++ : 0,
                   may_guess ? kFewestToGuess : std::min(keep(), longest_list_)};
  lists_[list].size = 0;
  lists_[list].limit = std::numeric_limits<float>::max();
  follow_threshold(list);
}

std::optional<uint32_t> Collector::close(size_t list) {
  tighten(list, keep(), 0);
  rank(list);
  const State& state = states_[list];
  if (state.guess == kNoGuess || threshold_key(list) <= state.guess) return {};
  ++failures_;
  reset(state.query);
  return state.query;
}

std::vector<uint32_t> Collector::close_all(size_t count) {
  if (shares_rows(count)) measure_by_row(count);
  std::vector<uint32_t> again;
  for (size_t list = 0; list < count; ++list) {
    if (const auto query = close(list)) again.push_back(*query);
  }
  return again;
}

bool Collector::shares_rows(size_t lists) const {
  if (request.k == kEveryRow || request.trace || probings || space.rows.sparse() || !lists)
    return false;
  const size_t rows = screen_->rows.size(), row_bytes = space.rows.bytes(0).size();
  return row_bytes >= kWideRowBytes && lists * keep() >= kListsPerRow * rows &&
         lists * queries_.rows.bytes(0).size() <= kCachedBytes &&
         rows * row_bytes > 2 * kCachedBytes;
}

// Takes the rows that set each list's limit, and measures each of those rows against all the
// queries that list it. That is safe because a distance has the same bits from either end.
void Collector::measure_by_row(size_t lists) {
  std::vector<size_t> ends(lists), starts(screen_->rows.size() + 2);
  std::vector<Row> rows;  // These are slots at first, and are turned into rows below.
  for (size_t list = 0; list < lists; ++list) {
    tighten(list, keep(), 0);
    Shortlist& entries = lists_[list];
    size_t left = 0;
    for (size_t i = 0; i < entries.size; ++i) {
      if (entries.upper[i] <= entries.limit) {
        ++starts[rows.emplace_back(entries.slot[i]) + size_t{2}];
      } else {
        entries.lower[left] = entries.lower[i];
        entries.upper[left] = entries.upper[i];
        entries.slot[left++] = entries.slot[i];
      }
    }
    entries.size = states_[list].admitted = left;
    ends[list] = rows.size();
  }

  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Row> askers(rows.size());
  std::vector<size_t> places(rows.size());
  for (size_t list = 0, i = 0; list < lists; ++list) {
    for (; i < ends[list]; ++i) {
      askers[places[i] = starts[rows[i] + size_t{1}]++] = query_rows_[states_[list].query];
      rows[i] = screen_->rows[rows[i]];
    }
  }
  std::vector<double> by_row(rows.size()), by_list(rows.size());
  Point from;
  for (size_t slot = 0; slot < screen_->rows.size(); ++slot) {
    const size_t first = starts[slot], count = starts[slot + 1] - first;
    if (!count) continue;
    checkpoint();
    space.load(screen_->rows[slot], from);
    queries_.distances(from, {&askers[first], count}, &by_row[first]);
  }
  for (size_t list = 0, first = 0; list < lists; first = ends[list++]) {
    for (size_t i = first; i < ends[list]; ++i) by_list[i] = by_row[places[i]];
    accept(states_[list].query, std::span(rows).subspan(first, ends[list] - first),
           by_list.data() + first);
    follow_threshold(list);
  }
}

void Collector::prune(size_t list) {
  State& state = states_[list];
  const Shortlist& entries = lists_[list];
  const size_t kept = state.may_guess ? likely_keep_ : keep();
  const float before = entries.limit;
  tighten(list, kept, kept / 8);
  if (kept < keep() && entries.limit < before) state.guess = entries.limit;
  if (4 * entries.size >= 3 * longest_list_) rank(list);
  const size_t growth = std::max<size_t>(std::min(kept, longest_list_) / 2, entries.size / 4);
  state.due = std::min(entries.size + 1 + growth, longest_list_);
}

uint64_t Collector::allowed(size_t first_slot) const {
  const std::vector<Row>& rows = screen_->rows;
  const size_t last = std::min(first_slot + 64, rows.size());
  const auto bits_of = [&](auto wanted) {
    uint64_t bits = 0;
    for (size_t slot = last; slot-- > first_slot;) bits = 2 * bits + wanted(rows[slot]);
    return bits;
  };
  // A lone query pays for this test at every slot, so the usual cases have no branch. Removed rows
  // are too few to be worth looking for here.
  if (!filter.among) return ~uint64_t{0};
  if (!copies->any()) return bits_of([among = filter.among](Row row) { return among[row]; });
  return bits_of([&](Row row) { return filter.among[row] || copies->after(row) != kNoRow; });
}

void Collector::drop_unwanted(size_t list) {
  if (!request.row_groups && !filters()) return;
  Shortlist& entries = lists_[list];
  State& state = states_[list];
  size_t size = state.admitted;
  for (size_t i = size; i < entries.size; ++i) {
    const Row row = screen_->rows[entries.slot[i]];
    const bool wanted = copies->any() ? wants(state.query, row) : admits(state.query, row);
    entries.lower[size] = entries.lower[i];
    entries.upper[size] = entries.upper[i];
    entries.slot[size] = entries.slot[i];
    size += wanted;
  }
  entries.size = size;
}

void Collector::tighten(size_t list, size_t keep, size_t tolerance) {
  Shortlist& entries = lists_[list];
  State& state = states_[list];
  if (request.trace) request.trace->listed += entries.size - state.admitted;
  drop_unwanted(list);  // Only rows that the query may find are allowed to lower its limit.
  if (entries.size > keep || (entries.size == keep && tolerance)) {
    space.kernels.tighten(entries, keep, tolerance);
  }
  state.admitted = entries.size;
}

// The rows that set the limit are measured first. Their exact distances give a tighter limit, which
// spares about half of the other rows.
void Collector::rank(size_t list) {
  Shortlist& entries = lists_[list];
  if (request.trace) record_bounds(list);
  Row* rows = rows_.reserve(entries.size);
  const uint32_t query = states_[list].query;
  // Where there are copies, the left-out row must still be offered, since it may stand for them.
  const int64_t unwanted = copies->any() ? -1 : left_out(query);
  const auto offer_those = [&](auto chosen) {
    size_t count = 0;
    for (size_t i = 0; i < entries.size; ++i) {
      rows[count] = entries.slot[i];
      count += chosen(i);
    }
    size_t wanted = 0;
    const size_t known = ranked.size();
    for (size_t i = 0; i < count; ++i) {
      const Row slot = rows[i];
      rows[wanted] = screen_->rows[slot];
      if (probings && rows[wanted] != unwanted) ranked.push_back({0, slot});
      wanted += rows[wanted] != unwanted;
    }
    offer(query, {rows, wanted});
    for (size_t i = known; i < ranked.size(); ++i) ranked[i].distance = distances_[i - known];
    follow_threshold(list);
    return count;
  };
  const float first_limit = entries.limit;
  if (offer_those([&](size_t i) { return entries.upper[i] <= first_limit; }) < entries.size) {
    offer_those([&](size_t i) {
      return (entries.upper[i] > first_limit) & (entries.lower[i] <= entries.limit);
    });
  }
  entries.size = states_[list].admitted = 0;
}

void Collector::record_bounds(size_t list) {
  const Shortlist& entries = lists_[list];
  const State& state = states_[list];
  for (size_t i = 0; i < entries.size; ++i) {
    const Row row = screen_->rows[entries.slot[i]];
    double distance;
    space.distances(point(state.query), {&row, 1}, &distance);
    request.trace->bounds.push_back({query_rows_[state.query], row, state.number, entries.lower[i],
                                     entries.upper[i], key_of(list, distance), state.keys.offset});
  }
}

double Collector::threshold_key(size_t list) const {
  return key_of(list, nearest_[states_[list].query].threshold());
}

// Converts a distance into a key, such that a row with a larger key is farther than `distance`.
double Collector::key_of(size_t list, double distance) const {
  const KeyMap& keys = states_[list].keys;
  const double reach = space.metric.reach(distance) * keys.unit;
  const double key = (keys.power == 2   ? reach * reach
                      : keys.power == 1 ? reach
                                        : std::pow(reach, keys.power)) -
                     keys.offset;
  return rounded_up(key);
}

void Collector::follow_threshold(size_t list) {
  const double key = threshold_key(list);
  if (key < lists_[list].limit) lists_[list].limit = static_cast<float>(key);
}

void Collector::offer(uint32_t query, std::span<const Row> rows) {
  if (rows.empty()) return;
  if (request.trace) request.trace->measured += rows.size();
  const Point& from = point(query);
  double* distances = distances_.reserve(rows.size());
  const size_t step = 1 + kValuesPerCheckpoint / std::min(space.rows.width(), kWidestCounted);
  for (size_t first = 0; first < rows.size(); first += step) {
    if (rows.size() > kShortList || space.metric.norm == Norm::real) checkpoint();
    space.distances(from, rows.subspan(first, std::min(step, rows.size() - first)),
                    distances + first);
  }
  accept(query, rows, distances);
}

void Collector::accept(uint32_t query, std::span<const Row> rows, const double* distances) {
  Nearest& found = nearest_[query];
  const size_t room = rows.size() + (copies->any() ? kMostCopiesToMerge : 0);
  Neighbor* accepted = accepted_.reserve(room);
  size_t count = 0;
  if (!copies->any() && !request.row_groups && !filters()) {
    const int64_t unwanted = left_out(query);
    const double threshold = found.threshold();
    for (size_t i = 0; i < rows.size(); ++i) {
      accepted[count] = {distances[i], rows[i]};
      count += (distances[i] <= threshold) & (rows[i] != unwanted);
    }
  } else {
    for (size_t i = 0; i < rows.size(); ++i) {
      size_t taken = 0;
      for (Neighbor copy{distances[i], rows[i]};
           copy.row != kNoRow && taken < request.k && found.accepts(copy);
           copy.row = next_copy(query, copy.row)) {
        if (!admits(query, copy.row)) continue;
        accepted[count++] = copy;
        ++taken;
        if (count == room || (count >= request.k && count >= kFewestCopiesToMerge)) {
          found.merge({accepted, std::exchange(count, 0)}, sorter);
        }
      }
    }
  }
  found.merge({accepted, count}, sorter);
}

}  // namespace nnk

// A collector takes one thread's queries from the screens' shortlists to their exact neighbours.
//
// A screen opens a shortlist for a query, and lets its kernel append the rows whose lower bound is
// within the list's limit. It calls `prune_if_due` between scans and `close` at the end. The
// collector lowers the limit from the rows' upper bounds, and measures exactly only the rows that
// are left.
//
// Early in a scan, the k-th best row so far gives a loose limit. If the rows come in no particular
// order, about k·t of the neighbours lie in the first share t of them, so a limit that is taken
// from a few more rows than that is very probably safe. Such a *guess* is checked at the end
// against the exact k-th distance, and a query for which it was too tight starts again without
// guessing.
#pragma once

#include <optional>

#include "search/catalog/row_filter.hpp"
#include "search/ranking/copies.hpp"
#include "search/ranking/effort.hpp"
#include "search/ranking/nearest.hpp"
#include "search/ranking/own_groups.hpp"
#include "search/ranking/screen.hpp"
#include "search/ranking/trace.hpp"

namespace nnk {

struct Request {
  size_t k = kEveryRow;
  double radius = std::numeric_limits<double>::infinity();
  // If given, this holds for each query a row that it must not find.
  const int64_t* left_out = nullptr;
  // If the groups are given, a query finds no row of its own group.
  const int64_t* row_groups = nullptr;
  const int64_t* query_groups = nullptr;
  // If given, this holds a radius for each query, and `radius` is ignored.
  const double* radii = nullptr;
  Trace* trace = nullptr;
  double recall = 1;  // The mean share of the k nearest rows to find.
  Effort effort{};    // The effort that reaches `recall`, as audits have shown.
  // Whether rows that are merely near will do, as they do in the first pass of a self-search.
  bool rough = false;
};

// A screen bounds a *key*, which grows with the distance, and this map relates the two. The key of
// a row at norm distance d is at most (d · unit)^power − offset.
struct KeyMap {
  double unit = 1, power = 1, offset = 0;
};

class Collector {
 public:
  // A screen may append at most this many rows to a list between two calls of `prune_if_due`.
  static constexpr size_t kScanRows = 1024;

  Collector(const Space& space, const Rows& queries, const Request& request, RowFilter filter = {})
      : space(space),
        request(request),
        filter(filter),
        own_groups(request.row_groups),
        queries_(space.with(queries)) {}

  // Starts on these rows of the queries. In every other method, a `query` is a position in this
  // list. If an `earlier` collector has searched another segment for the same queries, no query
  // looks beyond the threshold that it reached there.
  void start(std::span<const Row> queries, const Collector* earlier = nullptr);
  const Point& point(uint32_t query);
  Nearest& nearest(uint32_t query) { return nearest_[query]; }
  bool admits(uint32_t query, Row row) const;
  // Whether the query may find the row or one of its copies.
  bool wants(uint32_t query, Row row);
  int64_t group_of(uint32_t query) const { return request.query_groups[query_rows_[query]]; }

  // Prepares `count` shortlists for the rows of a screen.
  Shortlist* lists_for(const Screen& screen, size_t count, bool may_guess = false);
  void has_seen(double share_of_rows);
  void open(size_t list, uint32_t query, KeyMap keys);
  // Lowers the list's limit as far as its entries allow, and drops the entries beyond it.
  void prune(size_t list);
  void prune_if_due(size_t list) {
    if (lists_[list].size >= states_[list].due) prune(list);
  }
  // Ranks the rows that are left on the list. If a guessed limit proved too tight, this returns the
  // list's query, for which the screen must search again.
  std::optional<uint32_t> close(size_t list);
  // Closes the first `count` lists, and returns the queries that must be searched again.
  std::vector<uint32_t> close_all(size_t count);

  // A screen need not know about filters and groups, but it can save work by asking. `allowed`
  // returns a bit for each of 64 slots, which is clear if no query may find that slot's row.
  // `drop_unwanted` removes from a list the entries that its query may not find, and reads only
  // their slots.
  bool filters() const { return filter.active(); }
  uint64_t allowed(size_t first_slot) const;
  void drop_unwanted(size_t list);

  // Measures these rows exactly, and merges them and their copies into the query's result.
  void offer(uint32_t query, std::span<const Row> rows);

  // Returns how many of a screen's rows must be kept to be sure of k rows that the query may find.
  size_t keep() const { return request.k + (request.left_out && request.k != kEveryRow); }

  // Whether so many neighbours are wanted that the screen has too few rows left to rule out.
  bool wants_most_of(const Screen& screen) const {
    return request.k != kEveryRow && 10 * keep() >= 9 * screen.rows.size();
  }

  const Space& space;
  const Request& request;
  const RowFilter filter;
  OwnGroups own_groups;
  const Copies* copies = nullptr;  // The copies of the rows in the screen that is being searched.
  Sorter sorter;

  // If `probings` is given, it has an element for each query. Each slot that is measured is then
  // appended to `ranked`, with its distance.
  Probing* probings = nullptr;
  std::vector<Neighbor> ranked;

 private:
  struct State {
    uint32_t query;
    KeyMap keys;
    size_t admitted;  // The entries before this one are known to be rows that the query may find.
    // A guess is allowed only if starting again would lose nothing that was found earlier.
    bool may_guess;
    float guess;     // The lowest limit that was only guessed.
    int64_t number;  // The list's number in the trace.
    size_t due;      // The size at which the list is next pruned.
  };

  int64_t left_out(uint32_t query) const {
    return request.left_out ? request.left_out[query_rows_[query]] : -1;
  }
  void reset(uint32_t query);
  Row next_copy(uint32_t query, Row row);
  void tighten(size_t list, size_t keep, size_t tolerance);
  double threshold_key(size_t list) const;
  double key_of(size_t list, double distance) const;
  void record_bounds(size_t list);
  void rank(size_t list);
  bool shares_rows(size_t lists) const;
  void measure_by_row(size_t lists);
  void accept(uint32_t query, std::span<const Row> rows, const double* distances);
  void follow_threshold(size_t list);

  Space queries_;
  std::span<const Row> query_rows_;
  const Collector* earlier_ = nullptr;
  std::vector<Nearest> nearest_;
  Point point_;
  Row loaded_ = kNoRow;

  const Screen* screen_ = nullptr;
  // A list that reaches this length is ranked exactly, since its bounds do not rule out enough.
  size_t longest_list_ = 0;
  bool may_guess_ = false;
  size_t likely_keep_ = 0, guesses_ = 0, failures_ = 0;
  std::vector<Shortlist> lists_;
  std::vector<State> states_;
  Buffer<float> bounds_;
  Buffer<uint32_t> slots_;
  Buffer<Row> rows_;
  Buffer<double> distances_;
  Buffer<Neighbor> accepted_;
};

}  // namespace nnk

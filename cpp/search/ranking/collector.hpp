// One thread's queries, from the screens' shortlists to exact neighbours.
//
// A screen opens a list for a query, lets its kernel append the rows whose lower bound is within
// the list's limit, and calls `tidy` between scans and `close` at the end. The collector lowers the
// limit from the upper bounds, and measures exactly only the rows that are left.
//
// Early in a scan the k-th best so far is a loose limit. If the rows come in no particular order,
// about k·t of the neighbours lie in the first share t of them, so a limit from a few more than
// that is very probably safe. Such a guess is checked at the end against the exact k-th distance,
// and a query for which it was too tight starts again without guessing.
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
  const int64_t* left_out = nullptr;    // For each query, a row that it must not find.
  const int64_t* row_groups = nullptr;  // If given, a query finds no row of its own group.
  const int64_t* query_groups = nullptr;
  const double* radii = nullptr;  // If given, one for each query, in place of `radius`.
  Trace* trace = nullptr;
  double recall = 1;   // The mean share of the k nearest rows to find.
  Effort effort{};     // It is learned from `recall`.
  bool rough = false;  // Near rows will do, as the start of a self-search.
};

// A screen's key for a norm distance d is at most (d · unit)^power − offset.
struct KeyMap {
  double unit = 1, power = 1, offset = 0;
};

class Collector {
 public:
  // The most rows that a screen may append to a list between two calls of `tidy`.
  static constexpr size_t kScanRows = 1024;

  Collector(const Space& space, const Rows& queries, const Request& request, RowFilter filter = {})
      : space(space),
        request(request),
        filter(filter),
        own_groups(request.row_groups),
        queries_(space.with(queries)) {}

  // Takes on these rows of the queries; from here on a query is a position in this list. If there
  // is an `earlier` collector, no query looks farther than it already has rows there.
  void start(std::span<const Row> queries, const Collector* earlier = nullptr);
  const Point& point(uint32_t query);
  Nearest& nearest(uint32_t query) { return nearest_[query]; }
  bool admits(uint32_t query, Row row) const;
  // Whether the query may find the row or one of its copies.
  bool wants(uint32_t query, Row row);
  int64_t group_of(uint32_t query) const { return request.query_groups[query_rows_[query]]; }

  // Prepares `count` lists for the rows of a screen.
  Shortlist* lists_for(const Screen& screen, size_t count, bool may_guess = false);
  void has_seen(double share_of_rows);
  void open(size_t list, uint32_t query, KeyMap keys);
  void thin(size_t list);  // Lowers the limit as far as the entries allow.
  void tidy(size_t list) {
    if (lists_[list].size >= states_[list].due) thin(list);
  }
  // Returns the list's query if a guess failed and the screen must search for it again.
  std::optional<uint32_t> close(size_t list);
  // The same for the first `count` lists.
  std::vector<uint32_t> close_all(size_t count);

  // A screen need not know of filters and groups, but it can save work by asking. `allowed` has a
  // bit for each of 64 slots, clear if no query may find it. `drop_unwanted` takes off a list the
  // entries that its query may not find, and reads only their slots.
  bool filters() const { return filter.active(); }
  uint64_t allowed(size_t first_slot) const;
  void drop_unwanted(size_t list);

  // Ranks rows exactly, with their copies.
  void offer(uint32_t query, std::span<const Row> rows);

  // How many of a screen's rows it takes to be sure of k admitted ones.
  size_t keep() const { return request.k + (request.left_out && request.k != kEveryRow); }

  // With so many neighbours wanted, the screen has too few rows to rule out.
  bool wants_most_of(const Screen& screen) const {
    return request.k != kEveryRow && 10 * keep() >= 9 * screen.rows.size();
  }

  const Space& space;
  const Request& request;
  const RowFilter filter;
  OwnGroups own_groups;
  const Copies* copies = nullptr;  // Those of the screen being searched.
  Sorter sorter;

  // If given, one for each query. `ranked` then gains each slot that is measured, with its
  // distance.
  Probing* probings = nullptr;
  std::vector<Neighbor> ranked;

 private:
  struct State {
    uint32_t query;
    KeyMap keys;
    size_t admitted;  // The query may find the entries before this one.
    bool may_guess;   // Nothing found earlier would be lost by starting again.
    float guess;      // The lowest limit that was only guessed.
    int64_t number;   // In the trace.
    size_t due;       // The size at which to thin next.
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
  size_t longest_list_ = 0;  // A list this long is ranked exactly, since its bounds are not enough.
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

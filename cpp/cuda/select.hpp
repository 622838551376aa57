// The kernel that turns one query's integer dot products into its exact neighbours.
//
// A team passes over the rows once, listing those whose lower bound is within the limit. When the
// list fills, the upper bounds lower the limit; rows that still remain are measured in float64.
// Lanes list rows in any order, which changes how much is measured but never the result.
#pragma once

#include "cuda/encode.hpp"

namespace nnk::gpu {

struct Entry {
  float lower, upper;
  Row row;
};

// A team's memory. Between two barriers, no lane reads what another writes.
struct Desk {
  static constexpr uint32_t kStep = 2048;  // Rows between looks at the list.
  static constexpr uint32_t kBatch = 256;  // Rows measured between merges.

  uint32_t size;
  float limit;
  Entry lists[2][2 * kStep];
  float minima[2 * kMostNeighbors];
  double partial_sums[kBatch * kSumLanes];
  Neighbor nearest[2][kMostNeighbors + kBatch];
};

template <class T>
struct Select {
  Table<T> rows;
  Table<double> queries;
  Metric metric;
  const Terms *row_terms, *query_terms;
  const int32_t* dots;
  size_t dots_stride;
  Request request;
  Desk* desks;
  NeighborTable out;

  // Every lane holds the same values in its own copy of this.
  struct State {
    size_t query;
    Team team;
    Desk& desk;
    uint32_t list = 0, listed = 0, table = 0, kept = 0;
  };

  NNK_KERNEL void operator()(size_t query, Team team) const {
    State state{query, team, desks[query]};
    if (team.lane() == 0) {
      state.desk.size = 0;
      state.desk.limit = std::numeric_limits<float>::infinity();
    }
    team.sync();
    for (size_t first = 0; first < rows.count; first += Desk::kStep) {
      screen(state, first);
      if (state.listed > Desk::kStep / 2) tighten(state);
      if (state.listed > Desk::kStep) measure(state);
    }
    tighten(state);
    measure(state);
    const Neighbor* nearest = state.desk.nearest[state.table];
    for (size_t i = team.lane(); i < out.k; i += team.lanes()) {
      const bool real = i < state.kept;
      out.distances[query * out.k + i] =
          real ? nearest[i].distance : std::numeric_limits<double>::infinity();
      out.rows[query * out.k + i] =
          state.kept ? static_cast<int64_t>(nearest[real ? i : 0].row) : -1;
    }
  }

  // Waits for the lanes' additions to the list, and has all of them read its size.
  NNK_KERNEL static void count(State& state) {
    state.team.sync();
    state.listed = state.desk.size;
    state.team.sync();
  }

  NNK_KERNEL static void clear(State& state) {
    if (state.team.lane() == 0) state.desk.size = 0;
    state.team.sync();
  }

  NNK_KERNEL void screen(State& state, size_t first) const {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const Terms q = query_terms[state.query];
    const float limit = state.desk.limit;
    const float margin = q.squares * static_cast<float>(rows.width + 32) * 0x1p-49f + 0x1p-90f;
    const size_t last = std::min(first + Desk::kStep, rows.count);
    for (size_t row = first + state.team.lane(); row < last; row += state.team.lanes()) {
      const Terms x = row_terms[row];
      const auto dot = static_cast<float>(dots[state.query * dots_stride + row]);
      const float key = x.squares - dot * x.scale * (2 * q.scale);
      const float slack =
          x.scale < 0 || q.scale < 0 ? kInfinity : 2 * (x.radius * q.error + x.error * q.radius);
      if (key - slack > limit) continue;
      if (request.left_out && request.left_out[state.query] == static_cast<int64_t>(row)) continue;
      if (request.row_groups && request.row_groups[row] == request.query_groups[state.query])
        continue;
      state.desk.lists[state.list][state.team.increment(&state.desk.size)] = {
          key - slack, key + slack + (x.squares * kSquaresSlack + margin), static_cast<Row>(row)};
    }
    count(state);
  }

  // Deals the list into groups. The k-th smallest of the groups' least upper bounds is reached by k
  // different rows, so it is a limit, and finding it takes no sort.
  NNK_KERNEL void tighten(State& state) const {
    if (state.listed < out.k) return;
    Desk& desk = state.desk;
    const Team& team = state.team;
    const Entry* entries = desk.lists[state.list];
    const size_t groups = std::min<size_t>(state.listed, std::max<size_t>(256, 2 * out.k));
    for (size_t group = team.lane(); group < groups; group += team.lanes()) {
      float least = entries[group].upper;
      for (size_t i = group; i < state.listed; i += groups)
        least = std::min(least, entries[i].upper);
      desk.minima[group] = least;
    }
    clear(state);
    for (size_t group = team.lane(); group < groups; group += team.lanes()) {
      const float mine = desk.minima[group];
      size_t rank = 0;
      for (size_t i = 0; i < groups; ++i)
        rank += desk.minima[i] < mine || (desk.minima[i] == mine && i < group);
      if (rank == out.k - 1 && mine < desk.limit) desk.limit = mine;
    }
    team.sync();
    state.list ^= 1;
    for (size_t i = team.lane(); i < state.listed; i += team.lanes()) {
      if (entries[i].lower <= desk.limit)
        desk.lists[state.list][team.increment(&desk.size)] = entries[i];
    }
    count(state);
  }

  // Eight lanes a row, one for each partial sum of the fixed order.
  NNK_KERNEL void measure(State& state) const {
    Desk& desk = state.desk;
    const Team& team = state.team;
    for (uint32_t first = 0; first < state.listed; first += Desk::kBatch) {
      const Entry* entries = desk.lists[state.list] + first;
      const uint32_t fresh =
          state.listed - first < Desk::kBatch ? state.listed - first : Desk::kBatch;
      for (size_t i = team.lane(); i < fresh * kSumLanes; i += team.lanes()) {
        const Row row = entries[i / kSumLanes].row;
        double sum = 0;
        for (size_t j = i % kSumLanes; j < rows.width; j += kSumLanes) {
          const double difference = rows.at(row, j) - queries.at(state.query, j);
          sum += difference * difference;
        }
        desk.partial_sums[i] = sum;
      }
      team.sync();
      Neighbor* all = desk.nearest[state.table];
      for (size_t i = team.lane(); i < fresh; i += team.lanes()) {
        const Row row = entries[i].row;
        all[state.kept + i] = {
            distance(state.query, row, sum_lanes(desk.partial_sums + i * kSumLanes)), row};
      }
      team.sync();
      const uint32_t total = state.kept + fresh;
      state.table ^= 1;
      for (size_t i = team.lane(); i < total; i += team.lanes()) {
        size_t rank = 0;
        for (size_t other = 0; other < total; ++other) rank += all[other] < all[i];
        if (rank < out.k) desk.nearest[state.table][rank] = all[i];
      }
      state.kept = total < out.k ? total : static_cast<uint32_t>(out.k);
      team.sync();
    }
    state.listed = 0;
    clear(state);
  }

  NNK_KERNEL double distance(size_t query, Row row, double sum) const {
    if (metric.unit_rows) return rows.lengths[row] && queries.lengths[query] ? sum / 2 : 1;
    if (is_safe(sum)) return std::sqrt(sum);
    return rescaled_norm(metric, [&](auto visit) {
      for (size_t j = 0; j < rows.width; ++j) visit(j, rows.at(row, j) - queries.at(query, j));
    });
  }
};

}  // namespace nnk::gpu

// From the rows that passed the screen to exact neighbours, and to the limit for the next tile.
//
// After a tile, only the most promising entries are measured. That makes the limit nearly as tight
// as measuring all would, and the others are carried along, where later limits drop most of them.
// After the last tile, all that remain are measured. Entries are listed in any order, which changes
// how much is measured but never the result.
#pragma once

#include "cuda/screen.hpp"
#include "search/ranking/nearest.hpp"

namespace nnk::gpu {

// How many of the sorted neighbours come before this one.
NNK_KERNEL unsigned rank_among(const Neighbor* sorted, unsigned count, const Neighbor& neighbor) {
  unsigned low = 0;
  while (low < count) {
    const unsigned middle = (low + count) / 2;
    if (sorted[middle] < neighbor) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

// A block is a query.
struct Refine {
  static constexpr unsigned kThreads = 256, kResident = 2;  // At 3, nvcc 12.0 spills.

  struct Shared {
    double sums[kThreads * kSumLanes];
    Neighbor fresh[kThreads];
    Entry queue[2 * kThreads];  // Waiting to be measured.
  };  // Two lists of k neighbours follow.

  Scan scan;
  Table rows, queries;
  Frame frame;
  const KeyMap* keys;
  Neighbors nearest;  // Between tiles, and at the end.
  Status* status;
  size_t first_query;  // What the caller calls query 0.

  size_t blocks() const { return scan.queries; }
  size_t shared_bytes() const { return sizeof(Shared) + 2 * nearest.k * sizeof(Neighbor); }

  // Every thread holds the same values in its own copy of this.
  struct State : Progress {
    Neighbor *best, *spare;
  };

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    const size_t query = block.index(), k = nearest.k;
    auto* lists = reinterpret_cast<Neighbor*>(block.shared<Shared>() + 1);
    State state{scan.progress[query], lists, lists + k};
    double* distances = nearest.distances + query * k;
    int64_t* numbers = nearest.rows + query * k;
    for (unsigned i = block.thread(); i < state.found; i += block.size()) {
      state.best[i] = {distances[i], static_cast<Row>(numbers[i])};
    }
    block.sync();

    // Where the bound lets more rows through than the list holds, the whole tile is measured.
    bool overflowed = state.listed > scan.capacity;
    if (overflowed) state.listed = state.carried;
    const bool is_last = scan.last == scan.order.count;
    // Up to k of a tile's rows are new neighbours, and half as many again allows for the sample's
    // noise and for the bounds' order not being the true one.
    for (size_t quota = k + k / 2 + 4; overflowed || state.listed; quota *= 4) {
      const float cutoff = overflowed ? kFloatInfinity : promising(block, state, quota);
      sweep(block, state, cutoff, overflowed ? scan.last - scan.first : 0);
      overflowed = false;
      if (!is_last && state.found == k && state.listed <= scan.capacity / 4) break;
    }

    for (unsigned i = block.thread(); i < k; i += block.size()) {
      const bool real = i < state.found;
      distances[i] = real ? state.best[i].distance : kInfinity;
      numbers[i] = state.found ? int64_t{state.best[real ? i : 0].row} : -1;
    }
    if (block.thread() == 0) {
      scan.progress[query] = {state.limit, state.listed, state.listed, state.found};
    }
  }

  // A lower bound that about `quota` entries are within, and at least one, from a sample.
  NNK_KERNEL float promising(Block<kThreads>& block, const State& state, size_t quota) const {
    if (state.listed <= quota) return kFloatInfinity;
    const Entry* list = scan.lists + block.index() * scan.capacity;
    const size_t place = size_t{block.thread()} * state.listed / block.size();
    const float lower = block.sort(list[place].lower);
    const bool within = block.thread() <= quota * block.size() / state.listed;
    return block.reduce(within ? lower : -kFloatInfinity,
                        [](float a, float b) { return greater(a, b); });
  }

  // Measures the entries within the cutoff and the tile's first `unlisted` rows, drops those beyond
  // the limit, and closes the list up over both.
  NNK_KERNEL void sweep(Block<kThreads>& block, State& state, float cutoff, size_t unlisted) const {
    Entry *list = scan.lists + block.index() * scan.capacity,
          *queue = block.shared<Shared>()->queue;
    const size_t count = state.listed + unlisted;
    uint32_t kept = 0, queued = 0;
    for (size_t first = 0; first < count; first += block.size()) {
      const size_t i = first + block.thread();
      Entry entry{-kFloatInfinity, 0};
      bool alive = false;
      if (i < state.listed) {
        entry = list[i];
        alive = entry.lower <= state.limit;
      } else if (i < count) {
        entry.row = scan.order.row(scan.first + (i - state.listed));
        alive = !scan.excludes(block.index(), entry.row);
      }
      // One scan counts both kinds, in the two halves of a word.
      const bool due = alive && entry.lower <= cutoff;
      uint32_t total;
      const uint32_t before = block.exclusive_sum(due ? 1u << 16 : alive, total);
      if (due) {
        queue[queued + (before >> 16)] = entry;
      } else if (alive) {
        list[kept + (before & 0xffff)] = entry;
      }
      queued += total >> 16;
      kept += total & 0xffff;
      if (queued < block.size() && first + block.size() < count) continue;
      block.sync();
      for (unsigned done = 0; done < queued; done += block.size()) {
        const unsigned size = lesser(queued - done, block.size());
        merge(block, state, measure(block, queue + done, size), size);
      }
      queued = 0;
    }
    state.listed = kept;
  }

  // Thread i gets entry i's exact distance. Eight threads a row take its partial sums.
  NNK_KERNEL Neighbor measure(Block<kThreads>& block, const Entry* entries, unsigned count) const {
    const size_t query = block.index();
    double* sums = block.shared<Shared>()->sums;
    const double* point = reinterpret_cast<const double*>(queries.values) + query * queries.width;
    for (unsigned i = block.thread(); i < count * kSumLanes; i += block.size()) {
      sums[i] = partial_sum(entries[i / kSumLanes].row, i % kSumLanes, point);
    }
    block.sync();
    if (block.thread() == 0) atomic_add(&status->measured, count);
    if (block.thread() >= count) return {kInfinity, kNoRow};

    const Entry entry = entries[block.thread()];
    double* mine = sums + block.thread() * kSumLanes;
    const double distance =
        frame.distance == Distance::euclidean             ? rows.norm(entry.row, point, mine)
        : frame.distance == Distance::inner_product       ? 0 - rows.product(entry.row, point, mine)
        : rows.length(entry.row) && queries.length(query) ? sum_lanes(mine) / 2
                                                          : 1;
    // Exactness rests on the screen, so every row that is measured checks it.
    if (entry.lower > frame.limit(distance, keys[query])) {
      atomic_min(&status->broken_bound, first_query + query);
    }
    return {distance, entry.row};
  }

  NNK_KERNEL double partial_sum(Row row, unsigned lane, const double* point) const {
    const auto square = [](double value) { return value * value; };
    if (frame.distance == Distance::inner_product) {
      return rows.partial_sum(row, lane, [&](double x, size_t j) { return x * point[j]; });
    }
    const double length = rows.length(row);
    if (length == 1 || length == 0) {
      return rows.partial_sum(row, lane, [&](double x, size_t j) { return square(x - point[j]); });
    }
    return rows.partial_sum(
        row, lane, [&](double x, size_t j) { return square(divided(x, length) - point[j]); });
  }

  // Sorts the threads' neighbours, of which `count` are real, and merges them with the best.
  NNK_KERNEL void merge(Block<kThreads>& block, State& state, Neighbor mine, unsigned count) const {
    Neighbor* fresh = block.shared<Shared>()->fresh;
    const auto k = static_cast<unsigned>(nearest.k);
    fresh[block.thread()] = mine = block.sort(mine);
    block.sync();
    if (block.thread() < count) {
      const unsigned rank = block.thread() + rank_among(state.best, state.found, mine);
      if (rank < k) state.spare[rank] = mine;
    }
    for (unsigned i = block.thread(); i < state.found; i += block.size()) {
      const unsigned rank = i + rank_among(fresh, count, state.best[i]);
      if (rank < k) state.spare[rank] = state.best[i];
    }
    block.sync();
    Neighbor* merged = state.spare;
    state.spare = state.best;
    state.best = merged;
    state.found = lesser(state.found + count, k);
    if (state.found == k) state.limit = frame.limit(merged[k - 1].distance, keys[block.index()]);
  }
};

}  // namespace nnk::gpu

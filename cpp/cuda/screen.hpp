// The product of the codes, with the bound tested while it is still in registers. Only the rows
// that pass reach memory.
#pragma once

#include "cuda/encode.hpp"

namespace nnk::gpu {

NNK_KERNEL unsigned lowest_bit(uint32_t bits) { return count_bits(~bits & (bits - 1)); }

// A row that the bound could not rule out.
struct alignas(8) Entry {
  float lower;
  Row row;
};

// Where a query stands between two tiles of rows.
struct Progress {
  float limit;       // A row whose lower bound exceeds this is no neighbour.
  uint32_t listed;   // Counts on past the list's capacity.
  uint32_t carried;  // How many of the entries are from earlier tiles.
  uint32_t found;    // Neighbours so far.
};

// The rows to search, scattered so that each tile is a fair sample even if they are sorted.
struct ScanOrder {
  const Row* among;  // Or null for all.
  size_t count;
  size_t step;  // Coprime with the count.

  NNK_KERNEL Row row(size_t slot) const {
    const size_t place = slot * step % count;
    return among ? among[place] : static_cast<Row>(place);
  }
};

// One batch of queries against the slots [first, last) of the order.
struct Scan {
  ScanOrder order;
  size_t first, last;
  // A query finds no row that has its label. Without labels, a row's is its number.
  const int64_t *row_labels, *query_labels;
  size_t queries, capacity;
  Progress* progress;  // Holds nothing before the first tile.
  Entry* lists;        // `capacity` entries a query.

  NNK_KERNEL int64_t row_label(Row row) const { return row_labels ? row_labels[row] : row; }
  NNK_KERNEL bool excludes(size_t query, Row row) const {
    return query_labels && query_labels[query] == row_label(row);
  }
};

// Nothing is found yet, so every row passes.
struct Start {
  static constexpr unsigned kThreads = 256, kResident = 4;

  Scan scan;

  size_t blocks() const { return ceil_div(scan.queries, kThreads); }
  size_t shared_bytes() const { return 0; }

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    const size_t end = lesser((block.index() + 1) * kThreads, scan.queries);
    for (size_t i = block.index() * kThreads + block.thread(); i < end; i += block.size()) {
      scan.progress[i] = {kFloatInfinity, 0, 0, 0};
    }
  }
};

// A block takes 128 queries and 128 rows, and each of its warps 64 × 64 of their products. Codes
// come through shared memory 64 columns at a time, two steps ahead of the tensor cores.
struct Screen {
  static constexpr unsigned kThreads = 128, kResident = 2;
  static constexpr bool kWholeWarps = true;
  static constexpr unsigned kSide = 128, kStages = 3, kChunks = Fragments::kChunks;
  // A thread has 16 rows, and tests them against 4 of its 8 queries at a time.
  static constexpr unsigned kRows = 2 * Fragments::kRight, kGroup = 4;

  // The block's vectors: its queries, and then its rows. A warp reads 32 consecutive chunks at a
  // time, so no two lanes meet at a bank.
  struct Shared {
    union {
      Chunk stages[kStages][2 * kSide][kChunks];
      float lower[kGroup][kRows][kThreads];  // Of the pairs that pass. In registers they spill.
    };
    Terms terms[2 * kSide];  // A query's `squares` is its limit. NaN pads, as it passes no test.
    int64_t labels[2 * kSide];
    uint32_t numbers[2 * kSide];
  };

  Scan scan;
  Codes rows, queries;

  // Consecutive blocks share their rows, so the rows' codes come from the device's memory once.
  NNK_SHARED size_t blocks_across() const { return ceil_div(scan.queries, kSide); }
  size_t blocks() const { return blocks_across() * ceil_div(scan.last - scan.first, kSide); }
  size_t shared_bytes() const { return sizeof(Shared); }

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    Shared& shared = *block.shared<Shared>();
    look_up(block, shared);
    block.sync();

    const unsigned warp = block.thread() / kWarpSize, lane = block.thread() % kWarpSize;
    const unsigned first_query = warp % 2 * 64, first_row = kSide + warp / 2 * 64;
    const auto steps = static_cast<unsigned>(rows.chunks_each / kChunks);
    Fragments f{};
    for (unsigned step = 0; step < kStages - 1; ++step) fetch(block, shared, step, steps);
    for (unsigned step = 0; step < steps; ++step) {
      block.await_copies<kStages - 2>();
      block.sync();  // This step's codes are in, and all are done with the stage fetched next.
      fetch(block, shared, step + kStages - 1, steps);
      const auto& stage = shared.stages[step % kStages];
      NNK_UNROLL for (unsigned a = 0; a < f.kLeft; ++a) {
        f.left[a] = stage[first_query + 8 * a + lane / 4][lane % 4];
      }
      NNK_UNROLL for (unsigned b = 0; b < f.kRight; ++b) {
        f.right[b] = stage[first_row + 8 * b + lane / 4][lane % 4];
      }
      block.multiply(f);
    }
    block.sync();
    NNK_UNROLL for (unsigned a = 0; a < f.kLeft; a += kGroup) {
      append(block, f.dots + a, first_query + 8 * a + lane / 4, first_row + 2 * (lane % 4));
    }
  }

  // Each thread looks up a query and a row. Padding borrows the last one's codes.
  NNK_KERNEL void look_up(Block<kThreads>& block, Shared& shared) const {
    static_assert(kThreads == kSide);
    constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
    const unsigned i = block.thread();
    const size_t wanted = block.index() % blocks_across() * kSide + i;
    const size_t slot = scan.first + block.index() / blocks_across() * kSide + i;
    const size_t query = lesser(wanted, scan.queries - 1);
    const Row row = scan.order.row(lesser(slot, scan.last - 1));
    Terms q = queries.terms[query], x = rows.terms[row];
    q.squares = query == wanted ? scan.progress[query].limit : kNaN;
    if (slot >= scan.last) x.squares = kNaN;
    shared.terms[i] = q, shared.terms[kSide + i] = x;
    shared.numbers[i] = static_cast<uint32_t>(query), shared.numbers[kSide + i] = row;
    if (!scan.query_labels) return;
    shared.labels[i] = scan.query_labels[query], shared.labels[kSide + i] = scan.row_label(row);
  }

  NNK_KERNEL void fetch(Block<kThreads>& block, Shared& shared, unsigned step,
                        unsigned steps) const {
    if (step < steps) {
      NNK_UNROLL for (unsigned first = 0; first < 2 * kSide; first += kThreads / kChunks) {
        const unsigned i = first + block.thread() / kChunks, chunk = block.thread() % kChunks;
        const Chunk* codes =
            (first < kSide ? queries.chunks : rows.chunks) + shared.numbers[i] * rows.chunks_each;
        block.copy_async(&shared.stages[step % kStages][i][chunk], codes + step * kChunks + chunk);
      }
    }
    block.commit_copies();
  }

  // The thread claims its places in each list with one atomic, and waits for the group's together.
  NNK_KERNEL void append(Block<kThreads>& block, const int32_t (*dots)[Fragments::kRight][2],
                         unsigned first_query, unsigned first_row) const {
    Shared& shared = *block.shared<Shared>();
    const auto row_of = [&](unsigned n) { return first_row + n / 2 * 8 + n % 2; };
    uint32_t passed[kGroup] = {}, place[kGroup] = {};
    Terms q[kGroup];
    NNK_UNROLL for (unsigned a = 0; a < kGroup; ++a) q[a] = shared.terms[first_query + 8 * a];
    NNK_UNROLL for (unsigned n = 0; n < kRows; ++n) {
      const Terms x = shared.terms[row_of(n)];
      NNK_UNROLL for (unsigned a = 0; a < kGroup; ++a) {
        const float lower = lower_key(x, q[a], dots[a][n / 2][n % 2]);
        if (!(lower <= q[a].squares)) continue;
        shared.lower[a][n][block.thread()] = lower;
        passed[a] |= 1u << n;
      }
    }
    NNK_UNROLL for (unsigned a = 0; a < kGroup; ++a) {
      const unsigned i = first_query + 8 * a;
      for (uint32_t rest = scan.query_labels ? passed[a] : 0; rest; rest &= rest - 1) {
        const unsigned n = lowest_bit(rest);
        if (shared.labels[row_of(n)] == shared.labels[i]) passed[a] ^= 1u << n;
      }
      if (!passed[a]) continue;
      place[a] = atomic_add(&scan.progress[shared.numbers[i]].listed, count_bits(passed[a]));
    }
    NNK_UNROLL for (unsigned a = 0; a < kGroup; ++a) {
      // If they do not all fit, the list has overflowed and will not be read.
      if (!passed[a] || place[a] + count_bits(passed[a]) > scan.capacity) continue;
      Entry* to = scan.lists + shared.numbers[first_query + 8 * a] * scan.capacity + place[a];
      for (uint32_t rest = passed[a]; rest; rest &= rest - 1) {
        const unsigned n = lowest_bit(rest);
        *to++ = {shared.lower[a][n][block.thread()], shared.numbers[row_of(n)]};
      }
    }
  }
};

}  // namespace nnk::gpu

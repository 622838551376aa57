// The squared distances among each query's candidates, from their differences in float64.
#pragma once

#include "cuda/table.hpp"

namespace nnk::gpu {

NNK_SHARED inline size_t triangle(size_t side) { return side * (side + 1) / 2; }

// Pairs are kept in tiles of 4 × 4 over the lower triangle: first each tile's first pair, then each
// one's second, and so on, so that threads with a tile each touch consecutive values.
struct PairTable {
  static constexpr unsigned kTile = 4;

  Table rows;
  Candidates candidates;
  double* squares;

  NNK_SHARED unsigned side() const { return static_cast<unsigned>(ceil_div(candidates.k, kTile)); }
  NNK_SHARED size_t values_each() const { return kTile * kTile * triangle(side()); }

  NNK_KERNEL const double* distances(size_t query) const {
    return candidates.distances + query * candidates.k;
  }
  NNK_KERNEL size_t row(size_t query, unsigned i) const {
    return static_cast<size_t>(candidates.rows[query * candidates.k + i]);
  }

  // Without the padding.
  NNK_KERNEL unsigned count(size_t query) const {
    auto real = static_cast<unsigned>(candidates.k);
    while (real && !(distances(query)[real - 1] < kInfinity)) --real;
    return real;
  }

  // The power of two that the distances are multiplied by, so that their squares stay in range.
  NNK_KERNEL double unit(size_t query) const {
    return rows.lengths ? 1 : unit_for(distances(query)[count(query) - 1]);
  }

  // For j < i. Among unit rows, a zero row is at right angles to all.
  NNK_KERNEL double square(size_t query, unsigned i, unsigned j) const {
    if (!rows.length(row(query, i)) || !rows.length(row(query, j))) return 2;
    const size_t pair = i % kTile * kTile + j % kTile, tile = triangle(i / kTile) + j / kTile;
    return squares[query * values_each() + pair * triangle(side()) + tile];
  }
};

// A block is a query. Its candidates pass through shared memory once, some columns at a time.
struct Pairs {
  static constexpr unsigned kThreads = 128, kResident = 4, kTile = PairTable::kTile;
  // 64 columns of up to 60 candidates, with room for two blocks on the smallest multiprocessor.
  static constexpr size_t kSharedValues = 4000;
  static constexpr unsigned kLoads = 16;

  PairTable table;

  // A column holds each tile's first candidate, then each one's second, and so on. So threads with
  // neighbouring tiles read neighbouring banks, and an odd stride does the same for the writers.
  NNK_SHARED unsigned stride() const { return kTile * table.side() + 1; }
  NNK_SHARED unsigned columns() const {
    unsigned count = 64;
    while (count > 4 && count * stride() > kSharedValues) count /= 2;
    return count;
  }
  size_t blocks() const { return table.candidates.queries; }
  size_t shared_bytes() const { return columns() * stride() * sizeof(double); }

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    const size_t query = block.index();
    const unsigned count = table.count(query), side = table.side();
    if (count < 2) return;
    const auto width = static_cast<unsigned>(table.rows.width);
    double* squares = table.squares + query * table.values_each();
    for (unsigned first = 0; first < width; first += columns()) {
      const unsigned size = lesser(columns(), width - first);
      load(block, count, first, size);
      block.sync();
      unsigned down = 0, across = block.thread();
      for (size_t tile = block.thread(); tile < triangle(side); tile += block.size()) {
        while (across > down) across -= ++down;
        add_tile(block.shared<double>(), size, down, across, first > 0, squares + tile);
        across += block.size();
      }
      block.sync();
    }
  }

  // Rows count from the first candidate, so that scaling them cannot overflow. A thread asks for
  // several values before it uses any, since it would otherwise wait for memory at each one.
  NNK_KERNEL void load(Block<kThreads>& block, unsigned count, unsigned first,
                       unsigned size) const {
    const size_t query = block.index(), origin = table.row(query, 0);
    const double unit = table.unit(query);
    const Table& rows = table.rows;
    const unsigned slots = stride() - 1, groups = static_cast<unsigned>(ceil_div(slots, kLoads));
    for (unsigned item = block.thread(); item < groups * size; item += block.size()) {
      const unsigned lowest = item / size * kLoads, j = item % size;
      const auto row = [&](unsigned n) { return table.row(query, lesser(lowest + n, count - 1)); };
      double loaded[kLoads];
      rows.with_row(0, [&](const auto* values) {
        NNK_UNROLL for (unsigned n = 0; n < kLoads; ++n) {
          loaded[n] = values[row(n) * rows.width + first + j];
        }
      });
      const double base = rows.lengths ? 0 : rows.stored(origin, first + j);
      NNK_UNROLL for (unsigned n = 0; n < kLoads; ++n) {
        const unsigned i = lowest + n;
        if (i >= slots) break;
        block.shared<double>()[j * stride() + i % kTile * table.side() + i / kTile] =
            i < count ? (over_length(loaded[n], rows.length(row(n))) - base) * unit : 0;
      }
    }
  }

  NNK_KERNEL void add_tile(const double* values, unsigned size, unsigned down, unsigned across,
                           bool begun, double* squares) const {
    const unsigned side = table.side();
    const size_t tiles = triangle(side);
    double sums[kTile * kTile];
    NNK_UNROLL for (unsigned n = 0; n < kTile * kTile; ++n) sums[n] =
        begun ? squares[n * tiles] : 0;
    for (unsigned j = 0; j < size; ++j, values += stride()) {
      double left[kTile], right[kTile];
      NNK_UNROLL for (unsigned a = 0; a < kTile; ++a) {
        left[a] = values[a * side + down];
        right[a] = values[a * side + across];
      }
      NNK_UNROLL for (unsigned n = 0; n < kTile * kTile; ++n) {
        const double difference = left[n / kTile] - right[n % kTile];
        sums[n] = std::fma(difference, difference, sums[n]);
      }
    }
    NNK_UNROLL for (unsigned n = 0; n < kTile * kTile; ++n) squares[n * tiles] = sums[n];
  }
};

}  // namespace nnk::gpu

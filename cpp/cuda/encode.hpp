// Rows and queries as 8-bit codes, under the bound that search/dot_bound.hpp proves.
//
// In the frame, a row is x' = (x − centre) · unit. For the two distances a query is moved alike,
// and the key is ‖x'‖² − 2 x'·q' = ‖x' − q'‖² − ‖q'‖². For the inner product a query is only
// scaled, q' = q · its own unit, and the key is −2 x'·q' = 2 (−x·q + centre·q) times both units.
// Any centre and any power of two as the unit keep the bound true; good ones make it tight.
#pragma once

#include "cuda/table.hpp"
#include "search/distance/dot_bound.hpp"

namespace nnk::gpu {

// 16 bytes in one load.
struct alignas(16) Terms : RowTerms {};

// A lower bound on the key. The few float32 operations are within what `error` has to spare.
NNK_KERNEL float lower_key(const Terms& x, const Terms& q, int32_t dot) {
  const float half = std::fma(static_cast<float>(dot) * x.scale, q.scale,
                              std::fma(x.radius, q.error, x.error * q.radius));
  return std::fma(-2.f, half, x.squares);
}

// Each vector's codes, zero up to a whole step of the tensor cores.
struct Codes {
  Chunk* chunks;
  Terms* terms;
  size_t chunks_each;

  static size_t chunks_for(size_t width) {
    return round_up(ceil_div(width, sizeof(Chunk)), Fragments::kChunks);
  }
  Codes from(size_t first) const {
    return {chunks + first * chunks_each, terms + first, chunks_each};
  }
};

// What takes a query's distances to keys. An infinite offset lets every row through.
struct KeyMap {
  double offset, unit;
};

struct Frame {
  Distance distance;
  double* centre;
  double unit;

  // No row at this distance or nearer has a greater key.
  NNK_KERNEL float limit(double threshold, const KeyMap& query) const {
    if (!(std::abs(threshold + query.offset) < kInfinity)) return kFloatInfinity;
    double key = 2 * ((threshold + query.offset) * unit) * query.unit;
    if (distance != Distance::inner_product) {
      const double reach =
          unit * (distance == Distance::cosine ? cosine_reach(threshold) : norm_reach(threshold));
      key = reach * reach + query.offset;
    }
    return key < 0x1p120 ? static_cast<float>(rounded_up(greater(key, -0x1p120))) : kFloatInfinity;
  }
};

// A block is a column. It takes the mean of a sample, and how far the sample lies from it, both
// without the outermost values, so that a few huge ones do not set the frame for all.
struct Centre {
  static constexpr unsigned kThreads = 256, kResident = 4;

  Table table;
  double *centre, *spread;

  size_t blocks() const { return table.width; }
  size_t shared_bytes() const { return 0; }

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    const unsigned rank = block.thread(), trimmed = block.size() / 16;
    const double value = block.sort(table.at(rank * table.count / block.size(), block.index()));
    const bool inner = rank >= trimmed && rank < block.size() - trimmed;
    const double mean = block.reduce(inner ? value : 0, [](double a, double b) { return a + b; }) /
                        (block.size() - 2 * trimmed);
    const double farthest = block.reduce(inner ? std::abs(value - mean) : 0,
                                         [](double a, double b) { return greater(a, b); });
    if (rank == 0) centre[block.index()] = mean, spread[block.index()] = farthest;
  }
};

// A block is a row, or with `keys` a query. Queries are left divided by their lengths.
struct Encode {
  static constexpr unsigned kThreads = kWarpSize, kResident = 16;

  // Within these, nothing in `lower_key` overflows, and scales are normal numbers.
  static constexpr double kLargestPeak = 0x1p45, kSmallestPeak = 0x1p-60;
  // Far above the relative error of a float64 sum of kMostColumns terms, which is 2⁻³⁶.
  static constexpr double kSumRoom = 0x1p-30;

  Table table;
  Frame frame;
  Codes codes;
  KeyMap* keys;

  size_t blocks() const { return table.count; }
  size_t shared_bytes() const { return 0; }

  struct Sums {
    double squares, error_squares, centre_product;
  };

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    const size_t row = block.index();
    const bool by_product = frame.distance == Distance::inner_product;
    const bool centred = !(by_product && keys);
    const double length = table.length(row);
    const auto value = [&](size_t j) { return over_length(table.stored(row, j), length); };

    double peak = 0;
    for (size_t j = block.thread(); j < table.width; j += block.size()) {
      peak = greater(peak, std::abs(value(j) - (centred ? frame.centre[j] : 0)));
    }
    peak = block.reduce(peak, [](double a, double b) { return greater(a, b); });
    const double unit = centred ? frame.unit : unit_for(peak);
    peak *= unit;
    // A zero row is at cosine distance 1 from all, as if it had a unit in a column of its own.
    const double own_column = length == 0 ? unit : 0;
    const bool covered = greater(peak, own_column) < kLargestPeak && !(keys && length == 0);
    const float scale = covered && peak > kSmallestPeak ? static_cast<float>(peak / 127) : 0;
    const double inverse = scale ? 1. / scale : 0;

    Sums sums{};
    auto* code = reinterpret_cast<int8_t*>(codes.chunks + row * codes.chunks_each);
    for (size_t j = block.thread(); j < codes.chunks_each * sizeof(Chunk); j += block.size()) {
      double exact = 0;
      if (j < table.width) {
        const double given = value(j), centre = frame.centre[j];
        if (covered) exact = (centred ? given - centre : given) * unit;
        // With room for the rounding of this sum, and of the centre's share of an exact x·q.
        if (!centred) sums.centre_product += centre * given + std::abs(centre * given) * kSumRoom;
        if (keys) reinterpret_cast<double*>(table.values)[row * table.width + j] = given;
      }
      const double whole = std::rint(exact * inverse), error = exact - whole * scale;
      code[j] = static_cast<int8_t>(whole);
      sums.squares += exact * exact;
      sums.error_squares += error * error;
    }
    sums = block.reduce(sums, [](const Sums& a, const Sums& b) {
      return Sums{a.squares + b.squares, a.error_squares + b.error_squares,
                  a.centre_product + b.centre_product};
    });
    if (block.thread() != 0) return;

    const double norm = std::sqrt(sums.squares);
    const double error = std::sqrt(sums.error_squares) + norm * kErrorOfLength + kErrorFloor;
    // Lowered by more than `lower_key` can round it up.
    const double squares =
        by_product ? 0 : (sums.squares + own_column * own_column) * (1 - 0x1p-20);
    codes.terms[row] = {{covered ? static_cast<float>(squares) : -kFloatInfinity, scale,
                         static_cast<float>(norm + error), static_cast<float>(error)}};
    if (!keys) return;
    // 2⁻¹⁰⁰⁰ covers products that underflow.
    const double offset =
        by_product ? sums.centre_product + 0x1p-1000 : -sums.squares * (1 - kSumRoom);
    keys[row] = {covered ? offset : kInfinity, unit};
  }
};

}  // namespace nnk::gpu

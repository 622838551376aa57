// Rows on the device, the kernels that fill them in, and sums in the CPU's order.
#pragma once

#include "cuda/channel.hpp"
#include "cuda/index.hpp"
#include "search/distance/norms.hpp"
#include "search/distance/row_check.hpp"

namespace nnk::gpu {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr float kFloatInfinity = std::numeric_limits<float>::infinity();

// By value: device code cannot refer to a constant of the host's, as std::min would.
template <class T>
NNK_KERNEL T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
NNK_KERNEL T greater(T a, T b) {
  return a < b ? b : a;
}

// A denormal length has too few bits to divide by. As on the CPU, such a row is first lifted by
// this power of two. Its length is then that of the lifted row, negated.
constexpr double kLift = 0x1p1000;

NNK_KERNEL double divided(double value, double length) {
  return (length < 0 ? value * kLift : value) / std::abs(length);
}

NNK_KERNEL double over_length(double value, double length) {
  return length == 1 || length == 0 ? value : divided(value, length);
}

// Compact rows. If they have lengths, a row counts divided by its own.
struct Table {
  char* values;
  bool wide;  // Doubles, and not floats.
  double* lengths;
  size_t count, width;

  NNK_SHARED size_t row_bytes() const { return width * (wide ? sizeof(double) : sizeof(float)); }

  Table slice(size_t first, size_t size) const {
    return {values + first * row_bytes(), wide, lengths ? lengths + first : nullptr, size, width};
  }

  // Returns body(a typed pointer to the row's values).
  template <class Body>
  NNK_KERNEL auto with_row(size_t row, Body body) const {
    if (wide) return body(reinterpret_cast<double*>(values) + row * width);
    return body(reinterpret_cast<float*>(values) + row * width);
  }

  NNK_KERNEL double length(size_t row) const { return lengths ? lengths[row] : 1; }
  NNK_KERNEL double stored(size_t row, size_t column) const {
    return with_row(row, [&](const auto* at) -> double { return at[column]; });
  }
  NNK_KERNEL double at(size_t row, size_t column) const {
    return over_length(stored(row, column), length(row));
  }

  // One of an exact sum's kSumLanes partial sums, of term(value, column) over a row. Eight threads
  // so read whole sectors, and each has several loads in flight.
  template <class Term>
  NNK_KERNEL double partial_sum(size_t row, unsigned lane, Term term) const {
    return with_row(row, [&]<class T>(const T* at) {
      constexpr unsigned kLoads = 64 / sizeof(T);
      double sum = 0;
      unsigned j = lane;
      for (; j + (kLoads - 1) * kSumLanes < width; j += kLoads * kSumLanes) {
        T loaded[kLoads];
        NNK_UNROLL for (unsigned n = 0; n < kLoads; ++n) loaded[n] = at[j + n * kSumLanes];
        NNK_UNROLL for (unsigned n = 0; n < kLoads; ++n) sum += term(loaded[n], j + n * kSumLanes);
      }
      for (; j < width; j += kSumLanes) sum += term(at[j], j);
      return sum;
    });
  }

  // For rare cases: a whole exact sum of term(column) by one thread, which lends the memory.
  template <class Term>
  NNK_KERNEL double sum_alone(double* partial_sums, Term term) const {
    for (size_t lane = 0; lane < kSumLanes; ++lane) partial_sums[lane] = 0;
    for (size_t j = 0; j < width; ++j) partial_sums[j % kSumLanes] += term(j);
    return sum_lanes(partial_sums);
  }

  // The norm of a row less `point` (or of the row), from the partial sums of its squares. Where
  // they overflowed or underflowed, it takes them again as `rescaled_norm` does, to the same bits.
  NNK_KERNEL double norm(size_t row, const double* point, double* partial_sums) const {
    const double sum = sum_lanes(partial_sums);
    if (is_safe(sum)) return std::sqrt(sum);
    const auto size = [&](size_t j) { return std::abs(stored(row, j) - (point ? point[j] : 0)); };
    double peak = 0;
    for (size_t j = 0; j < width; ++j) peak = greater(peak, size(j));
    if (peak == 0) return 0;
    const double divisor = std::ldexp(1., std::ilogb(peak));
    const auto square = [&](size_t j) { return (size(j) / divisor) * (size(j) / divisor); };
    return divisor * std::sqrt(sum_alone(partial_sums, square));
  }

  // A row times `point`, from the partial sums. An overflow on the way is mended as on the CPU.
  NNK_KERNEL double product(size_t row, const double* point, double* partial_sums) const {
    const double sum = sum_lanes(partial_sums);
    if (std::abs(sum) < kInfinity) return sum;
    const auto term = [&](size_t j) { return stored(row, j) * point[j] * 0x1p-32; };
    return sum_alone(partial_sums, term) * 0x1p32;
  }
};

NNK_KERNEL double half_to_double(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31
                          ? (fraction ? std::numeric_limits<double>::quiet_NaN() : kInfinity)
                      : exponent ? std::ldexp(1024. + fraction, exponent - 25)
                                 : std::ldexp(static_cast<double>(fraction), -24);
  return bits >> 15 ? -size : size;
}

NNK_KERNEL double read_element(Element element, const void* at) {
  const auto as = [&]<class T>(T) { return static_cast<double>(*static_cast<const T*>(at)); };
  switch (element) {
    case Element::u8:
      return as(uint8_t{});
    case Element::u16:
      return as(uint16_t{});
    case Element::u32:
      return as(uint32_t{});
    case Element::u64:
      return as(uint64_t{});
    case Element::i8:
      return as(int8_t{});
    case Element::i16:
      return as(int16_t{});
    case Element::i32:
      return as(int32_t{});
    case Element::i64:
      return as(int64_t{});
    case Element::f16:
      return half_to_double(*static_cast<const uint16_t*>(at));
    case Element::bf16:
      return float_of(static_cast<int32_t>(uint32_t{*static_cast<const uint16_t*>(at)} << 16));
    case Element::f32:
      return as(float{});
    case Element::f64:
      break;
  }
  return as(double{});
}

// Gathers an array on the device into a table. With a status, it reports a value out of range and
// stores 0 for it, so that the later kernels, which are already launched, see no NaN.
struct Convert {
  static constexpr unsigned kThreads = 256, kResident = 4, kValues = 8 * kThreads;

  Source from;  // Its picks are on the device.
  Table to;
  Status* status;
  size_t first;  // What the caller calls row 0.

  size_t blocks() const { return ceil_div(to.count * to.width, kValues); }
  size_t shared_bytes() const { return 0; }

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    const size_t end = lesser((block.index() + 1) * kValues, to.count * to.width);
    for (size_t i = block.index() * kValues + block.thread(); i < end; i += block.size()) {
      const size_t row = i / to.width, column = i - row * to.width;
      const ptrdiff_t picked = from.picks ? from.picks[row] : static_cast<ptrdiff_t>(row);
      double value =
          read_element(from.element, from.data + picked * from.row_stride +
                                         static_cast<ptrdiff_t>(column) * from.column_stride);
      if (status && !(std::abs(value) <= kLargestValue)) {
        atomic_min(&status->bad_row, first + row);
        value = 0;
      }
      to.with_row(row, [&]<class T>(T* at) { at[column] = static_cast<T>(value); });
    }
  }
};

// Fills in a table's lengths.
struct Lengths {
  static constexpr unsigned kThreads = 256, kResident = 2, kRows = kThreads / kSumLanes;

  Table table;

  size_t blocks() const { return ceil_div(table.count, kRows); }
  size_t shared_bytes() const { return kRows * kSumLanes * sizeof(double); }

  NNK_KERNEL void operator()(Block<kThreads>& block) const {
    double* sums = block.shared<double>();
    const size_t first = block.index() * kRows, count = lesser<size_t>(kRows, table.count - first);
    for (unsigned i = block.thread(); i < count * kSumLanes; i += block.size()) {
      sums[i] = table.partial_sum(first + i / kSumLanes, i % kSumLanes,
                                  [](double value, size_t) { return value * value; });
    }
    block.sync();
    for (unsigned i = block.thread(); i < count; i += block.size()) {
      const auto lifted_square = [&](size_t j) {
        const double value = table.stored(first + i, j) * kLift;
        return value * value;
      };
      const double length = table.norm(first + i, nullptr, sums + i * kSumLanes);
      table.lengths[first + i] =
          length > 0 && length < Space::kLeastLength
              ? -std::sqrt(table.sum_alone(sums + i * kSumLanes, lifted_square))
              : length;
    }
  }
};

}  // namespace nnk::gpu

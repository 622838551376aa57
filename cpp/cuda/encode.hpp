// Kernels that bring rows and queries into the index's own form.
#pragma once

#include "cuda/index.hpp"
#include "cuda/platform.hpp"
#include "search/norms.hpp"

namespace nnk::gpu {

// Compact rows on the device. Under the cosine metric a row counts divided by its length.
template <class T>
struct Table {
  T* values;
  double* lengths;  // 1 under the Euclidean metric.
  size_t count, width;

  NNK_KERNEL double at(size_t row, size_t column) const {
    const double value = values[row * width + column], length = lengths[row];
    return length == 1 || length == 0 ? value : value / length;
  }
};

NNK_KERNEL inline double half_to_double(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31 ? (fraction ? std::numeric_limits<double>::quiet_NaN()
                                                 : std::numeric_limits<double>::infinity())
                      : exponent     ? std::ldexp(1024. + fraction, exponent - 25)
                                     : std::ldexp(static_cast<double>(fraction), -24);
  return bits >> 15 ? -size : size;
}

// An item is one value.
template <class T>
struct Convert {
  Source from;
  T* to;

  NNK_KERNEL void operator()(size_t item) const {
    const void* at = from.data + static_cast<ptrdiff_t>(item / from.width) * from.row_stride +
                     static_cast<ptrdiff_t>(item % from.width) * from.column_stride;
    const auto as = [&](auto type) {
      return static_cast<T>(*static_cast<const decltype(type)*>(at));
    };
    switch (from.element) {
      case Element::u8:
        to[item] = as(uint8_t{});
        break;
      case Element::i8:
        to[item] = as(int8_t{});
        break;
      case Element::i16:
        to[item] = as(int16_t{});
        break;
      case Element::i32:
        to[item] = as(int32_t{});
        break;
      case Element::i64:
        to[item] = as(int64_t{});
        break;
      case Element::f16:
        to[item] = static_cast<T>(half_to_double(*static_cast<const uint16_t*>(at)));
        break;
      case Element::f32:
        to[item] = as(float{});
        break;
      case Element::f64:
        to[item] = as(double{});
        break;
    }
  }
};

// Each row's length, and its largest magnitude (NaN if it holds one).
template <class T>
struct Inspect {
  Table<T> table;
  Metric euclidean;
  bool cosine;
  double* peaks;

  NNK_KERNEL void operator()(size_t row) const {
    const auto each = [&](auto visit) {
      for (size_t j = 0; j < table.width; ++j)
        visit(j, static_cast<double>(table.values[row * table.width + j]));
    };
    double peak = 0;
    each([&](size_t, double value) {
      peak = std::abs(value) > peak || value != value ? std::abs(value) : peak;
    });
    peaks[row] = peak;
    table.lengths[row] = cosine ? scalar_distance(euclidean, each) : 1;
  }
};

// An item is a column: its mean over evenly spaced rows.
template <class T>
struct Centre {
  Table<T> table;
  double* centre;

  NNK_KERNEL void operator()(size_t column) const {
    const size_t count = table.count < 1024 ? table.count : 1024;
    double sum = 0;
    for (size_t i = 0; i < count; ++i) sum += table.at(i * table.count / count, column);
    centre[column] = sum / static_cast<double>(count);
  }
};

// 16 bytes in one load. A negative scale marks a vector that no bound covers.
struct alignas(16) Terms : RowTerms {};

// ‖x‖² ≤ squares · (1 + kSquaresSlack), with room for the rounding of the float32 key.
constexpr float kSquaresSlack = 0x1p-18f;

// The 8-bit codes and the terms of the bound proved in search/dot_screen.cpp. The sums are in
// float64 here, so only the final rounding and the kernel's float32 key need covering. Items past
// the last row get zero codes.
template <class T>
struct Encode {
  Table<T> table;
  const double* centre;
  double unit;
  size_t code_width;
  int8_t* codes;
  Terms* terms;

  NNK_KERNEL void operator()(size_t row) const {
    int8_t* code = codes + row * code_width;
    const size_t width = row < table.count ? table.width : 0;
    const auto value = [&](size_t j) { return (table.at(row, j) - centre[j]) * unit; };
    double peak = 0, squares = 0, error_squares = 0;
    for (size_t j = 0; j < width; ++j) peak = std::max(peak, std::abs(value(j)));
    const bool covered = width && peak < 0x1p45 && table.lengths[row] != 0;
    const float scale = covered && peak > 0x1p-60 ? static_cast<float>(peak / 127) : 0;
    for (size_t j = 0; j < code_width; ++j) {
      const double exact = covered && j < width ? value(j) : 0;
      const double whole = scale ? std::rint(exact / scale) : 0;
      code[j] = static_cast<int8_t>(whole);
      squares += exact * exact;
      error_squares += (exact - whole * scale) * (exact - whole * scale);
    }
    const double length = std::sqrt(squares),
                 error = std::sqrt(error_squares) + length * 0x1p-19 + 0x1p-45;
    terms[row] = {{static_cast<float>(squares * (1 - 0x1p-20)), covered ? scale : -1,
                   static_cast<float>(length + error), static_cast<float>(error)}};
  }
};

}  // namespace nnk::gpu

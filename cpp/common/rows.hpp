// A borrowed view of rows, dense or in CSR form.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "simd/kernels.hpp"

namespace nnk {

using Row = uint32_t;
constexpr Row kNoRow = UINT32_MAX;

// A task reads about kValuesPerTask values, which takes some tens of microseconds, and so far
// longer than handing it to a thread. Each row counts as kValuesForCalls more, for the function
// calls that it takes.
constexpr size_t kValuesPerTask = size_t{1} << 17, kValuesForCalls = 16;

constexpr size_t size_of(Scalar scalar) {
  return scalar == Scalar::f64 ? 8 : scalar == Scalar::f32 ? 4 : scalar == Scalar::f16 ? 2 : 1;
}

struct Rows {
  Matrix values;  // Sparse rows keep their float64 entries in values.data.
  size_t count;
  const int64_t* offsets = nullptr;
  const int32_t* columns = nullptr;  // The columns ascend within each row.

  bool sparse() const { return offsets; }
  size_t width() const { return values.width; }

  std::span<const double> entries(size_t row) const {
    return {reinterpret_cast<const double*>(values.data) + offsets[row],
            static_cast<size_t>(offsets[row + 1] - offsets[row])};
  }
  std::span<const int32_t> entry_columns(size_t row) const {
    return {columns + offsets[row], entries(row).size()};
  }
  // Returns the row's values as they are stored.
  std::span<const std::byte> bytes(size_t row) const {
    if (sparse()) return std::as_bytes(entries(row));
    return std::as_bytes(std::span(values.data + static_cast<ptrdiff_t>(row) * values.stride,
                                   size_of(values.scalar) * width()));
  }
  double at(size_t row, size_t column) const {
    const void* start = bytes(row).data();
    switch (values.scalar) {
      case Scalar::u8:
        return static_cast<const uint8_t*>(start)[column];
      case Scalar::i8:
        return static_cast<const int8_t*>(start)[column];
      case Scalar::f16:
        return static_cast<double>(static_cast<const Float16*>(start)[column]);
      case Scalar::f32:
        return static_cast<const float*>(start)[column];
      case Scalar::f64:
        break;
    }
    return static_cast<const double*>(start)[column];
  }
  // Returns how many rows make a task that is worth handing to a thread.
  size_t grain() const {
    const size_t each = sparse() ? static_cast<size_t>(offsets[count]) / (count + 1) : width();
    return 1 + kValuesPerTask / (each + kValuesForCalls);
  }
};

inline Matrix matrix_of(const double* data, size_t width, size_t stride) {
  return {reinterpret_cast<const char*>(data), Scalar::f64, width,
          static_cast<ptrdiff_t>(stride * sizeof(double))};
}

// This is SplitMix64's finaliser. It is the core's only source of randomness, and is the same on
// every run.
constexpr uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Returns one row from each of `count` equal parts of the list, so that sorted rows give a fair
// sample too.
inline std::vector<Row> sample_of(std::span<const Row> rows, size_t count) {
  std::vector<Row> sample(std::min(count, rows.size()));
  for (size_t i = 0; i < sample.size(); ++i) {
    const size_t first = i * rows.size() / sample.size();
    sample[i] = rows[first + scramble(i + 1) % ((i + 1) * rows.size() / sample.size() - first)];
  }
  return sample;
}

}  // namespace nnk

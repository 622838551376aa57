// Views of NumPy arrays, checked so that no call can read or write out of bounds.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/memory.hpp"
#include "search/distance/space.hpp"

namespace nnk::bindings {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

[[noreturn]] inline void refuse(const char* fault) {
  throw std::invalid_argument(
      "The compiled core of nnklearn cannot use its arguments: " + std::string(fault) + ".");
}

inline void require(bool condition, const char* fault) {
  if (!condition) refuse(fault);
}

inline size_t extent(const py::array& array, py::ssize_t axis) {
  return static_cast<size_t>(array.shape(axis));
}

inline bool has_shape(const py::array& array, std::initializer_list<size_t> shape) {
  return std::ranges::equal(shape, std::span(array.shape(), static_cast<size_t>(array.ndim())),
                            [](size_t a, py::ssize_t b) { return a == static_cast<size_t>(b); });
}

template <class T>
Array<T> allocate(std::vector<size_t> shape) {
  return Array<T>(std::move(shape));
}

// Whether every element is in [low, count).
inline bool all_within(const Array<int64_t>& values, int64_t low, size_t count) {
  return std::all_of(values.data(), values.data() + values.size(), [=](int64_t value) {
    return value >= low && value < static_cast<int64_t>(count);
  });
}

// Rows, with the arrays that keep them alive.
struct HeldRows {
  // The source is a SciPy CSR matrix, or an array with contiguous rows that holds booleans or any
  // Scalar type.
  explicit HeldRows(const py::object& source);

  // Whether these rows can be measured against `other`.
  bool matches(const Rows& other) const {
    return rows.sparse() == other.sparse() && rows.width() == other.width();
  }

  std::vector<py::array> arrays;
  Rows rows{};
};

struct HeldSpace {
  HeldSpace(const py::object& rows, const std::string& metric, double p, const std::string& simd);

  HeldRows held;
  Space space;
};

void bind_search(py::module_& module);
void bind_nnk(py::module_& module);
void bind_images(py::module_& module);
void bind_learn(py::module_& module);
void bind_store(py::module_& module);

}  // namespace nnk::bindings

#include "bindings/arrays.hpp"

#include "simd/dispatch.hpp"

namespace nnk::bindings {

namespace {

Scalar scalar_of(const py::array& array) {
  const py::dtype type = array.dtype();
  const bool native = type.byteorder() == '=' || type.byteorder() == '|' || type.byteorder() == '<';
  // On Windows and Apple's processors a long double is a double, and NumPy takes the two for equal.
  const bool is_double = type.kind() == 'f' && type.itemsize() == sizeof(double);
  const char code = !native ? 0 : is_double ? 'd' : type.char_();
  require(code && std::string_view("?Bbefd").find(code) != std::string_view::npos,
          "unsupported type of rows");
  return code == 'd'   ? Scalar::f64
         : code == 'f' ? Scalar::f32
         : code == 'e' ? Scalar::f16
         : code == 'b' ? Scalar::i8
                       : Scalar::u8;
}

}  // namespace

HeldRows::HeldRows(const py::object& source) {
  if (py::isinstance<py::array>(source)) {
    const auto array = source.cast<py::array>();
    const Scalar scalar = scalar_of(array);
    require(array.ndim() == 2 && (array.shape(1) == 1 || array.shape(0) == 0 ||
                                  array.strides(1) == array.itemsize()),
            "each row must be contiguous");
    rows = {{static_cast<const char*>(array.data()), scalar, extent(array, 1), array.strides(0)},
            extent(array, 0)};
    arrays = {array};
    require(rows.width() <= 1 << 22, "too many columns");
  } else {
    const auto [count, width] = source.attr("shape").cast<std::pair<size_t, size_t>>();
    const auto values = source.attr("data").cast<Array<double>>();
    const auto columns =
        source.attr("indices")
            .cast<py::array_t<int32_t, py::array::c_style | py::array::forcecast>>();
    const auto offsets = source.attr("indptr").cast<Array<int64_t>>();
    require(has_shape(offsets, {count + 1}) && offsets.at(0) >= 0 &&
                std::is_sorted(offsets.data(), offsets.data() + count + 1) &&
                offsets.at(count) <= std::min(values.size(), columns.size()) && width <= INT32_MAX,
            "malformed sparse rows");
    rows = {matrix_of(values.data(), width, 0), count, offsets.data(), columns.data()};
    arrays = {values, columns, offsets};
  }
  require(rows.width() > 0 && rows.count <= INT32_MAX, "no columns, or too many rows");
}

HeldSpace::HeldSpace(const py::object& rows, const std::string& metric, double p,
                     const std::string& simd)
    : held(rows), space{kernels_named(simd), held.rows, Metric(metric_named(metric), p)} {
  require(p >= 1 && (space.metric.kind == MetricKind::minkowski || p == 2), "unsupported power");
  require(space.metric.geometry != Geometry::sphere ||
              (space.rows.width() == 2 && !space.rows.sparse()),
          "the sphere takes dense rows of two angles");
}

}  // namespace nnk::bindings

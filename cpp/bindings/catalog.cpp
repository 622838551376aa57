#include "bindings/catalog.hpp"

#include "bindings/gil.hpp"
#include "bindings/ids.hpp"

namespace nnk::bindings {
namespace {

// The names of a segment's rows, with the arrays that they borrow.
struct HeldRowNames : RowNames {
  std::optional<Array<int64_t>> held_numbers;
  std::optional<py::array> held_ids;
};

// pybind11 cannot hold a pointer to const. Python is given no method that changes tombstones.
using PythonTombstones = std::vector<std::shared_ptr<Tombstones>>;

PythonTombstones to_python(const TombstoneList& tombstones) {
  PythonTombstones all;
  for (const auto& of_segment : tombstones)
    all.push_back(std::const_pointer_cast<Tombstones>(of_segment));
  return all;
}

std::vector<size_t> shape_of(const py::array& array) {
  return {array.shape(), array.shape() + array.ndim()};
}

std::span<const int64_t> span_of(const Array<int64_t>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

std::shared_ptr<HeldRowNames> row_names_of(size_t count, int64_t first,
                                           const std::optional<Array<int64_t>>& numbers,
                                           const std::optional<py::array>& ids) {
  require(count <= INT32_MAX && first >= 0 && (!numbers || has_shape(*numbers, {count})) &&
              (!ids || has_shape(*ids, {count})),
          "the wrong count of numbers or ids");
  const int64_t* given_numbers = numbers ? numbers->data() : nullptr;
  const auto built = [&] {
    if (!ids) return RowNames(count, first, given_numbers, std::nullopt, {});
    const IdView view = view_of_ids(*ids);
    const std::vector<uint64_t> hashes = hashes_of(view);
    const WithoutGil released;
    return RowNames(count, first, given_numbers, view, hashes);
  };
  return std::make_shared<HeldRowNames>(HeldRowNames{built(), numbers, ids});
}

Catalog catalog_of(const std::vector<std::shared_ptr<HeldRowNames>>& names,
                   const PythonTombstones& tombstones, int64_t next_number) {
  return {{names.begin(), names.end()}, {tombstones.begin(), tombstones.end()}, next_number};
}

py::tuple split(const Catalog& catalog, const Array<int64_t>& places) {
  auto segments = allocate<int64_t>(shape_of(places)), rows = allocate<int64_t>(shape_of(places));
  catalog.split(span_of(places), segments.mutable_data(), rows.mutable_data());
  return py::make_tuple(segments, rows);
}

template <auto kFind>
Array<int64_t> find(const Catalog& catalog, const py::array& wanted) {
  const IdView view = view_of_ids(wanted);
  auto places = allocate<int64_t>({view.size()});
  (catalog.*kFind)(view, places.mutable_data());
  return places;
}

Array<bool> by_place(const Catalog& catalog, const Array<bool>& mask) {
  require(has_shape(mask, {static_cast<size_t>(catalog.next_number())}),
          "a mask of the wrong shape");
  if (catalog.numbers_are_places()) return mask;
  auto result = allocate<bool>({catalog.size()});
  catalog.mask_by_place(reinterpret_cast<const uint8_t*>(mask.data()),
                        reinterpret_cast<uint8_t*>(result.mutable_data()));
  return result;
}

PythonTombstones tombstones_of(const Catalog& catalog) { return to_python(catalog.tombstones()); }

PythonTombstones tombstones_with(const Catalog& catalog, const Array<int64_t>& places) {
  return to_python(catalog.tombstones_with(span_of(places)));
}

Array<int64_t> removed_by(const Catalog& catalog, const PythonTombstones& later) {
  const std::vector<int64_t> places = catalog.removed_by({later.begin(), later.end()});
  return Array<int64_t>(std::ssize(places), places.data());
}

}  // namespace

Array<int64_t> numbers_at(const Catalog& catalog, const Array<int64_t>& places) {
  if (catalog.numbers_are_places()) return places;
  auto numbers = allocate<int64_t>(shape_of(places));
  catalog.numbers_at(span_of(places), numbers.mutable_data());
  return numbers;
}

py::array ids_at(const Catalog& catalog, const Array<int64_t>& places) {
  if (!catalog.has_object_ids()) {
    auto ids = allocate<int64_t>(shape_of(places));
    int64_t* out = ids.mutable_data();
    catalog.each_id(span_of(places), [out](size_t i, Id id) { out[i] = id.value; });
    return ids;
  }
  py::array ids(py::dtype("O"), shape_of(places));
  auto* out = static_cast<PyObject**>(ids.mutable_data());
  catalog.each_id(span_of(places), [out](size_t i, Id id) {
    PyObject* object = to_object(id).release().ptr();
    Py_XSETREF(out[i], object);
  });
  return ids;
}

void bind_catalog(py::module_& module) {
  using namespace py::literals;
  py::class_<HeldRowNames, std::shared_ptr<HeldRowNames>>(module, "RowNames")
      .def(py::init(&row_names_of), "count"_a, "first"_a = 0, "numbers"_a = py::none(),
           "ids"_a = py::none());
  py::class_<Tombstones, std::shared_ptr<Tombstones>>(module, "Tombstones");
  py::class_<Catalog>(module, "Catalog")
      .def(py::init(&catalog_of), "names"_a, "tombstones"_a, "next_number"_a)
      .def("__len__", &Catalog::size)
      .def_property_readonly("next_number", &Catalog::next_number)
      .def_property_readonly("sizes", &Catalog::sizes)
      .def_property_readonly("tombstones", tombstones_of)
      .def_property_readonly("has_ids", &Catalog::has_ids)
      .def("split", split)
      .def("numbers_at", numbers_at)
      .def("ids_at", ids_at)
      .def("find_numbers", find<&Catalog::find_numbers>)
      .def("find_ids", find<&Catalog::find_ids>)
      .def("by_place", by_place)
      .def("tombstones_with", tombstones_with)
      .def("removed_by", removed_by);
}

}  // namespace nnk::bindings

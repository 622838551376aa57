#include "bindings/catalog.hpp"

#include <numeric>

namespace nnk::bindings {
namespace {

using SharedTombstones = std::shared_ptr<Tombstones>;

Catalog catalog_of(std::vector<std::shared_ptr<RowNames>> names,
                   const std::vector<SharedTombstones>& tombstones, int64_t next_number) {
  require(names.size() == tombstones.size(), "tombstones for other segments");
  Places places;
  for (size_t i = 0; i < names.size(); ++i) {
    require(names[i] && (!tombstones[i] || tombstones[i]->rows() == names[i]->count),
            "tombstones for other rows");
    places.append(names[i]->count, tombstones[i]);
  }
  require(places.count <= INT32_MAX, "too many rows");
  return {std::move(names), std::move(places), next_number};
}

std::vector<size_t> shape_of(const py::array& array) {
  return {array.shape(), array.shape() + array.ndim()};
}

// Calls visit(i, segment, row) for each of the places.
template <class Visit>
void each_row(const Catalog& catalog, const Array<int64_t>& places, Visit visit) {
  if (!all_within(places, 0, catalog.places.count)) throw py::index_error("A row is out of range.");
  const int64_t* values = places.data();
  for (size_t i = 0, count = static_cast<size_t>(places.size()); i < count; ++i) {
    const size_t segment = catalog.places.segment_at(values[i]);
    visit(i, segment, catalog.places.stretches[segment].row_at(values[i]));
  }
}

// Each place's segment, and where its row is stored there.
py::tuple split(const Catalog& catalog, const Array<int64_t>& places) {
  auto segments = allocate<int64_t>(shape_of(places)), rows = allocate<int64_t>(shape_of(places));
  int64_t *to_segments = segments.mutable_data(), *to_rows = rows.mutable_data();
  each_row(catalog, places, [&](size_t i, size_t segment, Row row) {
    to_segments[i] = static_cast<int64_t>(segment);
    to_rows[i] = row;
  });
  return py::make_tuple(segments, rows);
}

// The places of these ids or numbers, and −1 where no such row is present.
template <bool kByNumber>
Array<int64_t> find(const Catalog& catalog, const py::array& wanted) {
  constexpr size_t kAhead = 16;
  require_ids(wanted);
  const size_t count = extent(wanted, 0);
  std::vector<uint64_t> hashes(count + kAhead);
  if (!kByNumber && has_ids(catalog)) {
    for (size_t i = 0; i < count; ++i) hashes[i] = Id::at(wanted, i).hash();
  }
  auto found = allocate<int64_t>({count});
  int64_t* places = found.mutable_data();
  std::fill_n(places, count, -1);
  for (size_t segment = 0; segment < catalog.names.size(); ++segment) {
    const RowNames& names = *catalog.names[segment];
    const Stretch& stretch = catalog.places.stretches[segment];
    for (size_t i = 0; i < count; ++i) {
      if (places[i] >= 0) continue;
      names.prefetch(hashes[i + kAhead]);
      const Id id = Id::at(wanted, i);
      const Row row = !kByNumber  ? names.row_of(id, hashes[i])
                      : id.object ? kNoRow
                                  : names.row_numbered(id.value);
      if (row != kNoRow && stretch.is_present(row)) places[i] = stretch.place_of(row);
    }
  }
  return found;
}

// From a mask with a value for each number to one with a value for each place.
Array<bool> by_place(const Catalog& catalog, const Array<bool>& mask) {
  require(has_shape(mask, {static_cast<size_t>(catalog.next_number)}), "a mask of the wrong shape");
  if (catalog.places.count == extent(mask, 0)) return mask;
  auto result = allocate<bool>({catalog.places.count});
  const auto* from = reinterpret_cast<const uint8_t*>(mask.data());
  auto* to = reinterpret_cast<uint8_t*>(result.mutable_data());
  for (size_t segment = 0; segment < catalog.names.size(); ++segment) {
    const RowNames& names = *catalog.names[segment];
    catalog.places.stretches[segment].each_run([&](size_t row, size_t place, size_t count) {
      const size_t step = names.runs_on() ? count : 1;
      for (size_t i = 0; i < count; i += step) {
        const auto number = static_cast<size_t>(names.number_of(static_cast<Row>(row + i)));
        require(number < extent(mask, 0) && number + step <= extent(mask, 0),
                "a number out of range");
        if (step == 1) {
          to[place + i] = from[number];
        } else {
          std::copy_n(from + number, step, to + place);
        }
      }
    });
  }
  return result;
}

std::vector<SharedTombstones> tombstones_of(const Catalog& catalog) {
  std::vector<SharedTombstones> all;
  for (const Stretch& stretch : catalog.places.stretches) {
    all.push_back(std::const_pointer_cast<Tombstones>(stretch.removed));
  }
  return all;
}

// The tombstones once these rows are removed too.
std::vector<SharedTombstones> tombstones_with(const Catalog& catalog,
                                              const Array<int64_t>& places) {
  std::vector<std::vector<Row>> rows(catalog.names.size());
  each_row(catalog, places, [&](size_t, size_t segment, Row row) { rows[segment].push_back(row); });
  std::vector<SharedTombstones> all = tombstones_of(catalog);
  for (size_t i = 0; i < all.size(); ++i) {
    if (!rows[i].empty())
      all[i] = std::make_shared<Tombstones>(catalog.names[i]->count, all[i].get(), rows[i]);
  }
  return all;
}

// The places of the rows that these later tombstones of the same segments have removed.
Array<int64_t> removed_by(const Catalog& catalog, const std::vector<SharedTombstones>& later) {
  catalog_of(catalog.names, later, catalog.next_number);
  std::vector<int64_t> places;
  for (size_t i = 0; i < later.size(); ++i) {
    const Stretch& stretch = catalog.places.stretches[i];
    if (!later[i]) continue;
    for (const Row row : later[i]->since(stretch.removed.get()))
      places.push_back(stretch.place_of(row));
  }
  return Array<int64_t>(std::ssize(places), places.data());
}

// Each segment's count of rows that are present.
std::vector<size_t> sizes_of(const Catalog& catalog) {
  std::vector<size_t> sizes;
  for (const Stretch& stretch : catalog.places.stretches) sizes.push_back(stretch.size());
  return sizes;
}

}  // namespace

Array<int64_t> numbers_at(const Catalog& catalog, const Array<int64_t>& places) {
  if (static_cast<int64_t>(catalog.places.count) == catalog.next_number) return places;
  auto numbers = allocate<int64_t>(shape_of(places));
  int64_t* out = numbers.mutable_data();
  each_row(catalog, places, [&](size_t i, size_t segment, Row row) {
    out[i] = catalog.names[segment]->number_of(row);
  });
  return numbers;
}

bool has_ids(const Catalog& catalog) {
  return std::ranges::any_of(catalog.names,
                             [](const auto& names) { return names->ids.has_value(); });
}

py::array ids_at(const Catalog& catalog, const Array<int64_t>& places) {
  const bool as_objects = std::ranges::any_of(catalog.names, [](const auto& names) {
    return names->ids && names->ids->dtype().kind() == 'O';
  });
  py::array ids(as_objects ? py::dtype("O") : py::dtype::of<int64_t>(), shape_of(places));
  void* out = ids.mutable_data();
  each_row(catalog, places, [&](size_t i, size_t segment, Row row) {
    const RowNames& names = *catalog.names[segment];
    const Id id = names.ids ? Id::at(*names.ids, row) : Id{names.number_of(row)};
    if (!as_objects) {
      static_cast<int64_t*>(out)[i] = id.value;
      return;
    }
    py::object object =
        id.object ? py::reinterpret_borrow<py::object>(id.object) : py::int_(id.value);
    Py_XSETREF(static_cast<PyObject**>(out)[i], object.release().ptr());
  });
  return ids;
}

void bind_catalog(py::module_& module) {
  using namespace py::literals;
  py::class_<RowNames, std::shared_ptr<RowNames>>(module, "RowNames")
      .def(py::init<size_t, int64_t, const std::optional<Array<int64_t>>&,
                    const std::optional<py::array>&>(),
           "count"_a, "first"_a = 0, "numbers"_a = py::none(), "ids"_a = py::none());
  py::class_<Tombstones, SharedTombstones>(module, "Tombstones");
  py::class_<Catalog>(module, "Catalog")
      .def(py::init(&catalog_of), "names"_a, "tombstones"_a, "next_number"_a)
      .def("__len__", [](const Catalog& catalog) { return catalog.places.count; })
      .def_readonly("next_number", &Catalog::next_number)
      .def_property_readonly("sizes", sizes_of)
      .def_property_readonly("tombstones", tombstones_of)
      .def_property_readonly("has_ids", has_ids)
      .def("split", split)
      .def("numbers_at", numbers_at)
      .def("ids_at", ids_at)
      .def("find_numbers", find<true>)
      .def("find_ids", find<false>)
      .def("by_place", by_place)
      .def("tombstones_with", tombstones_with)
      .def("removed_by", removed_by);
}

}  // namespace nnk::bindings

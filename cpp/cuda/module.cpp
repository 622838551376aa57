#include <map>

#include "bindings/errors.hpp"
#include "bindings/gil.hpp"
#include "bindings/neighbors.hpp"
#include "bindings/polytopes.hpp"
#include "cuda/dlpack.hpp"
#include "cuda/index.hpp"

namespace nnk::bindings {
namespace {

using gpu::Element;

const std::map<std::string, Element> kElements = {
    {"b1", Element::u8},  {"u1", Element::u8},  {"u2", Element::u16}, {"u4", Element::u32},
    {"u8", Element::u64}, {"i1", Element::i8},  {"i2", Element::i16}, {"i4", Element::i32},
    {"i8", Element::i64}, {"f2", Element::f16}, {"f4", Element::f32}, {"f8", Element::f64},
    {"B2", Element::bf16}};

// Python's `DeviceLayout`: (address, type name, shape, strides in bytes, picked rows).
using Layout = std::tuple<uintptr_t, std::string, std::pair<size_t, size_t>,
                          std::pair<ptrdiff_t, ptrdiff_t>, Labels>;

// From a NumPy array or from `DeviceRows`, with whatever the source points to.
struct HeldSource : gpu::Source {
  explicit HeldSource(const py::handle& array) : gpu::Source{} {
    on_device = !py::isinstance<py::array>(array);
    const auto [address, type, shape, strides, picked] =
        on_device ? array.attr("layout").cast<Layout>() : layout_of(array.cast<py::array>());
    require(kElements.contains(type), "an unsupported type of values");
    const ptrdiff_t size = type.back() - '0';
    data = reinterpret_cast<const char*>(address);
    element = kElements.at(type);
    std::tie(count, width) = shape;
    row_stride = strides.first;
    column_stride = width == 1 || !count ? size : strides.second;
    require(width > 0 && width <= gpu::kMostColumns, "an unsupported width");
    require(on_device || column_stride == size, "each row must be contiguous");
    // One misaligned load would end all use of the GPU in this process.
    require(!on_device || (address | (count > 1 ? row_stride : 0) | column_stride) % size == 0,
            "the array on the GPU is not aligned to the size of its values");
    if (!(held_picks = picked)) return;
    require(all_within(*held_picks, 0, count), "a row out of range");
    picks = held_picks->data();
    count = static_cast<size_t>(held_picks->size());
  }

  static Layout layout_of(const py::array& array) {
    require(array.ndim() == 2 && array.dtype().attr("isnative").cast<bool>(), "not a table");
    return {reinterpret_cast<uintptr_t>(array.data()),
            array.dtype().kind() + std::to_string(array.itemsize()),
            {extent(array, 0), extent(array, 1)},
            {array.strides(0), array.strides(1)},
            {}};
  }

  Labels held_picks;
};

gpu::Index build(const py::object& array, gpu::Distance distance) {
  const HeldSource rows(array);
  require(rows.count <= INT32_MAX, "too many rows");
  const WithoutGil released;
  return {rows, distance};
}

gpu::Index extended(const gpu::Index& index, const py::object& array) {
  const HeldSource rows(array);
  require(rows.width == index.rows().width && rows.count + index.rows().count <= INT32_MAX,
          "the wrong width, or too many rows");
  const WithoutGil released;
  return index.extended(rows);
}

// A layout without picks.
py::tuple stored_rows(const gpu::Index& index) {
  const gpu::Source rows = index.rows();
  return py::make_tuple(
      reinterpret_cast<uintptr_t>(rows.data), rows.element == Element::f32 ? "f4" : "f8",
      py::make_tuple(rows.count, rows.width), py::make_tuple(rows.row_stride, rows.column_stride));
}

// Returns the polytopes under each setting, and how many exact distances the search took.
py::tuple search(const gpu::Index& index, const py::object& array, Array<double> distances,
                 Array<int64_t> rows, const Labels& left_out, const Labels& row_groups,
                 const Labels& query_groups, const std::optional<Array<uint32_t>>& among,
                 const std::vector<AskedSetting>& asked) {
  const HeldSource queries(array);
  const NeighborTable out = table_over(distances, rows, queries.count);
  const size_t n_rows = index.rows().count;
  require(queries.width == index.rows().width && out.k <= gpu::kMostNeighbors,
          "the wrong width, or too many neighbours");
  require(!left_out || !row_groups, "a row and a group left out");
  const Request request =
      request_for(out.k, queries.count, n_rows, left_out, row_groups, query_groups);
  gpu::Filter filter{request.left_out, request.row_groups, request.query_groups};
  if (among) {
    const auto& listed = filter.among.emplace(among->data(), static_cast<size_t>(among->size()));
    require(std::ranges::adjacent_find(listed, std::greater_equal()) == listed.end() &&
                (listed.empty() || listed.back() < n_rows),
            "rows out of order or out of range");
  }
  py::list polytopes;
  const std::vector<Setting> settings = settings_for(asked, queries.count, out.k, polytopes);
  size_t measured;
  {
    const WithoutGil released;
    measured = index.search(queries, filter, {out.k, out.distances, out.rows}, settings);
  }
  return py::make_tuple(polytopes, measured);
}

py::list weigh_candidates(const gpu::Index& index, const Array<double>& distances,
                          const Array<int64_t>& rows, const std::vector<AskedSetting>& asked) {
  require(rows.ndim() == 2 && extent(rows, 1) <= gpu::kMostNeighbors, "too many candidates");
  return weigh_with(
      index.rows().count, distances, rows, asked,
      [&](const auto& candidates, const auto& settings) { index.weigh(candidates, settings); });
}

py::array download(const py::object& array) {
  const HeldSource source(array);
  py::array values(py::dtype(gpu::needs_double(source.element) ? "f8" : "f4"),
                   std::vector<size_t>{source.count, source.width});
  void* out = values.mutable_data();
  {
    const WithoutGil released;
    gpu::download(source, out);
  }
  return values;
}

void bind_gpu(py::module_& module) {
  using namespace py::literals;
  connect_errors(py::module_::import("nnklearn._core"));
  module.attr("MOST_NEIGHBORS") = gpu::kMostNeighbors;
  module.attr("MOST_COLUMNS") = gpu::kMostColumns;
  py::list elements;
  for (const auto& [name, element] : kElements) elements.append(name);
  module.attr("ELEMENTS") = elements;
  module.def("device_name", gpu::describe_device);
  module.def("handover_stream", gpu::handover_stream);
  module.def("await_producer", gpu::await_producer, py::call_guard<WithoutGil>());
  module.def("unpack_dlpack", dlpack::unpack);
  module.def("download", download);
  py::enum_<gpu::Distance>(module, "Distance", py::module_local())
      .value("euclidean", gpu::Distance::euclidean)
      .value("cosine", gpu::Distance::cosine)
      .value("inner_product", gpu::Distance::inner_product);
  py::class_<gpu::Index>(module, "Index", py::module_local())
      .def(py::init(&build))
      .def("extended", extended)
      .def("rows", stored_rows)
      .def("search", search, "queries"_a, "distances"_a.noconvert(), "rows"_a.noconvert(),
           "left_out"_a = py::none(), "row_groups"_a = py::none(), "query_groups"_a = py::none(),
           "among"_a = py::none(), "settings"_a = py::tuple())
      .def("weigh", weigh_candidates);
}

}  // namespace

// Python calls the one that its file is named for, so this is compiled once for both platforms.
PYBIND11_MODULE(_cuda, module) { bind_gpu(module); }
PYBIND11_MODULE(_cuda_on_host, module) { bind_gpu(module); }

}  // namespace nnk::bindings

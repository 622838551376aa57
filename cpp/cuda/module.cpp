#include <map>

#include "bindings/errors.hpp"
#include "bindings/neighbors.hpp"
#include "bindings/polytopes.hpp"
#include "cuda/index.hpp"

namespace nnk::bindings {
namespace {

// From a NumPy array, or an object with version 2 or later of CUDA's array interface.
gpu::Source source_of(const py::handle& array) {
  using gpu::Element;
  static const std::map<std::string, std::pair<Element, ptrdiff_t>> kTypes = {
      {"b1", {Element::u8, 1}},  {"u1", {Element::u8, 1}},  {"i1", {Element::i8, 1}},
      {"i2", {Element::i16, 2}}, {"i4", {Element::i32, 4}}, {"i8", {Element::i64, 8}},
      {"f2", {Element::f16, 2}}, {"f4", {Element::f32, 4}}, {"f8", {Element::f64, 8}}};
  const bool on_device = !py::isinstance<py::array>(array);
  const py::dict interface =
      array.attr(on_device ? "__cuda_array_interface__" : "__array_interface__");
  const auto type = kTypes.find(interface["typestr"].cast<std::string>().substr(1));
  require(type != kTypes.end(),
          "device='cuda' takes bool, uint8, signed integers and floats of 16 to 64 bits.");
  const auto [element, size] = type->second;
  const auto [count, width] = interface["shape"].cast<std::pair<size_t, size_t>>();
  require(count > 0 && width > 0 && width <= gpu::kMostColumns, "no rows, or an unsupported width");
  using Strides = std::pair<ptrdiff_t, ptrdiff_t>;
  Strides strides{static_cast<ptrdiff_t>(width) * size, size};
  strides = interface.attr("get")("strides").cast<std::optional<Strides>>().value_or(strides);
  require(on_device || strides.second == size || width == 1, "each row must be contiguous");
  const auto address = py::tuple(interface["data"])[0].cast<uintptr_t>();
  return {reinterpret_cast<const char*>(address), on_device, element, count, width, strides.first,
          on_device ? strides.second : size};
}

std::unique_ptr<gpu::Index> build(const py::list& arrays, bool cosine) {
  std::vector<gpu::Source> blocks;
  size_t count = 0;
  for (const py::handle array : arrays) {
    blocks.push_back(source_of(array));
    count += blocks.back().count;
    require(blocks.back().width == blocks[0].width, "blocks of different widths");
  }
  require(count > 0 && count < INT32_MAX - 16, "no rows, or too many");
  const py::gil_scoped_release released;
  return gpu::Index::build(blocks, cosine);
}

py::dict interface_of(const gpu::Index& index) {
  using namespace py::literals;
  const gpu::Source rows = index.rows();
  return py::dict("shape"_a = py::make_tuple(rows.count, rows.width),
                  "typestr"_a = rows.element == gpu::Element::f32 ? "<f4" : "<f8",
                  "data"_a = py::make_tuple(reinterpret_cast<uintptr_t>(rows.data), true),
                  "version"_a = 2);
}

void search(gpu::Index& index, const py::object& array, Array<double> distances,
            Array<int64_t> rows, const Labels& left_out, const Labels& row_groups,
            const Labels& query_groups) {
  const gpu::Source queries = source_of(array);
  const NeighborTable out = table_over(distances, rows, queries.count);
  require(queries.width == index.rows().width && out.k <= gpu::kMostNeighbors,
          "the wrong width, or too many neighbours");
  const Request request =
      request_for(out.k, queries.count, index.rows().count, left_out, row_groups, query_groups);
  const py::gil_scoped_release released;
  index.search(queries, request, out);
}

py::list weigh_candidates(gpu::Index& index, const Array<double>& distances,
                          const Array<int64_t>& rows, const std::vector<AskedSetting>& asked) {
  require(rows.size() > 0, "no candidates");
  return weigh_with(
      index.rows().count, distances, rows, asked,
      [&](const auto& candidates, const auto& settings) { index.weigh(candidates, settings); });
}

Array<double> download(const py::object& array) {
  const gpu::Source source = source_of(array);
  auto values = allocate<double>({source.count, source.width});
  gpu::download(source, values.mutable_data());
  return values;
}

}  // namespace

PYBIND11_MODULE(NNK_MODULE, module) {
  using namespace py::literals;
  connect_errors(py::module_::import("nnklearn._core"));
  module.attr("MOST_NEIGHBORS") = gpu::kMostNeighbors;
  module.attr("MOST_COLUMNS") = gpu::kMostColumns;
  module.def("device_name", gpu::describe_device);
  module.def("download", download);
  py::class_<gpu::Index>(module, "Index", py::module_local())
      .def(py::init(&build))
      .def_property_readonly("__cuda_array_interface__", interface_of)
      .def("search", search, "queries"_a, "distances"_a.noconvert(), "rows"_a.noconvert(),
           "left_out"_a, "row_groups"_a, "query_groups"_a)
      .def("weigh", weigh_candidates);
}

}  // namespace nnk::bindings

#include "bindings/gil.hpp"
#include "bindings/index.hpp"
#include "bindings/neighbors.hpp"
#include "search/row_check.hpp"

namespace nnk::bindings {
namespace {

HeldIndex build(const py::object& held_space, size_t threads, const HeldIndex* base) {
  const auto& held = held_space.cast<const HeldSpace&>();
  const Space& space = held.space;
  require(threads > 0, "no threads");
  require(!base || (held.held.matches(base->space.rows) && &space.kernels == &base->space.kernels &&
                    space.rows.count >= base->space.rows.count && !base->held_mask),
          "the rows do not extend the base's");
  const auto built = [&] {
    const WithoutGil released;
    return Index(space, threads, base);
  };
  return {built(), held_space, base ? base->held_stamps : py::object(), {}};
}

HeldIndex unscreened(const py::object& held_space) {
  return {Index::unscreened(held_space.cast<const HeldSpace&>().space), held_space, {}, {}};
}

HeldIndex without(const HeldIndex& index, const Array<uint32_t>& stamps, uint32_t removals) {
  return {index.without({stamps.data(), static_cast<size_t>(stamps.size())}, removals),
          index.held_space, stamps, index.held_mask};
}

HeldIndex among(const HeldIndex& index, const Array<bool>& mask, size_t queries, size_t threads) {
  require(has_shape(mask, {index.space.rows.count}) && threads > 0 && !index.held_mask,
          "a mask of the wrong shape, or a second one");
  const auto chosen = [&] {
    const WithoutGil released;
    return index.among(reinterpret_cast<const uint8_t*>(mask.data()), queries, threads);
  };
  return {chosen(), index.held_space, index.held_stamps, mask};
}

void search(const HeldIndex& index, const py::object& source, Array<double> distances,
            Array<int64_t> rows, size_t threads, const Labels& left_out, const Labels& row_groups,
            const Labels& query_groups, double recall) {
  const HeldRows queries = queries_for(index.space, source);
  const NeighborTable out = table_over(distances, rows, queries.rows.count);
  require(threads > 0, "no threads");
  Request request = request_for(out.k, queries.rows.count, index.space.rows.count, left_out,
                                row_groups, query_groups);
  request.recall = recall;
  const WithoutGil released;
  search_nearest(index, queries.rows, request, out, threads);
}

void search_own_rows(const HeldIndex& index, Array<double> distances, Array<int64_t> rows,
                     size_t threads, double recall, bool always_pair) {
  const NeighborTable out = table_over(distances, rows, index.space.rows.count);
  require(threads > 0, "no threads");
  const WithoutGil released;
  index.search_own_rows(recall, out, threads, always_pair);
}

// Returns the distances and rows end to end, and each query's count.
py::tuple search_within(const HeldIndex& index, const py::object& source,
                        const Array<double>& radius, size_t threads, const Labels& left_out) {
  const HeldRows queries = queries_for(index.space, source);
  const bool one_each = radius.ndim() > 0;
  require((!one_each || has_shape(radius, {queries.rows.count})) && threads > 0,
          "the wrong number of radii, or no threads");
  const Request request{.radius = one_each ? 0 : *radius.data(),
                        .left_out = labels_for(left_out, queries.rows.count),
                        .radii = one_each ? radius.data() : nullptr};
  std::vector<std::vector<Neighbor>> found;
  {
    const WithoutGil released;
    found = search_radius(index, queries.rows, request, threads);
  }
  auto counts = allocate<int64_t>({found.size()});
  size_t total = 0;
  for (size_t i = 0; i < found.size(); ++i) total += counts.mutable_at(i) = found[i].size();
  auto distances = allocate<double>({total});
  auto rows = allocate<int64_t>({total});
  NeighborTable out{0, distances.mutable_data(), rows.mutable_data()};
  for (const auto& neighbors : found) {
    out = {neighbors.size(), out.distances + out.k, out.rows + out.k};
    out.write(0, neighbors);
  }
  return py::make_tuple(distances, rows, counts);
}

// Returns the bounds as records, and how many rows were listed and measured. k = 0 is every row.
py::tuple trace_search(const HeldIndex& index, const py::object& source, size_t k, double radius) {
  const HeldRows queries = queries_for(index.space, source);
  Trace trace;
  index.search(queries.rows, {.k = k ? k : kEveryRow, .radius = radius, .trace = &trace}, 1,
               [](size_t, std::span<const Neighbor>) {});
  const py::object type = py::module_::import("numpy").attr("dtype")("i8,i8,i8,f8,f8,f8,f8");
  type.attr("names") = py::make_tuple("query", "row", "list", "lower", "upper", "key", "offset");
  const py::array bounds(py::dtype(type), {trace.bounds.size()}, {sizeof(Trace::Bounds)},
                         trace.bounds.data());
  return py::make_tuple(bounds, trace.listed, trace.measured);
}

void rank(const HeldSpace& held, const py::object& source, const Array<int64_t>& proposals,
          Array<double> distances, Array<int64_t> rows, size_t threads) {
  const HeldRows queries = queries_for(held.space, source);
  const NeighborTable out = table_over(distances, rows, queries.rows.count);
  require(proposals.ndim() == 2 && extent(proposals, 0) == queries.rows.count &&
              all_within(proposals, -1, held.space.rows.count),
          "proposals of the wrong shape or out of range");
  const WithoutGil released;
  rank_proposals(held.space, queries.rows, proposals.data(), extent(proposals, 1), out, threads);
}

void check(const HeldSpace& held, size_t threads) {
  const WithoutGil released;
  check_rows(held.space, 0, held.space.rows.count, threads);
}

Array<int64_t> first_copies(const py::object& source, size_t threads) {
  const HeldRows held(source);
  auto first = allocate<int64_t>({held.rows.count});
  int64_t* out = first.mutable_data();
  {
    const WithoutGil released;
    find_first_copies(held.rows, out, threads);
  }
  return first;
}

}  // namespace

void bind_search(py::module_& module) {
  using namespace py::literals;
  module.def("first_copies", first_copies);
  py::class_<HeldSpace>(module, "Space")
      .def(py::init<const py::object&, const std::string&, double, const std::string&,
                    const HeldSpace*>(),
           "rows"_a, "metric"_a, "p"_a, "simd"_a, "base"_a = nullptr)
      .def("check", check, "threads"_a)
      .def("rank", rank, "queries"_a, "proposals"_a, "distances"_a.noconvert(),
           "rows"_a.noconvert(), "threads"_a);
  py::class_<HeldIndex>(module, "Index")
      .def(py::init(&build), "space"_a, "threads"_a, "base"_a = nullptr)
      .def_static("unscreened", unscreened, "space"_a)
      .def("without", without, "stamps"_a.noconvert(), "removals"_a)
      .def("among", among, "mask"_a, "queries"_a, "threads"_a)
      .def("trace", trace_search, "queries"_a, "k"_a = 0, "radius"_a = Request{}.radius)
      .def("search", search, "queries"_a, "distances"_a.noconvert(), "rows"_a.noconvert(),
           "threads"_a, "left_out"_a, "row_groups"_a, "query_groups"_a, "recall"_a = 1.)
      .def("search_own_rows", search_own_rows, "distances"_a.noconvert(), "rows"_a.noconvert(),
           "threads"_a, "recall"_a = 1., "always_pair"_a = false)
      .def("has_own_order", &Index::has_own_order)
      .def("search_within", search_within, "queries"_a, "radius"_a, "threads"_a, "left_out"_a);
}

}  // namespace nnk::bindings

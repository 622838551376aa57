#include "bindings/neighbors.hpp"
#include "search/row_check.hpp"

namespace nnk::bindings {
namespace {

HeldRows queries_for(const Space& space, const py::object& source) {
  HeldRows queries(source);
  require(queries.matches(space.rows), "the queries do not match the rows");
  return queries;
}

std::unique_ptr<Index> build(const HeldSpace& held, size_t threads, const Index* base) {
  const Space& space = held.space;
  require(space.rows.count > 0 && threads > 0, "no rows or no threads");
  require(!base || (held.held.matches(base->space.rows) && &space.kernels == &base->space.kernels &&
                    space.rows.count >= base->space.rows.count),
          "the rows do not extend the base's");
  const py::gil_scoped_release released;
  return std::make_unique<Index>(space, threads, base);
}

void search(const Index& index, const py::object& source, Array<double> distances,
            Array<int64_t> rows, size_t threads, const Labels& left_out, const Labels& row_groups,
            const Labels& query_groups) {
  const HeldRows queries = queries_for(index.space, source);
  const NeighborTable out = table_over(distances, rows, queries.rows.count);
  require(threads > 0, "no threads");
  const Request request = request_for(out.k, queries.rows.count, index.space.rows.count, left_out,
                                      row_groups, query_groups);
  const py::gil_scoped_release released;
  search_nearest(index, queries.rows, request, out, threads);
}

// Returns the distances and rows end to end, and each query's count.
py::tuple search_within(const Index& index, const py::object& source, double radius, size_t threads,
                        const Labels& left_out) {
  const HeldRows queries = queries_for(index.space, source);
  require(radius >= 0 && threads > 0, "a negative radius or no threads");
  const Request request{.radius = radius, .left_out = labels_for(left_out, queries.rows.count)};
  std::vector<std::vector<Neighbor>> found;
  {
    const py::gil_scoped_release released;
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

void rank(const HeldSpace& held, const py::object& source, const Array<int64_t>& proposals,
          Array<double> distances, Array<int64_t> rows, size_t threads) {
  const HeldRows queries = queries_for(held.space, source);
  const NeighborTable out = table_over(distances, rows, queries.rows.count);
  require(proposals.ndim() == 2 && extent(proposals, 0) == queries.rows.count &&
              all_within(proposals, -1, held.space.rows.count),
          "proposals of the wrong shape or out of range");
  const py::gil_scoped_release released;
  rank_proposals(held.space, queries.rows, proposals.data(), extent(proposals, 1), out, threads);
}

void check(const HeldSpace& held, size_t threads) {
  const py::gil_scoped_release released;
  check_rows(held.space, 0, held.space.rows.count, threads);
}

Array<int64_t> first_copies(const py::object& source, size_t threads) {
  const HeldRows held(source);
  auto first = allocate<int64_t>({held.rows.count});
  int64_t* out = first.mutable_data();
  {
    const py::gil_scoped_release released;
    find_first_copies(held.rows, out, threads);
  }
  return first;
}

}  // namespace

void bind_search(py::module_& module) {
  using namespace py::literals;
  module.def("first_copies", first_copies);
  py::class_<HeldSpace>(module, "Space")
      .def(py::init<const py::object&, double, bool, const std::string&>(), "rows"_a, "p"_a,
           "cosine"_a, "simd"_a)
      .def("check", check, "threads"_a)
      .def("rank", rank, "queries"_a, "proposals"_a, "distances"_a.noconvert(),
           "rows"_a.noconvert(), "threads"_a);
  py::class_<Index>(module, "Index")
      .def(py::init(&build), py::keep_alive<1, 2>(), "space"_a, "threads"_a, "base"_a = nullptr)
      .def("search", search, "queries"_a, "distances"_a.noconvert(), "rows"_a.noconvert(),
           "threads"_a, "left_out"_a, "row_groups"_a, "query_groups"_a)
      .def("search_within", search_within, "queries"_a, "radius"_a, "threads"_a, "left_out"_a);
}

}  // namespace nnk::bindings

#include "bindings/catalog.hpp"
#include "bindings/gil.hpp"
#include "bindings/index.hpp"
#include "bindings/neighbors.hpp"
#include "common/parallel.hpp"
#include "nnk/links.hpp"
#include "search/distance/row_check.hpp"

namespace nnk::bindings {
namespace {

bool is_aligned(const void* data, size_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

HeldSegment segment_over(const py::object& space) {
  return {space, std::make_shared<Segment>(space.cast<const HeldSpace&>().space)};
}

HeldSegment segment_from_cache(const py::object& space, const Array<uint8_t>& cache) {
  require(is_aligned(cache.data(), sizeof(double)), "a misaligned cache");
  const auto bytes = std::as_bytes(std::span(cache.data(), static_cast<size_t>(cache.size())));
  return {py::make_tuple(space, cache),
          std::make_shared<Segment>(space.cast<const HeldSpace&>().space, bytes)};
}

// Returns the segment's cache as arrays of bytes to be written end to end, or an empty list if it
// has no cache. The large arrays are views of the segment's memory.
py::list cache_of(const py::object& self, size_t threads) {
  constexpr size_t kLargestCopied = 4096;
  const Segment& segment = *self.cast<const HeldSegment&>().segment;
  require(threads > 0, "no threads");
  Writer writer;
  {
    const WithoutGil released;
    if (!segment.save(writer, threads)) writer.pieces.clear();
  }
  py::list arrays;
  for (const auto piece : writer.pieces) {
    const auto* data = reinterpret_cast<const uint8_t*>(piece.data());
    if (!piece.empty())
      arrays.append(
          Array<uint8_t>(std::ssize(piece), data,
                         piece.size() > kLargestCopied ? py::handle(self) : py::handle()));
  }
  return arrays;
}

void build_segment(const HeldSegment& held, size_t threads) {
  require(threads > 0, "no threads");
  const WithoutGil released;
  held.segment->build(threads);
}

void build_probes(const HeldSegment& held, size_t threads) {
  require(threads > 0, "no threads");
  const WithoutGil released;
  held.segment->build_probes(threads);
}

// `report` is called with the share that is done, and may raise to stop the build. If the segment
// holds the rows of an `earlier` index, it takes over what links it can.
void build_graphs(const HeldSegment& held, size_t threads, const py::object& report,
                  const HeldIndex* earlier) {
  const Segment& segment = *held.segment;
  require(threads > 0 && (!earlier || earlier->segments.places.count == segment.space.rows.count),
          "no threads, or an index of other rows");
  WithoutGil released;
  const std::vector<Row> links = earlier ? earlier->segments.links_by_place() : std::vector<Row>{};
  const auto tell = [&](double done) { released.with_gil([&] { report(done); }); };
  segment.build_graphs({weigh_links, threads, tell, links});
}

// Hands each build that has come due to the index's `builder`.
void start_builds(const HeldIndex& index, size_t threads) {
  for (size_t i = 0; index.builder && i < index.segments.list.size(); ++i) {
    const Segment::Build build = index.segments.list[i]->claim_build();
    if (build != Segment::Build::none) index.builder(i, build == Segment::Build::graphs, threads);
  }
}

HeldIndex index_of_segments(const py::tuple& held, const py::object& held_catalog,
                            const std::optional<py::function>& builder) {
  const auto& catalog = held_catalog.cast<const Catalog&>();
  const std::vector<Stretch>& stretches = catalog.places().stretches;
  require(!held.empty() && held.size() == stretches.size(), "a catalog of other segments");
  Segments segments{{}, catalog.places()};
  for (size_t i = 0; i < held.size(); ++i) {
    const Space& space =
        segments.list.emplace_back(held[i].cast<const HeldSegment&>().segment)->space;
    const Space& first = segments.space(0);
    require(space.rows.count == stretches[i].rows && space.rows.width() == first.rows.width() &&
                space.rows.sparse() == first.rows.sparse() &&
                space.metric.kind == first.metric.kind && space.metric.p == first.metric.p,
            "segments that do not match");
  }
  return {Index(std::move(segments)), held, held_catalog,
          builder ? py::object(*builder) : py::object()};
}

HeldIndex index_of_space(const py::object& held, size_t threads) {
  const Space& space = held.cast<const HeldSpace&>().space;
  require(threads > 0, "no threads");
  const auto built = [&] {
    const WithoutGil released;
    return Index(space, threads);
  };
  return {built(), held};
}

HeldIndex among(const HeldIndex& index, const Array<bool>& mask, size_t queries, size_t threads,
                const HeldIndex* earlier) {
  require(has_shape(mask, {index.segments.places.count}) && threads > 0,
          "a mask of the wrong shape");
  const auto chosen = [&] {
    const WithoutGil released;
    return index.among(reinterpret_cast<const uint8_t*>(mask.data()), queries, threads, earlier);
  };
  return {chosen(), index.held, index.catalog, index.builder};
}

void search(const HeldIndex& index, const py::object& source, Array<double> distances,
            Array<int64_t> rows, size_t threads, const Labels& left_out, const Labels& row_groups,
            const Labels& query_groups, double recall) {
  const HeldRows queries = queries_for(index.space(), source);
  const NeighborTable out = table_over(distances, rows, queries.rows.count);
  require(threads > 0, "no threads");
  Request request = request_for(out.k, queries.rows.count, index.segments.places.count, left_out,
                                row_groups, query_groups);
  request.recall = recall;
  {
    const WithoutGil released;
    search_nearest(index, queries.rows, request, out, threads);
  }
  start_builds(index, threads);
}

// Does the whole of Python's Index.search in one call, for a few dense queries that need no
// conversion. The steps in Python would take as long as a probe does. Returns (distances, numbers,
// ids or None). For any other input it returns None, and the steps in Python then convert or refuse
// that input.
py::object answer(const HeldIndex& index, const py::array& source, size_t k, double recall,
                  size_t threads) {
  constexpr size_t kMostResults = 1 << 12;
  const Rows& stored = index.space().rows;
  const py::dtype type = source.dtype();
  const bool is_single = type.equal(py::dtype::of<float>());
  if (!index.catalog || stored.sparse() || !(is_single || type.equal(py::dtype::of<double>())) ||
      source.ndim() != 2 || extent(source, 1) != stored.width() ||
      !(source.flags() & py::array::c_style) ||
      !is_aligned(source.data(), is_single ? sizeof(float) : sizeof(double)) || k == 0 ||
      k > index.segments.places.count || extent(source, 0) == 0 ||
      extent(source, 0) > kMostResults / k || threads == 0) {
    return py::none();
  }
  const Rows queries{
      {static_cast<const char*>(source.data()), is_single ? Scalar::f32 : Scalar::f64,
       stored.width(), static_cast<ptrdiff_t>(stored.width()) * source.itemsize()},
      extent(source, 0)};
  auto distances = allocate<double>({queries.count, k});
  auto places = allocate<int64_t>({queries.count, k});
  const NeighborTable out{k, distances.mutable_data(), places.mutable_data()};
  try {
    const WithoutGil released;
    search_nearest(index, queries, {.k = k, .recall = recall}, out, threads);
  } catch (const BadRow&) {
    return py::none();
  }
  start_builds(index, threads);
  const auto& catalog = index.catalog.cast<const Catalog&>();
  return py::make_tuple(distances, numbers_at(catalog, places),
                        catalog.has_ids() ? py::object(ids_at(catalog, places)) : py::none());
}

void search_own_rows(const HeldIndex& index, Array<double> distances, Array<int64_t> rows,
                     size_t threads, double recall, bool always_pair) {
  const NeighborTable out = table_over(distances, rows, index.segments.places.count);
  require(threads > 0, "no threads");
  const WithoutGil released;
  index.search_own_rows(recall, out, threads, always_pair);
}

// Returns all the queries' distances end to end, their rows likewise, and each query's count.
py::tuple search_within(const HeldIndex& index, const py::object& source,
                        const Array<double>& radius, size_t threads, const Labels& left_out) {
  const HeldRows queries = queries_for(index.space(), source);
  const bool per_query = radius.ndim() > 0;
  require((!per_query || has_shape(radius, {queries.rows.count})) && threads > 0,
          "the wrong number of radii, or no threads");
  const Request request{.radius = per_query ? 0 : *radius.data(),
                        .left_out = labels_for(left_out, queries.rows.count),
                        .radii = per_query ? radius.data() : nullptr};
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

// Returns the bounds as records, and how many rows were listed and measured. k = 0 asks for every
// row.
py::tuple trace_search(const HeldIndex& index, const py::object& source, size_t k, double radius) {
  const HeldRows queries = queries_for(index.space(), source);
  Trace trace;
  index.search(queries.rows, {.k = k ? k : kEveryRow, .radius = radius, .trace = &trace}, 1,
               [](size_t, std::span<const Neighbor>) {});
  const py::object type = py::module_::import("numpy").attr("dtype")("i8,i8,i8,f8,f8,f8,f8");
  type.attr("names") = py::make_tuple("query", "row", "list", "lower", "upper", "key", "offset");
  const py::array bounds(py::dtype(type), {trace.bounds.size()}, {sizeof(Trace::Bounds)},
                         trace.bounds.data());
  return py::make_tuple(bounds, trace.listed, trace.measured);
}

void rank(const HeldIndex& index, const py::object& source, const Array<int64_t>& proposals,
          Array<double> distances, Array<int64_t> rows, size_t threads) {
  const HeldRows queries = queries_for(index.space(), source);
  const NeighborTable out = table_over(distances, rows, queries.rows.count);
  require(proposals.ndim() == 2 && extent(proposals, 0) == queries.rows.count &&
              all_within(proposals, -1, index.segments.places.count),
          "proposals of the wrong shape or out of range");
  const WithoutGil released;
  rank_proposals(index.segments, queries.rows, proposals.data(), extent(proposals, 1), out,
                 threads);
}

void check(const HeldSpace& held, size_t threads) {
  const WithoutGil released;
  check_rows(held.space, 0, held.space.rows.count, threads);
}

// Most of a large copy's time goes to faulting in the new pages, which threads can do side by side.
py::array copy_rows(const py::array& source, size_t threads) {
  const HeldRows held(source);
  const Rows& rows = held.rows;
  py::array copy(source.dtype(), std::vector<size_t>{rows.count, rows.width()});
  auto* out = static_cast<std::byte*>(copy.mutable_data());
  {
    const WithoutGil released;
    // Together these tasks cover more than a huge page, so that threads seldom share one.
    constexpr size_t kTasksTogether = 16;
    parallel_ranges(rows.count, kTasksTogether * rows.grain(), std::max<size_t>(threads, 1),
                    [&](size_t first, size_t last, size_t) {
                      for (size_t row = first; row < last; ++row) {
                        const auto bytes = rows.bytes(row);
                        std::memcpy(out + row * bytes.size(), bytes.data(), bytes.size());
                      }
                    });
  }
  return copy;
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
  module.def("copy_rows", copy_rows);
  py::class_<HeldSpace>(module, "Space")
      .def(py::init<const py::object&, const std::string&, double, const std::string&>(), "rows"_a,
           "metric"_a, "p"_a, "simd"_a)
      .def("check", check, "threads"_a);
  py::class_<HeldSegment>(module, "Segment")
      .def(py::init(&segment_over), "space"_a)
      .def(py::init(&segment_from_cache), "space"_a, "cache"_a.noconvert())
      .def("cache", cache_of, "threads"_a)
      .def("build", build_segment, "threads"_a)
      .def("build_probes", build_probes, "threads"_a)
      .def("build_graphs", build_graphs, "threads"_a, "report"_a, "earlier"_a = nullptr)
      .def_property_readonly("has_graphs",
                             [](const HeldSegment& held) { return held.segment->has_graphs(); })
      .def_property_readonly("has_probes",
                             [](const HeldSegment& held) { return held.segment->has_probes(); });
  py::class_<HeldIndex>(module, "Index")
      .def(py::init(&index_of_space), "space"_a, "threads"_a)
      .def_static("of", index_of_segments, "segments"_a, "catalog"_a, "builder"_a = py::none())
      .def("rank", rank, "queries"_a, "proposals"_a, "distances"_a.noconvert(),
           "rows"_a.noconvert(), "threads"_a)
      .def("among", among, "mask"_a, "queries"_a, "threads"_a, "earlier"_a = nullptr)
      .def("trace", trace_search, "queries"_a, "k"_a = 0, "radius"_a = Request{}.radius)
      .def("search", search, "queries"_a, "distances"_a.noconvert(), "rows"_a.noconvert(),
           "threads"_a, "left_out"_a, "row_groups"_a, "query_groups"_a, "recall"_a = 1.)
      .def("answer", answer)
      .def("search_own_rows", search_own_rows, "distances"_a.noconvert(), "rows"_a.noconvert(),
           "threads"_a, "recall"_a = 1., "always_pair"_a = false)
      .def("can_pair", [](const HeldIndex& index) { return index.can_pair(0, 1); })
      .def("scan_bytes",
           [](const HeldIndex& index) { return index.segments.list[0]->build(1).scan_bytes(); })
      .def("search_within", search_within, "queries"_a, "radius"_a, "threads"_a, "left_out"_a);
}

}  // namespace nnk::bindings

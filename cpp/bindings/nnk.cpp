#include "bindings/gil.hpp"
#include "bindings/index.hpp"
#include "bindings/polytopes.hpp"
#include "nnk/few_shot.hpp"
#include "nnk/shapley.hpp"
#include "nnk/tie_order.hpp"
#include "nnk/votes.hpp"
#include "search/distance/row_check.hpp"
#include "simd/dispatch.hpp"

namespace nnk::bindings {
namespace {

py::list weigh_candidates(const HeldIndex& index, const Array<double>& distances,
                          const Array<int64_t>& rows, const std::vector<AskedSetting>& asked,
                          size_t threads) {
  return weigh_with(index.segments.places.count, distances, rows, asked,
                    [&](const auto& candidates, const auto& settings) {
                      weigh_rows(index.segments, candidates, settings,
                                 std::max<size_t>(threads, 1));
                    });
}

Array<double> weigh_distances(const Array<double>& distances, Kernel kernel, double sigma) {
  require(distances.ndim() == 2 && distances.shape(1) > 0, "distances of the wrong shape");
  const size_t queries = extent(distances, 0), k = extent(distances, 1);
  auto weights = allocate<double>({queries, k});
  for (size_t i = 0; i < queries; ++i) {
    kernel_weights(kernel, sigma, {distances.data(i), k}, weights.mutable_data(i));
  }
  return weights;
}

GivenProblems problems_of(const Array<double>& gram, const Array<double>& similarity, double alpha,
                          const std::string& simd) {
  require(similarity.ndim() == 2 && similarity.shape(1) > 0, "similarities of the wrong shape");
  const size_t count = extent(similarity, 0), k = extent(similarity, 1);
  require(has_shape(gram, {count, k, k}), "Gram matrices of the wrong shape");
  return {kernels_named(simd), count, k, gram.data(), similarity.data(), alpha};
}

py::object weigh_problems(const Array<double>& gram, const Array<double>& similarity, double alpha,
                          bool optimise, const std::string& simd, size_t threads) {
  const GivenProblems problems = problems_of(gram, similarity, alpha, simd);
  py::list results;
  const Polytopes out = allocate_polytopes(problems.count, problems.k, results);
  {
    const WithoutGil released;
    weigh_given(problems, optimise, out, std::max<size_t>(threads, 1));
  }
  return results[0];
}

Array<double> solve(const Array<double>& gram, const Array<double>& similarity, double alpha,
                    const std::string& simd, size_t threads) {
  const GivenProblems problems = problems_of(gram, similarity, alpha, simd);
  auto theta = allocate<double>({problems.count, problems.k});
  double* out = theta.mutable_data();
  {
    const WithoutGil released;
    solve_given(problems, out, std::max<size_t>(threads, 1));
  }
  return theta;
}

Array<double> label_episodes(const HeldSpace& held, const Array<int64_t>& labels, size_t classes,
                             const AskedSetting& asked, size_t threads) {
  const auto& [k, kernel, sigma, alpha, optimise] = asked;
  require(labels.ndim() == 2 && labels.size() > 0 && all_within(labels, 0, classes) && k > 0 &&
              threads > 0,
          "labels of the wrong shape or out of range");
  const size_t count = extent(labels, 0), support = extent(labels, 1);
  const size_t size = held.space.rows.count / count;
  require(size * count == held.space.rows.count && size > support, "episodes of unequal size");
  require_memory(8. * static_cast<double>(size * size * std::min(threads, count)));
  auto probabilities = allocate<double>({count, size - support, classes});
  const Episodes episodes{count,   support,       size - support,
                          classes, labels.data(), probabilities.mutable_data()};
  {
    const WithoutGil released;
    transduce(held.space, episodes, k, {kernel, sigma, alpha, optimise}, threads);
  }
  return probabilities;
}

// Returns each query's (classes, shares).
py::tuple tally_votes(const Array<int64_t>& rows, const Array<double>& weights,
                      const Array<int64_t>& codes, const Array<int64_t>& places, size_t classes,
                      size_t threads) {
  require(rows.ndim() == 2 && rows.shape(1) > 0 && codes.ndim() == 1 && places.ndim() == 1 &&
              has_shape(weights, {extent(rows, 0), extent(rows, 1)}) && threads > 0,
          "votes of the wrong shape");
  const size_t queries = extent(rows, 0), k = extent(rows, 1);
  auto winners = allocate<int64_t>({queries, std::min(k, classes)});
  auto shares = allocate<double>({queries, std::min(k, classes)});
  const Voters voters{queries,       k,
                      rows.data(),   weights.data(),
                      codes.data(),  extent(codes, 0),
                      places.data(), extent(places, 0),
                      classes};
  const Votes out{winners.mutable_data(), shares.mutable_data()};
  {
    const WithoutGil released;
    tally(voters, out, threads);
  }
  return py::make_tuple(winners, shares);
}

// Returns each query's first k rows, and which of them have a copy in their tie.
py::tuple rows_in_value_order(const Array<double>& distances, const Array<int64_t>& rows,
                              const Array<uint64_t>& keys, bool copies_share_first_key, size_t k,
                              size_t threads) {
  require(rows.ndim() == 2 && has_shape(distances, {extent(rows, 0), extent(rows, 1)}) && k > 0 &&
              k <= extent(rows, 1) && keys.ndim() == 2 && extent(keys, 1) == 2 && threads > 0,
          "candidates or keys of the wrong shape");
  require(all_within(rows, 0, extent(keys, 0)), "a candidate out of range");
  const ListedRows listed{extent(rows, 0), extent(rows, 1), distances.data(), rows.data()};
  auto chosen = allocate<int64_t>({listed.queries, k});
  auto repeated = allocate<bool>({listed.queries, k});
  int64_t* out = chosen.mutable_data();
  bool* has_copy = repeated.mutable_data();
  {
    const WithoutGil released;
    order_ties(listed, {keys.data(), copies_share_first_key ? 0u : 1u}, k, out, has_copy, threads);
  }
  return py::make_tuple(chosen, repeated);
}

Array<double> value_rows(const HeldSpace& held, const Array<int64_t>& labels,
                         const py::object& source, const Array<int64_t>& wanted, size_t k,
                         size_t threads) {
  const Space& space = held.space;
  const HeldRows queries(source);
  require(queries.matches(space.rows) && space.rows.count > 0 && queries.rows.count > 0 && k > 0 &&
              threads > 0,
          "rows of the wrong shape");
  require(labels.ndim() == 2 && labels.shape(1) > 0 && extent(labels, 0) == space.rows.count &&
              has_shape(wanted, {queries.rows.count, extent(labels, 1)}),
          "labels of the wrong shape");
  auto values = allocate<double>({space.rows.count});
  const Labelling labelling{labels.data(), wanted.data(), extent(labels, 1)};
  double* out = values.mutable_data();
  {
    const WithoutGil released;
    // A NaN distance would break the sort's ordering.
    check_rows(space, 0, space.rows.count, threads);
    check_rows(space.with(queries.rows), 0, queries.rows.count, threads);
    shapley_values(space, queries.rows, labelling, k, out, threads);
  }
  return values;
}

}  // namespace

void bind_nnk(py::module_& module) {
  py::enum_<Kernel> kernels(module, "Kernel");
  for (int i = 0; i < static_cast<int>(Kernel::count); ++i) {
    with_kernel(Kernel{i}, [&](auto entry) { kernels.value(entry.kName, Kernel{i}); });
  }
  module.def("weigh_candidates", weigh_candidates);
  module.def("weigh_distances", weigh_distances);
  module.def("weigh_problems", weigh_problems);
  module.def("solve", solve);
  module.def("order_ties", rows_in_value_order);
  module.def("tally", tally_votes);
  module.def("shapley_values", value_rows);
  module.def("label_episodes", label_episodes);
}

}  // namespace nnk::bindings

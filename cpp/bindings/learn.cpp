#include "bindings/arrays.hpp"
#include "bindings/gil.hpp"
#include "learn/curves.hpp"
#include "learn/trees.hpp"

namespace nnk::bindings {
namespace {

// The arrays hold each curve's column, first line and reading, and each line's knot (see Curves).
using HeldCurves = std::tuple<Array<int64_t>, Array<int64_t>, Array<uint8_t>, Array<double>>;
// The arrays hold each level's column, each level's test, and the leaves (see Trees).
using HeldTrees = std::tuple<Array<int32_t>, Array<uint64_t>, Array<float>>;

Curves curves_of(const HeldCurves& held, const Array<double>& values) {
  const auto& [columns, starts, readings, knots] = held;
  const auto count = static_cast<size_t>(columns.size());
  require(values.ndim() == 2 && all_within(columns, 0, extent(values, 1)) &&
              has_shape(starts, {count + 1}) && has_shape(readings, {count}) &&
              all_within(starts, 0, static_cast<size_t>(knots.size()) + 1),
          "curves of the wrong shape");
  for (size_t c = 0; c < count; ++c) require(starts.at(c) < starts.at(c + 1), "an empty curve");
  return {count, columns.data(), starts.data(), reinterpret_cast<const Reading*>(readings.data()),
          knots.data()};
}

Values values_of(const Array<double>& values) {
  return {values.data(), extent(values, 0), extent(values, 1)};
}

Bins bins_of(const Array<uint8_t>& bins, const Array<bool>& categorical) {
  require(bins.ndim() == 2 && has_shape(categorical, {extent(bins, 0)}), "bins of the wrong shape");
  return {bins.data(), extent(bins, 0), extent(bins, 1), categorical.data()};
}

Trees trees_of(const HeldTrees& held, const Bins& bins) {
  const auto& [columns, tests, leaves] = held;
  require(columns.ndim() == 2 && leaves.ndim() == 3, "trees of the wrong shape");
  const size_t count = extent(columns, 0), depth = extent(columns, 1), width = extent(leaves, 2);
  const auto known = [&](int32_t column) { return static_cast<size_t>(column) < bins.columns; };
  require(depth <= kDeepestTree && has_shape(tests, {count, depth}) &&
              has_shape(leaves, {count, size_t{1} << depth, width}) &&
              std::all_of(columns.data(), columns.data() + columns.size(), known),
          "trees of the wrong shape");
  return {count, depth, width, columns.data(), tests.data(), leaves.data()};
}

Array<double> curve_sums(const HeldCurves& held, const Array<double>& values,
                         const Array<float>& table, size_t threads) {
  const Curves curves = curves_of(held, values);
  require(table.ndim() == 2 && table.shape(0) == std::get<3>(held).size() && threads > 0,
          "a table of the wrong shape");
  auto sums = allocate<double>({extent(values, 0), extent(table, 1)});
  double* out = sums.mutable_data();
  {
    const WithoutGil released;
    sum_curves(curves, values_of(values), table.data(), extent(table, 1), out, threads);
  }
  return sums;
}

Array<uint8_t> value_bins(const HeldCurves& held, const Array<double>& values, size_t threads) {
  const Curves curves = curves_of(held, values);
  auto bins = allocate<uint8_t>({curves.count, extent(values, 0)});
  uint8_t* out = bins.mutable_data();
  {
    const WithoutGil released;
    bin_values(curves, values_of(values), out, std::max<size_t>(threads, 1));
  }
  return bins;
}

Array<double> tree_sums(const HeldTrees& held, const Array<uint8_t>& given,
                        const Array<bool>& categorical, size_t threads) {
  const Bins bins = bins_of(given, categorical);
  const Trees trees = trees_of(held, bins);
  auto sums = allocate<double>({bins.rows, trees.width});
  double* out = sums.mutable_data();
  {
    const WithoutGil released;
    sum_trees(trees, bins, out, std::max<size_t>(threads, 1));
  }
  return sums;
}

Array<double> tree_credits(const HeldTrees& held, const Array<uint8_t>& usual,
                           const Array<uint8_t>& given, const Array<bool>& categorical) {
  const Bins bins = bins_of(given, categorical), usual_bins = bins_of(usual, categorical);
  const Trees trees = trees_of(held, bins);
  auto credits = allocate<double>({bins.rows, bins.columns, trees.width});
  double* out = credits.mutable_data();
  {
    const WithoutGil released;
    credit_columns(trees, usual_bins, bins, out);
  }
  return credits;
}

// Returns the trees' columns, tests and leaves, each as a flat array.
py::tuple boost_trees(const Array<uint8_t>& given, const Array<bool>& categorical, size_t trained,
                      const Array<float>& targets, const Array<float>& start,
                      const Array<float>& weights, bool classifies, size_t depth, size_t most_trees,
                      size_t patience, float rate, float column_share, uint64_t seed) {
  const Bins bins = bins_of(given, categorical);
  require(targets.ndim() == 2 && targets.size() > 0 && extent(targets, 0) == bins.rows &&
              has_shape(start, {bins.rows, extent(targets, 1)}) && has_shape(weights, {bins.rows}),
          "targets of the wrong shape");
  require(bins.columns > 0 && trained > 0 && trained <= bins.rows && depth <= kDeepestTree &&
              column_share > 0 && column_share <= 1,
          "options out of range");
  for (size_t c = 0; c < bins.columns; ++c) {
    const uint8_t highest = *std::max_element(bins.column(c), bins.column(c) + bins.rows);
    require(!bins.categorical[c] || highest < kMostCategoryBins, "too many categories");
  }
  Grown grown;
  {
    const WithoutGil released;
    grown = boost({bins, trained, extent(targets, 1), targets.data(), start.data(), weights.data(),
                   classifies, depth, most_trees, patience, rate, column_share, seed});
  }
  const auto array = []<class T>(const std::vector<T>& values) {
    return Array<T>(static_cast<py::ssize_t>(values.size()), values.data());
  };
  return py::make_tuple(array(grown.columns), array(grown.tests), array(grown.leaves));
}

}  // namespace

void bind_learn(py::module_& module) {
  using py::arg;
  module.def("curve_sums", curve_sums);
  module.def("value_bins", value_bins);
  module.def("tree_sums", tree_sums);
  module.def("tree_credits", tree_credits);
  module.def("boost", boost_trees, arg("bins"), arg("categorical"), arg("trained"), arg("targets"),
             arg("start"), arg("weights"), py::kw_only(), arg("classifies"), arg("depth"),
             arg("most_trees"), arg("patience"), arg("rate"), arg("column_share"), arg("seed"));
}

}  // namespace nnk::bindings

#include <numeric>

#include "bindings/arrays.hpp"
#include "bindings/gil.hpp"
#include "learn/boosting.hpp"
#include "learn/curves.hpp"
#include "learn/left_out.hpp"
#include "learn/trees.hpp"
#include "simd/dispatch.hpp"

namespace nnk::bindings {
namespace {

// The arrays hold each curve's column, first line and reading, and each line's knot (see Curves).
using HeldCurves = std::tuple<Array<int64_t>, Array<int64_t>, Array<uint8_t>, Array<double>>;
// The arrays hold each tree's size, each split's parent, column and test, and the leaves (see
// Trees).
using HeldTrees =
    std::tuple<Array<uint8_t>, Array<uint8_t>, Array<uint16_t>, Array<uint64_t>, Array<float>>;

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
  const auto& [sizes, parents, columns, tests, leaves] = held;
  const auto count = static_cast<size_t>(sizes.size());
  const size_t splits = std::accumulate(sizes.data(), sizes.data() + count, size_t{0});
  require(has_shape(parents, {splits}) && has_shape(columns, {splits}) &&
              has_shape(tests, {splits}) && leaves.ndim() == 2 &&
              extent(leaves, 0) == splits + count,
          "trees of the wrong shape");
  uint16_t highest = 0;  // This loop is vectorised, which matters to the time of a single row.
  for (const uint16_t column : std::span(columns.data(), splits))
    highest = std::max(highest, column);
  require(highest < bins.columns, "trees of the wrong shape");
  return {count,
          extent(leaves, 1),
          sizes.data(),
          {splits, parents.data(), columns.data(), tests.data()},
          leaves.data()};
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
                        const Array<bool>& categorical, const std::string& simd, size_t threads) {
  const Bins bins = bins_of(given, categorical);
  const Trees trees = trees_of(held, bins);
  const Kernels& kernels = kernels_named(simd);
  auto sums = allocate<double>({bins.rows, trees.width});
  double* out = sums.mutable_data();
  {
    const WithoutGil released;
    sum_trees(kernels, trees, bins, out, std::max<size_t>(threads, 1));
  }
  return sums;
}

Array<double> tree_credits(const HeldTrees& held, const Array<uint8_t>& usual,
                           const Array<uint8_t>& given, const Array<bool>& categorical,
                           const std::string& simd) {
  const Bins bins = bins_of(given, categorical), usual_bins = bins_of(usual, categorical);
  const Trees trees = trees_of(held, bins);
  const Kernels& kernels = kernels_named(simd);
  auto credits = allocate<double>({bins.rows, bins.columns, trees.width});
  double* out = credits.mutable_data();
  {
    const WithoutGil released;
    credit_columns(kernels, trees, usual_bins, bins, out);
  }
  return credits;
}

// Returns the error, its gradient for the rows and its derivative for the ridge, or None.
py::object left_out(const Array<float>& rows, const Array<float>& targets,
                    const Array<float>& weights, const std::optional<Array<int64_t>>& groups,
                    float ridge, const std::string& simd) {
  require(rows.ndim() == 2 && rows.size() > 0 && targets.ndim() == 2 && targets.size() > 0,
          "a batch of the wrong shape");
  const size_t count = extent(rows, 0), width = extent(rows, 1);
  require(extent(targets, 0) == count && has_shape(weights, {count}) &&
              (!groups || has_shape(*groups, {count})),
          "a batch of the wrong shape");
  const LeftOutBatch batch{count,
                           width,
                           extent(targets, 1),
                           rows.data(),
                           targets.data(),
                           weights.data(),
                           groups ? groups->data() : nullptr,
                           ridge};
  const Kernels& kernels = kernels_named(simd);
  auto by_rows = allocate<float>({count, width});
  float* out = by_rows.mutable_data();
  std::optional<LeftOutError> found;
  {
    const WithoutGil released;
    found = left_out_gradient(kernels, batch, out);
  }
  if (!found) return py::none();
  return py::make_tuple(found->error, by_rows, found->by_ridge);
}

template <class T>
Array<T> array_of(const std::vector<T>& values) {
  return Array<T>(static_cast<py::ssize_t>(values.size()), values.data());
}

// A booster, with the arrays that it reads.
class HeldBooster {
 public:
  HeldBooster(const Array<uint8_t>& given, const Array<bool>& categorical, size_t trained,
              const Array<float>& targets, const Array<float>& weights, const Array<float>& start,
              bool classifies, const py::object& style, uint64_t seed, const std::string& simd)
      : arrays_{given, categorical, targets, weights} {
    const Bins bins = bins_of(given, categorical);
    require(has_shape(targets, {bins.rows}) && has_shape(weights, {bins.rows}) &&
                start.ndim() == 1 && start.size() > 0,
            "targets of the wrong shape");
    const size_t width = extent(start, 0);
    const auto is_class = [&](float target) {
      return target >= 0 && target < static_cast<float>(std::max<size_t>(width, 2));
    };
    require(
        classifies ? std::all_of(targets.data(), targets.data() + bins.rows, is_class) : width == 1,
        "targets out of range");
    const auto number = [&](const char* name) { return style.attr(name).cast<float>(); };
    const auto count = [&](const char* name) { return style.attr(name).cast<size_t>(); };
    const Growth growth{.leaves = count("leaves"),
                        .cells = count("cells"),
                        .thresholds = count("thresholds"),
                        .sharper = number("sharper"),
                        .tree_columns = number("tree_columns"),
                        .split_columns = number("split_columns"),
                        .ridge = number("split_ridge"),
                        .least = number("least")};
    require(bins.columns > 0 && bins.columns <= UINT16_MAX && trained > 0 && trained <= bins.rows &&
                bins.rows <= UINT32_MAX && growth.leaves > 0 && growth.leaves <= kMostLeaves &&
                growth.cells > 1 && growth.cells <= kMostCategoryBins && growth.thresholds > 0 &&
                growth.tree_columns > 0 && growth.tree_columns <= 1 && growth.ridge > 0 &&
                number("ridge") > 0,
            "options out of range");
    for (size_t c = 0; c < bins.columns; ++c) {
      const uint8_t highest = *std::max_element(bins.column(c), bins.column(c) + bins.rows);
      require(!bins.categorical[c] || highest < kMostCategoryBins, "too many categories");
    }
    booster_ = make_booster({.kernels = kernels_named(simd),
                             .bins = bins,
                             .trained = trained,
                             .width = width,
                             .targets = targets.data(),
                             .weights = weights.data(),
                             .start = start.data(),
                             .classifies = classifies,
                             .growth = growth,
                             .rate = number("rate"),
                             .ridge = number("ridge"),
                             .bag = number("bag"),
                             .favour = number("favour"),
                             .seed = seed});
  }

  std::vector<double> grow(size_t count, size_t threads) {
    const WithoutGil released;
    std::vector<double> losses;
    while (losses.size() < count) losses.push_back(booster_->grow(std::max<size_t>(threads, 1)));
    return losses;
  }

  double loss() const { return booster_->loss(); }

  py::tuple trees() const {
    const Grown& grown = booster_->grown();
    return py::make_tuple(array_of(grown.sizes), array_of(grown.parents), array_of(grown.columns),
                          array_of(grown.tests), array_of(grown.leaves));
  }

 private:
  std::vector<py::array> arrays_;
  std::unique_ptr<Booster> booster_;
};

}  // namespace

void bind_learn(py::module_& module) {
  module.def("curve_sums", curve_sums);
  module.def("value_bins", value_bins);
  module.def("tree_sums", tree_sums);
  module.def("tree_credits", tree_credits);
  module.def("left_out_gradient", left_out);
  py::class_<HeldBooster>(module, "Booster")
      .def(py::init<const Array<uint8_t>&, const Array<bool>&, size_t, const Array<float>&,
                    const Array<float>&, const Array<float>&, bool, const py::object&, uint64_t,
                    const std::string&>())
      .def("grow", &HeldBooster::grow)
      .def("loss", &HeldBooster::loss)
      .def("trees", &HeldBooster::trees);
}

}  // namespace nnk::bindings

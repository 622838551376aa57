// The arrays that candidates come in and polytopes go out in.
#pragma once

#include "bindings/arrays.hpp"
#include "bindings/gil.hpp"
#include "nnk/polytope.hpp"

namespace nnk::bindings {

// A setting comes from Python as (k, kernel, sigma, alpha, optimise).
using AskedSetting = std::tuple<size_t, Kernel, double, double, bool>;

// Appends (theta, weights, residual, size, diameter, bandwidth) to `results`.
inline Polytopes allocate_polytopes(size_t queries, size_t k, py::list& results) {
  auto theta = allocate<double>({queries, k}), weights = allocate<double>({queries, k});
  auto residual = allocate<double>({queries}), diameter = allocate<double>({queries});
  auto bandwidth = allocate<double>({queries});
  auto size = allocate<int64_t>({queries});
  results.append(py::make_tuple(theta, weights, residual, size, diameter, bandwidth));
  return {k,
          {theta.mutable_data(), weights.mutable_data(), residual.mutable_data(),
           size.mutable_data(), diameter.mutable_data()},
          bandwidth.mutable_data()};
}

// Appends room for each setting's polytopes to `results`. Each query has `most` candidates.
inline std::vector<Setting> settings_for(const std::vector<AskedSetting>& asked, size_t queries,
                                         size_t most, py::list& results) {
  std::vector<Setting> settings;
  for (const auto& [k, kernel, sigma, alpha, optimise] : asked) {
    require(k > 0 && k <= most, "too few candidates");
    settings.push_back({{kernel, sigma, alpha, optimise}, allocate_polytopes(queries, k, results)});
  }
  return settings;
}

// Checks the candidates, and calls weigh(candidates, settings) without the GIL.
template <class Weigh>
py::list weigh_with(size_t n_rows, const Array<double>& distances, const Array<int64_t>& rows,
                    const std::vector<AskedSetting>& asked, Weigh weigh) {
  require(rows.ndim() == 2 && has_shape(distances, {extent(rows, 0), extent(rows, 1)}) &&
              all_within(rows, 0, n_rows) && !asked.empty(),
          "candidates of the wrong shape or out of range");
  const Candidates candidates{extent(rows, 0), extent(rows, 1), rows.data(), distances.data()};
  py::list results;
  const std::vector<Setting> settings =
      settings_for(asked, candidates.queries, candidates.k, results);
  {
    const WithoutGil released;
    weigh(candidates, settings);
  }
  return results;
}

}  // namespace nnk::bindings

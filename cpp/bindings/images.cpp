#include "bindings/arrays.hpp"
#include "bindings/gil.hpp"
#include "images/rerank.hpp"
#include "search/distance/row_check.hpp"

namespace nnk::bindings {
namespace {

// Returns each query's k nearest candidates as (distances, rows, NNK weights or None).
py::tuple rerank_images(const HeldSpace& held, const py::object& source, size_t height, double peak,
                        const Array<int64_t>& candidates, size_t k, bool hidden_markov, size_t warp,
                        std::optional<double> alpha, size_t threads) {
  const Space& space = held.space;
  const HeldRows queries(source);
  const size_t count = queries.rows.count, pixels = space.rows.width();
  require(queries.matches(space.rows) && !space.rows.sparse() && height > 0 && pixels % height == 0,
          "images of the wrong shape");
  require(candidates.ndim() == 2 && extent(candidates, 0) == count && k > 0 &&
              k <= extent(candidates, 1) && all_within(candidates, 0, space.rows.count) &&
              warp <= 64 && threads > 0,
          "candidates of the wrong shape or out of range");
  if (alpha) require_memory(72. * static_cast<double>(pixels * k * threads));
  auto distances = allocate<double>({count, k}), weights = allocate<double>({alpha ? count : 0, k});
  auto rows = allocate<int64_t>({count, k});
  const Reranking job{hidden_markov ? Model::p2dhmdm : Model::idm,
                      warp,
                      candidates.data(),
                      extent(candidates, 1),
                      {k, distances.mutable_data(), rows.mutable_data()},
                      alpha ? weights.mutable_data() : nullptr,
                      alpha.value_or(0)};
  {
    const WithoutGil released;
    check_rows(space.with(queries.rows), 0, count, threads);
    rerank({space.kernels, space.rows, height, pixels / height, peak}, queries.rows, job, threads);
  }
  return py::make_tuple(distances, rows, alpha ? py::object(weights) : py::none());
}

}  // namespace

void bind_images(py::module_& module) { module.def("rerank_images", rerank_images); }

}  // namespace nnk::bindings

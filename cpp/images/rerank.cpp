#include "images/rerank.hpp"

#include <numeric>
#include <optional>

#include "common/parallel.hpp"
#include "nnk/polytope.hpp"

namespace nnk {
namespace {

// The warped features are offsets from the query, which is therefore the origin.
class WarpedNnk {
 public:
  WarpedNnk(const Kernels& kernels, size_t k, size_t width)
      : features_(k * width),
        space_{kernels,
               {{reinterpret_cast<const char*>(features_.data()), Scalar::f32, width,
                 static_cast<ptrdiff_t>(4 * width)},
                k},
               Metric(2)},
        workspace_(kernels, k),
        gram_(space_, k) {}

  void weigh(Matcher& matcher, std::span<const Row> neighbors, double alpha, double* out) {
    const size_t k = neighbors.size();
    matcher.warp_onto_query(neighbors, features_.data());
    std::vector<Neighbor> by_length(k);
    for (Row i = 0; i < k; ++i) by_length[i] = {space_.length(i), i};
    std::sort(by_length.begin(), by_length.end());
    std::vector<Row> order(k);
    std::vector<double> distances(k), theta(k), weights(k);
    std::ranges::transform(by_length, order.begin(), &Neighbor::row);
    std::ranges::transform(by_length, distances.begin(), &Neighbor::distance);

    double residual, diameter, bandwidth;
    int64_t size;
    const Polytope polytope{theta.data(), weights.data(), &residual, &size, &diameter};
    gram_.measure(order, distances.back());
    weigh_measured(workspace_, gram_, distances,
                   {{Kernel::gaussian, -1, alpha, true}, {k, polytope, &bandwidth}}, 0);
    for (size_t i = 0; i < k; ++i) out[order[i]] = weights[i];
  }

 private:
  Buffer<float> features_;
  Space space_;
  Workspace workspace_;
  Gram gram_;
};

struct Worker {
  Matcher matcher;
  std::optional<WarpedNnk> nnk;

  Worker(const Images& references, const Reranking& job)
      : matcher(references, job.model, job.warp) {
    if (job.weights) nnk.emplace(references.kernels, job.out.k, matcher.feature_count());
  }
};

}  // namespace

void rerank(const Images& references, const Rows& queries, const Reranking& job, size_t threads) {
  std::vector<std::optional<Worker>> workers(threads);
  parallel_for(queries.count, threads, [&](size_t query, size_t thread) {
    Worker& worker = workers[thread] ? *workers[thread] : workers[thread].emplace(references, job);
    std::vector<Row> rows(job.candidates + query * job.count,
                          job.candidates + (query + 1) * job.count);
    Nearest nearest;
    Sorter sorter;
    nearest.reset(job.out.k, std::numeric_limits<double>::infinity());
    worker.matcher.set_query(queries, static_cast<Row>(query));
    worker.matcher.rank(rows, nearest);
    const auto found = nearest.result(sorter);
    job.out.write(query, found);
    if (!worker.nnk) return;
    rows.resize(found.size());
    std::ranges::transform(found, rows.begin(), &Neighbor::row);
    worker.nnk->weigh(worker.matcher, rows, job.alpha, job.weights + query * job.out.k);
  });
}

}  // namespace nnk

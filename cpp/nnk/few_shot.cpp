#include "nnk/few_shot.hpp"

#include <numeric>
#include <optional>

#include "common/parallel.hpp"
#include "search/distance/row_check.hpp"

namespace nnk {
namespace {

// The queries of a usual episode make one task, since a round of them is over before another thread
// wakes.
constexpr size_t kQueriesPerTask = 128;
// A gradient must be clearly uphill to spare a solve. One nearer to zero may be rounding.
constexpr double kClearlyUphill = -1e-9;

struct Scratch {
  Scratch(const Space& space, size_t k) : workspace(space.kernels, k), gram(space, k), weights(k) {}

  Workspace workspace;
  Gram gram;
  std::vector<double> weights;
};

// Rows are named by their place in the episode.
struct Query {
  uint32_t place;
  std::vector<uint32_t> candidates;
  std::vector<double> distances, theta;
  bool solved = false;
  size_t label = 0;
  double confidence = 0;
};

class Transducer {
 public:
  Transducer(const Space& space, const Episodes& episodes, size_t k, const Rule& rule,
             size_t threads)
      : space_(space),
        episodes_(episodes),
        size_(episodes.support + episodes.queries),
        k_(std::min(k, size_)),
        rule_(rule),
        pairs_(space, size_),
        labels_(size_),
        scratch_(threads) {}

  void run(size_t episode, double peak) {
    std::vector<Row> rows(size_);
    std::iota(rows.begin(), rows.end(), static_cast<Row>(episode * size_));
    pairs_.measure(rows, peak, scratch_.size());
    pairs_.mirror(size_);
    std::copy_n(episodes_.labels + episode * episodes_.support, episodes_.support, labels_.begin());
    probabilities_ = episodes_.probabilities + episode * episodes_.queries * episodes_.classes;

    std::vector<uint32_t> joined(episodes_.support);
    std::iota(joined.begin(), joined.end(), 0);
    std::vector<Query> open(episodes_.queries);
    for (size_t i = 0; i < open.size(); ++i) {
      open[i].place = static_cast<uint32_t>(episodes_.support + i);
      open[i].candidates.reserve(k_);
      open[i].distances.reserve(k_);
      open[i].theta.reserve(k_);
    }
    while (!open.empty()) {
      parallel_ranges(open.size(), kQueriesPerTask, scratch_.size(),
                      [&](size_t first, size_t last, size_t thread) {
                        if (!scratch_[thread]) scratch_[thread].emplace(space_, k_);
                        for (size_t i = first; i < last; ++i) {
                          for (const uint32_t row : joined) admit(open[i], row);
                          if (!open[i].solved) solve(open[i], *scratch_[thread]);
                        }
                      });
      joined = promote(open);
    }
  }

 private:
  // Returns the kernel between two rows. The kernel must be one with no bandwidth.
  double fixed_kernel(uint32_t a, uint32_t b) const {
    return kernel_argument(rule_.kernel, pairs_.square(a, b), 0);
  }

  // Offers a query a new support row. The old θ stays optimal if the new row has no downhill
  // gradient and displaces no candidate with weight. That needs a kernel that does not depend on
  // the candidates, which is one with no bandwidth.
  void admit(Query& query, uint32_t row) const {
    const double distance = pairs_.distance(row, query.place);
    const bool full = query.candidates.size() == k_;
    if (full && distance >= query.distances.back()) return;
    query.solved &=
        !has_bandwidth(rule_.kernel) && rule_.optimise && !(full && query.theta.back() > 0);
    if (query.solved) {
      const double gradient = std::transform_reduce(
          query.theta.begin(), query.theta.end(), query.candidates.begin(),
          fixed_kernel(row, query.place), std::plus{},
          [&](double theta, uint32_t other) { return -theta * fixed_kernel(row, other); });
      query.solved = gradient < kClearlyUphill;
    }
    const auto at =
        std::ranges::count_if(query.distances, [=](double other) { return other <= distance; });
    const auto insert = [&](auto& values, auto value) {
      if (full) values.pop_back();
      values.insert(values.begin() + at, value);
    };
    insert(query.candidates, row);
    insert(query.distances, distance);
    insert(query.theta, 0.);
  }

  // Solves from the last round's θ, and reads the episode's matrix in place.
  void resume(Query& query, Workspace& workspace) const {
    const auto k = static_cast<Eigen::Index>(query.candidates.size());
    const auto gram = RowMatrix::NullaryExpr(
        k, k, [this, places = query.candidates.data()](Eigen::Index i, Eigen::Index j) {
          return fixed_kernel(places[i], places[j]);
        });
    const double scale =
        scaled_similarities(rule_.kernel, 0, query.distances, workspace.scaled.data());
    if (!workspace.solver.solve(gram, {workspace.scaled.data(), k}, rule_.alpha, query.theta.data(),
                                true))
      throw BadProblem{query.place};
    for (double& theta : query.theta) theta *= scale;
  }

  void solve(Query& query, Scratch& scratch) const {
    const size_t count = query.candidates.size();
    const double nearest = fixed_kernel(query.candidates[0], query.place);
    const double* weights = scratch.weights.data();
    if (rule_.optimise && !has_bandwidth(rule_.kernel) && nearest > 0 && nearest < 1) {
      resume(query, scratch.workspace);
      weights = query.theta.data();
    } else if (rule_.optimise) {
      double residual, diameter, bandwidth;
      int64_t size;
      const Polytope out{query.theta.data(), scratch.weights.data(), &residual, &size, &diameter};
      scratch.gram.take(pairs_, query.candidates);
      weigh_measured(scratch.workspace, scratch.gram, query.distances,
                     {rule_, {count, out, &bandwidth}}, 0);
    } else {
      kernel_weights(rule_.kernel, rule_.sigma, query.distances, scratch.weights.data());
    }
    const std::span votes(probabilities_ + (query.place - episodes_.support) * episodes_.classes,
                          episodes_.classes);
    std::ranges::fill(votes, 0);
    for (size_t i = 0; i < count; ++i) votes[labels_[query.candidates[i]]] += weights[i];
    // Dividing by the votes' own sum makes a unanimous vote exactly 1, so that such votes tie.
    const double total = std::accumulate(votes.begin(), votes.end(), 0.);
    for (double& vote : votes) vote /= total;
    query.label = static_cast<size_t>(std::ranges::max_element(votes) - votes.begin());
    query.confidence = votes[query.label];
    query.solved = true;
  }

  std::vector<uint32_t> promote(std::vector<Query>& open) {
    std::vector<const Query*> best(episodes_.classes);
    for (const Query& query : open) {
      const Query*& rival = best[query.label];
      if (!rival || query.confidence > rival->confidence) rival = &query;
    }
    std::vector<uint32_t> joined, place_of_class(episodes_.classes);
    for (const Query* query : best) {
      if (!query) continue;
      labels_[query->place] = static_cast<int64_t>(query->label);
      joined.push_back(place_of_class[query->label] = query->place);
    }
    std::erase_if(open,
                  [&](const Query& query) { return place_of_class[query.label] == query.place; });
    return joined;
  }

  const Space& space_;
  const Episodes& episodes_;
  const size_t size_, k_;
  const Rule rule_;
  Gram pairs_;
  std::vector<int64_t> labels_;
  double* probabilities_ = nullptr;
  std::vector<std::optional<Scratch>> scratch_;
};

}  // namespace

void transduce(const Space& space, const Episodes& episodes, size_t k, const Rule& rule,
               size_t threads) {
  const double peak = check_rows(space, 0, space.rows.count, threads).peak;
  std::vector<std::optional<Transducer>> transducers(threads);
  parallel_for(episodes.count, threads, [&](size_t episode, size_t thread) {
    if (!transducers[thread]) transducers[thread].emplace(space, episodes, k, rule, threads);
    transducers[thread]->run(episode, peak);
  });
}

}  // namespace nnk

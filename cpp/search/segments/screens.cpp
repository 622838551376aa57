#include "search/segments/screens.hpp"

#include <cmath>
#include <numeric>
#include <typeinfo>

#include "search/approximate/graph_screen.hpp"
#include "search/distance/row_check.hpp"
#include "search/screens/bit_screen.hpp"
#include "search/screens/cell_screen.hpp"
#include "search/screens/dot_screen.hpp"
#include "search/screens/grid_screen.hpp"
#include "search/screens/overlap_screen.hpp"
#include "search/screens/postings.hpp"
#include "search/screens/sphere_screen.hpp"

namespace nnk {
namespace {

// In each round of `search_clusters`, a query visits its next nearest cluster, and so a round is a
// pass over the queries. A query that still has no threshold after this many rounds wants a large
// share of the rows, and gains little from the order of its visits.
constexpr size_t kMostRounds = 16;

// Encoding a query costs about as much as measuring this many rows.
constexpr size_t kTooFewToScreen = 16;

enum class SavedKind { plain, dots, cells };

std::unique_ptr<Screen> cluster_screen(const Space& space, Cluster cluster, size_t threads) {
  const double peak = cluster.peak;
  if (cluster.rows.size() <= kTooFewToScreen)
    return std::make_unique<Screen>(std::move(cluster.rows));
  if (space.metric.p == 2) return dot_screen_for(space, std::move(cluster), peak, threads);
  return std::make_unique<GridScreen>(space, std::move(cluster), peak, threads);
}

double radius_of(const Space& space, const Cluster& cluster, size_t threads) {
  const Space floor = space.with(space.metric.floor());
  Point centre;
  std::ranges::copy(cluster.centre, centre.values.reserve(cluster.centre.size()));
  std::vector<double> distances(cluster.rows.size());
  parallel_ranges(distances.size(), space.rows.grain(), threads,
                  [&](size_t first, size_t last, size_t) {
                    floor.distances(centre, std::span(cluster.rows).subspan(first, last - first),
                                    &distances[first]);
                  });
  return floor.metric.reach(std::ranges::max(distances));
}

}  // namespace

template <class ThreadsOrReader>
std::unique_ptr<Screens::List> Screens::probes_of(const Space& space,
                                                  ThreadsOrReader& source) const {
  auto probes = std::make_unique<List>();
  for (size_t i = 0; i < screens_.size() && ProbeScreen::suits(*screens_[i]); ++i) {
    probes->push_back(std::make_unique<ProbeScreen>(space, *screens_[i], source));
  }
  return probes;
}

Screens::Screens(const Space& space, std::vector<Row> rows, bool screened, size_t threads)
    : size(rows.size()), screened(screened), copies_(space.rows.count) {
  if (!screened) {
    const size_t row_bytes = rows.empty() ? 0 : space.rows.bytes(rows[0]).size();
    screens_.push_back(std::make_unique<Screen>(std::move(rows), row_bytes));
    return;
  }
  const RowSummary found = check_rows(space, rows, threads);
  const double peak = space.metric.unit_rows ? 1 : found.peak;
  if (!found.zero_rows.empty()) {
    first_zero_row_ = found.zero_rows[0];
    copies_.chain(found.zero_rows);
    std::erase_if(rows, [&](Row row) { return std::ranges::binary_search(found.zero_rows, row); });
  }
  copies_.collapse(space.rows, rows, threads);

  if (rows.size() <= kTooFewToScreen) {
    screens_.push_back(std::make_unique<Screen>(std::move(rows)));
    return;
  }
  switch (space.metric.geometry) {
    case Geometry::norm:
      if (space.rows.sparse() || Postings::suits(space, rows)) {
        screens_.push_back(std::make_unique<Postings>(space, std::move(rows), peak));
      } else if ((is_tree_ = Tree::suits(rows.size(), space.rows.width()))) {
        screens_.push_back(std::make_unique<Tree>(space, std::move(rows), peak, threads));
      } else {
        build_clusters(space, std::move(rows), peak, threads);
      }
      break;
    case Geometry::product:
      if (space.rows.sparse()) {
        screens_.push_back(std::make_unique<OverlapScreen>(space, std::move(rows)));
      } else {
        build_clusters(space, std::move(rows), peak, threads);
      }
      break;
    case Geometry::symbols:
    case Geometry::sets:
      if (space.rows.sparse()) {
        screens_.push_back(std::make_unique<OverlapScreen>(space, std::move(rows)));
      } else {
        screens_.push_back(std::make_unique<BitScreen>(space, std::move(rows), threads));
      }
      break;
    case Geometry::sphere:
      is_tree_ = true;
      screens_.push_back(std::make_unique<SphereScreen>(space, std::move(rows), peak, threads));
      break;
  }
}

Screens::Screens(const Space& space, Reader& reader)
    : size(space.rows.count),
      screened(true),
      copies_(size, reader),
      first_zero_row_(reader.value<Row>()),
      centres_(reader.vector<double>()),
      radii_(reader.vector<double>()) {
  for (auto left = reader.value<size_t>(); left > 0; --left) {
    const auto kind = reader.value<SavedKind>();
    if (kind == SavedKind::plain)
      screens_.push_back(std::make_unique<Screen>(reader.vector<Row>()));
    if (kind == SavedKind::dots) screens_.push_back(std::make_unique<DotScreen>(space, reader));
    if (kind == SavedKind::cells) screens_.push_back(std::make_unique<CellScreen>(space, reader));
  }
  Reader::require(!screens_.empty());
  if (can_probe()) probes_.build(true, [&] { return probes_of(space, reader); });
  if (!reader.value<bool>()) return;
  Reader::require(can_link());
  graphs_.build(true, [&] {
    auto graphs = std::make_unique<List>(probes_.get()->size());
    for (size_t i = 0; i < graphs->size(); ++i) {
      if (GraphScreen::suits(cells_of(i)))
        (*graphs)[i] = std::make_unique<GraphScreen>(space, cells_of(i), reader);
    }
    return graphs;
  });
}

bool Screens::save(Writer& writer) const {
  copies_.save(writer);
  writer.value(first_zero_row_);
  writer.array(centres_);
  writer.array(radii_);
  writer.value(screens_.size());
  for (const auto& held : screens_) {
    const Screen& screen = *held;
    if (!screen.frame() && typeid(screen) != typeid(Screen)) return false;
    writer.value(!screen.frame()      ? SavedKind::plain
                 : screen.has_cells() ? SavedKind::cells
                                      : SavedKind::dots);
    screen.save(writer);
  }
  if (can_probe()) {
    for (const auto& screen : *probes_.get()) screen->save(writer);
  }
  const List* graphs = graphs_.get();
  writer.value(graphs != nullptr);
  for (size_t i = 0; graphs && i < graphs->size(); ++i) {
    if ((*graphs)[i]) (*graphs)[i]->save(writer);
  }
  return true;
}

void Screens::build_clusters(const Space& space, std::vector<Row> rows, double peak,
                             size_t threads) {
  const size_t large = rows.size() / (2 * threads), width = space.rows.width();
  const Space normed = space.metric.geometry == Geometry::product ? space.with(Metric(2)) : space;
  std::vector<Cluster> clusters = partition(normed, std::move(rows), peak, threads);
  std::ranges::sort(clusters, std::greater{},
                    [](const Cluster& cluster) { return cluster.rows.size(); });
  screens_.resize(clusters.size());
  radii_.resize(clusters.size());
  centres_.resize(clusters.size() * width);
  const auto build = [&](size_t i) {
    if (clusters.size() > 1) radii_[i] = radius_of(normed, clusters[i], threads);
    std::copy_n(clusters[i].centre.begin(), width, &centres_[i * width]);
    screens_[i] = cluster_screen(space, std::move(clusters[i]), threads);
  };
  // A large cluster is built by all the threads, and the small ones by one thread each.
  size_t built = 0;
  while (built < clusters.size() && clusters[built].rows.size() > large) build(built++);
  parallel_for(clusters.size() - built, threads, [&](size_t i, size_t) { build(built + i); });
}

// Turns each centre's distance in `bounds` into a lower bound for its whole cluster. For the inner
// product, −x·q ≥ −c·q − radius · ‖q‖ by Cauchy–Schwarz. The rounding of either side is far below
// 10⁻⁷ (‖c‖ + radius) ‖q‖, and the radius already includes its share of that.
void Screens::bound_products(const Space& centres, const Point& point,
                             std::span<const double> lengths, double* bounds) const {
  const Space alone{
      centres.kernels, {matrix_of(point.values.data(), centres.rows.width(), 0), 1}, Metric(2)};
  const double length = alone.length(0) + 1e-305;
  for (size_t cluster = 0; cluster < radii_.size(); ++cluster) {
    const double bound =
        bounds[cluster] - (radii_[cluster] + 1e-7 * lengths[cluster]) * length - 1e-305;
    bounds[cluster] = std::isfinite(bound) ? bound : -std::numeric_limits<double>::infinity();
  }
}

bool Screens::can_probe() const { return ProbeScreen::suits(*screens_[0]); }

void Screens::build_probes(const Space& space, size_t threads) const {
  if (can_probe()) probes_.build(true, [&] { return probes_of(space, threads); });
}

const ProbeScreen& Screens::cells_of(size_t cluster) const {
  return static_cast<const ProbeScreen&>(*(*probes_.get())[cluster]);
}

bool Screens::can_link() const { return has_probes() && GraphScreen::suits(cells_of(0)); }

std::unique_ptr<Screens::List> Screens::make_graphs(const Space& space,
                                                    const Linking& linking) const {
  auto graphs = std::make_unique<List>(probes_.get()->size());
  double done = 0;
  for (size_t i = 0; i < graphs->size(); ++i) {
    const double share = static_cast<double>(screens_[i]->rows.size()) / static_cast<double>(size);
    Linking own = linking;
    own.report = [&](double own_done) { linking.report(done + share * own_done); };
    if (GraphScreen::suits(cells_of(i)))
      (*graphs)[i] = std::make_unique<GraphScreen>(space, cells_of(i), own);
    done += share;
  }
  return graphs;
}

bool Screens::build_graphs(const Space& space, const Linking& linking) const {
  return !can_link() || graphs_.build(false, [&] { return make_graphs(space, linking); });
}

void Screens::copy_links(std::span<const Row> renumbered, Row* earlier) const {
  for (const auto& graph : *graphs_.get()) {
    if (graph) static_cast<const GraphScreen&>(*graph).copy_links(renumbered, earlier);
  }
}

const Screen& Screens::screen_for(size_t cluster, bool probing, const List* graphs) const {
  for (const List* list : {graphs, probing ? probes_.get() : nullptr}) {
    if (list && cluster < list->size() && (*list)[cluster]) return *(*list)[cluster];
  }
  return *screens_[cluster];
}

void Screens::search(Collector& collector, std::span<const uint32_t> queries, Slice slice,
                     const List* graphs) const {
  collector.copies = &copies_;
  if (screens_.size() == 1) {
    screen_for(0, collector.request.effort.probes(), graphs).search(collector, queries, slice);
  } else {
    search_clusters(collector, queries, slice, graphs);
  }
  if (first_zero_row_ == kNoRow || slice.index > 0) return;
  for (const uint32_t query : queries) collector.offer(query, {&first_zero_row_, 1});
}

// No row of a cluster is nearer to a query than the distance to its centre less its radius. Each
// query first visits its nearest clusters, until it has a threshold. Then each cluster is searched
// for the queries that cannot rule it out.
void Screens::search_clusters(Collector& collector, std::span<const uint32_t> queries, Slice slice,
                              const List* graphs) const {
  constexpr double kVisited = std::numeric_limits<double>::infinity();
  const Space& space = collector.space;
  const size_t clusters = screens_.size(), width = space.rows.width();
  const bool by_product = space.metric.geometry == Geometry::product;
  const Space centres{space.kernels,
                      {matrix_of(centres_.data(), width, width), clusters},
                      by_product ? space.metric : Metric(space.metric.floor().p)};
  std::vector<Row> every_cluster(clusters);
  std::iota(every_cluster.begin(), every_cluster.end(), 0);
  const Buffer<double> distances(queries.size() * clusters);
  std::vector<double> lengths(clusters);
  if (by_product) centres.dense_lengths(every_cluster, lengths.data());
  for (size_t i = 0; i < queries.size(); ++i) {
    centres.distances(collector.point(queries[i]), every_cluster, &distances[i * clusters]);
    if (by_product)
      bound_products(centres, collector.point(queries[i]), lengths, &distances[i * clusters]);
  }
  // A query skips a cluster that holds only rows of its own group.
  if (collector.request.row_groups) {
    std::vector<int64_t>& groups = collector.own_groups.notes_for(this);
    for (size_t cluster = groups.size(); cluster < clusters; ++cluster) {
      groups.push_back(collector.own_groups.sole_group(screens_[cluster]->rows, copies_));
    }
    for (size_t i = 0; i < queries.size() * clusters; ++i) {
      if (groups[i % clusters] == collector.group_of(queries[i / clusters]))
        distances[i] = kVisited;
    }
  }

  std::vector<std::vector<uint32_t>> visitors(clusters);
  const auto reach_of = [&](uint32_t query) {
    return space.metric.reach(collector.nearest(query).threshold());
  };
  const auto may_hold = [&](size_t cluster, double distance, double reach) {
    const double least = by_product ? distance : distance * (1 - 1e-7) - radii_[cluster];
    return least <= reach && distance != kVisited;
  };
  const auto visit = [&] {
    for (size_t cluster = 0; cluster < clusters; ++cluster) {
      if (!visitors[cluster].empty())
        screen_for(cluster, collector.request.effort.probes(), graphs)
            .search(collector, visitors[cluster], slice);
      visitors[cluster].clear();
    }
  };

  for (size_t round = 0, sent = 1; round < std::min<size_t>(clusters, kMostRounds) && sent;
       ++round) {
    sent = 0;
    for (size_t i = 0; i < queries.size(); ++i) {
      const double reach = reach_of(queries[i]);
      if (round >= 2 && reach != kVisited) continue;
      double* mine = &distances[i * clusters];
      const auto cluster = static_cast<size_t>(std::min_element(mine, mine + clusters) - mine);
      if (may_hold(cluster, mine[cluster], reach)) visitors[cluster].push_back(queries[i]);
      mine[cluster] = kVisited;
      ++sent;
    }
    visit();
  }
  for (size_t i = 0; i < queries.size(); ++i) {
    const double reach = reach_of(queries[i]);
    for (size_t cluster = 0; cluster < clusters; ++cluster) {
      if (may_hold(cluster, distances[i * clusters + cluster], reach))
        visitors[cluster].push_back(queries[i]);
    }
  }
  visit();
}

}  // namespace nnk

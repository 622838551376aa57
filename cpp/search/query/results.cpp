#include "search/query/results.hpp"

#include <atomic>

#include "common/memory.hpp"
#include "common/parallel.hpp"
#include "search/distance/row_check.hpp"

namespace nnk {

void NeighborTable::write(size_t query, std::span<const Neighbor> neighbors) const {
  double* to_distances = distances + query * k;
  int64_t* to_rows = rows + query * k;
  const size_t found = std::min(k, neighbors.size());
  for (size_t i = 0; i < found; ++i) {
    to_distances[i] = neighbors[i].distance;
    to_rows[i] = neighbors[i].row;
  }
  std::fill(to_distances + found, to_distances + k, std::numeric_limits<double>::infinity());
  std::fill(to_rows + found, to_rows + k, found ? to_rows[0] : -1);
}

void search_nearest(const Index& index, const Rows& queries, const Request& request,
                    const NeighborTable& out, size_t threads) {
  index.search(queries, request, threads,
               [&](size_t query, std::span<const Neighbor> found) { out.write(query, found); });
}

std::vector<std::vector<Neighbor>> search_radius(const Index& index, const Rows& queries,
                                                 const Request& request, size_t threads) {
  std::vector<std::vector<Neighbor>> results(queries.count);
  std::atomic<size_t> total = 0;
  index.search(queries, request, threads, [&](size_t query, std::span<const Neighbor> found) {
    // The result needs twice its size, since it exists twice while it is copied out.
    require_memory(2. * sizeof(Neighbor) * static_cast<double>(total += found.size()));
    results[query].assign(found.begin(), found.end());
  });
  return results;
}

void rank_proposals(const Segments& segments, const Rows& queries, const int64_t* proposals,
                    size_t count, const NeighborTable& out, size_t threads) {
  const Space& space = segments.space(0);
  check_rows(space.with(queries), 0, queries.count, threads);
  const size_t grain = 1 + space.rows.grain() * 8 / (count + 1);
  parallel_ranges(queries.count, grain, threads, [&](size_t first, size_t last, size_t) {
    Point point;
    Sorter sorter;
    std::vector<int64_t> places;
    std::vector<Row> rows;
    std::vector<double> distances(count);
    std::vector<Neighbor> neighbors;
    for (size_t query = first; query < last; ++query) {
      places.assign(proposals + query * count, proposals + (query + 1) * count);
      std::ranges::sort(places);
      places.erase(std::unique(places.begin(), places.end()), places.end());
      space.with(queries).load(static_cast<Row>(query), point);
      neighbors.clear();
      for (size_t segment = 0; segment < segments.list.size(); ++segment) {
        const Stretch& stretch = segments.places.stretches[segment];
        rows.clear();
        for (const int64_t place : places) {
          if (stretch.holds(place)) rows.push_back(stretch.row_at(place));
        }
        segments.space(segment).distances(point, rows, distances.data());
        for (size_t i = 0; i < rows.size(); ++i)
          neighbors.push_back({distances[i], stretch.place_of(rows[i])});
      }
      out.write(query, sorter.sorted(neighbors));
    }
  });
}

}  // namespace nnk

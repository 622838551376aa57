// The exact scan of sparse rows, for queries with which too many rows tie for any bound to help.
#pragma once

#include "search/ranking/collector.hpp"

namespace nnk {

// Whether `scan_sparse` knows the metric: Manhattan, Euclidean or cosine.
bool can_scan_sparse(const Metric& metric);

// Offers the collector just those rows that would enter each query's result.
void scan_sparse(Collector& collector, std::span<const uint32_t> queries,
                 std::span<const Row> rows);

}  // namespace nnk

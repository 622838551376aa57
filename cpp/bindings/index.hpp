// Segments and indexes, with the Python objects that they borrow from.
#pragma once

#include "bindings/arrays.hpp"
#include "search/query/index.hpp"

namespace nnk::bindings {

struct HeldSegment {
  py::object held;
  std::shared_ptr<const Segment> segment;
};

struct HeldIndex : Index {
  py::object held;
  py::object catalog = {};  // Only an index with a catalog can `answer`.
  // This is called as builder(the segment's position, graphs, threads) to start a build that is
  // due.
  py::object builder = {};
};

inline HeldRows queries_for(const Space& space, const py::object& source) {
  HeldRows queries(source);
  require(queries.matches(space.rows), "the queries do not match the rows");
  return queries;
}

}  // namespace nnk::bindings

// An index, with the Python objects that it borrows from.
#pragma once

#include "bindings/arrays.hpp"
#include "search/index.hpp"

namespace nnk::bindings {

// Each holds its own references: one that kept its predecessor alive would keep them all.
struct HeldIndex : Index {
  py::object held_space, held_stamps, held_mask;
};

inline HeldRows queries_for(const Space& space, const py::object& source) {
  HeldRows queries(source);
  require(queries.matches(space.rows), "the queries do not match the rows");
  return queries;
}

}  // namespace nnk::bindings

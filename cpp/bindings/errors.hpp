// How the core's exceptions and Python's signals cross the boundary.
#pragma once

#include "bindings/arrays.hpp"
#include "common/parallel.hpp"
#include "nnk/solver.hpp"
#include "search/distance/row_check.hpp"

namespace nnk::bindings {

// These references are never released, and live as long as the process.
inline PyObject *bad_row_type, *bad_problem_type;
inline unsigned long main_thread;

// Python runs signal handlers on its main thread only.
inline void raise_pending_signal() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const py::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

inline void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const BadRow& bad) {
    py::set_error(bad_row_type, py::int_(bad.row));
  } catch (const BadProblem& bad) {
    py::set_error(bad_problem_type, py::int_(bad.problem));
  } catch (const TooLarge& error) {
    py::set_error(PyExc_MemoryError, error.what());
  }
}

// `core` is the module that owns the exception types.
inline void connect_errors(const py::module_& core) {
  bad_row_type = py::object(core.attr("BadRow")).release().ptr();
  bad_problem_type = py::object(core.attr("BadProblem")).release().ptr();
  py::register_local_exception_translator(translate);
  const py::object thread = py::module_::import("threading").attr("main_thread")();
  main_thread = thread.attr("ident").cast<unsigned long>();
  set_interrupt_hook(raise_pending_signal);
}

}  // namespace nnk::bindings

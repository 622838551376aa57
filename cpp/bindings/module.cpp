#include "bindings/arrays.hpp"
#include "common/parallel.hpp"
#include "nnk/solver.hpp"
#include "search/survey.hpp"
#include "simd/dispatch.hpp"

namespace nnk::bindings {
namespace {

// These live as long as the process.
PyObject *bad_row_type, *bad_problem_type;
unsigned long main_thread;

// Python runs signal handlers on its main thread only.
void raise_pending_signal() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const py::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

void translate(std::exception_ptr thrown) {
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

std::vector<std::string> simd_levels() {
  std::vector<std::string> names;
  for (const Kernels* kernels : supported_kernels()) names.emplace_back(kernels->name);
  return names;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  bad_row_type = PyErr_NewException("nnklearn._core.BadRow", PyExc_ValueError, nullptr);
  bad_problem_type = PyErr_NewException("nnklearn._core.BadProblem", PyExc_ValueError, nullptr);
  module.attr("BadRow") = py::handle(bad_row_type);
  module.attr("BadProblem") = py::handle(bad_problem_type);
  py::register_local_exception_translator(translate);
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  set_interrupt_hook(raise_pending_signal);

  module.attr("LARGEST_VALUE") = kLargestValue;
  module.attr("HAS_OPENMP") = has_openmp();
  module.attr("COMPILER") = NNK_COMPILER;
  module.attr("EIGEN_VERSION") = NNK_EIGEN_VERSION;
  module.def("simd_levels", simd_levels);
  module.def("simd_level", [](const std::string& name) { return kernels_named(name).name; });
  module.def("max_threads", max_threads);
  module.def("require_memory", require_memory);
  bind_search(module);
  bind_nnk(module);
  bind_images(module);
}

}  // namespace nnk::bindings

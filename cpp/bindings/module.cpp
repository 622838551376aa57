#include <fcntl.h>

#include <bit>

#include "bindings/catalog.hpp"
#include "bindings/errors.hpp"
#include "bindings/gil.hpp"
#include "common/checksum.hpp"
#include "common/shared_file.hpp"
#include "simd/dispatch.hpp"

// threadpoolctl tells this library from others named _core by a symbol of its own.
extern "C" PYBIND11_EXPORT void nnklearn_core() {}

namespace nnk::bindings {
namespace {

std::vector<std::string> simd_levels() {
  std::vector<std::string> names;
  for (const Kernels* kernels : supported_kernels()) names.emplace_back(kernels->name);
  return names;
}

// Returns the two checksums of each block, and whether every float is finite and within
// kLargestValue.
py::tuple sum_blocks(const py::array& values, size_t threads) {
  require(values.flags() & py::array::c_style, "the values must be contiguous");
  const auto size = static_cast<size_t>(values.itemsize());
  const FloatLimit limit = values.dtype().kind() != 'f' ? FloatLimit{}
                           : size == 2                  ? FloatLimit{2, 0x7bff}
                           : size == 4 ? FloatLimit{4, 0x7f7fffff}
                                       : FloatLimit{8, std::bit_cast<uint64_t>(kLargestValue)};
  const std::span bytes(static_cast<const std::byte*>(values.data()),
                        static_cast<size_t>(values.nbytes()));
  auto sums = allocate<uint64_t>({ceil_div(bytes.size(), kChecksumBlockBytes), 2});
  uint64_t* out = sums.mutable_data();
  bool within;
  {
    const WithoutGil released;
    within = block_sums(bytes, limit, out, threads);
  }
  return py::make_tuple(sums, within);
}

// Returns an uninitialised array of bytes. Unlike NumPy's own memory, it obeys bypass_heap.
py::array empty_bytes(size_t count) {
  require_memory(static_cast<double>(count));
  auto memory = std::make_unique<Allocation>(allocate_bytes(count));
  const py::capsule owner(memory.get(), [](void* own) { delete static_cast<Allocation*>(own); });
  const auto* bytes = static_cast<const uint8_t*>(memory.release()->get());
  return py::array_t<uint8_t>(static_cast<py::ssize_t>(count), bytes, owner);
}

#ifdef _WIN32
// This is an `opener` for Python's open. One written in Python could be interrupted while it held
// the handle, and the file would then stay open for good.
int shared_opener(const py::object& path, int flags) {
  const auto name = path.cast<std::wstring>();
  int descriptor;
  {
    const WithoutGil released;
    descriptor = open_shared(name, flags & _O_CREAT);
  }
  if (descriptor >= 0) return descriptor;
  PyErr_SetExcFromWindowsErrWithFilenameObject(PyExc_OSError, -descriptor, path.ptr());
  throw py::error_already_set();
}
#endif

}  // namespace

PYBIND11_MODULE(_core, module) {
  for (const std::string name : {"BadRow", "BadProblem"}) {
    module.attr(name.c_str()) = py::reinterpret_steal<py::object>(
        PyErr_NewException(("nnklearn._core." + name).c_str(), PyExc_ValueError, nullptr));
  }
  connect_errors(module);

  module.attr("LARGEST_VALUE") = kLargestValue;
  module.attr("HAS_OPENMP") = has_openmp();
  module.attr("COMPILER") = NNK_COMPILER;
  module.attr("EIGEN_VERSION") = NNK_EIGEN_VERSION;
  module.def("simd_levels", simd_levels);
  module.def("simd_level", [](const std::string& name) { return kernels_named(name).name; });
  module.def("max_threads", max_threads);
  module.def("set_max_threads", set_max_threads);
  module.def("run_on_cores", run_on_cores);
  module.def("may_be_forked", may_be_forked);
  module.def("control_group_limit", control_group_limit);
  module.def("memory_limit", memory_limit);
  module.def("require_memory", require_memory);
  module.def("empty_bytes", empty_bytes);
#ifdef _WIN32
  module.def("shared_opener", shared_opener);
#endif
  module.def("bypass_heap", bypass_heap);
  module.def("trim_heap", trim_heap, py::call_guard<WithoutGil>());
  module.def("block_sums", sum_blocks);
  bind_catalog(module);
  bind_search(module);
  bind_nnk(module);
  bind_images(module);
  bind_learn(module);
  bind_store(module);
}

}  // namespace nnk::bindings

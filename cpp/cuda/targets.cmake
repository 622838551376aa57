# The GPU module, its stand-in on the host, and the stand-in's native tests.

if(NNKLEARN_CUDA OR NNKLEARN_CUDA_ON_HOST)
  add_library(gpu_bindings OBJECT cpp/cuda/module.cpp)
  target_link_libraries(gpu_bindings PUBLIC nnk pybind11::module)
endif()

function(add_gpu_module name source)
  pybind11_add_module(${name} NO_EXTRAS ${source})
  target_link_libraries(${name} PRIVATE gpu_bindings)
  install(TARGETS ${name} LIBRARY DESTINATION nnklearn)
endfunction()

# It takes only nvcc and the headers that come with it. CUDA's runtime is linked in, so at run time
# it takes only the driver.
if(NNKLEARN_CUDA)
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)  # Newer GPUs compile the embedded PTX.
  endif()
  if(NOT DEFINED ENV{CUDACXX})
    # NVIDIA's installers leave nvcc off the path.
    find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
                 /opt/cuda PATH_SUFFIXES bin)
    if(NOT CMAKE_CUDA_COMPILER)
      message(FATAL_ERROR "The CUDA back end needs nvcc 12 or later: on the path, or in CUDACXX.")
    endif()
  endif()
  enable_language(CUDA)
  add_gpu_module(_cuda cpp/cuda/index.cu)
  # Exact distances must not be fused. A host function reached from a kernel is only a warning by
  # default, and then does nothing. A spill is a warning, and with NNKLEARN_WERROR an error.
  set(cuda_flags --fmad=false --expt-relaxed-constexpr --diag-error=20011,20014
                 -Xptxas=-v,--warn-on-spills,--warn-on-local-memory-usage)
  if(NNKLEARN_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings -Xptxas=--warning-as-error)
  endif()
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
endif()

if(NNKLEARN_CUDA_ON_HOST)
  file(CONFIGURE OUTPUT cuda_on_host.cpp CONTENT "#include \"cuda/index.cu\"\n")
  add_gpu_module(_cuda_on_host ${CMAKE_CURRENT_BINARY_DIR}/cuda_on_host.cpp)
endif()

# These need little of the core, so a sanitizer's build of them does not compile the rest.
if(NNKLEARN_NATIVE_TOOLS)
  file(GLOB common_sources CONFIGURE_DEPENDS cpp/common/*.cpp)
  add_executable(native_cuda_tests EXCLUDE_FROM_ALL tests/cpp/cuda/main.cpp ${common_sources})
  target_include_directories(native_cuda_tests PRIVATE cpp)
  target_compile_options(native_cuda_tests PRIVATE ${flags})
  target_link_libraries(native_cuda_tests PRIVATE Threads::Threads)
endif()

cmake_minimum_required(VERSION 3.26)
project(nnklearn LANGUAGES CXX)

option(NNKLEARN_OPENMP "Use OpenMP where the compiler has it; otherwise plain threads" ON)
option(NNKLEARN_CUDA "Build the CUDA back end" OFF)
option(NNKLEARN_CUDA_ON_HOST "Build the CUDA back end's kernels for the host, to test them" OFF)
option(NNKLEARN_WERROR "Treat warnings as errors" OFF)
option(NNKLEARN_PYTHON "Build the extension module" ON)
option(NNKLEARN_NATIVE_TOOLS "Build the C++ tests and the kernel benchmark" OFF)
set(NNKLEARN_EIGEN_DIR "" CACHE PATH "A folder that holds Eigen/, instead of cmeel-eigen")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "nnklearn needs GCC or Clang: its kernels use their vector types.")
endif()

add_library(nnk_eigen INTERFACE)
if(NNKLEARN_EIGEN_DIR)
  target_include_directories(nnk_eigen SYSTEM INTERFACE ${NNKLEARN_EIGEN_DIR})
  set(Eigen3_VERSION "from a folder")
else()
  # Without the suffix, CMake passes over the build requirement and takes a system copy.
  find_package(Eigen3 REQUIRED NO_MODULE PATH_SUFFIXES cmeel.prefix/share/eigen3/cmake)
  target_link_libraries(nnk_eigen INTERFACE Eigen3::Eigen)
endif()
target_compile_definitions(nnk_eigen INTERFACE EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/common/*.cpp cpp/search/*.cpp cpp/nnk/*.cpp
     cpp/images/*.cpp cpp/learn/*.cpp cpp/store/*.cpp)
add_library(nnk STATIC ${core_sources} cpp/simd/dispatch.cpp cpp/simd/portable.cpp)
target_include_directories(nnk PUBLIC cpp)
# Exact distances must not be contracted into fused multiply-adds.
# A metric or kernel that its table lacks, wholly or in part, must not compile.
set(flags -ffp-contract=off -fno-math-errno -Wall -Wextra -Werror=switch
          -Werror=missing-field-initializers $<$<BOOL:${NNKLEARN_WERROR}>:-Werror>)
target_compile_options(nnk PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
find_package(Threads REQUIRED)
target_link_libraries(nnk PUBLIC nnk_eigen Threads::Threads)
# Most files take longer to parse these than to compile their own code.
set(common_headers <algorithm> <atomic> <cmath> <functional> <memory> <numeric> <optional> <span>
                   <stdexcept> <string> <vector>)
target_precompile_headers(nnk PRIVATE ${common_headers})

# Only these files get wider flags, and they use neither Eigen nor the standard library.
function(add_kernels name)
  target_sources(nnk PRIVATE cpp/simd/${name}.cpp)
  set_source_files_properties(cpp/simd/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}"
                              SKIP_PRECOMPILE_HEADERS ON)
endfunction()
if(CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})
else()
  set(processor ${CMAKE_SYSTEM_PROCESSOR})
endif()
if(processor MATCHES "^(x86_64|AMD64|amd64)$")
  add_kernels(avx2 -mavx2 -mfma -mpopcnt)
  add_kernels(avxvnni -mavx2 -mfma -mpopcnt)
  add_kernels(avxvnni_evex -mavx2 -mfma -mpopcnt)
  foreach(level avx512 amx)
    add_kernels(${level} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mpopcnt)
  endforeach()
  target_compile_definitions(nnk PRIVATE NNK_X86)
elseif(processor MATCHES "^(aarch64|arm64|ARM64)$")
  add_kernels(neon -march=armv8.2-a+dotprod)
  add_kernels(i8mm -march=armv8.2-a+dotprod+i8mm)
  target_compile_definitions(nnk PRIVATE NNK_NEON)
endif()

if(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # __builtin_cpu_supports lives in compiler-rt, which is not linked by default there.
  target_link_options(nnk PUBLIC --rtlib=compiler-rt)
endif()

if(NNKLEARN_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()
if(NNKLEARN_OPENMP AND OpenMP_CXX_FOUND)
  target_link_libraries(nnk PRIVATE OpenMP::OpenMP_CXX)
endif()

if(NNKLEARN_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_core PRIVATE nnk)
  set_target_properties(_core PROPERTIES UNITY_BUILD ON)  # pybind11 is slow to parse.
  target_compile_definitions(_core PRIVATE NNK_EIGEN_VERSION="${Eigen3_VERSION}"
                             NNK_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
  install(TARGETS _core LIBRARY DESTINATION nnklearn)
endif()

include(cpp/cuda/targets.cmake)

if(NNKLEARN_NATIVE_TOOLS)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(native_tests ${test_sources})
  target_link_libraries(native_tests PRIVATE nnk)
  if(processor MATCHES "^(x86_64|AMD64|amd64)$")
    add_executable(kernel_bench bench/kernels.cpp)
    target_link_libraries(kernel_bench PRIVATE nnk)
  endif()
endif()

// What the GPU back end needs from its machine: memory, kernel launches and one integer product.
//
// A kernel is a function object. `for_each` calls it with an item's number on one thread per item;
// `for_each_team` calls it with an item's number on every lane of a team, which is a thread block.
// The host platform runs the very same kernels, so that tests need no GPU.
#pragma once

#ifdef __CUDACC__
#include "cuda/platform_cuda.cuh"
#else
#include "cuda/platform_host.hpp"
#endif

namespace nnk::gpu {

template <class T>
class DeviceArray {
 public:
  DeviceArray() = default;
  explicit DeviceArray(size_t size)
      : data_(size ? static_cast<T*>(allocate(size * sizeof(T))) : nullptr) {}

  // A copy of the host's values, or nothing if there are none.
  DeviceArray(const T* host, size_t size) : DeviceArray(host ? size : 0) {
    if (data()) copy(data(), host, size * sizeof(T));
  }

  T* data() const { return data_.get(); }
  void download(T* host, size_t size) const { copy(host, data(), size * sizeof(T)); }

 private:
  struct Release {
    void operator()(T* memory) const { release(memory); }
  };
  std::unique_ptr<T, Release> data_;
};

}  // namespace nnk::gpu

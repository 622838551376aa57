// Uninitialised, aligned storage for the kernels.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace nnk {

constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
constexpr size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) { reserve(size); }

  static Buffer borrowing(std::span<T> values) {
    Buffer buffer;
    buffer.data_ = Storage(values.data(), Release{kBorrowed});
    buffer.capacity_ = values.size();
    return buffer;
  }

  // Makes room for `size` elements. Growing loses the contents.
  T* reserve(size_t size) {
    if (size <= capacity_) return data();
    // Huge pages spare large code arrays most of their page faults and TLB misses.
    constexpr size_t kHugePage = size_t{1} << 21;
    const size_t bytes = size * sizeof(T);
    const std::align_val_t alignment{bytes >= 2 * kHugePage ? kHugePage : 64};
    data_ = Storage(static_cast<T*>(::operator new(bytes, alignment)), Release{alignment});
    capacity_ = size;
#ifdef __linux__
    if (bytes >= 2 * kHugePage) madvise(data(), bytes, MADV_HUGEPAGE);
#endif
    return data();
  }

  T* data() const { return data_.get(); }
  size_t size() const { return capacity_; }
  T& operator[](size_t i) const { return data_.get()[i]; }

 private:
  static constexpr std::align_val_t kBorrowed{0};
  struct Release {
    std::align_val_t alignment;
    void operator()(T* memory) const {
      if (alignment != kBorrowed) ::operator delete(memory, alignment);
    }
  };
  using Storage = std::unique_ptr<T, Release>;

  Storage data_;
  size_t capacity_ = 0;
};

}  // namespace nnk

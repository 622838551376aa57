// Holds something costly that several threads may need, and that the first of them builds.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include "common/parallel.hpp"

namespace nnk {

// There is no lock. The thread that builds records only its process, so a forked child, in which
// that thread is gone, builds the value for itself.
template <class T>
class BuiltOnce {
 public:
  ~BuiltOnce() { delete get(); }

  // Returns the value, or null until it is built.
  const T* get() const { return value_.load(std::memory_order_acquire); }

  // Builds the value if nobody has, by calling `make`, which returns a unique_ptr. While another
  // thread is building, this waits if `waits` is set, and otherwise returns null.
  template <class Make>
  const T* build(bool waits, Make make) const {
    while (!get()) {
      long builder = builder_;
      if (builder != process_generation() &&
          builder_.compare_exchange_strong(builder, process_generation())) {
        try {
          if (!get()) value_.store(make().release(), std::memory_order_release);
        } catch (...) {
          builder_ = 0;
          throw;
        }
      } else if (waits) {
        checkpoint();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      } else {
        break;
      }
    }
    return get();
  }

  // Each call states what doing without the value would cost it, as a `share` of the cost of
  // building. The value is built once the shares add up to 1, and until then this returns null.
  // Building after spending that much without it never costs more than twice what the better choice
  // would have.
  template <class Make>
  const T* build_when_due(double share, Make make) const {
    if (const T* value = get()) return value;
    constexpr double kWhole = 1 << 20;
    return (spent_ += static_cast<size_t>(std::min(share, 1.) * kWhole)) < kWhole
               ? nullptr
               : build(share >= 1, make);
  }

 private:
  mutable std::atomic<const T*> value_ = nullptr;
  mutable std::atomic<long> builder_ = 0;
  mutable std::atomic<size_t> spent_ = 0;
};

}  // namespace nnk

// Something costly that several threads may need, and that the first of them builds.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include "common/parallel.hpp"

namespace nnk {

// There is no lock. The builder is known by its process, so a forked child, in which that thread is
// gone, builds for itself.
template <class T>
class BuiltOnce {
 public:
  ~BuiltOnce() { delete get(); }

  // Null until it is built.
  const T* get() const { return value_.load(std::memory_order_acquire); }

  // `make` returns a unique_ptr. While another thread builds, this waits or else returns null.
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

  // Builds once the calls' `share`s of the building's cost add up to 1. Paying as much for waiting
  // as for building is never over twice as dear as the better choice.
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

// Holds something costly that several threads may need, and that the first of them builds.
#pragma once

#include <atomic>
#include <chrono>
#include <cmath>
#include <memory>
#include <thread>

#include "common/parallel.hpp"

namespace nnk {

// Adds up what calls lose by doing without something, as shares of the cost of building it.
// Building once those add up to 1 never costs more than twice what the better choice would have.
class Demand {
 public:
  // Returns whether the build is now due.
  bool add(double share) const {
    return is_due() ||
           (spent_ += static_cast<size_t>(std::ceil(std::min(share, 1.) * kWhole))) >= kWhole;
  }

  // Once the build is due, this returns true for one caller in each process.
  bool claim() const {
    return is_due() && claimant_ != process_generation() &&
           claimant_.exchange(process_generation()) != process_generation();
  }

 private:
  static constexpr size_t kWhole = size_t{1} << 30;
  bool is_due() const { return spent_ >= kWhole; }

  mutable std::atomic<size_t> spent_ = 0;
  mutable std::atomic<long> claimant_ = 0;
};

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

  // Builds the value once the shares add up to 1 (see Demand), and until then returns null.
  template <class Make>
  const T* build_when_due(double share, Make make) const {
    if (const T* value = get()) return value;
    return demand_.add(share) ? build(share >= 1, make) : nullptr;
  }

 private:
  mutable std::atomic<const T*> value_ = nullptr;
  mutable std::atomic<long> builder_ = 0;
  Demand demand_;
};

}  // namespace nnk

// A stand-in for a small GPU, for tests only. It is as unforgiving as CUDA allows a GPU to be:
//
// - A block's threads are real threads at real barriers, and two blocks run at once, so
//   ThreadSanitizer sees a missing barrier or atomic. Threads at different barriers abort.
// - Fresh memory, shared memory included, is poisoned, and each array is an allocation of its own.
// - A stream does nothing until it is synchronised, nor does a copy to shared memory until it is
//   awaited.
#pragma once

#include <algorithm>
#include <barrier>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/memory.hpp"

#define NNK_KERNEL inline
#define NNK_UNROLL

namespace nnk::gpu {
namespace host {

// Blocks get at most this many threads. Barriers of hundreds are too slow for every test.
inline unsigned most_threads() {
  const char* setting = std::getenv("NNKLEARN_STAND_IN_THREADS");
  return setting ? static_cast<unsigned>(std::max(1, std::atoi(setting))) : 1;
}

inline void expect(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "The GPU's stand-in found %s.\n", fault);
  std::abort();
}

// NaN as a float or a double, and far out of range as an index.
inline void* poison(void* memory, size_t bytes) {
  constexpr uint32_t kPattern = 0x7ff7a5a5;
  char* start = static_cast<char*>(memory);
  std::memcpy(start, &kPattern, std::min(bytes, sizeof kPattern));
  for (size_t done = sizeof kPattern; done < bytes; done *= 2) {
    std::memcpy(start + done, start, std::min(done, bytes - done));
  }
  return memory;
}

// A barrier at which the last thread to arrive may work on a value of each.
class Rendezvous {
 public:
  using Values = std::vector<void*>;

  explicit Rendezvous(unsigned threads)
      : values_(threads), lines_(threads), barrier_(threads, Complete{this}) {}

  template <class Work>
  void meet(unsigned thread, int line, void* value, Work work) {
    values_[thread] = value;
    lines_[thread] = line;
    if (thread == 0) work_ = work;
    if (values_.size() == 1) return work(values_);
    barrier_.arrive_and_wait();
  }

 private:
  struct Complete {
    Rendezvous* self;
    void operator()() noexcept {
      expect(std::ranges::all_of(self->lines_, [&](int line) { return line == self->lines_[0]; }),
             "threads at different barriers");
      self->work_(self->values_);
    }
  };

  Values values_;
  std::vector<int> lines_;
  std::function<void(const Values&)> work_;
  std::barrier<Complete> barrier_;
};

// What a block's threads have in common.
struct Multiprocessor {
  Multiprocessor(unsigned threads, size_t bytes)
      : threads(threads), bytes(bytes), shared(::operator new(bytes)), block(threads) {
    for (unsigned warp = 0; warp < threads / kWarpSize; ++warp) warps.emplace_back(kWarpSize);
  }
  ~Multiprocessor() { ::operator delete(shared); }

  unsigned threads;
  size_t bytes;
  void* shared;
  Rendezvous block;
  std::deque<Rendezvous> warps;
};

constexpr size_t kCodes = Fragments::kChunks * sizeof(Chunk);

// The sanitizers have nothing to find in this loop, and would make it most of the tests' time.
__attribute__((no_sanitize("address", "thread", "undefined"))) inline int32_t dot_product(
    const int8_t* left, const int8_t* right) {
  int32_t sum = 0;
  for (size_t j = 0; j < kCodes; ++j) sum += left[j] * right[j];
  return sum;
}

inline void multiply_fragments(const Rendezvous::Values& lanes) {
  int8_t left[8 * Fragments::kLeft][kCodes], right[8 * Fragments::kRight][kCodes];
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    const auto& f = *static_cast<const Fragments*>(lanes[lane]);
    const size_t g = lane / 4, column = lane % 4 * sizeof(Chunk);
    for (size_t a = 0; a < f.kLeft; ++a) std::memcpy(&left[8 * a + g][column], f.left + a, 16);
    for (size_t b = 0; b < f.kRight; ++b) std::memcpy(&right[8 * b + g][column], f.right + b, 16);
  }
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    auto& f = *static_cast<Fragments*>(lanes[lane]);
    for (size_t a = 0; a < f.kLeft; ++a) {
      for (size_t n = 0; n < 2 * f.kRight; ++n) {
        f.dots[a][n / 2][n % 2] +=
            dot_product(left[8 * a + lane / 4], right[n / 2 * 8 + lane % 4 * 2 + n % 2]);
      }
    }
  }
}

}  // namespace host

inline uint32_t atomic_add(uint32_t* at, uint32_t value) {
  return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}
inline void atomic_add(unsigned long long* at, unsigned long long value) {
  __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}
inline void atomic_min(unsigned long long* at, unsigned long long value) {
  unsigned long long seen = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (value < seen &&
         !__atomic_compare_exchange_n(at, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}
inline unsigned count_bits(uint32_t bits) { return static_cast<unsigned>(std::popcount(bits)); }
inline float float_of(int32_t bits) { return std::bit_cast<float>(bits); }

template <unsigned kThreads>
class Block {
  using Values = host::Rendezvous::Values;

 public:
  Block(host::Multiprocessor& place, size_t index, unsigned thread)
      : place_(place), index_(index), thread_(thread) {}

  size_t index() const { return index_; }
  unsigned thread() const { return thread_; }
  unsigned size() const { return place_.threads; }
  void sync(int line = __builtin_LINE()) {
    place_.block.meet(thread_, line, nullptr, [](const Values&) {});
  }

  template <class T>
  T* shared() const {
    return static_cast<T*>(place_.shared);
  }

  template <class T, class Combine>
  T reduce(T value, Combine combine, int line = __builtin_LINE()) {
    place_.block.meet(thread_, line, &value, [&combine](const Values& all) {
      T result = *static_cast<T*>(all[0]);
      for (size_t i = 1; i < all.size(); ++i) result = combine(result, *static_cast<T*>(all[i]));
      for (void* slot : all) *static_cast<T*>(slot) = result;
    });
    return value;
  }

  uint32_t exclusive_sum(uint32_t value, uint32_t& total, int line = __builtin_LINE()) {
    uint32_t mine[2] = {value, 0};
    place_.block.meet(thread_, line, mine, [](const Values& all) {
      uint32_t sum = 0;
      for (void* slot : all) sum += std::exchange(*static_cast<uint32_t*>(slot), sum);
      for (void* slot : all) static_cast<uint32_t*>(slot)[1] = sum;
    });
    total = mine[1];
    return mine[0];
  }

  template <class T>
  T sort(T value, int line = __builtin_LINE()) {
    place_.block.meet(thread_, line, &value, [](const Values& all) {
      std::vector<T> sorted;
      for (void* slot : all) sorted.push_back(*static_cast<T*>(slot));
      std::sort(sorted.begin(), sorted.end());
      for (size_t i = 0; i < all.size(); ++i) *static_cast<T*>(all[i]) = sorted[i];
    });
    return value;
  }

  void copy_async(Chunk* to, const Chunk* from) {
    host::poison(to, sizeof(Chunk));
    copies_.push_back({to, from, groups_});
  }
  void commit_copies() { ++groups_; }
  template <unsigned kPending>
  void await_copies() {
    std::erase_if(copies_, [&](const Copy& copy) {
      const bool due = copy.group + kPending < groups_;
      if (due) *copy.to = *copy.from;
      return due;
    });
  }

  void multiply(Fragments& fragments, int line = __builtin_LINE()) {
    place_.warps[thread_ / kWarpSize].meet(thread_ % kWarpSize, line, &fragments,
                                           host::multiply_fragments);
  }

 private:
  struct Copy {
    Chunk* to;
    const Chunk* from;
    size_t group;
  };

  host::Multiprocessor& place_;
  size_t index_;
  unsigned thread_;
  std::vector<Copy> copies_;
  size_t groups_ = 0;
};

inline int current_device() { return 0; }
inline std::string device_name() { return "the host"; }
inline size_t free_bytes() { return size_t{1} << 32; }
inline size_t shared_bytes_a_block() { return size_t{64} << 10; }  // Compute capability 7.5's.
inline bool is_on_current_device(const void* memory) { return memory; }
inline void synchronize_device() {}
inline void synchronize_stream(uintptr_t) {}

inline void* allocate_lasting(size_t bytes) {
  if (bytes > free_bytes()) throw TooLarge("The GPU has too little free memory.");
  return host::poison(::operator new(bytes), bytes);
}
inline void release_lasting(void* memory) { ::operator delete(memory); }

// Small, so that small tests take several copies and batches, and overflow their lists.
constexpr size_t kLeastListEntries = 128;
constexpr size_t kPinnedBytes = size_t{64} << 10, kMostScratchBytes = size_t{256} << 10;

class Stream {
 public:
  Stream() : pinned_(kPinnedBytes) {}

  uintptr_t handle() const { return reinterpret_cast<uintptr_t>(this); }
  char* pinned() { return pinned_.data(); }

  void* allocate(size_t bytes) { return allocate_lasting(bytes); }
  void release(void* memory) noexcept {
    queue_.push_back([memory] { release_lasting(memory); });
  }

  void copy(void* to, const void* from, size_t bytes) {
    host::expect(is_pinned(to, bytes) != is_pinned(from, bytes), "a copy of pageable memory");
    queue_.push_back([=] { std::memcpy(to, from, bytes); });
  }

  template <class Kernel>
  void launch(size_t blocks, const Kernel& kernel) {
    host::expect(blocks > 0 && blocks <= INT32_MAX, "a grid that CUDA refuses");
    host::expect(kernel.shared_bytes() <= shared_bytes_a_block(), "too much shared memory");
    queue_.push_back([=] { run(blocks, kernel); });
  }

  void synchronize() {
    for (const auto& operation : std::exchange(queue_, {})) operation();
  }

 private:
  bool is_pinned(const void* memory, size_t bytes) {
    const auto offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(pinned());
    return offset < kPinnedBytes && offset + bytes <= kPinnedBytes;
  }

  template <class Kernel>
  static void run(size_t blocks, const Kernel& kernel) {
    const unsigned size = requires {
      Kernel::kWholeWarps;
    } ? Kernel::kThreads : std::min(Kernel::kThreads, host::most_threads());
    const size_t at_once = host::most_threads() > 1 ? std::min<size_t>(blocks, 2) : 1;
    std::deque<host::Multiprocessor> places;
    std::vector<std::thread> threads;
    for (size_t first = 0; first < at_once; ++first) {
      host::Multiprocessor& place = places.emplace_back(size, kernel.shared_bytes());
      const auto work = [&, first](unsigned thread) {
        for (size_t index = first; index < blocks; index += at_once) {
          place.block.meet(thread, 0, nullptr,
                           [&](const auto&) { host::poison(place.shared, place.bytes); });
          Block<Kernel::kThreads> block(place, index, thread);
          kernel(block);
        }
        place.block.meet(thread, 0, nullptr, [](const auto&) {});
      };
      if (size == 1) return work(0);
      for (unsigned thread = 0; thread < size; ++thread) threads.emplace_back(work, thread);
    }
    for (std::thread& thread : threads) thread.join();
  }

  std::vector<char> pinned_;
  std::vector<std::function<void()>> queue_;
};

}  // namespace nnk::gpu

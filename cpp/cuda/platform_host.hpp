// A stand-in for a small GPU, for tests only. Teams are real threads that meet at real barriers.
#pragma once

#include <atomic>
#include <barrier>
#include <cstring>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "common/memory.hpp"

#define NNK_KERNEL

namespace nnk::gpu {

inline std::string device_name() { return "the host"; }

inline size_t free_bytes() { return size_t{1} << 24; }

// Fresh device memory holds anything.
inline void* allocate(size_t bytes) {
  if (bytes > free_bytes()) throw TooLarge("The GPU has too little free memory.");
  return std::memset(::operator new(bytes), 0xa5, bytes);
}

inline void release(void* memory) { ::operator delete(memory); }
inline void copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }
inline void await(const void*) {}

struct Team {
  static constexpr size_t kLanes = 3;

  size_t lane() const { return number; }
  size_t lanes() const { return kLanes; }
  void sync() const { barrier->arrive_and_wait(); }
  uint32_t increment(uint32_t* counter) const {
    return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
  }

  size_t number;
  std::barrier<>* barrier;
};

template <class Kernel>
void for_each(size_t count, const Kernel& kernel) {
  for (size_t item = count; item-- > 0;) kernel(item);
}

template <class Kernel>
void for_each_team(size_t count, const Kernel& kernel) {
  std::barrier<> barrier(Team::kLanes);
  std::vector<std::thread> lanes;
  for (size_t lane = 0; lane < Team::kLanes; ++lane) {
    lanes.emplace_back([&, lane] {
      for (size_t item = 0; item < count; ++item) kernel(item, Team{lane, &barrier});
    });
  }
  for (std::thread& lane : lanes) lane.join();
}

struct CodeMultiplier {
  void operator()(const int8_t* rows, size_t n_rows, const int8_t* queries, size_t n_queries,
                  size_t width, int32_t* dots) const {
    for (size_t i = 0; i < n_queries * n_rows; ++i) {
      int32_t dot = 0;
      for (size_t j = 0; j < width; ++j)
        dot += rows[i % n_rows * width + j] * queries[i / n_rows * width + j];
      dots[i] = dot;
    }
  }
};

}  // namespace nnk::gpu

// These functions allocate the process's memory, refuse what cannot fit, and give back what has
// been freed.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

namespace nnk {

struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Returns the lowest memory limit, in bytes, among a process's control groups (version 1 or 2) and
// their ancestors, or infinity if they have none. `process` is its folder under /proc.
double control_group_limit(const std::string& process);

// Returns the most bytes that this process could hold, which is the least of the machine's memory,
// its control groups' limit and its limit on address space.
double memory_limit();

// Throws TooLarge if `bytes` is beyond memory_limit().
void require_memory(double bytes);

struct Release {
  enum class From { elsewhere, heap, system } from = From::elsewhere;
  size_t bytes = 0;
  void operator()(void* memory) const;
};
using Allocation = std::unique_ptr<void, Release>;

// The bytes are uninitialised, and aligned to a cache line.
Allocation allocate_bytes(size_t bytes);

// From now on, this thread's large allocations come from the system and go straight back to it.
// Reusing the heap is quicker, but glibc keeps up to 64 MB of it for each thread, even if trimmed.
void bypass_heap();

// Returns the heap's free pages to the system, where the C library does not do so by itself.
void trim_heap();

}  // namespace nnk

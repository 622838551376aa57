// The process's memory: refusing a result that cannot fit, and giving back what has been freed.
#pragma once

#include <stdexcept>
#include <string>

namespace nnk {

struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The lowest memory limit, in bytes, of a process's control groups (version 1 or 2) and their
// ancestors, or infinity. `process` is its folder under /proc.
double control_group_limit(const std::string& process);

// The most bytes that this process could hold: the least of the machine's memory, its control
// groups' limit and its limit on address space.
double memory_limit();

// Throws TooLarge past that limit.
void require_memory(double bytes);

// Returns the heap's free pages to the system, where the C library does not do so by itself.
void trim_heap();

}  // namespace nnk

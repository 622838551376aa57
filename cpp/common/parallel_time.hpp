// The time spent in loops that ran on several threads. What a call takes beyond it, more cores
// cannot shorten.
#pragma once

#include <atomic>
#include <cstdint>

namespace nnk {

inline std::atomic<int64_t> nanoseconds_in_parallel{0};

}  // namespace nnk

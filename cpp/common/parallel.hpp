// All the core's threading, and the way to interrupt a long call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "common/buffer.hpp"

namespace nnk {

// Runs body(task, thread) for each task below `tasks`, with thread < threads. The first exception
// stops the other threads and is rethrown to the caller. A nested call runs all its tasks on the
// thread that makes it.
void parallel_for(size_t tasks, size_t threads, const std::function<void(size_t, size_t)>& body);

// Runs body(first, last, thread) over [0, count) in ranges of `grain`.
template <class Body>
void parallel_ranges(size_t count, size_t grain, size_t threads, Body body) {
  parallel_for(ceil_div(count, grain), threads, [&](size_t task, size_t thread) {
    body(task * grain, std::min(count, (task + 1) * grain), thread);
  });
}

// Whether other work has lately kept this thread's helpers off the cores. Short work is then done
// sooner alone, since a helper that is stopped holds up the rest for a whole time slice.
bool cores_are_busy();

// Long loops call this. It throws if the user interrupted or another thread failed.
void checkpoint();

// `hook` is called now and then on a thread that entered the core. It throws to abort the call.
void set_interrupt_hook(void (*hook)());

// Returns how many threads OMP_NUM_THREADS and threadpoolctl allow.
size_t max_threads();
void set_max_threads(size_t count);

// From now on, loops run on plain threads that may use these cores. An OpenMP runtime that is
// loaded after another has bound the main thread to one core would put all its threads there.
void run_on_cores(std::vector<int> cores);

// Whether this process may be a fork, in which no thread that ever used libgomp may use it again.
bool may_be_forked();

// Returns 1 in the process that loaded this library, and in a forked child one more than in its
// parent.
long process_generation();

bool has_openmp();

}  // namespace nnk

// Helpers are plain threads that stay alive between parallel loops. They are used where OpenMP is
// missing or unsafe.
#pragma once

#include <functional>
#include <vector>

namespace nnk {

// Runs worker(0) here and worker(1), …, worker(threads − 1) on this thread's helpers, as far as the
// system lets them start. `worker` must not throw.
void run_on_helpers(size_t threads, const std::function<void(size_t)>& worker);

// Helpers that start from now on may run on these cores, and not only on those that their caller
// may use.
void set_helper_cores(std::vector<int> cores);

}  // namespace nnk

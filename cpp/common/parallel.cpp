#include "common/parallel.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif
#if defined(_OPENMP) && !defined(_WIN32)
#include <pthread.h>
#endif

namespace nnk {
namespace {

using Clock = std::chrono::steady_clock;

struct Stopped {};

struct LoopState {
  std::atomic<size_t> next_task{0};
  std::atomic<size_t> working{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
};

void (*interrupt_hook)() = nullptr;
thread_local LoopState* current_loop = nullptr;
thread_local bool is_helper = false;
thread_local Clock::time_point last_poll;

#ifdef _OPENMP
// libgomp's threads do not survive a fork, and a child that waits for them hangs. Children start
// plain threads instead.
bool forked = false;
#ifndef _WIN32
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] { forked = true; });
#endif
#endif

void run_on_threads(size_t threads, const std::function<void(size_t)>& worker) {
#ifdef _OPENMP
  if (!forked) {
#pragma omp parallel num_threads(static_cast<int>(threads))
    worker(static_cast<size_t>(omp_get_thread_num()));
    return;
  }
#endif
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    for (size_t thread = 1; thread < threads; ++thread) helpers.emplace_back(worker, thread);
  } catch (const std::system_error&) {
    // The threads that did start take all the tasks.
  }
  worker(0);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace

void parallel_for(size_t tasks, size_t threads, const std::function<void(size_t, size_t)>& body) {
  threads = std::min(threads, tasks);
  if (threads <= 1 || current_loop) {
    for (size_t task = 0; task < tasks; ++task) {
      checkpoint();
      body(task, 0);
    }
    return;
  }
  LoopState loop;
  run_on_threads(threads, [&](size_t thread) {
    current_loop = &loop;
    is_helper = thread > 0;
    if (is_helper) ++loop.working;
    try {
      for (size_t task; (task = loop.next_task++) < tasks;) {
        checkpoint();
        body(task, thread);
      }
      // Only the caller's thread can see an interrupt, so it keeps watch while the others finish.
      while (!is_helper && loop.working) {
        checkpoint();
        std::this_thread::yield();
      }
    } catch (...) {
      if (!loop.failed.exchange(true)) loop.error = std::current_exception();
    }
    if (is_helper) --loop.working;
    current_loop = nullptr;
  });
  if (loop.error) std::rethrow_exception(loop.error);
}

void checkpoint() {
  if (current_loop && current_loop->failed) throw Stopped{};
  if (is_helper || !interrupt_hook) return;
  const Clock::time_point now = Clock::now();
  if (now - last_poll < std::chrono::milliseconds(100)) return;
  last_poll = now;
  interrupt_hook();
}

void set_interrupt_hook(void (*hook)()) { interrupt_hook = hook; }

#ifdef _OPENMP
size_t max_threads() { return static_cast<size_t>(omp_get_max_threads()); }
bool has_openmp() { return true; }
#else
size_t max_threads() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const int asked = setting ? std::atoi(setting) : 0;
  return asked > 0 ? static_cast<size_t>(asked) : std::max(1u, std::thread::hardware_concurrency());
}
bool has_openmp() { return false; }
#endif

}  // namespace nnk

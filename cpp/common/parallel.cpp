#include "common/parallel.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <thread>

#include "common/helper_threads.hpp"
#include "common/text_file.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif
#ifndef _WIN32
#include <pthread.h>
#include <time.h>
#endif

namespace nnk {
namespace {

// Looking for a signal takes the GIL. This interval is long enough for that to cost nothing, and
// short enough to feel immediate.
constexpr std::chrono::milliseconds kPollInterval(100);

using Clock = std::chrono::steady_clock;

// A loop that took kWaitForCore longer than its busiest thread ran must have waited for a core. For
// kPatience times as long as that wait, later loops start on their caller's thread alone, which
// keeps such waits to 2% of the time.
constexpr std::chrono::microseconds kWaitForCore(500);
constexpr int kPatience = 50;
constexpr std::chrono::seconds kLongestPatience(1);
// A loop that started alone calls its helpers after all once it has outlasted a few time slices.
constexpr std::chrono::milliseconds kAlone(20);

// Returns how long this thread has run on a core. Windows counts that only in steps of 16 ms, so
// there the time of day stands in, and only a wait before a thread's first task is noticed.
Clock::duration time_on_core() {
#ifdef _WIN32
  return Clock::now().time_since_epoch();
#else
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
#endif
}

struct Stopped {};

struct LoopState {
  std::atomic<size_t> next_task{0};
  std::atomic<size_t> working{0};
  std::atomic<Clock::duration> longest_run{};
  std::atomic<bool> failed{false};
  std::exception_ptr error;
};

void (*interrupt_hook)() = nullptr;
thread_local LoopState* current_loop = nullptr;
thread_local bool is_helper = false;
thread_local Clock::time_point last_poll, busy_until;

// Whether the process was forked before this library was loaded, and has run no new program since.
// Linux keeps that in the ninth field of its status, as the flag that ps(1) shows as 1. Where the
// flags cannot be read, or are all clear as under an emulated kernel, the answer is the safe one.
bool loaded_after_fork() {
#ifdef __linux__
  constexpr unsigned long kForkedWithoutExec = 0x40;
  const std::string status = read_text("/proc/self/stat");
  // The fields are counted from the end of the program's name, which may hold any character.
  const auto fields = split(status.substr(status.rfind(')') + 1), ' ');
  const unsigned long flags = fields.size() > 7 ? std::strtoul(fields[7].c_str(), nullptr, 10) : 0;
  return flags == 0 || (flags & kForkedWithoutExec);
#else
  return false;
#endif
}

std::atomic<bool> forked = loaded_after_fork(), cores_given = false;
std::atomic<long> generation = 1;
#ifndef _WIN32
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] {
  forked = true;
  ++generation;
});
#endif

#ifndef _OPENMP
thread_local size_t thread_limit = 0;  // As in OpenMP, each calling thread has its own limit.
#endif

// libgomp's threads do not survive a fork, whichever library started them, and a child that waits
// for them hangs. Children use plain threads instead.
void run_on_threads(size_t threads, const std::function<void(size_t)>& worker) {
#ifdef _OPENMP
  if (!forked && !cores_given) {
#pragma omp parallel num_threads(static_cast<int>(threads))
    worker(static_cast<size_t>(omp_get_thread_num()));
    return;
  }
#endif
  run_on_helpers(threads, worker);
}

}  // namespace

void parallel_for(size_t tasks, size_t threads, const std::function<void(size_t, size_t)>& body) {
  const bool stays_alone = std::min(threads, tasks) <= 1 || current_loop;
  size_t done = 0;
  if (stays_alone || cores_are_busy()) {
    const Clock::time_point end = stays_alone ? Clock::time_point{} : Clock::now() + kAlone;
    for (; done < tasks && (stays_alone || Clock::now() < end); ++done) {
      checkpoint();
      body(done, 0);
    }
    if (done == tasks) return;
  }
  threads = std::min(threads, tasks - done);
  LoopState loop;
  loop.next_task = done;
  const Clock::time_point start = Clock::now();
  run_on_threads(threads, [&](size_t thread) {
    current_loop = &loop;
    is_helper = thread > 0;
    if (is_helper) ++loop.working;
    try {
      const Clock::duration before = time_on_core();
      for (size_t task; (task = loop.next_task++) < tasks;) {
        checkpoint();
        body(task, thread);
      }
      const Clock::duration ran = time_on_core() - before;
      Clock::duration longest = loop.longest_run;
      while (longest < ran && !loop.longest_run.compare_exchange_weak(longest, ran)) continue;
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
  const Clock::time_point end = Clock::now();
  if (loop.error) std::rethrow_exception(loop.error);
  const Clock::duration ran = loop.longest_run, waited = end - start - ran;
  if (waited > std::max<Clock::duration>(kWaitForCore, ran)) {
    busy_until = end + std::min<Clock::duration>(kPatience * waited, kLongestPatience);
  }
}

bool cores_are_busy() { return Clock::now() < busy_until; }

void checkpoint() {
  if (current_loop && current_loop->failed) throw Stopped{};
  if (is_helper || !interrupt_hook) return;
  const Clock::time_point now = Clock::now();
  if (now - last_poll < kPollInterval) return;
  last_poll = now;
  interrupt_hook();
}

void set_interrupt_hook(void (*hook)()) { interrupt_hook = hook; }

bool may_be_forked() { return forked; }

long process_generation() { return generation; }

void run_on_cores(std::vector<int> cores) {
  set_helper_cores(std::move(cores));
  cores_given = true;
}

#ifdef _OPENMP
size_t max_threads() { return static_cast<size_t>(omp_get_max_threads()); }
void set_max_threads(size_t count) { omp_set_num_threads(static_cast<int>(count)); }
bool has_openmp() { return true; }
#else
size_t max_threads() {
  if (thread_limit) return thread_limit;
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const int asked = setting ? std::atoi(setting) : 0;
  static const size_t cores = std::max(1u, std::thread::hardware_concurrency());
  return asked > 0 ? static_cast<size_t>(asked) : cores;
}
void set_max_threads(size_t count) { thread_limit = count; }
bool has_openmp() { return false; }
#endif

}  // namespace nnk

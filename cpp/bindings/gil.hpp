// Running the core without Python's global lock.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace nnk::bindings {

// Use this, and not pybind11's gil_scoped_release. Before Python 3.14, a daemon thread that asks
// for the lock while the interpreter shuts down is ended by pthread_exit. That unwinds the stack,
// which aborts the process at the first destructor that may not throw, and would free Python
// objects without the lock. So the thread stops here for good, as it does from 3.14 on.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() noexcept(false) { take_back(); }

  // Runs `body` with the lock. Only the thread that released the lock may call this.
  template <class Body>
  void with_gil(Body body) {
    take_back();
    struct ReleaseAgain {
      ~ReleaseAgain() { PyEval_SaveThread(); }
    } guard;
    body();
  }

 private:
  void take_back() {
    struct StopIfUnwound {
      bool unwound = true;
      ~StopIfUnwound() {
        while (unwound) std::this_thread::sleep_for(std::chrono::hours(1));
      }
    } guard;
    PyEval_RestoreThread(state_);
    guard.unwound = false;
  }

  PyThreadState* state_;
};

}  // namespace nnk::bindings

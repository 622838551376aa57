// Refusing a result that cannot fit, before the system kills the process for trying.
#pragma once

#include <limits>
#include <stdexcept>
#include <string>

#ifndef _WIN32
#include <unistd.h>
#endif

namespace nnk {

struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require_memory(double bytes) {
#ifdef _WIN32  // Windows refuses an allocation that it cannot back.
  const double installed = std::numeric_limits<double>::infinity();
#else
  static const double installed =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
#endif
  if (bytes <= installed) return;
  const auto gigabytes = [](double size) {
    return std::to_string(static_cast<long long>(size / 1e9));
  };
  throw TooLarge("The result would take about " + gigabytes(bytes) + " GB, and this machine has " +
                 gigabytes(installed) + " GB of memory. Ask for less at a time.");
}

}  // namespace nnk

#include "store/locks.hpp"

#include <fcntl.h>

#ifdef F_OFD_SETLK
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <mutex>
#include <string_view>
#include <unordered_map>

namespace nnk {
namespace {

// Every descriptor that SQLite uses comes from `open_file`, which overwrites what was known of an
// earlier one with the same number. So nothing needs to be done when one is closed.
struct Descriptors {
  std::mutex mutex;
  std::vector<std::string> file_names;
  std::unordered_map<int, pid_t> openers;  // Only the descriptors of a store's files are here.
};

// SQLite may close a connection after static objects have been destroyed, so this one never is.
Descriptors& descriptors() {
  static auto& all = *new Descriptors;
  return all;
}

// Returns the process that opened a store's file, and 0 for any other file.
pid_t opener_of(int descriptor) {
  Descriptors& all = descriptors();
  const std::lock_guard lock(all.mutex);
  const auto found = all.openers.find(descriptor);
  return found == all.openers.end() ? 0 : found->second;
}

int open_file(const char* path, int flags, int mode) {
  const int descriptor = ::open(path, flags, mode);
  if (descriptor < 0) return descriptor;
  const std::string_view whole(path), name = whole.substr(whole.rfind('/') + 1);
  Descriptors& all = descriptors();
  const std::lock_guard lock(all.mutex);
  if (std::ranges::find(all.file_names, name) == all.file_names.end()) {
    all.openers.erase(descriptor);
  } else {
    all.openers[descriptor] = ::getpid();
  }
  return descriptor;
}

int describe_file(int descriptor, struct stat* status) {
  const int outcome = ::fstat(descriptor, status);
  if (outcome == 0 && opener_of(descriptor)) status->st_dev = ~static_cast<dev_t>(descriptor);
  return outcome;
}

int control_file(int descriptor, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const bool is_lock = command == F_GETLK || command == F_SETLK || command == F_SETLKW;
  const pid_t opener = is_lock ? opener_of(descriptor) : 0;
  if (!opener) return ::fcntl(descriptor, command, argument);

  auto* lock = static_cast<struct flock*>(argument);
  lock->l_pid = 0;
  if (command == F_GETLK) return ::fcntl(descriptor, F_OFD_GETLK, lock);
  if (opener == ::getpid()) {
    return ::fcntl(descriptor, command == F_SETLK ? F_OFD_SETLK : F_OFD_SETLKW, lock);
  }
  // A child only closes what it has inherited. If it were granted a write lock on the way, it would
  // take itself for the last user of the database, and delete the log.
  if (lock->l_type != F_WRLCK) return 0;
  errno = EAGAIN;
  return -1;
}

}  // namespace

std::map<std::string, uintptr_t> calls_for_own_locks(std::vector<std::string> file_names) {
  Descriptors& all = descriptors();
  const std::lock_guard lock(all.mutex);
  all.file_names = std::move(file_names);
  return {{"open", reinterpret_cast<uintptr_t>(&open_file)},
          {"fstat", reinterpret_cast<uintptr_t>(&describe_file)},
          {"fcntl", reinterpret_cast<uintptr_t>(&control_file)}};
}

}  // namespace nnk
#else
std::map<std::string, uintptr_t> nnk::calls_for_own_locks(std::vector<std::string>) { return {}; }
#endif

// The way to and from the device: two streams, each with a pinned buffer. Batches take them in
// turn, so one batch is copied while the other is computed, and no batch waits for another's data.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common/parallel.hpp"
#include "cuda/platform.hpp"

namespace nnk::gpu {

// A stream whose copies pass through its pinned buffer.
class Channel {
 public:
  // Sends `count` pieces of `bytes` each, `stride` apart on the host, to lie end to end on the
  // device. The host's memory is free again on return.
  void upload(void* device, const char* host, size_t bytes, size_t count = 1,
              ptrdiff_t stride = 0) {
    for (size_t done = 0; done < count * bytes;) {
      const auto [staged, size] = stage(count * bytes - done);
      for (size_t filled = 0; filled < size;) {
        const size_t piece = (done + filled) / bytes, offset = (done + filled) % bytes;
        const size_t part = std::min(bytes - offset, size - filled);
        std::memcpy(staged + filled, host + static_cast<ptrdiff_t>(piece) * stride + offset, part);
        filled += part;
      }
      stream.copy(static_cast<char*>(device) + done, staged, size);
      done += size;
    }
  }

  // The values are on the host once `finish` has returned.
  template <class T>
  void download(T* host, const T* device, size_t count) {
    for (size_t done = 0; done < count * sizeof(T);) {
      const auto [staged, size] = stage(count * sizeof(T) - done);
      stream.copy(staged, reinterpret_cast<const char*>(device) + done, size);
      deliveries_.push_back({reinterpret_cast<char*>(host) + done, staged, size});
      done += size;
    }
  }

  void finish() {
    stream.synchronize();
    for (const Delivery& delivery : deliveries_)
      std::memcpy(delivery.to, delivery.from, delivery.bytes);
    deliveries_.clear();
    staged_ = 0;
  }

  // Waits too, but delivers nothing: after an error, the host's arrays may be gone.
  void abandon() noexcept {
    deliveries_.clear();
    try {
      finish();
    } catch (const std::exception&) {  // The first error is already on its way.
    }
  }

  Stream stream;

 private:
  struct Delivery {
    char *to, *from;
    size_t bytes;
  };

  // Room in the pinned buffer for some of the bytes.
  std::pair<char*, size_t> stage(size_t wanted) {
    if (staged_ == kPinnedBytes) finish();
    const size_t first = staged_, size = std::min(wanted, kPinnedBytes - first);
    staged_ = round_up(first + size, 256);
    return {stream.pinned() + first, size};
  }

  size_t staged_ = 0;
  std::vector<Delivery> deliveries_;
};

// Device arrays for one channel's work. They are allocated and released in the stream's order, so
// they outlast whatever was launched while this object lived.
class Scratch {
 public:
  explicit Scratch(Channel& channel) : channel(channel) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    for (void* array : arrays_) channel.stream.release(array);
  }

  template <class T>
  T* take(size_t count) {
    if (!count) return nullptr;
    arrays_.push_back(channel.stream.allocate(count * sizeof(T)));
    return static_cast<T*>(arrays_.back());
  }

  // A copy of the host's values from `first` on, or null if the host has none.
  template <class T>
  T* copy_of(const T* host, size_t count, size_t first = 0) {
    if (!host) return nullptr;
    T* array = take<T>(count);
    channel.upload(array, reinterpret_cast<const char*>(host + first), count * sizeof(T));
    return array;
  }

  Channel& channel;

 private:
  std::vector<void*> arrays_;
};

// A device array that outlives the call.
template <class T>
struct Lasting : std::unique_ptr<T, void (*)(void*)> {
  explicit Lasting(size_t count)
      : std::unique_ptr<T, void (*)(void*)>(
            count ? static_cast<T*>(allocate_lasting(count * sizeof(T))) : nullptr,
            release_lasting) {}
};

// What the process keeps for one GPU.
struct Device {
  static Device& current() {
    static std::mutex guard;
    static auto& devices = *new std::map<int, Device>;
    const std::lock_guard lock(guard);
    return devices[current_device()];
  }

  Channel channels[2];
  std::mutex busy;
};

// What kernels have to tell the host.
struct Status {
  static constexpr unsigned long long kNone = ~0ull;

  // The first row with a value out of range, the first query whose solver failed, and the first
  // whose exact distances contradict the screen.
  unsigned long long bad_row = kNone, bad_problem = kNone, broken_bound = kNone;
  unsigned long long measured = 0;  // Exact distances computed.
};

// One call's hold on the current GPU. Calls take turns, and leave nothing in flight.
class Call {
  struct Hold {
    ~Hold() {
      for (Channel& channel : device.channels) channel.abandon();
    }
    Device& device = Device::current();
    std::lock_guard<std::mutex> lock{device.busy};
  } hold_;

 public:
  Call() : common(hold_.device.channels[0]) {
    const Status clear{};
    status = common.copy_of(&clear, 1);
  }

  // What is launched on the first channel must end before `common` goes, and so must the other's.
  ~Call() { hold_.device.channels[1].abandon(); }

  // Calls body(scratch, first, size) over [0, count), in even batches of at most `most` items that
  // each need `bytes_each` of scratch memory. Their results are on the host on return.
  template <class Body>
  void in_batches(size_t count, size_t most, size_t bytes_each, Body body) {
    // Asking for the free memory takes longer than a small search.
    const bool small = std::min(count, most) * bytes_each <= kPinnedBytes;
    const size_t budget = small ? kPinnedBytes : std::min(kMostScratchBytes, free_bytes() / 4);
    const size_t batches = ceil_div(count, std::clamp<size_t>(budget / bytes_each, 1, most));
    // The second channel may use `common` only after this.
    if (batches > 1) common.channel.finish();
    for (size_t batch = 0; batch < batches; ++batch) {
      Channel& channel = hold_.device.channels[batch % 2];
      if (batch > 1) channel.finish();
      checkpoint();
      Scratch scratch(channel);
      const size_t first = count * batch / batches;
      body(scratch, first, count * (batch + 1) / batches - first);
    }
    if (batches > 1) hold_.device.channels[1].finish();
    common.channel.download(&outcome, status, 1);
    common.channel.finish();
  }

  Scratch common;  // For what all batches share.
  Status* status;  // On the device.
  Status outcome;  // As of the last `in_batches`.
};

}  // namespace nnk::gpu

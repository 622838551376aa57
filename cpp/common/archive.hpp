// An archive holds built structures as bytes, which a later process can map and use in place.
//
// Each array is stored as its length, padded to 64 bytes, and then its values, padded likewise. The
// bytes are a cache for this build of the core on this kind of CPU, and not a format that must
// last.
#pragma once

#include <cstring>
#include <deque>
#include <span>
#include <stdexcept>
#include <vector>

#include "common/buffer.hpp"

namespace nnk {

constexpr size_t kArchiveAlignment = 64;

// A writer refers to the arrays that it is given, so they must outlive it.
class Writer {
 public:
  template <class T>
  void value(const T& value) {
    static_assert(sizeof(T) <= kArchiveAlignment && std::is_trivially_copyable_v<T>);
    std::vector<std::byte>& copy = copies_.emplace_back(kArchiveAlignment);
    std::memcpy(copy.data(), &value, sizeof value);
    pieces.emplace_back(copy);
  }

  template <class T>
  void array(const T* values, size_t count) {
    static constexpr std::byte kZeros[kArchiveAlignment] = {};
    value(count);
    pieces.push_back(std::as_bytes(std::span(values, count)));
    pieces.emplace_back(kZeros, round_up(count * sizeof(T), kArchiveAlignment) - count * sizeof(T));
  }
  template <class Values>
  void array(const Values& values) {
    array(values.data(), values.size());
  }

  std::vector<std::span<const std::byte>> pieces;  // The caller writes these pieces end to end.

 private:
  std::deque<std::vector<std::byte>> copies_;
};

// A reader never reads outside its bytes, but trusts what they say. Guard them with a checksum.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

  static void require(bool condition) {
    if (!condition) throw std::invalid_argument("The cache is not for these rows on this CPU.");
  }

  template <class T>
  T value() {
    T value;
    std::memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

  template <class T>
  std::vector<T> vector() {
    const std::span<T> values = array<T>();
    return {values.begin(), values.end()};
  }

  // The buffer borrows the archive's own bytes, so it may only be read.
  template <class T>
  Buffer<T> buffer() {
    return Buffer<T>::borrowing(array<T>());
  }

  bool is_done() const { return rest_.empty(); }

 private:
  template <class T>
  std::span<T> array() {
    const auto count = value<size_t>();
    require(count <= rest_.size() / sizeof(T));
    return {reinterpret_cast<T*>(const_cast<std::byte*>(take(count * sizeof(T)))), count};
  }

  const std::byte* take(size_t size) {
    require(round_up(size, kArchiveAlignment) <= rest_.size());
    const std::byte* first = rest_.data();
    rest_ = rest_.subspan(round_up(size, kArchiveAlignment));
    return first;
  }

  std::span<const std::byte> rest_;
};

}  // namespace nnk

// The ids that users give their rows.
//
// An id is an integer of 64 bits, or else an object of the calling language, such as a Python
// string or a larger integer. The core never looks inside an object. It hashes and compares objects
// through the functions in an ObjectProtocol, which the bindings supply.
#pragma once

#include "common/rows.hpp"

namespace nnk {

struct Id {
  int64_t value;           // This is 0 if the id is an object.
  void* object = nullptr;  // The object is borrowed. This is null if the id is an integer.
};

// What the core needs to be told about objects. `hash` and `equal` may throw.
struct ObjectProtocol {
  // Returns an integer id if the object is an integer that fits 64 bits, so that an integer is the
  // same id whichever kind of array holds it.
  Id (*to_id)(void* object);
  int64_t (*hash)(void* object);
  bool (*equal)(void* a, void* b);
};

// A borrowed array of ids, which holds either integers or objects.
class IdView {
 public:
  explicit IdView(std::span<const int64_t> integers)
      : data_(integers.data()), size_(integers.size()) {}
  IdView(std::span<void* const> objects, const ObjectProtocol& protocol)
      : data_(objects.data()), size_(objects.size()), protocol_(&protocol) {}

  size_t size() const { return size_; }
  bool holds_objects() const { return protocol_; }

  Id at(size_t i) const {
    return protocol_ ? protocol_->to_id(static_cast<void* const*>(data_)[i])
                     : Id{static_cast<const int64_t*>(data_)[i]};
  }

  uint64_t hash_at(size_t i) const {
    const Id id = at(i);
    return scramble(static_cast<uint64_t>(id.object ? protocol_->hash(id.object) : id.value));
  }

  bool equals_at(size_t i, const Id& other) const {
    const Id own = at(i);
    if (!own.object || !other.object) return own.object == other.object && own.value == other.value;
    return own.object == other.object || protocol_->equal(own.object, other.object);
  }

 private:
  const void* data_;
  size_t size_;
  const ObjectProtocol* protocol_ = nullptr;
};

}  // namespace nnk

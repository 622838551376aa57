// Takes over a DLPack capsule. The structures are those of DLPack's ABI, versions 0.2 to 1.x.
#pragma once

#include "bindings/arrays.hpp"

namespace nnk::bindings::dlpack {

struct Tensor {
  void* data;
  int32_t device_type, device_id;
  int32_t dimensions;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;  // Strides count elements. Before version 1.2, null means compact.
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";

  uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

// As NumPy would write it, such as "f4". bfloat16 is "B2".
inline std::string type_name(const Tensor& tensor) {
  constexpr std::string_view kKinds = "iuf?Bcb";  // By DLPack's type code.
  const bool plain = tensor.type_code < kKinds.size() && tensor.lanes == 1 && tensor.bits % 8 == 0;
  return (plain ? kKinds[tensor.type_code] : '?') + std::to_string(tensor.bits / 8);
}

// Returns (owner, address, type name, shape, strides in bytes or None).
template <class Managed>
py::tuple consume(const py::capsule& capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  // The new name tells the producer that calling the deleter is now ours to do.
  if (!managed || PyCapsule_SetName(capsule.ptr(), Managed::kUsedName)) {
    throw py::error_already_set();
  }
  const py::capsule owner(managed, [](void* pointer) {
    auto* held = static_cast<Managed*>(pointer);
    if (held->deleter) held->deleter(held);
  });
  if constexpr (requires { managed->major; }) {
    require(managed->major == 1, "the array comes in a version of DLPack other than 1");
  }
  const Tensor& tensor = managed->tensor;
  py::list shape, strides;
  for (int32_t axis = 0; axis < tensor.dimensions; ++axis) {
    shape.append(tensor.shape[axis]);
    if (tensor.strides) strides.append(tensor.strides[axis] * (tensor.bits / 8));
  }
  return py::make_tuple(owner, reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
                        type_name(tensor), py::tuple(shape),
                        tensor.strides ? py::object(py::tuple(strides)) : py::none());
}

inline py::tuple unpack(const py::capsule& capsule) {
  return PyCapsule_IsValid(capsule.ptr(), Versioned::kName) ? consume<Versioned>(capsule)
                                                            : consume<Unversioned>(capsule);
}

}  // namespace nnk::bindings::dlpack

"""Tables that are not in this process's memory."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nnklearn._util.types import Array, Ints

CUDA_MODULE = "nnklearn._cuda"
_DLPACK_CUDA_DEVICES = (2, 13)  # Device memory and managed memory.

# (the memory's owner, address, type of the values, shape, strides in bytes or None if compact)
_Imported: TypeAlias = tuple[object, int, str, tuple[int, ...], tuple[int, ...] | None]


def cuda_module() -> ModuleType:
    try:
        return importlib.import_module(CUDA_MODULE)
    except ImportError as error:
        raise RuntimeError(
            f"The CUDA back end cannot be loaded ({error}). To build it, run this in nnklearn's "
            "source folder: pip install . -C cmake.define.NNKLEARN_CUDA=ON"
        ) from error


class RemoteRows(ABC):
    """Rows in another memory. Slices stay where they are, and `np.asarray` fetches the values."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    @abstractmethod
    def __getitem__(self, rows: slice | Ints) -> "RemoteRows | Array": ...

    @abstractmethod
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array: ...

    def above(self, others: Sequence[object]) -> "RemoteRows | Array":
        """Stack these rows above the other tables. They all stay where they are if they can."""
        return np.vstack([np.asarray(table) for table in (self, *others)])


class DeviceLayout(NamedTuple):
    """Where an array lies on the GPU, in the order that the CUDA module reads."""

    address: int
    element: str  # As NumPy writes a type, such as "f4". bfloat16 is "B2".
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.
    picks: Ints | None = None  # If given, the table is these rows of the array.


def is_on_gpu(X: object) -> bool:
    return _offers_dlpack_on_gpu(X) or hasattr(X, "__cuda_array_interface__")


def _offers_dlpack_on_gpu(X: Any) -> bool:
    # What cannot name one device, such as a sharded array, may still be an ordinary array-like.
    with suppress(AttributeError, BufferError, TypeError, ValueError):
        return X.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return False


def _by_dlpack(array: Any) -> _Imported:
    cuda = cuda_module()
    stream = cuda.handover_stream()  # The producer makes it wait for the work that it has queued.
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = array.__dlpack__(stream=stream)
    imported: _Imported = cuda.unpack_dlpack(capsule)
    cuda.await_producer(stream)
    return imported


def _by_array_interface(array: Any, name: str) -> _Imported:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError(f"{name} is a masked array on the GPU, which is not supported.")
    # An interface that names no stream may have work on any.
    cuda_module().await_producer(interface.get("stream") or None)
    element = interface["typestr"].lstrip("<|=")
    return array, interface["data"][0], element, tuple(interface["shape"]), interface.get("strides")


class DeviceRows(RemoteRows):
    """A table in the GPU's memory. It keeps the memory's owner alive."""

    def __init__(self, owner: object, layout: DeviceLayout, dtype: np.dtype[np.generic]) -> None:
        self.owner, self.layout, self.dtype = owner, layout, dtype
        count, width = layout.shape
        self.shape = (count if layout.picks is None else len(layout.picks), width)

    @classmethod
    def over(cls, array: Any, name: str) -> "DeviceRows":
        """Return a view of a user's array, once its producer has finished writing it."""
        imported = None
        if _offers_dlpack_on_gpu(array):
            try:
                imported = _by_dlpack(array)
            except (BufferError, TypeError) as error:
                if not hasattr(array, "__cuda_array_interface__"):
                    raise ValueError(f"{name} cannot be read by DLPack: {error}") from error
        owner, address, element, shape, strides = imported or _by_array_interface(array, name)
        if len(shape) != 2 or not shape[1]:
            raise ValueError(
                f"{name} must be a 2D array with at least one column, but its shape is {shape}."
            )
        if element not in cuda_module().ELEMENTS:
            raise ValueError(
                f"{name} is on the GPU with values of type {element!r}. There it must hold bools, "
                "integers, bfloat16, or floats of 16 to 64 bits."
            )
        size = int(element[1:])
        layout = DeviceLayout(address, element, shape, tuple(strides or (shape[1] * size, size)))
        return cls(owner, layout, np.dtype("f4" if element == "B2" else element))

    def picked(self, rows: Ints) -> "DeviceRows":
        """Return some rows by number, still on the device.

        Kernels gather them as they read them.
        """
        numbers, count = np.asarray(rows, np.int64), self.shape[0]
        if numbers.size and not -count <= numbers.min() <= numbers.max() < count:
            raise IndexError(f"A row number is out of range for {count} rows.")
        numbers = np.where(numbers < 0, numbers + count, numbers)
        picks = numbers if self.layout.picks is None else self.layout.picks[numbers]
        return DeviceRows(self.owner, self.layout._replace(picks=picks), self.dtype)

    def __getitem__(self, rows: slice | Ints) -> RemoteRows | Array:
        if not isinstance(rows, slice):
            numbers = np.asarray(rows)
            numbers = np.flatnonzero(numbers) if numbers.dtype == bool else numbers
            picked = self.picked(numbers.ravel())
            shape = (*numbers.shape, self.shape[1])
            return picked if numbers.ndim == 1 else np.asarray(picked).reshape(shape)
        address, element, (count, width), (down, across), picks = self.layout
        if picks is not None:
            return DeviceRows(self.owner, self.layout._replace(picks=picks[rows]), self.dtype)
        chosen = range(count)[rows]
        first, strides = address + chosen.start * down, (down * chosen.step, across)
        layout = DeviceLayout(first if chosen else address, element, (len(chosen), width), strides)
        return DeviceRows(self.owner, layout, self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        values = cuda_module().download(self)
        # float64 has rounded a 64-bit integer, perhaps to beyond its own type.
        exact = values.dtype if self.dtype.itemsize == 8 else self.dtype
        return np.asarray(values, dtype or exact)

"""Tables that are not in this process's memory."""

import importlib
from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnklearn._util.types import Array, Ints

CUDA_MODULE = "nnklearn._cuda"


def cuda_module() -> ModuleType:
    try:
        return importlib.import_module(CUDA_MODULE)
    except ImportError as error:
        raise RuntimeError(
            f"The CUDA back end cannot be loaded ({error}). It is built by: "
            "pip install . -C cmake.define.NNKLEARN_CUDA=ON"
        ) from error


class RemoteRows(ABC):
    """Slices stay where they are, and `np.asarray` fetches the values."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    @abstractmethod
    def __getitem__(self, rows: slice | Ints) -> "RemoteRows | Array": ...

    @abstractmethod
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array: ...


class DeviceRows(RemoteRows):
    """A view of a torch or CuPy array, by CUDA's array interface. It keeps the owner alive."""

    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self._owner, self.__cuda_array_interface__ = owner, interface
        self.shape, self.dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])

    @classmethod
    def over(cls, array: Any, name: str) -> "DeviceRows":
        rows = cls(array, dict(array.__cuda_array_interface__))
        if len(rows.shape) != 2 or not rows.shape[1]:
            raise ValueError(f"{name} must be a 2D array with columns, not of shape {rows.shape}.")
        return rows

    def __getitem__(self, rows: slice | Ints) -> RemoteRows | Array:
        if not isinstance(rows, slice):
            return np.asarray(self)[rows]
        interface, size = self.__cuda_array_interface__, self.dtype.itemsize
        down, across = interface.get("strides") or (self.shape[1] * size, size)
        chosen = range(self.shape[0])[rows]
        view = {
            "shape": (len(chosen), self.shape[1]),
            "strides": (down * chosen.step, across),
            "data": (interface["data"][0] + chosen.start * down, True),
        }
        return DeviceRows(self._owner, interface | view)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(cuda_module().download(self), dtype)

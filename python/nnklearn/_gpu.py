"""The CUDA back end's side of an index, and arrays that are already on the GPU."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnklearn._engine import Exclusion
from nnklearn._rows import Floats, Ints, RemoteRows, Table, as_rows, naming_bad_rows, storage_type

_MODULE = "nnklearn._cuda"


def _module() -> Any:
    try:
        return importlib.import_module(_MODULE)
    except ImportError as error:
        raise RuntimeError(
            f"The CUDA back end cannot be loaded ({error}). It is built by: "
            "pip install . -C cmake.define.NNKLEARN_CUDA=ON"
        ) from error


def describe_gpu() -> str:
    try:
        return str(_module().device_name())
    except RuntimeError as error:
        return "not built" if isinstance(error.__cause__, ModuleNotFoundError) else str(error)


class DeviceRows(RemoteRows):
    """A view of a torch or CuPy array, by CUDA's array interface. It keeps the owner alive."""

    def __init__(self, owner: Any, interface: dict[str, Any]) -> None:
        self._owner, self.__cuda_array_interface__ = owner, interface
        self.shape, self.dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])

    @classmethod
    def over(cls, array: Any, name: str) -> "DeviceRows":
        rows = cls(array, dict(array.__cuda_array_interface__))
        if len(rows.shape) != 2 or not rows.shape[1]:
            raise ValueError(f"{name} must be a 2D array with columns, not of shape {rows.shape}.")
        return rows

    def __getitem__(self, rows: Any) -> Table:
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

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return _module().download(self).astype(dtype or storage_type(self.dtype), copy=False)


class GpuEngine:
    """`Engine` on the GPU. The device has its own copy of the rows."""

    def __init__(self, blocks: list[Table], p: float, cosine: bool, copy: bool = False) -> None:
        self.p, self.cosine, self._cuda = p, cosine, _module()
        if p != 2:
            raise ValueError("device='cuda' has the Euclidean and cosine metrics only.")
        if sparse.issparse(blocks[0]):
            raise ValueError("device='cuda' needs dense rows.")
        if blocks[0].shape[1] > self._cuda.MOST_COLUMNS:
            raise ValueError(f"device='cuda' takes at most {self._cuda.MOST_COLUMNS:,} columns.")
        blocks = [self.prepare(block) for block in blocks]
        earlier = sum(block.shape[0] for block in blocks[:-1])
        with naming_bad_rows(blocks[-1], "X", offset=earlier):
            self._index = self._cuda.Index(blocks, cosine)
        self._on_device = DeviceRows.over(self._index, "X")
        borrows = len(blocks) == 1 and not copy and isinstance(blocks[0], np.ndarray)
        self.rows = blocks[0] if borrows else self._on_device

    def extended(self, table: Table, threads: int) -> "GpuEngine":
        return GpuEngine([self._on_device, table], self.p, self.cosine)

    def prepare(self, table: Table) -> Table:
        return table if isinstance(table, DeviceRows) else as_rows(table, like=np.empty(0))

    def search(
        self, queries: Table, distances: Floats, indices: Ints, exclusion: Exclusion, threads: int
    ) -> None:
        if distances.shape[1] > self._cuda.MOST_NEIGHBORS:
            raise ValueError(
                f"device='cuda' finds at most {self._cuda.MOST_NEIGHBORS:,} neighbours."
            )
        self._index.search(queries, distances, indices, *exclusion)

    def search_within(self, *arguments: Any) -> tuple[Floats, Ints, Ints]:
        raise ValueError("device='cuda' has no radius search.")

    def rank(self, *arguments: Any) -> None:
        raise ValueError("device='cuda' searches exactly, and takes no candidates.")

    def weigh(
        self, distances: Floats, indices: Ints, settings: Sequence[Any], threads: int
    ) -> list[tuple[Any, ...]]:
        return list(self._index.weigh(distances, indices, settings))

"""The CUDA back end. The device has its own copy of the rows."""

from collections.abc import Sequence

import numpy as np

from nnklearn._data.remote import DeviceRows, cuda_module
from nnklearn._data.rows import Table, dense_rows, is_sparse, naming_bad_rows
from nnklearn._search.backend import Backend, Batch, Rule, Weighed
from nnklearn._search.metrics import Metric
from nnklearn._search.selection import Nearest
from nnklearn._util.types import Ints


def describe_gpu() -> str:
    try:
        return str(cuda_module().device_name())
    except RuntimeError as error:
        return "not built" if isinstance(error.__cause__, ModuleNotFoundError) else str(error)


class CudaBackend(Backend):
    metric: Metric
    label, device = "device='cuda'", "cuda"

    def __init__(
        self, blocks: list[Table], metric: Metric, name: str = "X", copy: bool = False
    ) -> None:
        self.metric, self._cuda = metric, cuda_module()
        if metric.p != 2:
            raise ValueError("device='cuda' has the Euclidean and cosine metrics only.")
        if is_sparse(blocks[0]):
            raise ValueError("device='cuda' needs dense rows.")
        if blocks[0].shape[1] > self._cuda.MOST_COLUMNS:
            raise ValueError(f"device='cuda' takes at most {self._cuda.MOST_COLUMNS:,} columns.")
        blocks = [self.prepare(block) for block in blocks]
        earlier = sum(block.shape[0] for block in blocks[:-1])
        with naming_bad_rows(blocks[-1], name, offset=earlier):
            self._index = self._cuda.Index(blocks, metric.unit_rows)
        self._on_device = DeviceRows.over(self._index, name)
        borrows = len(blocks) == 1 and not copy and isinstance(blocks[0], np.ndarray)
        self.rows = blocks[0] if borrows else self._on_device

    def prepare(self, table: Table) -> Table:
        return table if isinstance(table, DeviceRows) else dense_rows(table)

    def search(self, batch: Batch, out: Nearest) -> None:
        if out.indices.shape[1] > (most := self._cuda.MOST_NEIGHBORS):
            raise ValueError(f"device='cuda' finds at most {most:,} neighbours.")
        self._index.search(batch.rows, *out, *batch.exclusion)

    def weigh(self, found: Nearest, rules: Sequence[Rule], threads: int) -> list[Weighed]:
        return self._index.weigh(*found, rules)

    def extended(self, table: Table, threads: int) -> "CudaBackend":
        return CudaBackend([self._on_device, table], self.metric)

    def subset(self, numbers: Ints, threads: int) -> "CudaBackend":
        return CudaBackend([self.rows[numbers]], self.metric)

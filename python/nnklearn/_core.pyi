from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_Ints: TypeAlias = NDArray[np.int64]
_Rows: TypeAlias = (
    object  # uint8, float32 or float64 with contiguous rows, or canonical float64 CSR
)
_Setting: TypeAlias = tuple[int, Kernel | None, float, float, bool]  # k, kernel, σ, alpha, optimise
# theta, weights, residual, size, diameter, bandwidth
_Weighed: TypeAlias = tuple[_Floats, _Floats, _Floats, _Ints, _Floats, _Floats]

COMPILER: str
EIGEN_VERSION: str
HAS_OPENMP: bool
LARGEST_VALUE: float

class BadRow(ValueError): ...
class BadProblem(ValueError): ...

class Kernel:
    cosine: ClassVar[Kernel]
    gaussian: ClassVar[Kernel]
    laplacian: ClassVar[Kernel]

class Space:
    def __init__(
        self, rows: _Rows, metric: str, p: float, simd: str, base: Space | None = None
    ) -> None: ...
    def check(self, threads: int) -> None: ...
    def rank(
        self, queries: _Rows, proposals: _Ints, distances: _Floats, rows: _Ints, threads: int
    ) -> None: ...

class Index:
    def __init__(self, space: Space, threads: int, base: Index | None = None) -> None: ...
    @staticmethod
    def unscreened(space: Space) -> Index: ...
    def without(self, stamps: NDArray[np.uint32], removals: int) -> Index: ...
    def among(self, mask: NDArray[np.bool_], queries: int, threads: int) -> Index: ...
    def trace(
        self, queries: _Rows, k: int = 0, radius: float = ...
    ) -> tuple[NDArray[np.void], int, int]: ...
    def search(
        self,
        queries: _Rows,
        distances: _Floats,
        rows: _Ints,
        threads: int,
        left_out: _Ints | None,
        row_groups: _Ints | None,
        query_groups: _Ints | None,
        recall: float = 1.0,
    ) -> None: ...
    def search_own_rows(
        self,
        distances: _Floats,
        rows: _Ints,
        threads: int,
        recall: float = 1.0,
        always_pair: bool = False,
    ) -> None: ...
    def has_own_order(self) -> bool: ...
    def search_within(
        self, queries: _Rows, radius: float | _Floats, threads: int, left_out: _Ints | None
    ) -> tuple[_Floats, _Ints, _Ints]: ...

def block_sums(values: NDArray[np.generic], threads: int, /) -> tuple[NDArray[np.uint64], bool]: ...
def first_copies(rows: _Rows, threads: int, /) -> _Ints: ...
def label_episodes(
    space: Space, labels: _Ints, classes: int, setting: _Setting, threads: int, /
) -> _Floats: ...
def control_group_limit(process: str, /) -> float: ...
def max_threads() -> int: ...
def may_be_forked() -> bool: ...
def memory_limit() -> float: ...
def run_on_cores(cores: list[int], /) -> None: ...
def seconds_in_parallel() -> float: ...
def set_max_threads(count: int, /) -> None: ...
def require_memory(size: float, /) -> None: ...
def trim_heap() -> None: ...
def rerank_images(
    space: Space,
    queries: _Rows,
    height: int,
    peak: float,
    candidates: _Ints,
    k: int,
    hidden_markov: bool,
    warp: int,
    alpha: float | None,
    threads: int,
    /,
) -> tuple[_Floats, _Ints, _Floats | None]: ...
def simd_level(name: str, /) -> str: ...
def simd_levels() -> list[str]: ...
def solve(
    gram: _Floats, similarity: _Floats, alpha: float, simd: str, threads: int, /
) -> _Floats: ...
def tally(
    rows: _Ints, weights: _Floats, codes: _Ints, places: _Ints, classes: int, threads: int, /
) -> tuple[_Ints, _Floats]: ...
def weigh_candidates(
    space: Space, distances: _Floats, rows: _Ints, settings: Sequence[_Setting], threads: int, /
) -> list[_Weighed]: ...
def weigh_distances(distances: _Floats, kernel: Kernel | None, sigma: float, /) -> _Floats: ...
def weigh_problems(
    gram: _Floats, similarity: _Floats, alpha: float, optimise: bool, simd: str, threads: int, /
) -> _Weighed: ...

_Arrays = tuple[NDArray[Any], ...]

def boost(
    bins: NDArray[Any],
    categorical: NDArray[Any],
    trained: int,
    targets: NDArray[Any],
    start: NDArray[Any],
    weights: NDArray[Any],
    *,
    classifies: bool,
    depth: int,
    most_trees: int,
    patience: int,
    rate: float,
    column_share: float,
    seed: int,
) -> _Arrays: ...
def curve_sums(
    curves: _Arrays, values: _Floats, table: NDArray[Any], threads: int, /
) -> _Floats: ...
def tree_credits(
    trees: _Arrays, usual: NDArray[Any], bins: NDArray[Any], categorical: NDArray[Any], /
) -> _Floats: ...
def tree_sums(
    trees: _Arrays, bins: NDArray[Any], categorical: NDArray[Any], threads: int, /
) -> _Floats: ...
def value_bins(curves: _Arrays, values: _Floats, threads: int, /) -> NDArray[Any]: ...

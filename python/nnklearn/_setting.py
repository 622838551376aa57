"""The options of one NNK problem."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from nnklearn import _core
from nnklearn._checks import check_choice, check_count, check_number

Kernel: TypeAlias = str | Callable[[Any, Any], Any]
Bandwidth: TypeAlias = str | float

KERNEL_METRICS = {"gaussian": "euclidean", "laplacian": "euclidean", "cosine": "cosine"}
MOST_CANDIDATES = 5000  # Each thread holds four k × k matrices.


class Setting(NamedTuple):
    n_neighbors: int
    kernel: Kernel
    bandwidth: Bandwidth
    alpha: float
    optimise: bool = True  # Otherwise θ = g / Σg, the kernel-weighted kNN.

    @classmethod
    def checked(
        cls, n_neighbors: int, kernel: Kernel, bandwidth: Bandwidth, alpha: float = 0.0
    ) -> "Setting":
        if not callable(kernel):
            check_choice(kernel, "kernel", [*KERNEL_METRICS, "precomputed"])
        if isinstance(bandwidth, str):
            check_choice(bandwidth, "bandwidth", ["local", "global"])
        else:
            bandwidth = check_number(bandwidth, "bandwidth")
        k = check_count(n_neighbors, "n_neighbors")
        return cls(k, kernel, bandwidth, check_number(alpha, "alpha"))

    @property
    def metric(self) -> str | None:
        """What candidates are chosen by; None for a user's own kernel."""
        return KERNEL_METRICS.get(self.kernel) if isinstance(self.kernel, str) else None

    @property
    def has_bandwidth(self) -> bool:
        return self.metric == "euclidean"

    @property
    def needs_global_bandwidth(self) -> bool:
        return self.has_bandwidth and self.bandwidth == "global"

    def capped(self, available: int) -> "Setting":
        """With no more neighbours than there are rows to find."""
        if available < 1:
            raise ValueError("A row cannot be left out when there is only 1 sample.")
        if min(self.n_neighbors, available) > MOST_CANDIDATES:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} is past NNK's limit of {MOST_CANDIDATES}."
            )
        return self._replace(n_neighbors=min(self.n_neighbors, available))

    def for_core(self) -> tuple[int, _core.Kernel, float, float, bool]:
        sigma = -1.0 if isinstance(self.bandwidth, str) else self.bandwidth
        kernel = getattr(_core.Kernel, str(self.kernel))
        return self.n_neighbors, kernel, sigma, self.alpha, self.optimise

"""The kernel table, and the options of one NNK problem."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nnklearn import _core
from nnklearn._search.backends.matrices import NameOrFunction
from nnklearn._search.metrics import METRICS, Metric
from nnklearn._search.protocols import Rule
from nnklearn._util.checks import check_choice, check_count, check_number
from nnklearn._util.types import Floats

Kernel: TypeAlias = NameOrFunction
Bandwidth: TypeAlias = str | float

MOST_CANDIDATES = 5000  # Each thread holds four k × k matrices.


class KernelEntry(NamedTuple):
    """A line of the kernel table. The user's own kernel has neither `core` nor `metric`."""

    core: _core.Kernel | None
    metric: Metric | None  # The metric by which candidates are chosen.
    has_bandwidth: bool
    # Given values of the kernel and σ, this returns the distances at which it has those values.
    distance: Callable[[Floats, Floats], Floats]


KERNELS = {
    "gaussian": KernelEntry(
        _core.Kernel.gaussian,
        METRICS["euclidean"],
        True,
        lambda K, sigma: sigma * np.sqrt(-2 * np.log(K)),
    ),
    "laplacian": KernelEntry(
        _core.Kernel.laplacian, METRICS["euclidean"], True, lambda K, sigma: -sigma * np.log(K)
    ),
    "cosine": KernelEntry(_core.Kernel.cosine, METRICS["cosine"], False, lambda K, _: 2 - 2 * K),
}
_KERNEL_NAMES = (*KERNELS, "precomputed")
_USERS_OWN = KernelEntry(None, None, False, lambda K, _: np.sqrt(2 - 2 * K))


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
            check_choice(kernel, "kernel", _KERNEL_NAMES)
        if isinstance(bandwidth, str):
            check_choice(bandwidth, "bandwidth", ["local", "global"])
        else:
            bandwidth = check_number(bandwidth, "bandwidth")
        k = check_count(n_neighbors, "n_neighbors")
        return cls(k, kernel, bandwidth, check_number(alpha, "alpha"))

    @property
    def entry(self) -> KernelEntry:
        return _USERS_OWN if callable(self.kernel) else KERNELS.get(self.kernel, _USERS_OWN)

    @property
    def needs_global_bandwidth(self) -> bool:
        return self.bandwidth == "global" and self.entry.has_bandwidth

    def capped(self, available: int) -> "Setting":
        """Return this setting with no more neighbours than there are rows to find."""
        if available < 1:
            raise ValueError(
                "Each row must be left out of its own neighbours, which is impossible with only "
                "1 sample."
            )
        if min(self.n_neighbors, available) > MOST_CANDIDATES:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} is more than NNK's limit of {MOST_CANDIDATES} "
                "candidates for a query."
            )
        return self if self.n_neighbors <= available else self._replace(n_neighbors=available)

    def rule(self) -> Rule:
        sigma = -1.0 if isinstance(self.bandwidth, str) else self.bandwidth
        return Rule(self.n_neighbors, self.entry.core, sigma, self.alpha, self.optimise)

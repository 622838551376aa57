"""The table of an index's metrics."""

import math
import os
from typing import NamedTuple

from nnklearn import _core
from nnklearn._util.checks import check_choice, check_number


class Metric(NamedTuple):
    name: str
    kind: str  # The name of its entry in the core's table.
    p: float = 2  # The power of the norm. In `METRICS`, NaN leaves it to the user.
    unit_rows: bool = False  # Whether rows are measured as if they had length 1.
    width: int | None = None  # The columns that rows must have. Such rows are held dense.
    least: float = 0  # No distance is smaller.
    zero_only_if_equal: bool = True

    @property
    def distance(self) -> tuple[object, ...]:
        """A value that is equal for metrics that give the same distances, under whatever name."""
        return (self.p, self.unit_rows) if self.kind == "minkowski" else (self.kind,)

    def check_width(self, width: int, name: str) -> None:
        if self.width not in (None, width):
            raise ValueError(
                f"The {self.name} distance is only valid in {self.width} dimensions, but {name} "
                f"has {width} columns."
            )

    def space(self, rows: object, simd: str | None = None) -> _core.Space:
        """Return the rows as the core measures them."""
        return _core.Space(rows, self.kind, self.p, simd or simd_setting())


METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", "minkowski", 2),
        Metric("manhattan", "minkowski", 1),
        Metric("chebyshev", "minkowski", math.inf),
        Metric("cosine", "cosine", unit_rows=True, zero_only_if_equal=False),
        Metric("minkowski", "minkowski", math.nan),
        Metric("inner_product", "inner_product", least=-math.inf, zero_only_if_equal=False),
        Metric("hamming", "hamming"),
        Metric("jaccard", "jaccard", zero_only_if_equal=False),
        Metric("haversine", "haversine", width=2, zero_only_if_equal=False),
    )
}


def checked_metric(name: str, p: float = 2) -> Metric:
    check_choice(name, "metric", METRICS)
    metric, power = METRICS[name], check_number(p, "p", 1, ends="[]")
    if math.isnan(metric.p):
        return metric._replace(p=power)
    if power not in (2, metric.p):
        raise ValueError(f"p={p!r} applies to metric='minkowski' only, not to {name!r}.")
    return metric


def simd_setting() -> str:
    return os.environ.get("NNKLEARN_SIMD", "")

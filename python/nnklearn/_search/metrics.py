"""The table of an index's metrics."""

import math
import os
from typing import NamedTuple

from nnklearn import _core
from nnklearn._data.rows import Table
from nnklearn._util.checks import check_choice, check_number


class Metric(NamedTuple):
    name: str
    p: float  # The power of the norm. In the table, NaN leaves it to the user.
    unit_rows: bool = False

    @property
    def distance(self) -> tuple[object, ...]:
        """Equal for metrics that give the same distances, under whatever name."""
        return self[1:]

    def space(self, rows: Table, simd: str | None = None) -> _core.Space:
        """The rows as the core measures them."""
        return _core.Space(rows, self.p, self.unit_rows, simd or simd_setting())


METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", 2),
        Metric("manhattan", 1),
        Metric("chebyshev", math.inf),
        Metric("cosine", 2, unit_rows=True),
        Metric("minkowski", math.nan),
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

"""Pictures of neighbours, explanations and results. They need the `plot` extra (matplotlib).

Each function draws on the Axes `ax`, or on a new one, and returns it. Labels are drawn as plain
text, so a dollar sign in a column's name does not start a formula.
"""

from nnklearn.plot._queries import breakdown, explanation, polytope
from nnklearn.plot._results import (
    accuracy_against_distance,
    drift,
    importances,
    reliability,
    risk_curve,
)

__all__ = [
    "accuracy_against_distance",
    "breakdown",
    "drift",
    "explanation",
    "importances",
    "polytope",
    "reliability",
    "risk_curve",
]

"""The values that a target never passes."""

import numpy as np

from nnklearn._util.types import Floats

UNBOUNDED = np.array([[-np.inf], [np.inf]])


def bounds_of(values: Floats) -> Floats:
    """Return each output's lower and upper bound, as (2, outputs).

    A target that is never negative has the lower bound 0. One that also never exceeds 1 is taken
    for a proportion, and has the upper bound 1.
    """
    signed = values.min(axis=0) < 0
    large = signed | (values.max(axis=0) > 1)
    return np.where([signed, large], UNBOUNDED, [[0.0], [1.0]])


def clipped(values: Floats, bounds: Floats) -> Floats:
    """Move values into their bounds. Their last axis is the outputs."""
    return np.minimum(np.maximum(values, bounds[0]), bounds[1])

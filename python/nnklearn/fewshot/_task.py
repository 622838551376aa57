"""What every few-shot method is given."""

from typing import NamedTuple

import numpy as np

from nnklearn._nnk.setting import Setting
from nnklearn._util.types import Array, Floats, Ints


class Task(NamedTuple):
    """A batch of episodes. Every array's first axis is the episode."""

    rows: Array  # The support, then the queries.
    codes: Ints  # The support's labels, as numbers below n_classes.
    n_classes: int
    setting: Setting
    threads: int

    @property
    def n_support(self) -> int:
        return self.codes.shape[1]

    def one_hot(self) -> Floats:
        return np.eye(self.n_classes)[self.codes]

    def split(self, rows: Floats) -> tuple[Floats, Floats]:
        return rows[:, : self.n_support], rows[:, self.n_support :]


def unit(rows: Array) -> Floats:
    """Scale to length 1 along the last axis. Zero rows stay zero."""
    rows = np.asarray(rows, np.float64)
    lengths = np.sqrt(np.einsum("...i,...i", rows, rows))[..., None]
    return rows / np.where(lengths > 0, lengths, 1)


def dots(a: Floats, b: Floats) -> Floats:
    return a @ b.swapaxes(1, 2)


def squared_distances(a: Floats, b: Floats) -> Floats:
    own = np.einsum("eij,eij->ei", a, a)[:, :, None] + np.einsum("eij,eij->ei", b, b)[:, None]
    return np.maximum(own - 2 * dots(a, b), 0)


def class_means(rows: Floats, memberships: Floats) -> Floats:
    return (
        memberships.swapaxes(1, 2) @ rows / np.maximum(memberships.sum(axis=1), 1e-300)[..., None]
    )

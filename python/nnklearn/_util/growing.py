"""Appending in amortised constant time, while every earlier state stays as it was."""

import numpy as np

from nnklearn import _core
from nnklearn._util.types import Array

# The spare room, as a share of what is held. A row is then copied five times in all, and an array
# never takes over 1.25 times its size.
SPARE = 0.25


class Turn:
    """The right to write to memory that several states share. Only the first to ask gets it.

    There is no lock, so a process that forks at any moment inherits none.
    """

    def __init__(self) -> None:
        self._unused = [True]

    def take(self) -> bool:
        try:
            return self._unused.pop()
        except IndexError:
            return False


class Growing:
    """An array that never changes. The first one made from it uses the room after its end."""

    def __init__(self, array: Array, buffer: Array | None = None) -> None:
        self.array, self._buffer, self._turn = array, buffer, Turn()

    def extended(self, more: Array) -> "Growing":
        """Return the array with `more` appended along the first axis, in a type that holds both."""
        size, buffer = len(self.array), self._buffer
        end, dtype = size + len(more), np.promote_types(self.array.dtype, more.dtype)
        if buffer is None or end > len(buffer) or dtype != buffer.dtype or not self._turn.take():
            _core.require_memory(end * more[:1].size * dtype.itemsize)
            buffer = np.empty((end + int(SPARE * end) + 1, *more.shape[1:]), dtype)
            buffer[:size] = self.array
        buffer[size:end] = more
        return Growing(buffer[:end], buffer)

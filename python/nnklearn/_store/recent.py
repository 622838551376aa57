"""A bounded memory of the things that were used last."""

from collections.abc import Hashable
from typing import Generic, Self, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_BYTES_AN_ENTRY = 2048  # The objects around a value's arrays take about this much.


class Recent(Generic[K, V]):
    """Threads share it without a lock. A race can only lose an entry, or put an eviction off."""

    def __init__(self) -> None:
        self._entries: dict[K, tuple[V, int]] = {}  # Each has its size. The last was used last.
        self._most_bytes_held = 0

    def get(self, key: K) -> V | None:
        if (entry := self._entries.pop(key, None)) is None:
            return None
        self._entries[key] = entry
        return entry[0]

    def put(self, key: K, value: V, n_bytes: int, budget: int) -> None:
        """Once the sizes exceed the budget, keep only the latest, up to three quarters of it."""
        _, replaced = self._entries.pop(key, (None, 0))
        self._entries[key] = value, n_bytes + _BYTES_AN_ENTRY
        self._most_bytes_held += n_bytes + _BYTES_AN_ENTRY - replaced
        if self._most_bytes_held <= budget:
            return
        kept = 0
        for earlier, (_, size) in reversed(self._entries.copy().items()):
            if kept + size <= 0.75 * budget or earlier is key:
                kept += size
            else:
                self._entries.pop(earlier, None)
        self._most_bytes_held = kept

    def discard(self, key: K) -> None:
        self._entries.pop(key, None)

    def copy(self) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self), _entries=self._entries.copy())
        return twin

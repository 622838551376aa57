"""The base of the result types."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

import numpy as np

T = TypeVar("T")


def brief(value: object) -> str:
    if isinstance(value, np.ndarray):
        if value.size > 8 or value.ndim > 1 or value.dtype == object:
            return f"<{value.dtype} array {value.shape}>"
        return np.array2string(value, precision=4, separator=", ")
    if isinstance(value, tuple):
        return f"({', '.join(map(brief, value))})"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _describe(self: object) -> str:
    shown = ", ".join(f"{name}={brief(value)}" for name, value in vars(self).items())
    return f"{type(self).__name__}({shown})"


@dataclass_transform(frozen_default=True, kw_only_default=True)
def record(cls: type[T]) -> type[T]:
    """A frozen dataclass whose repr shows large arrays by their shape."""
    if "__repr__" not in vars(cls):
        cls.__repr__ = _describe  # type: ignore[method-assign]
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)

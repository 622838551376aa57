"""The base of the result types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Generic, TypeVar, dataclass_transform

import numpy as np

from nnklearn._util.saving import State

T = TypeVar("T")

_MOST_ITEMS, _MOST_CHARACTERS = 8, 200  # A larger value is shown by its size alone.


class Deferred(Generic[T]):
    """A record's field that may be given as a function, which is called when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: T | Callable[[], T]) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type) -> T:
        if instance is None:
            # This tells `dataclass` that the field has no default.
            raise AttributeError(self._name)
        if callable(value := vars(instance)[self._name]):
            value = vars(instance)[self._name] = value()
        return value


def brief(value: object) -> str:
    """Return a short description of a value, which shows a large one by its shape or length."""
    if callable(value):
        return "<computed when read>"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray):
        if value.size <= _MOST_ITEMS and value.ndim <= 1 and value.dtype != object:
            text = np.array2string(value, precision=4, separator=", ")
            if len(text) <= _MOST_CHARACTERS:
                return text
        return f"<{value.dtype} array {value.shape}>"
    if not isinstance(value, tuple | list | dict | str):
        return repr(value)
    if isinstance(value, str):
        text = repr(value)
    elif len(value) > _MOST_ITEMS:
        text = ""
    elif isinstance(value, dict):
        text = f"{{{', '.join(f'{brief(key)}: {brief(item)}' for key, item in value.items())}}}"
    else:
        text = ("[{}]" if isinstance(value, list) else "({})").format(", ".join(map(brief, value)))
    return (
        text if 0 < len(text) <= _MOST_CHARACTERS else f"<{type(value).__name__} of {len(value)}>"
    )


def described(name: str, parts: Mapping[str, object]) -> str:
    """Return a repr that shows each part briefly. It omits private ones, which may hold rows."""
    shown = (f"{key}={brief(part)}" for key, part in parts.items() if not key.startswith("_"))
    return f"{name}({', '.join(shown)})"


def _describe(self: object) -> str:
    return described(type(self).__name__, vars(self))


def _restore(self: object, state: State) -> None:
    """Unpickle a record. A field that the pickle lacks takes its default."""
    declared = fields(self)  # type: ignore[arg-type]
    made = {field.name: field.default_factory for field in declared if field.name not in state}
    vars(self).update({name: make() for name, make in made.items() if callable(make)}, **state)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose repr shows large arrays by their shape."""
    if "__repr__" not in vars(cls):
        cls.__repr__ = _describe  # type: ignore[method-assign]
    if not hasattr(cls, "__setstate__"):
        cls.__setstate__ = _restore  # type: ignore[attr-defined]
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)

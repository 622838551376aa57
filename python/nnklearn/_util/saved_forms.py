"""Private objects as dictionaries, so that a pickle names no private class, module or attribute.

Each class that is saved registers a *form*: a tag, and a saved name for each of its parts. `plain`
turns an instance into {"is": tag, saved name: part, ...}, and `restored` turns that back. Tags and
saved names are the format. The names in the code are not, and can change freely.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnklearn._util.saving import State
from nnklearn._util.types import Array

T = TypeVar("T")

_FEWEST_PACKED = 256  # A smaller array would gain less than its description costs.


class _Form(NamedTuple):
    tag: str
    parts: Callable[..., State]


_FORMS: dict[type, _Form] = {}
_READERS: dict[str, Callable[..., object]] = {}


def register_form(
    cls: type[T], tag: str, parts: Callable[[T], State], read: Callable[..., object]
) -> None:
    """Save the instances of `cls` as their `parts`, which `read` takes back as keywords."""
    _FORMS[cls], _READERS[tag] = _Form(tag, parts), read


def saved_as(tag: str, /, *names: str, **renamed: str) -> Callable[[type[T]], type[T]]:
    """Register the form of a dataclass or a named tuple, whose parts are its fields.

    The fields in `names` are saved under those names. When one of them is renamed, it moves to the
    keywords, as saved_name="field". A field that is not listed is not saved, and needs a default.
    """
    fields = {name: name for name in names} | renamed

    def register(cls: type[T]) -> type[T]:
        def parts(instance: T) -> State:
            return {name: getattr(instance, field) for name, field in fields.items()}

        def read(**saved: object) -> T:
            return cls(**{fields[name]: part for name, part in saved.items()})

        register_form(cls, tag, parts, read)
        return cls

    return register


def _packed(array: Array) -> Array | State:
    """Shrink an array without loss: to a count, a constant, a triangle or a narrower type."""
    if array.size < _FEWEST_PACKED or array.dtype.kind not in "iuf":
        return array
    saved = {"is": "array", "shape": array.shape, "type": array.dtype.str}
    if array.ndim == 1 and np.array_equal(array, np.arange(len(array))):
        return saved | {"form": "count", "values": None}
    if array.min() == array.max():
        return saved | {"form": "whole", "values": array.flat[0]}
    if array.shape == (len(array),) * 2 and not np.tril(array, -1).any():
        return saved | {"form": "triangle", "values": array[np.triu_indices(len(array))]}
    kinds = (np.float16, np.float32) if array.dtype.kind == "f" else (np.int8, np.int16, np.int32)
    for kind in kinds:
        if np.dtype(kind).itemsize >= array.itemsize:
            break
        with np.errstate(all="ignore"):  # The first rows are tried first, since most arrays fail.
            if all(np.array_equal(part.astype(kind), part, True) for part in (array[:16], array)):
                return saved | {"form": "whole", "values": array.astype(kind)}
    return array


def _unpacked(shape: tuple[int, ...], type: str, form: str, values: Array | None) -> Array:
    array = np.zeros(shape, type)
    where = np.triu_indices(len(array)) if form == "triangle" else ...
    array[where] = np.arange(len(array)) if form == "count" else values
    return array


_READERS["array"] = _unpacked


def plain(value: object, *, packed: bool = False) -> object:
    """Return a value as it is saved. Lists are searched for objects, and tuples and dicts are not.

    `packed` makes arrays smaller where it can, but joblib can then no longer map them from a file.
    """
    if form := _FORMS.get(type(value)):
        parts = form.parts(value).items()
        return {"is": form.tag} | {name: plain(part, packed=packed) for name, part in parts}
    if isinstance(value, list):
        return [plain(item, packed=packed) for item in value]
    if isinstance(value, dict):  # It is wrapped, so that it cannot be taken for a form.
        return {"is": "dict", "items": value}
    return _packed(np.asarray(value)) if packed and isinstance(value, np.ndarray) else value


def restored(saved: object) -> Any:
    """Return the value from which `plain` made `saved`."""
    if isinstance(saved, list):
        return [restored(item) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if saved["is"] == "dict":
        return saved["items"]
    parts = {name: restored(part) for name, part in saved.items() if name != "is"}
    return _READERS[saved["is"]](**parts)

"""What pickle and joblib store.

A saved object is a dictionary of plain arrays, parameters and indexes, under its public name.
Codes, trees and anything else tied to a CPU are rebuilt on loading. To change what is stored,
raise FORMAT_VERSION and have the owner's `__setstate__` convert the older dictionary.
"""

import copyreg
import functools
import pkgutil
import sys
from typing import Any, TypeAlias, cast

FORMAT_VERSION = 3

State: TypeAlias = dict[str, Any]


def stamp(state: State) -> State:
    return {"format_version": FORMAT_VERSION, **state}


def unstamp(state: State, owner: object) -> State:
    state = dict(state)
    version = state.pop("format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {type(owner).__name__} was saved in format version {version}, and this "
            f"nnklearn reads versions up to {FORMAT_VERSION}. Upgrade nnklearn to open it."
        )
    return state


def new_instance(public_name: str, *arguments: object) -> object:
    cls = pkgutil.resolve_name(public_name)
    return cls.__new__(cls, *arguments)


new_instance.__module__, new_instance.__qualname__ = "nnklearn", "_new"


def _reduce(public_name: str, instance: object) -> tuple[Any, ...]:
    make, arguments, *rest = cast(tuple[Any, ...], object.__reduce_ex__(instance, 2))
    if arguments[:1] == (type(instance),) and make is vars(copyreg)["__newobj__"]:
        make, arguments = new_instance, (public_name, *arguments[1:])
    return make, arguments, *rest


def save_under_public_names(module_name: str) -> None:
    """Have pickles name a module's classes by it, and not by the private files that can move."""
    module = sys.modules[module_name]
    for name in module.__all__:
        if isinstance(cls := getattr(module, name), type):
            copyreg.pickle(cls, functools.partial(_reduce, f"{module_name}:{name}"))

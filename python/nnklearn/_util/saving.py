"""The version and the class name that every pickle carries.

A saved object is a dictionary of plain arrays, parameters and indexes, under its public name.
Codes, trees and anything else tied to a CPU are rebuilt on loading. To change what is stored,
raise FORMAT_VERSION and add a step to `_migrations` that converts the older dictionary.
"""

import copyreg
import functools
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, cast

FORMAT_VERSION = 5

State: TypeAlias = dict[str, Any]  # What a file holds, which nothing has checked yet.
# Takes an older state, its version and the class that saved it, and returns today's state.
Migration: TypeAlias = Callable[[State, int, type], State]

# A named tuple is pickled as its class and its fields, with no version. This takes those, and
# returns today's fields.
ArgumentMigration: TypeAlias = Callable[[type, tuple], tuple]

_migrations: list[Migration] = []
_argument_migrations: list[ArgumentMigration] = []


def add_migration(migration: Migration) -> None:
    """Have `unstamp` apply this to older state.

    Migrations need the layers above this one, so they are handed in and not imported.
    """
    _migrations.append(migration)


def add_argument_migration(migration: ArgumentMigration) -> None:
    """Have `new_instance` apply this to the fields of every named tuple that it creates."""
    _argument_migrations.append(migration)


def stamp(state: State) -> State:
    return {"format_version": FORMAT_VERSION, **state}


def unstamp(state: State, owner: object) -> State:
    """Return a stamped state of any earlier version in today's format, without its stamp."""
    state = dict(state)
    version = state.pop("format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {type(owner).__name__} was saved in format version {version}, and this "
            f"nnklearn reads versions up to {FORMAT_VERSION}. Upgrade nnklearn to open it."
        )
    if version < FORMAT_VERSION:
        for migration in _migrations:
            state = migration(state, version, type(owner))
    return state


def new_instance(public_name: str, *arguments: object) -> object:
    """Create an empty instance of a public class. Pickles call this as `nnklearn._new`."""
    cls = pkgutil.resolve_name(public_name)
    for migration in _argument_migrations:
        arguments = migration(cls, arguments)
    return cls.__new__(cls, *arguments)


new_instance.__module__, new_instance.__qualname__ = "nnklearn", "_new"


def _reduce(public_name: str, instance: object) -> tuple:
    make, arguments, *rest = cast(tuple, object.__reduce_ex__(instance, 2))
    if arguments[:1] == (type(instance),) and make is vars(copyreg)["__newobj__"]:
        make, arguments = new_instance, (public_name, *arguments[1:])
    return make, arguments, *rest


def save_under_public_names(module_name: str) -> None:
    """Have pickles name a module's classes by it, and not by the private files that can move."""
    module = sys.modules[module_name]
    for name in module.__all__:
        if isinstance(cls := getattr(module, name), type):
            copyreg.pickle(cls, functools.partial(_reduce, f"{module_name}:{name}"))

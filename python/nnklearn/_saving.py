"""The version of what pickle and joblib store.

A saved object is a dictionary of plain arrays, parameters and indexes, under its public name.
Codes, trees and anything else tied to a CPU are rebuilt on loading. To change what is stored,
raise FORMAT_VERSION and convert the older dictionary in `unstamp`.
"""

from typing import Any

FORMAT_VERSION = 1


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **state}


def unstamp(state: dict[str, Any], owner: object) -> dict[str, Any]:
    state = dict(state)
    version = state.pop("format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {type(owner).__name__} was saved in format version {version}, and this "
            f"nnklearn reads versions up to {FORMAT_VERSION}. Upgrade nnklearn to open it."
        )
    return state

"""A LangChain document's metadata as a store's record, and back.

A record holds plain values and lists of them, while a document may nest dicts and lists to any
depth. The nested values are kept whole, as JSON under one key. Each plain value within them is also
kept under its path, such as "page.number", so that no filter can miss it.
"""

import json
from collections.abc import Iterator, Mapping
from datetime import date, time
from typing import Any

from nnklearn._store.database.metadata import (
    MOST_KEY_LENGTH,
    Metadata,
    Plain,
    is_collection,
    plain,
    tagged,
    untagged,
)

NESTED, _MOMENT = "_nested", "$moment"
# A document cannot have these keys, and does not show them if its record has.
RESERVED = NESTED, "_text"


def _is_nested(value: Any) -> bool:
    if is_collection(value):
        return any(isinstance(item, Mapping) or is_collection(item) for item in value)
    return isinstance(value, Mapping)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Plain]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}", inner)
    elif is_collection(value):
        for item in value:
            yield from _leaves(path, item)
    elif len(path) <= MOST_KEY_LENGTH:  # A filter refuses a longer one.
        yield path, str(value) if type(value) is int and abs(value) >= 2**63 else plain(value)


def _paths(nested: Mapping[str, object]) -> Metadata:
    found: dict[str, list[Plain]] = {}
    for key, value in nested.items():
        for path, leaf in _leaves(key, value):
            found.setdefault(path, []).append(leaf)
    return {path: leaves[0] if len(leaves) == 1 else leaves for path, leaves in found.items()}


def _as_json(value: Any) -> object:
    if isinstance(value, Mapping) or is_collection(value):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return {_MOMENT: tagged(leaf)} if isinstance(leaf := plain(value), date | time) else leaf


def record_of(metadata: Mapping[str, Any]) -> dict[str, object]:
    if any(key in metadata for key in RESERVED):
        raise ValueError(f"The metadata keys {' and '.join(map(repr, RESERVED))} are reserved.")
    return split({key: value for key, value in metadata.items() if _is_nested(value)}, metadata)


def split(nested: dict[str, object], metadata: Mapping[str, object]) -> dict[str, object]:
    """Return the record of metadata, of which the `nested` items go into the JSON."""
    if not nested:
        return dict(metadata)
    try:
        # A key that is also the path of a nested value can be told from it only within the JSON.
        nested = nested | {key: metadata[key] for key in _paths(nested).keys() & metadata.keys()}
        kept = {key: value for key, value in metadata.items() if key not in nested}
        return kept | _paths(nested) | {NESTED: json.dumps(nested, default=_as_json)}
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"The nested metadata {', '.join(nested)} cannot be kept: {error}."
        ) from None


def nested_in(record: Metadata) -> dict[str, object]:
    def revived(found: dict[str, Any]) -> object:
        return untagged(found[_MOMENT]) if found.keys() == {_MOMENT} else found

    return json.loads(str(record.get(NESTED, "{}")), object_hook=revived)


def metadata_of(record: Metadata) -> dict[str, object]:
    nested = nested_in(record)
    hidden = {*RESERVED, *_paths(nested)}
    return {key: value for key, value in record.items() if key not in hidden} | nested

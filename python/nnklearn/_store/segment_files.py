"""The files beside the database: each segment's rows, and the cache of what was built from them."""

import dataclasses
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from nnklearn import _core
from nnklearn._data.rows import Table
from nnklearn._search.backends.cpu import cache_of, from_cache, unbuilt
from nnklearn._search.index.files import checksum_of
from nnklearn._search.index.state import named
from nnklearn._search.metrics import simd_setting
from nnklearn._search.segments.building import carry_over, in_core
from nnklearn._search.segments.segment import Held, Layout, Recipe, Segment
from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.errors import Damage
from nnklearn._store.database.merge_lock import with_merge_lock
from nnklearn._util.checks import thread_count
from nnklearn._util.files import create, delete, open_to_read, replace, sync_file, sync_folder
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Ints

_NAME = re.compile(r"(segment-[0-9a-f]{16})\.(rows|\w+\.cache)")
# On Windows a file has such a name while it is replaced or deleted, and keeps it after a crash.
_LEFT_OVER = re.compile(rf"{_NAME.pattern}(\.nnklearn\.old|.*\.[0-9a-f]{{16}}\.deleted)")
_ALIGNMENT, _HUGE_PAGE = 64, 1 << 21


class Part(NamedTuple):
    """Some rows, and their ascending numbers."""

    numbers: Ints
    rows: Table


class Entry(NamedTuple):
    """A line of the table `segments`."""

    first: int  # No row of it has a lower number, and no row of an earlier one has this or more.
    name: str
    n_rows: int
    type: str
    numbers_checksum: int
    rows_checksum: int

    def insert(self, db: Connection) -> None:
        db.execute("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?)", self)


def _own_files(folder: Path) -> list[tuple[str, str]]:
    """Return each file's name with its segment's. Whatever else is in the folder is left alone."""
    return [(found[0], found[1]) for found in map(_NAME.fullmatch, os.listdir(folder)) if found]


def has_segments(folder: Path) -> bool:
    return folder.is_dir() and bool(_own_files(folder))


def _mapped(path: Path) -> Array:
    with open_to_read(path) as file:
        size = os.fstat(file.fileno()).st_size
        return np.memmap(file, np.uint8, "r") if size else np.empty(0, np.uint8)


def _write(file: BinaryIO, arrays: Iterable[Array]) -> None:
    """Write whole huge pages, which Linux then caches and maps as such. A search needs that."""
    page, filled = np.empty(_HUGE_PAGE, np.uint8), 0
    for array in arrays:
        data = array.ravel().view(np.uint8)
        while len(data):
            count = min(len(data), _HUGE_PAGE - filled)
            page[filled : filled + count], data = data[:count], data[count:]
            if (filled := (filled + count) % _HUGE_PAGE) == 0:
                file.write(page.data)
    file.write(page[:filled].data)
    file.flush()


def _rows_start(n_rows: int) -> int:
    return 8 * n_rows + -8 * n_rows % _ALIGNMENT


def _write_rows(file: BinaryIO, numbers: Ints, blocks: Iterable[Array]) -> None:
    padding = np.zeros(_rows_start(len(numbers)) - 8 * len(numbers), np.uint8)
    _write(file, chain([numbers.astype("<i8"), padding], blocks))


def new_name(drafts: list[str]) -> str:
    """Return a name for a new segment, after noting it so that a failure can delete its files."""
    drafts.append(name := f"segment-{secrets.token_hex(8)}")
    return name


class SegmentFiles:
    def __init__(self, database: Database, recipe: Recipe) -> None:
        self._database, self._folder, self.recipe = database, database.folder, recipe

    @property
    def _threads(self) -> int:
        return thread_count(self.recipe.n_jobs)

    def _rows_path(self, name: str) -> Path:
        return self._folder / f"{name}.rows"

    def _cache_path(self, name: str) -> Path:
        """Each instruction set has its own, so that unlike machines do not replace each other's."""
        return self._folder / f"{name}.{_core.simd_level(simd_setting())}.cache"

    def write(
        self, name: str, first: int, parts: Sequence[Part], dtype: str, run: Layout | None = None
    ) -> Entry | None:
        """Put the rows on the disk, and their cache beside them. With no rows, write nothing.

        If the rows are those of a `run` of segments, they keep the graph that it had.
        """
        numbers, width = np.concatenate([part.numbers for part in parts]), parts[0].rows.shape[1]
        if not len(numbers):
            return None
        with create(self._rows_path(name)) as file:
            blocks = (
                np.ascontiguousarray(rows[piece], dtype)
                for _, rows in parts
                for piece in pieces(rows.shape[0], 32 * width)
            )
            _write_rows(file, numbers, blocks)
            entry = Entry(first, name, len(numbers), dtype, 0, 0)
            numbers, rows = self._arrays(entry, width)
            sums = (checksum_of(array, self._threads)[0] for array in (numbers, rows))
            entry = Entry(*entry[:4], *sums)
            held = unbuilt(rows, self.recipe.metric)
            if run is not None:
                carry_over(run, held[1], self._threads)
            self._write_cache(name, held)
            sync_file(file.fileno())
        sync_folder(self._folder)
        return entry

    def _write_cache(self, name: str, held: Held) -> None:
        """It is not synced: one that is not whole fails its checksum, and is built again."""
        # Another process may have the old one mapped, or may open it meanwhile.
        path = self._cache_path(name)
        delete(draft := path.with_name(f"{name}.draft.cache"))
        try:
            with create(draft) as file:
                _write(file, cache_of(held, self._threads))
                file.write(checksum_of(_mapped(draft), self._threads)[0].to_bytes(4, "little"))
            replace(draft, path)
        finally:
            delete(draft)

    def _cache_again(self, name: str, held: Held, *, wait: bool) -> None:
        """Without the lock, the cache could outlast its segment and keep traces of removed rows."""

        def write() -> None:
            if self._rows_path(name).exists():
                self._write_cache(name, held)

        if not self._database.read_only:
            with_merge_lock(self._database, write, wait=wait)

    def _keep_graphs(self, name: str, held: Held, lacking: list[bool]) -> None:
        if lacking[0]:
            self._cache_again(name, held, wait=True)
            lacking[0] = False

    def _arrays(self, entry: Entry, width: int) -> tuple[Ints, Array]:
        data, start = _mapped(self._rows_path(entry.name)), _rows_start(entry.n_rows)
        size = start + entry.n_rows * width * np.dtype(entry.type).itemsize
        if len(data) != size:
            raise ValueError(f"it has {len(data):,} of {size:,} bytes")
        data = np.asarray(data)
        rows = data[start:].view(entry.type).reshape(entry.n_rows, width)
        return data[: 8 * entry.n_rows].view("<i8"), rows

    def open(self, entry: Entry, width: int) -> Segment:
        """Every byte is checked before the core sees any. A lost file is a FileNotFoundError."""
        if not _NAME.fullmatch(f"{entry.name}.rows"):
            raise Damage(f"it lists a segment {entry.name!r:.80}")
        try:
            numbers, rows = self._arrays(entry, width)
            for array, expected in (numbers, entry.numbers_checksum), (rows, entry.rows_checksum):
                if checksum_of(array, self._threads) != (expected, True):
                    raise ValueError("it fails its checksum")
        except (TypeError, ValueError) as error:
            raise Damage(f"{entry.name}.rows cannot be read, as {error}") from None
        # The numbers are copied, so that what remembers them does not keep the file mapped.
        (segment,) = named([held := self._held(entry.name, rows)], np.array(numbers))
        lacking = [not in_core(segment.built).has_graphs]  # Whether the cache lacks the graphs.
        keep_graphs = partial(self._keep_graphs, entry.name, held, lacking)
        return dataclasses.replace(segment, keep_graphs=keep_graphs)

    def _held(self, name: str, rows: Array) -> Held:
        with suppress(FileNotFoundError, PermissionError, ValueError):
            data = np.asarray(_mapped(self._cache_path(name)))
            cache, expected = data[:-4], int.from_bytes(data[-4:].tobytes(), "little")
            if len(data) >= 4 and checksum_of(cache, self._threads)[0] == expected:
                return from_cache(rows, self.recipe.metric, cache)
        held = unbuilt(rows, self.recipe.metric)
        with suppress(OSError):  # The folder may not be writable.
            self._cache_again(name, held, wait=False)
        return held

    def copy_to(self, folder: Path, entry: Entry, segment: Segment, next_number: int) -> None:
        """Copy a segment that is open, even if a merge has deleted its files since."""
        whole = Layout([segment], None, next_number)
        numbers = whole.catalog.numbers_at(np.arange(entry.n_rows))
        with create(folder / self._rows_path(entry.name).name) as file:
            _write_rows(file, numbers, [np.asarray(segment.rows)])
            sync_file(file.fileno())
        path = self._cache_path(entry.name)
        with (
            suppress(FileNotFoundError),
            open_to_read(path) as old,
            create(folder / path.name) as new,
        ):
            shutil.copyfileobj(old, new)

    def count(self) -> int:
        return len({name for _, name in _own_files(self._folder)})

    def is_there(self, entry: Entry) -> bool:
        return self._rows_path(entry.name).exists()

    def unlisted(self, db: Connection) -> list[str]:
        """Return the files of the segments that the database does not list, and any left over."""
        listed = {name for (name,) in db.run("SELECT name FROM segments")}
        left_over = filter(_LEFT_OVER.fullmatch, os.listdir(self._folder))
        return [
            *left_over,
            *(file for file, name in _own_files(self._folder) if name not in listed),
        ]

    def delete(self, files: Sequence[str]) -> None:
        for file in files:
            self._database.refuse_if_replaced()  # Or it could be another store's.
            delete(self._folder / file)
        if files:
            sync_folder(self._folder)

    def discard(self, drafts: list[str]) -> None:
        """Delete the files of those of some new segments that no commit has listed."""
        if drafts:
            with suppress(OSError, ValueError):  # The next merge will delete them.
                unlisted = self._database.read(self.unlisted)
                self.delete([file for file in unlisted if file.startswith(tuple(drafts))])

"""The file that `Index.save` writes. docs/saved-formats.md defines it, and must stay true for ever.

Nothing in a file is trusted: every byte is checked before the core sees any.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TypedDict

import numpy as np
from scipy import sparse

from nnklearn import _core
from nnklearn._data.ids import checked_ids
from nnklearn._data.rows import Csr, Table, check_size, is_sparse, row_bytes
from nnklearn._search.index.contents import Contents
from nnklearn._search.metrics import checked_metric
from nnklearn._search.segments.storage import stored_type
from nnklearn._util.checks import check_count
from nnklearn._util.files import open_to_read
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, FilePath

FILE_VERSION = 2  # Rows of one type are still written as version 1.
_MAGIC = b"\x89NNKIDX\n"
# A file starts with the magic, the version, and the description's CRC-32, offset and length. The
# CRC-32 of those follows.
_PREFIX, _CRC = struct.Struct("<8sIIQQ"), struct.Struct("<I")
_ALIGNMENT = 64
_TYPES = {
    "rows": ("|b1", "|u1", "|i1", "<f2", "<f4", "<f8"),
    "values": ("<f8",),
    "columns": ("<i4",),
    "offsets": ("<i8",),
    "numbers": ("<i8",),
    "ids": ("<i8",),
    "ids_json": ("|u1",),
}


class _Entry(TypedDict):
    """How the description lists one array."""

    name: str
    type: str
    count: int
    checksum: int


class _Description(TypedDict):
    """The JSON at the end of a file. What is read may be anything, and is checked as it is used."""

    metric: str
    p: float | str
    shape: tuple[int, int]
    next_number: int
    column_names: tuple[str, ...] | None
    arrays: list[_Entry]


def checksum_of(values: Array, threads: int) -> tuple[int, bool]:
    """Return the checksum, and whether every value is finite and within the core's range."""
    sums, in_range = _core.block_sums(values, threads)
    return zlib.crc32(sums.tobytes()), in_range


def _sections(contents: Contents) -> Iterator[tuple[str, str, Iterable[Array]]]:
    """Yield each array's name, type and values. Rows come in pieces, to save memory."""
    rows, ids = contents.tables[0], contents.ids
    in_csr = is_sparse(rows[:0])

    def blocks(table: Table) -> Iterator[Table]:
        size = row_bytes(table, table) if in_csr else 8 * table.shape[1]
        return (table[piece] for piece in pieces(table.shape[0], size))

    def sparse_blocks() -> Iterator[Csr]:
        return blocks(rows)

    if in_csr:
        yield "values", "<f8", (block.data for block in sparse_blocks())
        yield "columns", "<i4", (block.indices for block in sparse_blocks())
        lengths = np.concatenate([[0], *(np.diff(block.indptr) for block in sparse_blocks())])
        yield "offsets", "<i8", [np.cumsum(lengths)]
    else:
        for table in contents.tables:
            yield "rows", stored_type(table.dtype).str, map(np.asarray, blocks(table))
    if contents.numbers is not None:
        yield "numbers", "<i8", [contents.numbers]
    if ids is not None and ids.dtype == object:
        yield "ids_json", "|u1", [np.frombuffer(json.dumps(ids.tolist()).encode(), np.uint8)]
    elif ids is not None:
        yield "ids", "<i8", [ids]


def write(file: BinaryIO, contents: Contents, threads: int) -> bytes:
    """Write the contents to an empty file, and return its signature."""
    file.write(bytes(_ALIGNMENT))
    arrays: list[_Entry] = []
    tables = contents.tables
    for name, dtype, blocks in _sections(contents):
        start = file.tell()
        count = sum(
            file.write(np.ascontiguousarray(block, dtype).ravel().view(np.uint8).data)
            for block in blocks
        )
        file.write(bytes(-count % _ALIGNMENT))
        file.flush()
        count //= np.dtype(dtype).itemsize
        written = np.memmap(file, dtype, "r", start, (count,)) if count else np.empty(0, dtype)
        checksum, in_range = checksum_of(written, threads)
        del written
        if not in_range:
            raise ValueError("The rows that this index borrows have been changed.")
        arrays.append({"name": name, "type": dtype, "count": count, "checksum": checksum})
        file.seek(0, os.SEEK_END)
    description: _Description = {
        "metric": contents.metric.name,
        "p": "inf" if math.isinf(contents.metric.p) else contents.metric.p,
        "shape": (sum(table.shape[0] for table in tables), tables[0].shape[1]),
        "next_number": contents.next_number,
        "column_names": contents.column_names,
        "arrays": arrays,
    }
    text, start = json.dumps(description).encode(), file.tell()
    file.write(text)
    prefix = _PREFIX.pack(
        _MAGIC, FILE_VERSION if len(tables) > 1 else 1, zlib.crc32(text), start, len(text)
    )
    file.seek(0)
    file.write(prefix + _CRC.pack(zlib.crc32(prefix)))
    return prefix


def signature_of(path: FilePath) -> bytes:
    """Return a file's first bytes, whose checksum covers the rest, or none if it is absent."""
    try:
        with open_to_read(path) as file:
            return file.read(_PREFIX.size)
    except FileNotFoundError:
        return b""


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def read(path: FilePath, mmap: bool, threads: int) -> tuple[Contents, bytes]:
    """Return a file's contents and its signature."""
    name = repr(os.fspath(path))
    with open_to_read(path) as file:
        prefix = file.read(_ALIGNMENT)
        if not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(f"{name} is not a file that Index.save wrote, or it is damaged.")
        if len(prefix) < _ALIGNMENT:
            raise ValueError(f"{name} is cut short: it has only {len(prefix)} bytes.")
        _, version, crc, start, length = _PREFIX.unpack_from(prefix)
        if version > FILE_VERSION:
            raise ValueError(
                f"{name} has format version {version}, and this nnklearn reads versions up to "
                f"{FILE_VERSION}. It is newer, or else damaged. Upgrade nnklearn to open it."
            )
        rest = _CRC.pack(zlib.crc32(prefix[: _PREFIX.size])).ljust(_ALIGNMENT - _PREFIX.size, b"\0")
        if prefix[_PREFIX.size :] != rest or version < 1:
            raise ValueError(f"{name} is damaged: its first bytes fail their checksum.")
        if (size := os.fstat(file.fileno()).st_size) != start + length:
            fault = "cut short" if size < start + length else "damaged"
            raise ValueError(f"{name} is {fault}: it has {size:,} of {start + length:,} bytes.")
        file.seek(0)
        if not mmap:
            _core.require_memory(size)
        data = np.memmap(file, np.uint8, "r") if mmap else np.fromfile(file, np.uint8)
    try:
        _require(zlib.crc32(data[start:].data) == crc, "its description fails its checksum")
        description = json.loads(data[start:].tobytes())
        arrays, tables = _arrays(np.asarray(data[:start]), description["arrays"], threads)
        _require(version > 1 or len(tables) < 2, "it has its rows twice")
        return _contents(description, arrays, tables), prefix[: _PREFIX.size]
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(f"{name} is damaged: {str(error).rstrip('.')}.") from error


def _arrays(
    data: Array, entries: list[_Entry], threads: int
) -> tuple[dict[str, Array], list[Array]]:
    """Check the arrays. Return the tables of dense rows in a list, and the others by name."""
    arrays, tables, start = {}, [], _ALIGNMENT
    for entry in entries:
        name, dtype, count = entry["name"], entry["type"], entry["count"]
        _require(dtype in _TYPES.get(name, ()), f"it has an unknown array {name!r} of {dtype!r}")
        end = start + check_count(count, "count", least=0) * np.dtype(dtype).itemsize
        _require(end <= len(data) and name not in arrays, f"its {name} do not fit")
        arrays[name], start = data[start:end].view(dtype), end + -end % _ALIGNMENT
        checksum, in_range = checksum_of(arrays[name], threads)
        whole = checksum == entry["checksum"] and not data[end:start].any()
        _require(whole, f"its {name} fail their checksum")
        _require(in_range, f"its {name} are not all finite and in range")
        if name == "rows":
            tables.append(arrays.pop(name))
    _require(start == len(data), "its arrays do not fill it")
    return arrays, tables


def _contents(description: _Description, arrays: dict[str, Array], dense: list[Array]) -> Contents:
    metric = checked_metric(description["metric"], float(description["p"]))
    n_rows, width = description["shape"]
    shape = check_count(n_rows, "rows", least=0), check_count(width, "columns")
    check_size(shape, "it", not dense)
    metric.check_width(width, "it")
    tables: list[Table] = [values.reshape(-1, width) for values in dense]
    tables = tables or [_sparse_rows(arrays, shape)]
    _require(sum(table.shape[0] for table in tables) == n_rows, "its rows do not fit its shape")

    next_number = check_count(description["next_number"], "next_number", least=n_rows)
    numbers = arrays.get("numbers")
    if numbers is None:
        _require(next_number == n_rows, "it lacks its row numbers")
    else:
        bounded = np.concatenate([[-1], numbers, np.array([next_number], np.int64)])
        ascend = len(numbers) == n_rows and (bounded[1:] > bounded[:-1]).all()
        _require(ascend and next_number < 2**62, "its row numbers are out of order")

    ids = arrays.get("ids")
    if "ids_json" in arrays:
        ids = checked_ids(json.loads(arrays["ids_json"].tobytes()))
    _require(ids is None or len(ids) == n_rows, "it has the wrong number of ids")
    names = description["column_names"]
    if names is not None:
        names = tuple(names)
        _require(len(names) == width and set(map(type, names)) == {str}, "its column names are bad")
    return Contents(tables, metric, ids, numbers, next_number, names)


def _sparse_rows(arrays: dict[str, Array], shape: tuple[int, int]) -> Table:
    values, columns, offsets = arrays["values"], arrays["columns"], arrays["offsets"]
    ascend = offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all()
    _require(ascend and offsets[-1] == len(values) == len(columns), "its offsets are out of order")
    rows = sparse.csr_array(
        (values, columns, offsets.astype(np.int32) if len(values) < 2**31 else offsets), shape
    )
    rows.check_format(full_check=True)
    _require(rows.has_canonical_format, "its columns are out of order")
    return rows

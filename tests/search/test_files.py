"""Index.save and Index.load. `parse` and `assemble` follow docs/saved-formats.md alone."""

import contextlib
import copy
import json
import os
import pickle
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
import samples
from numpy.testing import assert_array_equal
from scipy import sparse

from nnklearn import Index

SAVED = Path(__file__).parents[1] / "saved"


def checksum(array):
    data = array.tobytes()
    words = np.frombuffer(data + bytes(-len(data) % 4), "<u4").astype(np.uint64)
    sums = []
    for first in range(0, len(words), 16384):
        block = words[first : first + 16384]
        sums += [block.sum(), block @ np.arange(1, len(block) + 1, dtype=np.uint64)]
    return zlib.crc32(np.array(sums, "<u8").tobytes())


def parse(data):
    start, length = struct.unpack_from("<QQ", data, 16)
    description, arrays, at = json.loads(data[start : start + length]), {}, 64
    for entry in description.pop("arrays"):
        array = np.frombuffer(data, entry["type"], entry["count"], at).copy()
        arrays[entry["name"]], at = array, at + array.nbytes + -array.nbytes % 64
    return description, arrays


def assemble(description, arrays, version=1):
    body = b"".join(a.tobytes() + bytes(-a.nbytes % 64) for a in arrays.values())
    entries = [
        {"name": name, "type": a.dtype.str, "count": a.size, "checksum": checksum(a)}
        for name, a in arrays.items()
    ]
    text = json.dumps(description | {"arrays": entries}).encode()
    head = b"\x89NNKIDX\n" + struct.pack(
        "<IIQQ", version, zlib.crc32(text), 64 + len(body), len(text)
    )
    return head + struct.pack("<I", zlib.crc32(head)) + bytes(28) + body + text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.index"


def small(hold=np.asarray):
    index = Index(hold(np.arange(1.0, 25).reshape(12, 2)), ids=list("abcdefghijkl"))
    index.remove("c")
    return index


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "f2", "f4", "f8"])
def test_rows_are_saved_at_their_own_size_in_the_documented_format(path, dtype, simd):
    X = np.random.default_rng(0).integers(-90, 90, (1001, 71)).astype(dtype)
    Index(X).save(path)
    assert X.nbytes < path.stat().st_size < X.nbytes + 400
    description, arrays = parse(path.read_bytes())
    assert arrays["rows"].tobytes() == X.tobytes()
    assert assemble(description, arrays) == path.read_bytes()
    loaded = Index.load(path)
    for count in 1, 30:  # Before its screens are built, and after.
        assert_array_equal(loaded.search(X[:count], 4), oracle.neighbors(X, X[:count], 4))
    assert loaded.get([0]).dtype == dtype


def test_version_1_files_open():
    dense = Index.load(SAVED / "version_1_dense.index")
    assert (dense.metric, dense.ids.tolist()) == ("cosine", ["north", "é\n", "east"])
    assert dense.get("east").tolist() == [[2.5, 0]]
    assert dense.search([[1, 0.1]], 3).indices.tolist() == [[4, 2, 0]]
    dense.add([[1, 0.1]], ids=["new"])
    assert dense.search([[1, 0.1]], 1).indices.tolist() == [[5]]
    csr = Index.load(SAVED / "version_1_sparse.index")
    assert (repr(csr), csr.ids.tolist()) == (
        "Index(shape=(2, 5), metric='minkowski', p=inf)",
        [-7, 2**40],
    )
    assert csr.search([[0, 0, 0, 0, 0]], 2).distances.tolist() == [[1.5, 3]]


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_every_cut_and_every_changed_byte_is_refused(path, hold):
    small(hold).save(path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        changed = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        for data, fault in (whole[:at], "cut short"), (changed, "damaged"):
            path.write_bytes(data)
            with pytest.raises(ValueError, match=f"rows.index.*{fault}"):
                Index.load(path, mmap=at % 2)


def test_a_newer_file_and_a_pickle_are_refused(path):
    small().save(path)
    path.write_bytes(assemble(*parse(path.read_bytes()), version=3))
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        Index.load(path)
    path.write_bytes(pickle.dumps(small()))
    with pytest.raises(ValueError, match=r"not a file that Index\.save wrote"):
        Index.load(path)


@pytest.mark.parametrize(
    ("hold", "name", "value"),
    [
        *[(np.asarray, "shape", one) for one in ([11, 3], [-11, -2], [2**70, 2], None, [11.0, 2])],
        *[(np.asarray, "next_number", one) for one in (11, 2**70, "12")],
        (np.asarray, "metric", "os.system"),
        (np.asarray, "p", 0),
        (np.asarray, "column_names", ["one"]),
        (np.asarray, "rows", np.full(22, 1e153)),
        *[(np.asarray, "rows", np.full(22, np.nan, one)) for one in ("f2", "f4", "f8")],
        (np.asarray, "rows", np.zeros(22, "c8")),
        (np.asarray, "numbers", np.zeros(11, "i8")),
        (np.asarray, "ids_json", np.frombuffer(b'["a"]', "u1")),
        (np.asarray, "ids_json", np.frombuffer(b"[" * 100_000, "u1")),
        (np.asarray, "ids_json", np.frombuffer(json.dumps([{}] * 11).encode(), "u1")),
        *[(sparse.csr_array, "columns", np.full(22, one, "i4")) for one in (-1, 0, 2)],
        (sparse.csr_array, "offsets", np.array([0, 99, *[22] * 10])),
        (sparse.csr_array, "offsets", np.array([0, 22])),
    ],
)
def test_a_file_that_is_whole_but_senseless_is_refused(path, hold, name, value):
    small(hold).save(path)
    description, arrays = parse(path.read_bytes())
    (arrays if name in arrays else description)[name] = value
    path.write_bytes(assemble(description, arrays))
    with pytest.raises(ValueError, match="damaged"):
        Index.load(path)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_a_removed_row_is_in_neither_file_nor_pickle(path, hold):
    X = np.random.default_rng(0).random((100, 3))
    index = Index(hold(X[:99]), ids=[f"row {i}." for i in range(99)])
    index.add(X[99:], ids=["row 6."], replace=True)
    index.remove("row 5.")
    index.save(path)
    for data in path.read_bytes(), pickle.dumps(index):
        assert [row.tobytes() in data for row in X[4:8]] == [True, False, False, True]
        assert b"row 5." not in data


def test_a_mapped_file_can_be_saved_over_and_deleted_and_leaves_nothing_behind(path):
    small().save(path)
    readers = []
    for gone in "abd":
        readers.append(Index.load(path, mmap=True))
        (writer := Index.load(path, mmap=True)).remove(gone)
        writer.save(path)
    readers.append(Index.load(path, mmap=True))
    del writer
    assert [reader.search([[0, 0]], 1).ids.item() for reader in readers] == list("abde")
    del readers[:3]
    assert os.listdir(path.parent) == [path.name]
    if os.name != "nt":  # Whether Windows deletes a mapped file depends on its version.
        path.unlink()
        assert readers[0].get(["e"]).tolist() == [[9, 10]]


@pytest.mark.parametrize("renames", [1, 2, 3])
def test_a_kill_between_the_renames_of_a_save_leaves_one_of_the_files(path, renames):
    """Windows takes three renames to replace a file that is mapped, and other systems one."""
    small().save(path)
    code = f"""
        import os, sys, nnklearn
        index, done = nnklearn.Index.load("rows.index", mmap=True), []
        index.remove("a")
        def watch(frame, event, function):
            if event == "c_return" and function in (os.rename, os.replace):
                done.append(function)
                if len(done) == {renames}:
                    os._exit(0)
        sys.setprofile(watch)
        index.save("rows.index")
    """
    samples.run_python(code, cwd=path.parent)
    index = Index.load(path)
    assert len(index) == (11 if (os.name, renames) == ("nt", 1) else 10)
    index.save(path)
    assert os.listdir(path.parent) == [path.name]


def test_saving_over_the_mapped_file_keeps_its_readers_its_mode_and_its_links(path):
    small().save(path)
    path.chmod(0o600)
    mode, link = path.stat().st_mode, samples.link(path.with_name("link"), path)
    reader, writer = Index.load(path, mmap=True), Index.load(link)
    writer.remove("a")
    writer.save(link)
    assert reader.search([[0, 0]], 1).ids.item() == "a"
    assert Index.load(path).search([[0, 0]], 1).ids.item() == "b"
    assert path.stat().st_mode == mode


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a process's file size")
def test_a_full_disk_and_a_kill_leave_the_earlier_file(path):
    small().save(path)
    earlier = path.read_bytes()
    script = f"""if True:
        import os, resource, signal, numpy as np, nnklearn
        index = nnklearn.Index(np.ones((5000, 9)))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            index.save({str(path)!r})
        except OSError:
            print(os.listdir({str(path.parent)!r}), flush=True)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        index.save({str(path)!r})
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout, run.returncode < 0) == ("['rows.index']\n", True)
    assert path.read_bytes() == earlier
    small().save(path)
    assert [one.name for one in path.parent.iterdir()] == ["rows.index"]


def test_a_save_deletes_no_file_but_its_own_draft(path):
    others = {".rows.index.0123456789abcdef.tmp", ".rows.index.mine.tmp"}
    for name in *others, ".rows.index.nnklearn.tmp":
        path.with_name(name).write_text("a removed row")
    small().save(path)
    assert {one.name for one in path.parent.iterdir()} == {"rows.index", *others}


def test_writing_into_a_loaded_file_changes_no_answer(path):
    small().save(path)
    index = Index.load(path, n_jobs=1)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert index.search([[23, 24]], 1).ids.item() == "l"


@pytest.mark.parametrize("by_link", [False, True])
def test_a_save_does_not_undo_another_writers(path, by_link):
    small().save(path)
    name = samples.link(path.with_name("link"), path) if by_link else path
    first, second = Index.load(path), Index.load(path)
    for gone in "ab":
        first.remove(gone)
        first.save(path)
    second.remove("d")
    with pytest.raises(FileExistsError, match=f"changed since.*overwrite=True.*{name.name}"):
        second.save(name)
    assert ["a" in Index.load(path), "d" in Index.load(path)] == [False, True]
    second.save(path, overwrite=True)
    second.save(path)
    assert ["a" in Index.load(path), "d" in Index.load(path)] == [True, False]
    path.unlink()
    first.save(path)


def test_snapshots_save_for_their_index_unless_they_are_behind_it_or_apart(path):
    index = small()
    for gone in "ab":
        old, apart = copy.copy(index), copy.copy(index)
        index.remove(gone)
        copy.copy(index).save(path)
    apart.remove("d")
    apart.remove("e")
    for other in old, apart:
        with pytest.raises(FileExistsError):
            other.save(path)
    index.save(path)
    assert Index.load(path).ids.tolist() == list("defghijkl")


def test_writers_that_retry_lose_no_write(path):
    Index(np.zeros((0, 1))).save(path)

    def write(number):
        while True:
            index = Index.load(path)
            index.add([[number]], ids=[number])
            with contextlib.suppress(FileExistsError):
                return index.save(path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(16)))
    assert sorted(Index.load(path).ids) == list(range(16))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no groups of files")
def test_a_file_keeps_its_group(path):
    others = [12345] if os.geteuid() == 0 else list(set(os.getgroups()) - {os.getegid()})
    if not others:
        pytest.skip("needs a second group")
    small().save(path)
    os.chown(path, -1, others[0])
    path.chmod(0o640)
    small().save(path)
    assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (others[0], 0o640)


def test_an_error_names_the_users_path(path):
    with pytest.raises(FileNotFoundError) as caught:
        small().save(path / "absent" / "mine.index")
    assert caught.value.filename == str(path / "absent" / "mine.index")


def test_version_2_files_open():
    index = Index.load(SAVED / "version_2_mixed.index")
    assert index.ids.tolist() == ["a", "c", "d", "e"]
    assert [index.get(one).dtype for one in "ade"] == ["f4", "f8", "f4"]
    assert index.get(["d"]).tolist() == [[0.1, 0.2]]
    assert index.search([[0, 0]], 4).indices.tolist() == [[3, 0, 2, 4]]

"""The files: what compaction leaves, their size, damage, caches, a full disk and the old store."""

import errno
import pickle
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import samples
from saved import make_store_1 as saved

from nnklearn import Store

X = samples.rows("noise", 1400, 64).astype("f4")


def contents(folder):
    """Read by another process, as closing a file here would drop SQLite's locks on it."""
    code = "import pathlib; print(b''.join(map(pathlib.Path.read_bytes, {})).hex())"
    return bytes.fromhex(
        samples.run_python(code.format(f"pathlib.Path({str(folder)!r}).iterdir()"))
    )


@pytest.fixture
def folder(tmp_path):
    with Store(tmp_path / "my store") as store:
        for part in range(1390), range(1390, 1400):
            store.add(X[part], ids=part, metadata=[{"note": f"note {i}"} for i in part])
    return tmp_path / "my store"


def test_after_compaction_no_file_holds_what_was_removed(tmp_path):
    with Store(tmp_path) as store, Store(tmp_path) as reader:
        for part in range(1000), range(1000, 1390), range(1390, 1400):
            notes = [{f"key{i}.": f"secret{i}." * (1 + 500 * (i == 5))} for i in part]
            store.add(X[part], ids=[f"name{i}." for i in part], metadata=notes)
        reader.search(X[:1])
        (tmp_path / "segment-0123456789abcdef.rows").write_bytes(X[5].tobytes())  # As from a kill.
        (tmp_path / "mine.txt").touch()
        gone = [5, 700, 1200, 1395]
        store.remove([f"name{i}." for i in gone])
        store.add(X[:1], ids=["name9."], replace=True)
        store.compact()
        held = contents(tmp_path)
        assert reader.search(X[[6]], 1).ids == [["name6."]]
    for i in [*gone, 9, 6]:
        traces = [X[i].tobytes(), b"key%d." % i, b"secret%d." % i] + [b"name%d." % i] * (i != 9)
        assert [trace in held for trace in traces] == [i == 6] * len(traces)
    assert (tmp_path / "mine.txt").exists()


def test_replacing_every_row_again_and_again_does_not_grow_the_folder(tmp_path):
    rows, rng = samples.rows("noise", 2000, 384).astype("f4"), np.random.default_rng(0)
    with Store(tmp_path) as store:
        for _ in range(5):
            for ids in np.split(rng.permutation(2000), 10):
                store.add(rows[ids], ids=ids, replace=True)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 2 * rows.nbytes


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place if isinstance(place, int) else data.rindex(place)] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.rows", lambda path: flip(path, 9)),
        ("*.rows", lambda path: flip(path, -1)),
        ("*.rows", cut),
        ("*.rows", lambda path: path.write_bytes(b"")),
        ("*.rows", lambda path: path.unlink()),
        ("*.sqlite", cut),
        ("*.sqlite", lambda path: flip(path, 0)),
        ("*.sqlite", lambda path: path.write_bytes(b"")),
        ("*.sqlite", lambda path: path.unlink()),
        ("*.sqlite", lambda path: flip(path, X[1399].tobytes())),
        ("*.sqlite", lambda path: flip(path, b'note 7"}')),
        ("*.sqlite", lambda path: flip(path, b"cosine")),
        ("*.sqlite", lambda path: execute(path, "DELETE FROM segments")),
        ("*.sqlite", lambda path: execute(path, "DROP TABLE tombstones")),
        ("*.sqlite", lambda path: execute(path, "UPDATE segments SET name = '../other'")),
    ],
)
def test_damage_is_refused_by_name(folder, pattern, damage):
    damage(next(folder.glob(pattern)))
    rows = set(folder.glob("*.rows"))
    with pytest.raises(ValueError, match="my store' is damaged"), Store(folder) as store:
        store.search(X[7:8])
    assert set(folder.glob("*.rows")) == rows


def test_a_newer_store_and_another_programs_database_are_refused(folder, tmp_path):
    execute(folder / "store.sqlite", "PRAGMA user_version = 2")
    with pytest.raises(ValueError, match=r"my store' has format version 2.*Upgrade"):
        Store(folder)
    execute(tmp_path / "store.sqlite", "CREATE TABLE mine (x)")
    with pytest.raises(ValueError, match="not a store's database"):
        Store(tmp_path)


def test_a_handle_on_a_deleted_store_harms_neither_writes_nor_its_successor(folder, caplog):
    with Store(folder) as old:
        saved_path = pickle.dumps(old)
        old.remove(range(300))  # This leaves some tidying for later.
        shutil.rmtree(folder)
        with pytest.raises(FileNotFoundError, match=r"no store at .*my store"):
            pickle.loads(saved_path)
        with Store(folder) as new:
            new.add(X[:300], ids=range(300))
        for call in (lambda: old.add(X[:1], ids=[0]), lambda: old.remove([400]), old.compact):
            with pytest.raises(ValueError, match="my store' has been deleted, moved or replaced"):
                call()
    with Store(folder) as new:
        assert new.search(X[:9], 1).ids == [[i] for i in range(9)]
    assert not caplog.records


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), cut, lambda path: flip(path, -99)])
def test_a_missing_or_damaged_cache_is_rebuilt(folder, damage):
    (cache,) = folder.glob("*.cache")
    size = cache.stat().st_size
    damage(cache)
    with Store(folder) as store:
        assert store.search(X[:20], 1).ids == [[i] for i in range(20)]
    rebuilt = cache.stat()
    Store(folder).close()
    assert (rebuilt.st_size, rebuilt.st_mtime_ns) == (size, cache.stat().st_mtime_ns)


def test_a_store_opens_on_another_instruction_set(folder, simd):
    with Store(folder) as store:
        assert store.search(X[:20], 1).ids == [[i] for i in range(20)]


@pytest.mark.parametrize("failing", ["segment", "database", "compaction"])
def test_a_full_disk_changes_nothing(folder, failing):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Store(folder) as store:
        store.remove([3])
        store.compact()
        store.remove([4])
        before = set(folder.iterdir())
        calls = {
            "segment": lambda: store.add(X + 1, ids=range(1400), replace=True),
            "database": lambda: store.add(
                X[:1] + 1, ids=[0], metadata=[{"a": "x" * 10**6}], replace=True
            ),
            "compaction": store.compact,
        }
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        try:
            with pytest.raises(OSError, match="my store") as caught:
                calls[failing]()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert caught.value.errno in (errno.EFBIG, errno.EIO, errno.ENOSPC)
        assert set(folder.iterdir()) == before
        assert (len(store), store.search(X[:1], 1).metadata) == (1398, [[{"note": "note 0"}]])
        calls[failing]()


def test_the_store_of_version_1_opens_whole_and_can_be_changed(tmp_path):
    shutil.copytree(saved.FOLDER, tmp_path / "store")
    present = [i for i in range(len(saved.X)) if i not in saved.REMOVED]
    with Store(tmp_path / "store", metric="euclidean") as store:
        for _ in range(2):
            rows, metadata = store.get([saved.IDS[i] for i in present])
            assert (len(store), rows.tolist()) == (len(present), saved.X[present].tolist())
            assert metadata == [saved.METADATA[i] for i in present]
            for key, value in saved.METADATA[7].items():
                expected = [saved.IDS[i] for i in present if saved.METADATA[i][key] == value]
                assert sorted(store.search(rows[:1], 999, where={key: value}).ids[0]) == expected
            store.compact()

"""What earlier releases stored opens whole."""

import pickle
import shutil
import sqlite3
from contextlib import closing

import pytest
from saved import make_store_1 as plain
from saved import make_store_1_documents as documents
from saved import make_store_2 as second

from nnklearn import Store


def listing(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def check_plain(store):
    present = [i for i in range(len(plain.X)) if i not in plain.REMOVED]
    _, rows, metadata, texts = store.get([plain.IDS[i] for i in present])
    assert (len(store), rows.tolist()) == (len(present), plain.X[present].tolist())
    assert (metadata, set(texts)) == ([plain.METADATA[i] for i in present], {None})
    for key, value in plain.METADATA[7].items():
        expected = [plain.IDS[i] for i in present if plain.METADATA[i][key] == value]
        assert sorted(store.search(rows[:1], 999, where={key: value}).ids[0]) == expected


def test_the_store_of_version_1_opens_whole_and_can_be_changed(tmp_path):
    folder = shutil.copytree(plain.FOLDER, tmp_path / "store")
    with Store(folder, read_only=True) as reader:
        check_plain(reader)
        reader.backup(tmp_path / "backup")
        assert listing(folder) == listing(plain.FOLDER)
        with Store(folder, metric="euclidean") as store:
            for _ in range(2):
                check_plain(store)
                store.compact()
            store.add(plain.X[:1], ids=["new"], texts=["tea"])
            assert store.remove(where={"s": plain.METADATA[7]["s"]}) == 1
            assert reader.search(text="tea").ids == [["new"]]
            assert store.count({"s": {"$prefix": "bb"}}) == 0
    with Store(tmp_path / "backup") as copy:
        check_plain(copy)


def test_a_migrated_format_has_the_tables_of_a_new_store(tmp_path):
    def tables(folder):
        Store(folder).close()
        with closing(sqlite3.connect(folder / "store.sqlite")) as db:
            lines = db.execute("SELECT name, sql FROM sqlite_master").fetchall()
        return {name: "".join((text or "").split()) for name, text in lines}

    assert tables(shutil.copytree(plain.FOLDER, tmp_path / "old")) == tables(tmp_path / "new")


def test_a_reader_of_version_1_sees_a_writer_of_that_version(tmp_path):
    folder = shutil.copytree(plain.FOLDER, tmp_path / "store")
    with Store(folder, read_only=True) as reader:
        for number in 0, 1:
            with closing(sqlite3.connect(folder / "store.sqlite")) as db, db:
                for table in "records", "fields":
                    db.execute(f"DELETE FROM {table} WHERE number = ?", [number])
                db.execute("UPDATE state SET version = version + 1, n_rows = n_rows - 1")
                db.execute("INSERT INTO tombstones SELECT ?, version FROM state", [number])
            assert plain.IDS[number] not in reader.search(plain.X[[number]], 99).ids[0]


@pytest.mark.parametrize("read_only", [False, True])
def test_the_documents_of_version_1_keep_their_texts_and_can_be_filtered(tmp_path, read_only):
    pytest.importorskip("langchain_core")
    from nnklearn.langchain import NNKVectorStore

    folder = shutil.copytree(documents.FOLDER, tmp_path / "store")
    vectors = NNKVectorStore(documents.Lengths(), folder, read_only=read_only)
    with vectors.store as store:
        found = vectors.get_by_ids(list(documents.TEXTS))
        assert [(doc.id, doc.page_content, doc.metadata) for doc in found] == [
            (name, documents.TEXTS[name], documents.METADATA[name])
            for name in ("pay", "menu", "map")
        ]
        assert store.search(text="Salary").ids == [["pay"]]
        for where, names in [
            ({"groups": {"$nin": ["hr"]}}, {"menu", "map"}),
            ({"page.n": 1}, {"pay"}),
            ({"url": f"{documents.START}2"}, {"menu"}),
            ({"title": "t" * 64 + "2"}, {"map"}),
        ]:
            assert {doc.id for doc in vectors.similarity_search("", filter=where)} == names
        if not read_only:
            assert store.remove(list(documents.TEXTS)) == 3
            store.compact()
            assert not any(b"salar" in held for held in listing(folder).values())


def test_results_pickled_with_format_1_gain_the_new_fields():
    matches, records = pickle.loads(documents.RESULTS.read_bytes())
    assert (matches.ids, matches.distances[0].tolist(), matches.texts) == (
        [["menu"]],
        [0],
        [[None]],
    )
    assert records.rows.tolist() == [[14, 1]]
    assert records.metadata[0]["url"] == matches.metadata[0][0]["url"] == f"{documents.START}2"


def test_the_store_of_version_2_opens_whole(tmp_path):
    with Store(shutil.copytree(second.FOLDER, tmp_path / "store")) as store:
        ((ids, rows, metadata, texts),) = store.scan()
        assert (ids, rows.tolist()) == (list(range(1, 260)), second.X[1:].tolist())
        assert (metadata, texts) == (second.METADATA[1:], second.TEXTS[1:])
        assert store.search(text="resume xk-258").ids[0][0] == 258
        last = second.METADATA[258]
        assert store.count({"tags": last["tags"][1], "at": last["at"], "long": last["long"]}) == 1

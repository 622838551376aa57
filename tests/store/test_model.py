"""Two handles on one folder and a reader, against a dict."""

import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime, time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from store import reference

from nnklearn import Store

LONG = "x" * 256
ORDERED = {
    "n": st.sampled_from([-1, 0, 1, 1.0, 2.5, 2**62, float("inf")]),
    "it's": st.sampled_from(
        ["", "},\n{\r", ':["date', "a\0b", "é", "\U0010ffff", "'; --", LONG[1:], LONG]
        + [LONG + end for end in ("a", "ab", "b")]
    ),
    '"day"': st.sampled_from(
        [date(2020, 1, 1), datetime(2020, 1, 1), datetime(2020, 1, 1, 5, tzinfo=UTC), date.min]
    ),
    "tags": st.sampled_from([0, 3, 9, "list", "date", time(9, 30), time(0)]),
}
PLAIN = {key: values | st.none() for key, values in ORDERED.items()}
PLAIN["any"] = st.sampled_from([None, True, False, 0, 1, "1", date(1970, 1, 1)])
VALUES = PLAIN | {"tags": PLAIN["tags"] | st.lists(PLAIN["tags"], max_size=3)}
RECORDS = st.fixed_dictionaries({}, optional=VALUES)


def conditions(key):
    values = PLAIN[key]
    operators = [
        st.fixed_dictionaries({"$ne": values}),
        st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(values, max_size=3), min_size=1),
        st.fixed_dictionaries({"$prefix": ORDERED["it's"]}) if key == "it's" else st.nothing(),
        st.dictionaries(
            st.sampled_from(list(reference.ORDERS)), ORDERED[key], min_size=1, max_size=2
        )
        if key in ORDERED
        else st.fixed_dictionaries({"$eq": values}),
    ]
    return st.one_of(values, *operators, st.fixed_dictionaries({"$not": st.one_of(operators)}))


CONDITIONS = {key: conditions(key) for key in VALUES}


@st.composite
def comparisons(draw):
    key = draw(st.sampled_from(list(CONDITIONS)))
    return {key: draw(CONDITIONS[key])}


COMPARISONS = comparisons()
JUNCTIONS = st.dictionaries(
    st.sampled_from(["$and", "$or"]), st.lists(COMPARISONS, min_size=1, max_size=2), min_size=1
)
FILTERS = COMPARISONS | JUNCTIONS | st.fixed_dictionaries({"$not": COMPARISONS | JUNCTIONS})
WORDS = st.lists(st.sampled_from(["tea", "rain", "snow", "fog", "sun"]), max_size=4).map(" ".join)
IDS, HANDLES = st.sampled_from([f"id{i}" for i in range(30)]), st.integers(0, 1)
SEARCHES = st.fixed_dictionaries(
    {"where": FILTERS},
    optional={
        "text": WORDS,
        "group_by": st.sampled_from(["n", "tags"]),
        "max_distance": st.just(2),
    },
)
WRITES = st.one_of(
    st.tuples(
        st.just("add"),
        st.dictionaries(IDS, st.tuples(RECORDS, WORDS | st.none()), max_size=9),
        st.integers(0, 99),
        st.sampled_from(["u1", "f2", "f4", "f8"]),
        st.sampled_from([True, True, False]),
    ),
    st.tuples(st.just("update"), st.lists(RECORDS, min_size=1, max_size=4), st.integers(0, 99)),
    st.tuples(st.just("remove"), st.lists(IDS, max_size=8, unique=True)),
    st.tuples(st.just("remove_where"), FILTERS),
)
QUERIES = np.array([[0, 0], [1.5, 2]])


def listed(batches):
    """A repr tells 1 from 1.0 and True, and a date from its midnight."""
    return [
        repr((name, row.astype(float).tolist(), record, text))
        for batch in batches
        for name, row, record, text in zip(*batch, strict=True)
    ]


class Model(RuleBasedStateMachine):
    def __init__(self, parent):
        super().__init__()
        self.parent = Path(tempfile.mkdtemp(dir=parent))
        self.folder, self.rows, self.asked, self.scans = self.parent / "store", {}, [{}], []
        self.stores = [Store(self.folder, metric="euclidean") for _ in range(2)]
        self.reader = Store(self.folder, read_only=True)

    def teardown(self):
        for store in *self.stores, self.reader:
            store.close()
        shutil.rmtree(self.parent)

    def passing(self, where):
        return [name for name, row in self.rows.items() if reference.passes(row[1], where)]

    def expected(self, names):
        return [repr((name, self.rows[name][0].tolist(), *self.rows[name][1:])) for name in names]

    def add(self, store, batch, seed, dtype, replace):
        rows = (np.random.default_rng(seed).integers(9, size=(len(batch), 2)) / 3).astype(dtype)
        metadata, texts = ([item[place] for item in batch.values()] for place in (0, 1))
        options = {"ids": list(batch), "metadata": metadata, "texts": texts, "replace": replace}
        if not replace and batch.keys() & self.rows.keys():
            with pytest.raises(KeyError, match="already in the store"):
                store.add(rows, **options)
            return
        store.add(rows, **options)
        for row, (name, item) in zip(rows, batch.items(), strict=True):
            self.rows.pop(name, None)
            self.rows[name] = row.astype(float), *item

    def update(self, store, changes, seed):
        names = np.random.default_rng(seed).permutation(list(self.rows))[: len(changes)].tolist()
        store.update(names, metadata=changes[: len(names)])
        for name, change in zip(names, changes, strict=False):
            row, record, text = self.rows[name]
            self.rows[name] = row, record | change, text

    def remove(self, store, ids):
        assert store.remove(ids) == len(self.rows.keys() & ids)
        self.rows = {name: row for name, row in self.rows.items() if name not in ids}

    def remove_where(self, store, where):
        if reference.is_slip(where, [record for _, record, _ in self.rows.values()]):
            with pytest.raises(ValueError, match=r"which no row|but its values are"):
                store.remove(where=where)
            return
        gone = self.passing(where)
        assert store.remove(where=where) == len(gone)
        self.rows = {name: row for name, row in self.rows.items() if name not in gone}

    @rule(handle=HANDLES, writes=st.lists(WRITES, min_size=1, max_size=2))
    def write(self, handle, writes):
        for name, *arguments in writes:
            getattr(self, name)(self.stores[handle], *arguments)

    def block(self, handle, writes, commits, inner=None):
        before = dict(self.rows)
        with suppress(InterruptedError), self.stores[handle].transaction():
            if inner:
                self.block(handle, *inner)
            self.write(handle, writes)
            self.check(self.stores[handle])
            if not commits:
                self.rows = before
                raise InterruptedError

    @rule(
        handle=HANDLES,
        writes=st.lists(WRITES, max_size=3),
        commits=st.booleans(),
        inner=st.none() | st.tuples(st.lists(WRITES, max_size=2), st.booleans()),
    )
    def write_in_a_transaction(self, handle, writes, commits, inner):
        self.block(handle, writes, commits, inner)

    @rule(searches=st.lists(SEARCHES, min_size=1, max_size=3))
    def keep_asking(self, searches):
        self.asked = [{}, *self.asked[1:][-2:], *searches]

    @rule(where=FILTERS | st.just({}), size=st.integers(1, 5))
    def finish_a_scan_and_begin_another(self, where, size):
        for scan, expected in self.scans:
            assert listed(scan) == expected
        self.scans = [
            (self.reader.scan(where, batch_size=size), self.expected(self.passing(where)))
        ]

    @rule(handle=HANDLES, action=st.sampled_from(["compact", "reopen", "backup"]))
    def maintain(self, handle, action):
        if action == "compact":
            self.stores[handle].compact()
        elif action == "reopen":
            self.stores[handle].close()
            self.stores[handle] = Store(self.folder)
        else:
            self.stores[handle].backup(copy := tempfile.mkdtemp(dir=self.parent))
            with Store(copy, read_only=bool(handle)) as store:
                self.check(store)

    @rule(read_only=st.booleans())
    def another_handle_catches_up(self, read_only):
        self.check(self.reader if read_only else self.stores[1])

    @invariant()
    def the_first_handle_is_never_behind(self):
        self.check(self.stores[0])

    def check(self, store):
        assert len(store) == len(self.rows)
        assert ("id0" in store) == ("id0" in self.rows)
        assert (
            listed([store.get(list(self.rows))]) == listed(store.scan()) == self.expected(self.rows)
        )
        for options in self.asked:
            assert store.count(options.get("where")) == len(self.passing(options.get("where", {})))
            reference.check_search(
                store, self.rows, QUERIES, 2 if "group_by" in options else 12, **options
            )
            if "text" in options and "max_distance" not in options:
                reference.check_search(store, self.rows, [None], 4, **options)


def test_a_store_answers_as_a_dict_would(small_segments, tmp_path):
    few = settings(max_examples=settings().max_examples // 3, stateful_step_count=30)
    run_state_machine_as_test(lambda: Model(tmp_path), settings=few)

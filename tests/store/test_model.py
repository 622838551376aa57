"""Two handles on one folder, against a dict."""

import operator
import shutil
import tempfile
from datetime import UTC, date, datetime

import numpy as np
import oracle
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal

from nnklearn import Store

LONG = "x" * 64
ORDERED = {
    "n": st.sampled_from([-1, 0, 1, 1.0, 2.5, 2**62]),
    "it's": st.sampled_from(
        ["", "},\n{\r", "a\0b", "é", "'; --", LONG[1:], LONG, LONG + "a", LONG + "b"]
    ),
    '"day"': st.sampled_from(
        [date(2020, 1, 1), datetime(2020, 1, 1), datetime(2020, 1, 1, 5, tzinfo=UTC), date.min]
    ),
}
VALUES = {key: values | st.none() for key, values in ORDERED.items()}
VALUES["any"] = st.sampled_from([None, True, False, 0, 1, "1", date(1970, 1, 1)])
ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
COMPARISONS = st.one_of(
    st.fixed_dictionaries({key: condition})
    for key, values in VALUES.items()
    for condition in [
        values,
        st.fixed_dictionaries({"$ne": values}),
        st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(values, max_size=3), min_size=1),
        st.dictionaries(st.sampled_from(list(ORDERS)), ORDERED[key], min_size=1, max_size=2)
        if key in ORDERED
        else st.fixed_dictionaries({"$eq": values}),
    ]
)
FILTERS = COMPARISONS | st.dictionaries(
    st.sampled_from(["$and", "$or"]), st.lists(COMPARISONS, min_size=1, max_size=2), min_size=1
)
IDS, HANDLES = st.sampled_from([f"id{i}" for i in range(30)]), st.integers(0, 1)
QUERIES = np.array([[0, 0], [1.5, 2]])


def comparable(value):
    if isinstance(value, datetime):
        return "date", value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return "date", datetime(value.year, value.month, value.day, tzinfo=UTC)
    return "number" if type(value) in (int, float) else type(value).__name__, value


def holds(value, name, operand):
    if name in ORDERS:
        return value is not None and ORDERS[name](comparable(value), comparable(operand))
    listed = operand if name in ("$in", "$nin") else [operand]
    return (comparable(value) in map(comparable, listed)) == (name in ("$eq", "$in"))


def passes(metadata, where):
    def entry(key, given):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(passes(metadata, part) for part in given)
        given = given if isinstance(given, dict) else {"$eq": given}
        return all(holds(metadata.get(key), *item) for item in given.items())

    return all(entry(*item) for item in where.items())


def slips(where, records):
    """The error and message of each comparison that is to be refused."""

    def kinds(values):
        return {comparable(value)[0] for value in values if value is not None}

    for key, given in where.items():
        if key in ("$and", "$or"):
            for part in given:
                yield from slips(part, records)
        elif not (values := [record[key] for record in records if key in record]):
            yield KeyError, f"{key!r}, which no row in the store has"
        elif isinstance(given, dict):
            held, excluded = kinds(values), kinds([given.get("$ne"), *given.get("$nin", [])])
            if held and excluded and not held & excluded:
                yield ValueError, f"compares the key {key!r} with a"


class Model(RuleBasedStateMachine):
    def __init__(self, parent):
        super().__init__()
        self.folder, self.rows, self.asked = tempfile.mkdtemp(dir=parent), {}, [{}]
        self.stores = [Store(self.folder, metric="euclidean") for _ in range(2)]

    def teardown(self):
        for store in self.stores:
            store.close()
        shutil.rmtree(self.folder)

    def slips(self, where):
        return list(slips(where, [metadata for _, metadata in self.rows.values()]))

    def passing(self, where):
        """None if the filter is to be refused."""
        if not self.slips(where):
            return [name for name, (_, metadata) in self.rows.items() if passes(metadata, where)]

    @rule(
        handle=HANDLES,
        batch=st.dictionaries(IDS, st.fixed_dictionaries({}, optional=VALUES), max_size=9),
        seed=st.integers(0, 99),
        dtype=st.sampled_from(["u1", "f2", "f4", "f8"]),
        replace=st.sampled_from([True, True, False]),
    )
    def add(self, handle, batch, seed, dtype, replace):
        rows = (np.random.default_rng(seed).integers(9, size=(len(batch), 2)) / 3).astype(dtype)
        options = {"ids": list(batch), "metadata": list(batch.values()), "replace": replace}
        if not replace and batch.keys() & self.rows.keys():
            with pytest.raises(KeyError, match="already in the store"):
                self.stores[handle].add(rows, **options)
            return
        self.stores[handle].add(rows, **options)
        for row, (name, metadata) in zip(rows, batch.items(), strict=True):
            self.rows.pop(name, None)
            self.rows[name] = row.astype(float), metadata

    @rule(handle=HANDLES, ids=st.lists(IDS, max_size=8, unique=True))
    def remove(self, handle, ids):
        assert self.stores[handle].remove(ids) == len(self.rows.keys() & ids)
        self.rows = {name: row for name, row in self.rows.items() if name not in ids}

    @rule(handle=HANDLES, where=FILTERS)
    def remove_where(self, handle, where):
        if (gone := self.passing(where)) is not None:
            assert self.stores[handle].remove(where=where) == len(gone)
            self.rows = {name: row for name, row in self.rows.items() if name not in gone}

    @rule(filters=st.lists(FILTERS, min_size=1, max_size=3))
    def keep_asking(self, filters):
        self.asked = [{}, *self.asked[1:][-3:], *filters]

    @rule(handle=HANDLES, compact=st.booleans())
    def compact_or_reopen(self, handle, compact):
        if compact:
            self.stores[handle].compact()
        else:
            self.stores[handle].close()
            self.stores[handle] = Store(self.folder)

    @rule()
    def the_other_handle_catches_up(self):
        self.check(self.stores[1])

    @invariant()
    def the_first_handle_is_never_behind(self):
        self.check(self.stores[0])

    def check(self, store):
        assert len(store) == len(self.rows)
        assert ("id0" in store) == ("id0" in self.rows)
        rows, metadata = store.get(list(self.rows))
        assert rows.tolist() == [row.tolist() for row, _ in self.rows.values()]
        assert repr(metadata) == repr([record for _, record in self.rows.values()])
        for where in self.asked:
            if (names := self.passing(where)) is None:
                with pytest.raises((KeyError, ValueError)) as raised:
                    store.search(QUERIES, where=where)
                assert any(
                    raised.errisinstance(error) and message in str(raised.value)
                    for error, message in self.slips(where)
                )
                continue
            found = store.search(QUERIES, 12, where=where)
            kept = np.reshape([self.rows[name][0] for name in names], (-1, 2))
            distances, places = oracle.neighbors(kept, QUERIES, 12)
            assert found.ids == [[names[place] for place in line] for line in places]
            assert_array_equal(found.distances, distances)
            assert found.metadata == [[self.rows[name][1] for name in line] for line in found.ids]


def test_a_store_answers_as_a_dict_would(small_segments, tmp_path):
    few = settings(max_examples=settings().max_examples // 10, stateful_step_count=35)
    run_state_machine_as_test(lambda: Model(tmp_path), settings=few)

"""Ranking rows by the words of their texts. SQLite's FTS5 finds the words and computes BM25.

BM25 is a sum over the query's words. FTS5 takes about a microsecond for each row that has a word,
so a process asks it for one word at a time, and remembers the lists of the latest words. The core
then adds up as little of those lists as it must.
"""

from collections import Counter
from typing import NamedTuple, cast

import apsw
import numpy as np

from nnklearn import _core
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.schema import TOKENIZER, State
from nnklearn._store.recent import Recent
from nnklearn._store.snapshot import Snapshot
from nnklearn._util.types import Floats, Ints, Mask

MOST_WORDS = 10_000
# The lists get this much memory, and for each row half a byte for each of its values.
_BYTES = 1 << 26
# A text that comes or goes changes every score a little. Where the user does not ask for exactness,
# a list of so many rows is kept until this share of the texts has changed.
_LONG_LIST, _CHANGED_SHARE = 1000, 0.01

_FUNCTION_WORDS = frozenset(
    """a about also am an and any are as at be been being between both but by can could did do does
    each for from had has have he her his how i if in into is it its may me might must my no nor not
    of on or our shall she should so some such than that the their them then there these they this
    those through to was we were what when where whether which while who whom whose why will with
    would you your""".split()  # noqa: SIM905
)

_LINE = np.dtype([("number", np.int64), ("score", np.float64)])


class Term(NamedTuple):
    """A word of a query, or several that must follow each other."""

    stems: str  # Terms with the same stems match the same rows.
    spelling: str
    repeats: int  # How often the query has it.


class _Scores(NamedTuple):
    """The rows that have a term, with what it adds to their BM25."""

    numbers: Ints
    scores: Floats
    largest: float
    text_changes: int  # As the state had it when the oldest of these scores was computed.
    end: int  # The list is complete for the numbers below this.


def terms_of(db: Connection, text: str) -> list[Term]:
    """Return a query's words. Nothing in it is FTS5's syntax.

    Words that no space separates, and that have a digit among them, are an identifier such as
    "XK-4711-B". They count one by one, and once more where they stand together.
    """
    utf8, end = text.encode(), 0
    runs: list[list[tuple[str, str]]] = []
    tokenizer = db.sqlite.fts5_tokenizer(TOKENIZER[0], list(TOKENIZER[1:]))
    tokens = cast(list[tuple[int, int, str]], tokenizer(utf8, apsw.FTS5_TOKENIZE_QUERY, None))
    if len(tokens) > MOST_WORDS:
        raise ValueError(f"text has a query of {len(tokens):,} words; the limit is {MOST_WORDS:,}.")
    for start, stop, stem in tokens:
        if not runs or any(map(str.isspace, utf8[end:start].decode())):
            runs.append([])
        runs[-1].append((stem, utf8[start : (end := stop)].decode()))
    found = [word for run in runs for word in run]
    for run in runs:
        stems, spelling = map(" ".join, zip(*run, strict=True))
        if len(run) > 1 and any(map(str.isdigit, spelling)):
            found.append((stems, spelling))
    spellings, counts = dict(found), Counter(stems for stems, _ in found)
    return [Term(stems, spellings[stems], count) for stems, count in counts.items()]


def without_function_words(terms: list[Term]) -> list[Term]:
    """Leave out English words such as "the" and "how", unless there are no others.

    They say little beside a vector, and have the longest lists. An acronym such as "WHO" stays.
    """
    kept = [
        term
        for term in terms
        if term.spelling.lower() not in _FUNCTION_WORDS
        or (len(term.spelling) > 1 and term.spelling.isupper())
    ]
    return kept or terms


def _read(db: Connection, term: Term, first: int) -> tuple[Ints, Floats]:
    """A term is letters, digits and spaces, so within quotes it is a phrase and nothing else."""
    query = (
        "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ? AND rowid >= ? ORDER BY rowid"
    )
    lines = np.fromiter(db.execute(query, [f'"{term.spelling}"', first]), _LINE)
    return lines["number"].copy(), lines["score"].copy()


def _may_lag(old: _Scores, state: State) -> bool:
    changes = state.text_changes - old.text_changes
    return len(old.numbers) >= _LONG_LIST and 0 <= changes <= _CHANGED_SHARE * state.n_rows


def _current(
    db: Connection, state: State, term: Term, old: _Scores | None, *, exact: bool
) -> _Scores:
    if old and old.text_changes == state.text_changes:
        return old
    if old is None or exact or not _may_lag(old, state):
        numbers, scores = _read(db, term, 0)
        return _Scores(
            numbers, scores, scores.max(initial=0), state.text_changes, state.next_number
        )
    if old.end >= state.next_number:
        return old
    numbers, scores = _read(db, term, old.end)
    if len(numbers):
        largest = max(old.largest, scores.max())
        numbers, scores = np.append(old.numbers, numbers), np.append(old.scores, scores)
        old = old._replace(numbers=numbers, scores=scores, largest=largest)
    return old._replace(end=state.next_number)


class QueryWords(NamedTuple):
    """The lists of one query's terms."""

    lists: list[tuple[Ints, Floats, float, float]]
    catalog: _core.Catalog

    def best(self, k: int, mask: Mask | None) -> tuple[Ints, Floats]:
        """Return the numbers and BM25 of up to k rows in the mask that have any of the words."""
        return _core.best_by_words(self.lists, min(k, len(self.catalog)), self.catalog, mask)


class Words:
    """What a process knows of the words of its latest queries. Threads share it."""

    def __init__(self) -> None:
        self._lists: Recent[str, _Scores] = Recent()

    def copy(self) -> "Words":
        twin = Words()
        vars(twin).update(_lists=self._lists.copy())
        return twin

    def of(
        self, db: Connection, snapshot: Snapshot, terms: list[Term], *, exact: bool
    ) -> QueryWords:
        state, lists = snapshot.state, []
        budget = _BYTES + state.n_rows * (snapshot.settings.width or 0) // 2
        for term in terms:
            old = self._lists.get(term.stems)
            if (found := _current(db, state, term, old, exact=exact)) is not old:
                size = len(term.stems) + _LINE.itemsize * len(found.numbers)
                self._lists.put(term.stems, found, size, budget)
            lists.append((found.numbers, found.scores, found.largest, float(term.repeats)))
        return QueryWords(lists, snapshot.layout.catalog)

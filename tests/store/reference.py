"""What a store should answer, worked out slowly from a dict. It shares no code with the store."""

import math
import operator
from collections import Counter
from datetime import UTC, date, datetime

import numpy as np
import oracle

ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
FUSED_DEPTH = 100


def comparable(value):
    if isinstance(value, datetime):
        return "date", value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return "date", datetime(value.year, value.month, value.day, tzinfo=UTC)
    if isinstance(value, list):
        return "list", tuple(map(comparable, value))
    return "number" if type(value) in (int, float) else type(value).__name__, value


def elements(value):
    return value if isinstance(value, list) else [value]


def holds(value, name, operand):
    if name == "$not":
        return not all(holds(value, *item) for item in operand.items())
    if name in ("$ne", "$nin"):
        return not holds(value, {"$ne": "$eq", "$nin": "$in"}[name], operand)
    held = list(map(comparable, elements(value)))
    if name == "$prefix":
        return any(kind == "str" and text.startswith(operand) for kind, text in held)
    if name in ORDERS:
        kind, bound = comparable(operand)
        return any(own == kind and ORDERS[name](item, bound) for own, item in held)
    return any(comparable(item) in held for item in (operand if name == "$in" else [operand]))


def conditions(given):
    return given if isinstance(given, dict) else {"$eq": given}


def passes(metadata, where):
    def entry(key, given):
        if key == "$not":
            return not passes(metadata, given)
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(passes(metadata, part) for part in given)
        return all(holds(metadata.get(key), *item) for item in conditions(given).items())

    return all(entry(*item) for item in where.items())


def is_slip(where, records, negated=False):
    """Whether `remove` is to refuse a filter."""

    def kinds(values):
        return {comparable(value)[0] for value in values if value is not None}

    def condition(key, name, operand, negated):
        if name == "$not":
            return any(condition(key, *item, True) for item in operand.items())
        negated |= name in ("$ne", "$nin")
        asked = operand if name in ("$in", "$nin") else [operand]
        if not (values := [record[key] for record in records if key in record]):
            return negated or None in asked
        held = kinds(item for value in values for item in elements(value))
        return bool(kinds(asked) - held and (held or negated))

    def entry(key, given):
        if key in ("$and", "$or", "$not"):
            return any(is_slip(part, records, negated or key == "$not") for part in elements(given))
        return any(condition(key, *item, negated) for item in conditions(given).items())

    return any(entry(*item) for item in where.items())


def bm25(texts, query):
    """The score of each text, by the formula in FTS5's manual, for words that need no stemming."""
    counts = [None if text is None else Counter(text.split()) for text in texts]
    present = [count for count in counts if count is not None]
    mean_length = sum(count.total() for count in present) / max(1, len(present))
    scores = np.zeros(len(texts))
    for word in query.split():
        n_having = sum(word in count for count in present)
        rarity = math.log((len(present) - n_having + 0.5) / (n_having + 0.5))
        for i, count in enumerate(counts):
            if count and (times := count[word]):
                damping = 1.2 * (0.25 + 0.75 * count.total() / mean_length)
                scores[i] += (rarity if rarity > 0 else 1e-6) * times * 2.2 / (times + damping)
    return scores


def shares(scores, order, floor=None):
    best, share = order[:FUSED_DEPTH], np.zeros(len(scores))
    if len(best):
        floor = scores[best[-1]] if floor is None or len(best) == FUSED_DEPTH else floor
        spread = scores[best[0]] - floor
        share[best] = (scores[best] - floor) / spread if spread else 1
    return share


def search(rows, query, k, *, text=None, where=None, group_by=None, max_distance=None):
    """The ids, distances and scores for one query. `rows` has (values, metadata, text) by id."""
    names, (values, metadata, texts) = (
        list(rows),
        zip(*rows.values(), strict=True) if rows else [()] * 3,
    )
    kept = np.array([passes(record, where or {}) for record in metadata], bool)
    distances = np.full(len(names), np.nan)
    if query is not None and names:
        distances = oracle.distances([query], np.array(values), "euclidean")[0]
    if max_distance is not None:
        kept &= distances <= max_distance
    words = bm25(texts, text or "")
    by_words = [i for i in np.argsort(-words.round(12), kind="stable") if kept[i] and words[i]]
    by_distance = [i for i in np.argsort(distances, kind="stable") if kept[i]]
    if text is None:
        order, scores = by_distance, -distances
    elif query is None:
        order, scores = by_words, words
    else:
        of_words = shares(words, by_words, floor=0)
        scores = (shares(-distances, by_distance) + of_words) / 2
        scored = np.lexsort((-of_words.round(12), -scores.round(12)))[: np.count_nonzero(scores)]
        order = [*scored, *(i for i in by_distance if not scores[i])]
    if group_by is not None:
        firsts = {}
        for i in order:
            firsts.setdefault(comparable(metadata[i].get(group_by)), i)
        order = list(firsts.values())
    return [names[i] for i in order[:k]], distances[order[:k]], scores[order[:k]]


def check_search(store, rows, queries, k, text=None, **options):
    texts = None if text is None else [text] * len(queries)
    found = store.search(None if queries[0] is None else queries, k, text=texts, **options)
    for i, query in enumerate(queries):
        names, distances, scores = search(rows, query, k, text=text, **options)
        assert found.ids[i] == names, (text, query, found.ids[i], names)
        np.testing.assert_array_equal(found.distances[i], distances)
        np.testing.assert_allclose(found.scores[i], scores, rtol=1e-9, atol=1e-12)
        assert found.metadata[i] == [rows[name][1] for name in names]
        assert found.texts[i] == [rows[name][2] for name in names]

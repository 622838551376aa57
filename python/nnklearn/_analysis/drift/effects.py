"""How far each column of two sets lies apart, in the column's own terms.

Two samples of one distribution also lie apart, and the farther the more shares are compared: 300
rows of 200 categories differ in 44% of their rows. So a size leaves out what chance explains.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, rel_entr

from nnklearn._analysis.drift.pooling import PooledRows, PresenceField
from nnklearn._data.frames.date_formats import DAY
from nnklearn._data.frames.field import Field
from nnklearn._data.rows import as_floats
from nnklearn._util.types import Floats, Ints

MOST_DESCRIBED = 1000
_MOST_VALUES = 1 << 21  # Of each set; a larger one is thinned evenly.
_STEPS = 256
# The shares below a column's values overlap, and vary about as this many independent shares do.
_INDEPENDENT_STEPS = 12


class Effect(NamedTuple):
    share: float
    shift: float
    words: str


def _changed(old: float, new: float) -> str:
    """Write a change with as many digits as tell the two values apart, from three to six."""
    digits = next((n for n in (3, 4, 5) if f"{old:.{n}g}" != f"{new:.{n}g}"), 6)
    return " → ".join(f"{float(f'{value:.{digits}g}'):,.12g}" for value in (old, new))


def _percent(old: float, new: float) -> str:
    return f"{old:.1%} → {new:.1%}".replace(".0%", "%")


def _clear_changes(counts: Ints, sizes: Ints, n_compared: int) -> Floats:
    """Return the change in each share, or 0 if the largest of so many would be as large by chance.

    `counts` has a line for the reference and one for X, whose numbers of rows are the `sizes`. A
    change counts in full once its likelihood-ratio deviate is 1 beyond that limit.
    """
    totals = sizes[:, None]
    expected = totals * counts.sum(axis=0) / sizes.sum()
    nats = rel_entr(counts, expected) + rel_entr(totals - counts, totals - expected)
    deviates = np.sqrt(2 * np.maximum(nats.sum(axis=0), 0))
    weights = np.clip(deviates - np.sqrt(1 + 2 * np.log(n_compared)), 0, 1)
    return weights * (counts[1] / sizes[1] - counts[0] / sizes[0])


def _variation_by_chance(totals: Ints, sizes: Ints) -> float:
    """Return the mean total variation between the sets, over all ways to deal the rows to them.

    A category's count in one set is hypergeometric. Its mean absolute deviation has a closed form
    in the probability of the first count above the mean.
    """

    def log_ways(count: Ints | int, chosen: Ints | int) -> Floats:
        return -np.log1p(count) - betaln(count - chosen + 1, chosen + 1)

    n, n_rows = int(sizes[0]), int(sizes.sum())
    totals = totals[(totals > 0) & (totals < n_rows)]
    above = totals * n // n_rows + 1
    ways = log_ways(totals, above) + log_ways(n_rows - totals, n - above) - log_ways(n_rows, n)
    return float(np.sum(above * (n_rows - totals - n + above) * np.exp(ways)) / sizes.prod())


def _of_numbers(new: Floats, old: Floats, is_date: bool, n_parts: int, n_strays: Ints) -> Effect:
    """Describe the change in a column of numbers, or in one of its `n_parts` codes.

    Both sets are sorted, with NaN last. `n_strays` counts the reference's and X's rows in which
    that stands for a value that cannot be read, and not for a missing one.
    """
    known = [side[: np.searchsorted(side, np.nan)] for side in (old, new)]
    sizes, n_known = np.array([len(old), len(new)]), np.array([len(some) for some in known])
    absent = (sizes - n_known - n_strays) / sizes
    missing = [f"missing {_percent(*absent)}"] if abs(absent[1] - absent[0]) >= 0.001 else []
    share = abs(_clear_changes(n_known[:, None], sizes, 1)[0])
    if not all(map(len, known)):
        return Effect(share, np.nan, "".join(missing))
    steps = np.unique(np.concatenate([some[:: 1 + len(some) // _STEPS] for some in known]))
    below = np.array([np.searchsorted(side, steps, "right") for side in (old, new)])
    n_compared = n_parts * min(len(steps), _INDEPENDENT_STEPS)
    share = max(share, np.abs(_clear_changes(below, sizes, n_compared)).max())
    means, spreads = [some.mean() for some in known], [some.std() for some in known]
    if is_date:
        days = (np.datetime64(int(mean), "s").astype("datetime64[D]") for mean in means)
        words = ["mean " + " → ".join(map(str, days))]
    else:
        words = [f"mean {_changed(*means)}"]
        if max(spreads) > 1.2 * min(spreads):
            words.append(f"sd {_changed(*spreads)}")
    shift = (means[1] - means[0]) / (DAY if is_date else 1)
    return Effect(share, shift, "; ".join(missing + words))


def _of_categories(new: Floats, old: Floats, levels: list[str]) -> Effect:
    names = [*map(repr, levels), "missing", "values that occur once"]
    counts = np.array(
        [np.bincount(side.astype(np.int64) % len(names), None, len(names)) for side in (old, new)]
    )
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    before, after = counts / sizes[:, None]
    change = after - before
    top = int(np.argmax(np.abs(change) + 1e-9 * change))
    words = f"{names[top]} {_percent(before[top], after[top])}"
    # A change may be spread over many categories, none of which is clear alone. If a share s of the
    # rows changed and the others differ by chance c, the total variation is about s + (1 − s) c.
    chance = _variation_by_chance(totals, sizes)
    spread = (np.abs(change).sum() / 2 - chance) / max(1 - chance, 1e-6)
    clear = _clear_changes(counts, sizes, int(np.count_nonzero(totals)))
    share = max(clear[clear > 0].sum(), -clear[clear < 0].sum(), spread)
    return Effect(min(share, 1), change[top], words)


def _effect(field: Field, new: Floats, old: Floats) -> Effect:
    """Describe the change in one column, given a line of sorted values for each of its codes."""
    if field.kind == "ignore":
        return Effect(np.nan, np.nan, f"not tested: {field.describe()}")
    if field.kind == "category":
        return _of_categories(new[0], old[0], list(getattr(field, "levels", ())))
    n_own, sizes = len(new) - field.n_flags, np.array([old.shape[1], new.shape[1]])
    flagged = np.array([np.count_nonzero(side[n_own:], axis=1) for side in (old, new)])
    parts = [
        _of_numbers(*pair, field.kind == "date", n_own, flagged.sum(axis=1))
        for pair in zip(new[:n_own], old[:n_own], strict=True)
    ]
    share = max(part.share for part in parts)
    if isinstance(field, PresenceField):
        absent = _percent(np.isnan(old).mean(), np.isnan(new).mean())
        return Effect(share, np.nan, f"missing {absent}")
    if field.kind not in ("number", "date"):
        return Effect(share, np.nan, f"{share:.0%} of rows differ in their {field.kind}")
    words = [parts[0].words]
    if field.n_flags:
        share = max(share, np.abs(_clear_changes(flagged, sizes, field.n_flags)).max())
        words.insert(0, f"unreadable {_percent(*flagged.sum(axis=1) / sizes)}")
    return Effect(share, parts[0].shift, "; ".join(filter(None, words)))


def effects(both: PooledRows, columns: Ints) -> list[Effect]:
    """Describe the change in each of these columns of the user's table."""
    schema, fields = both.schema, both.schema.every_field
    sources = schema.sources[both.places]
    wanted = np.flatnonzero(np.isin(sources, columns))
    new, old = (
        np.sort(
            as_floats(
                table[:: 1 + table.shape[0] * len(wanted) // _MOST_VALUES][:, wanted]
            ).T.copy()
        )
        for table in both.sets
    )
    starts, ends = (np.searchsorted(sources[wanted], columns, side) for side in ("left", "right"))
    return [
        _effect(fields[column], new[start:end], old[start:end]) if end > start else Effect(0, 0, "")
        for column, start, end in zip(columns, starts, ends, strict=True)
    ]

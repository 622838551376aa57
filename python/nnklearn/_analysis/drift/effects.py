"""How far each column of two sets lies apart, in the column's own terms."""

from typing import NamedTuple

import numpy as np

from nnklearn._analysis.drift.pooling import PooledRows
from nnklearn._data.frames.date_formats import DAY
from nnklearn._data.frames.field import Field
from nnklearn._data.rows import as_floats
from nnklearn._util.types import Floats, Ints

MOST_DESCRIBED = 1000
_MOST_VALUES = 1 << 21  # Of each set; a larger one is thinned evenly.
_STEPS = 256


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


def _of_numbers(new: Floats, old: Floats, is_date: bool) -> Effect:
    """Describe the change in a column of numbers.

    Both sets are sorted, with missing values last.
    """
    known = [side[: np.searchsorted(side, np.nan)] for side in (old, new)]
    absent = [1 - len(some) / len(side) for some, side in zip(known, (old, new), strict=True)]
    missing = [f"missing {_percent(*absent)}"] if abs(absent[1] - absent[0]) >= 0.001 else []
    if not all(map(len, known)):
        return Effect(abs(absent[1] - absent[0]), np.nan, "".join(missing))
    steps = np.concatenate([some[:: 1 + len(some) // _STEPS] for some in known])
    below = [np.searchsorted(side, steps, "right") / len(side) for side in (old, new)]
    share = max(np.abs(below[1] - below[0]).max(), abs(absent[1] - absent[0]))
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
    before, after = (
        np.bincount(side.astype(np.int64) % len(names), minlength=len(names)) / len(side)
        for side in (old, new)
    )
    change = after - before
    top = int(np.argmax(np.abs(change) + 1e-9 * change))
    words = f"{names[top]} {_percent(before[top], after[top])}"
    return Effect(np.abs(change).sum() / 2, change[top], words)


def _effect(field: Field, new: Floats, old: Floats) -> Effect:
    """Describe the change in one column, given a line of sorted values for each of its codes."""
    if field.kind == "ignore":
        return Effect(np.nan, np.nan, f"not tested: {field.describe()}")
    if field.kind == "category":
        return _of_categories(new[0], old[0], list(getattr(field, "levels", ())))
    if field.kind == "number":
        return _of_numbers(new[0], old[0], False)
    parts = [_of_numbers(*pair, field.kind == "date") for pair in zip(new, old, strict=True)]
    if field.kind == "date":
        return parts[0]._replace(share=max(part.share for part in parts))
    share = max(part.share for part in parts)
    return Effect(share, np.nan, f"{share:.0%} of rows differ in their {field.kind}")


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

"""The learned metrics of format 2, and the rows that can be recovered from their coordinates.

A metric had a *space*, of ramps or plain features, and *maps* from its features f to the
coordinates [f[kept] ∘ scales, f @ matrix + offset]. An Auto model did not store its rows. It stored
each point's coordinates, under several maps. Some coordinates depend on a single column, and so
give that column's values back.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nnklearn._data.frames import Schema
from nnklearn._data.rows import Table
from nnklearn._estimators.ledger import Ledger
from nnklearn._learn.embedding.column_model import EmbeddingModel
from nnklearn._learn.embedding.plain import MOST_DENSE, Plain
from nnklearn._learn.model import ColumnModel
from nnklearn._learn.neighbors import Weighing
from nnklearn._learn.rows import Rows
from nnklearn._learn.table.column_model import MOST_COLUMNS, TableModel
from nnklearn._learn.table.curves import CATEGORY, NUMBER, Curves
from nnklearn._search.index import Index
from nnklearn._util.pieces import pieces
from nnklearn._util.saved_forms import restored, saved_as
from nnklearn._util.saving import State
from nnklearn._util.types import Array, Floats, Ints

_FORGOTTEN = -2  # A forgotten row had this for its point, and a row of no weight had −1.
_ROUNDING = 1e-3  # A value this share of a ramp from a knot was at the knot.


@saved_as("feature space", "columns", "levels", "fills", "scales", "projection", "centre")
@dataclass(frozen=True)
class FeatureSpace(Plain):
    """The space of a model whose inputs are already features, since its codes are lost."""

    @property
    def has_ranges(self) -> bool:
        return False

    def features(self, inputs: Table) -> Floats:
        return np.array(inputs, np.float64)


def _matrix(map: State) -> tuple[Floats, Floats]:
    """Return the map as one matrix and an offset."""
    kept = np.eye(len(map["matrix"]))[:, map["kept"]] * map["scales"]
    return np.hstack([kept, map["matrix"]]), np.append(0 * map["scales"], map["offset"])


def _curves(ramps: State, maps: list[State], sizes: Ints) -> tuple[Ints, Curves, Floats]:
    """Return the columns that the maps read, their curves, and all the maps' coordinates."""
    looked_up = [at for saved in maps for at, _ in saved["lookups"]]
    used = np.union1d(ramps["columns"], looked_up).astype(int)
    owners, curves, features = ramps["columns"][ramps["owners"]], [], []
    for at, column in enumerate(used):
        starts, widths = ramps["starts"][owners == column], ramps["widths"][owners == column]
        if sizes[column]:
            curves.append((at, CATEGORY, np.arange(sizes[column])))
            features.append(np.arange(sizes[column] + 1)[:, None] == starts)
            continue
        ramp, fill = widths > 0, ramps["fills"][ramps["columns"] == column]
        knots = np.append(starts[ramp], (starts + widths)[ramp][-1:]) if ramp.any() else fill
        places = np.append(knots, fill)[:, None]
        values = np.clip((places - starts) / np.where(ramp, widths, 1), 0, 1)
        values[:, ~ramp] = np.arange(len(values))[:, None] == len(knots)
        curves.append((at, NUMBER, knots))
        features.append(values)
    found, tables = Curves.of(curves), []
    for saved in maps:
        (matrix, offset), last = _matrix(saved), len(owners)
        lines = (matrix[np.flatnonzero(owners == at)] for at in used)
        parts = list(map(np.matmul, features, lines))
        for column, means in saved["lookups"]:
            first, last = last, last + means.shape[1]
            parts[used.searchsorted(column)] += means @ matrix[first:last]
        parts[0] += offset
        tables.append(np.vstack(parts))
    return used, found, np.hstack(tables)


def converted_metric(space: State, map: State, sizes: Ints) -> ColumnModel:
    """Return a column model that gives the coordinates that a saved `LearnedMetric` gave."""
    none, weighing = np.zeros((0, 0)), Weighing(1, "laplacian", 1.0, 0.0, np.inf)
    if space["is"] == "plain":
        return EmbeddingModel(restored(space), _matrix(map)[0], none, none, none, weighing, none)
    used, curves, table = _curves(space, [map], sizes)
    return TableModel(used, curves, table.astype(np.float32), none, None, [], weighing, none)


def _categories(rows: Floats, lines: Floats) -> Floats:
    """Return, for each row, the code of the category whose coordinates (`lines`) are nearest.

    Categories that the maps could not tell apart share their rows among them.
    """
    distinct, sets, counts = np.unique(lines, axis=0, return_inverse=True, return_counts=True)
    nearest = Index(distinct).search(rows, 1).indices[:, 0]
    turns = np.argsort(np.argsort(nearest, kind="stable")) % counts[nearest]
    codes = np.argsort(sets.ravel(), kind="stable")[(counts.cumsum() - counts)[nearest] + turns]
    # A category with no feature looks like an unlisted one. But where a column had two categories,
    # one of them needed no feature, so a single such category is taken to be real.
    bare = np.flatnonzero(sets.ravel()[:-2] == sets.ravel()[-1])
    return np.where(nearest == sets.ravel()[-1], bare[0] if len(bare) == 1 else -1.0, codes)


def _numbers(rows: Floats, lines: Floats, knots: Floats, may_lack: bool) -> Floats:
    """Return, for each row, the value whose place on the broken line is nearest.

    The last of the `lines` stands for a missing value, and a row that is nearest to it gets NaN.
    """
    rows, lines = rows - lines[0], lines - lines[0]
    corners, steps = lines[:-2], np.diff(lines[:-1], axis=0)
    if not len(steps):
        corners, steps, knots = lines[:1], 0 * lines[:1], knots.repeat(2)
    along, lengths = rows @ steps.T - (corners * steps).sum(axis=1), np.square(steps).sum(axis=1)
    inner = np.arange(len(steps))
    lowest, highest = np.where(inner > 0, 0, -700), np.where(inner < inner[-1], 1, 700)
    shares = np.clip(along / np.maximum(lengths, 1e-300), lowest, highest)
    to_corners = np.square(corners).sum(axis=1) - 2 * rows @ corners.T
    squares = to_corners + shares * (shares * lengths - 2 * along)
    best = squares.argmin(axis=1)
    share, least = shares[range(len(best)), best], squares.min(axis=1)
    within = np.clip(share, 0, 1)
    share = within + np.sign(share) * np.expm1(np.abs(share - within))
    values = knots[best] + share * np.diff(knots)[best]
    for end in (0, 1):
        values = np.where(np.abs(share - end) < _ROUNDING, knots[best + end], values)
    to_missing = lines[-1] @ lines[-1] - 2 * rows @ lines[-1]
    return np.where(may_lack & (to_missing < least), np.nan, values)


def _coordinates(view: State) -> Array:
    return np.asarray(view["index"].get(view["index"].ids))


def _codes(ramps: State, views: list[State], sizes: Ints) -> Array:
    used, curves, table = _curves(ramps, [view["map"] for view in views], sizes)
    stored = np.hstack(list(map(_coordinates, views)))
    varies = np.array([np.ptp(table[lines], axis=0) > 0 for _, lines in curves.each()])
    with_missing = ramps["columns"][ramps["owners"][np.isnan(ramps["starts"])]]
    values = np.zeros((len(stored), len(used)))
    for at, (curve, lines) in enumerate(curves.each()):
        if not (own := varies[at] & (varies.sum(axis=0) == 1)).any():
            continue
        others = np.delete(table[curves.starts[:-1]], at, axis=0)[:, own].sum(axis=0)
        if curve.readings[0] == CATEGORY:
            values[:, at] = _categories(stored[:, own] - others, table[lines, own])
            continue
        line = table[lines, own], curve.knots[:-1], used[at] in with_missing
        for piece in pieces(len(stored), 2048):
            values[piece, at] = _numbers(stored[piece][:, own] - others, *line)
    places = sparse.eye_array(len(sizes), format="csr")[used]
    codes = sparse.csr_array(values) @ places
    return codes if len(sizes) > MOST_DENSE else codes.toarray()


def recovered_rows(model: State, schema: Schema) -> tuple[Rows, FeatureSpace | None]:
    """Return an Auto model's rows as codes, or else as features together with their space."""
    pool, spaces, roles, space = model["pool"], model["spaces"], model["roles"], None
    if spaces[0]["is"] == "ramps" and (len(spaces) == 1 or len(schema.sizes) <= MOST_COLUMNS):
        views = [view for role in roles if role["space"] == 0 for view in role["views"]]
        table = _codes(spaces[0], views[:2], schema.sizes)
    else:  # The last map of a plain space leaves the features as they are.
        table = _coordinates(roles[-1]["views"][0])
        space = restored(spaces[-1] | {"is": "feature space"})
    present, used = pool["points"] != _FORGOTTEN, pool["points"] >= 0
    groups = None
    if model["group_size"] > 1:
        # The groups are lost, but each fold held whole groups, so the folds can stand in for them.
        # There were four folds if they held every row, and otherwise two.
        held, groups = model["held"], np.zeros(len(used), np.int64)
        count = 4 if len(held) > 0.75 * used.sum() else 2
        groups[held] = 1 + np.arange(len(held)) * count // max(len(held), 1)
    labels = None if pool["labels"] is None else pool["labels"][present]
    return Rows(
        Ledger.of_numbers(np.flatnonzero(present), len(present), labels),
        pool["weights"][present],
        table[pool["points"][used]],
        pool["targets"][used],
        None if groups is None else groups[used],
    ), space

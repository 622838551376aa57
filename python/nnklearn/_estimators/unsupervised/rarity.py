"""How rare each of a row's values is in its own column, as in a histogram-based score.

Neighbours miss a group of outliers that vouch for each other. The columns' counts do not.
"""

from typing import NamedTuple

import numpy as np

from nnklearn._data.frames import Schema
from nnklearn._data.frames.scaling import spread_of
from nnklearn._data.rows import Table, as_floats
from nnklearn._util.pieces import pieces
from nnklearn._util.saved_forms import saved_as
from nnklearn._util.types import Array, Floats, Ints

# With more columns, each says little alone: on embeddings and pixels, rarity lowered the AUROC.
MOST_COLUMNS = 128
_MOST_KEPT = 4096  # So many values of each column are kept, at even steps through its order.
_WINDOW = 0.4  # Numbers are alike within so many standard deviations.


@saved_as("rarity", "places", "ordered", "windows", "highest", "peaks")
class Rarity(NamedTuple):
    places: Ints  # The columns of the codes that are watched.
    ordered: Floats  # A row of sorted values for each of those, with the missing ones last.
    windows: Floats
    highest: Floats  # A date after the last is no rarer than the last.
    peaks: Floats  # The most values in any window.

    @classmethod
    def fitted(cls, schema: Schema, codes: Table) -> "Rarity | None":
        kinds, is_first = schema.kinds, schema.parts == 0
        places = np.flatnonzero(np.isin(kinds, ["number", "category", "date"]) & is_first)
        if not 0 < len(places) <= MOST_COLUMNS or "vector" in kinds:
            return None
        steps = np.linspace(0, codes.shape[0] - 1, min(codes.shape[0], _MOST_KEPT)).round()
        ordered = np.array(
            [np.sort(as_floats(codes[:, [at]])[:, 0])[steps.astype(int)] for at in places]
        )
        spreads = np.array([spread_of(line[~np.isnan(line)]) for line in ordered])
        windows = np.where(kinds[places] == "category", 0.5, _WINDOW * spreads)
        highest = np.where(kinds[places] == "date", np.fmax.reduce(ordered, axis=1), np.inf)
        rarity = cls(places, ordered, windows, highest, np.ones(len(places)))
        return rarity._replace(peaks=rarity._counts(ordered).max(axis=1))

    def _counts(self, values: Floats) -> Floats:
        lines = zip(
            self.ordered, np.minimum(values, self.highest[:, None]), self.windows, strict=True
        )
        counts = [
            np.searchsorted(ordered, asked + window, "right")
            - np.searchsorted(ordered, asked - window)
            for ordered, asked, window in lines
        ]
        return np.array(counts) + 0.5

    def by_code(self, codes: Table) -> Array:
        """Return, by row and watched column, the log of how much commoner the mode is."""
        found = np.empty((codes.shape[0], len(self.places)), np.float32)
        for piece in pieces(len(found), 32 * codes.shape[1]):
            counts = self._counts(as_floats(codes[piece])[:, self.places].T)
            found[piece] = np.maximum(np.log(self.peaks / counts.T), 0)
        return found


def log_scale(values: Floats) -> tuple[float, float]:
    """Return the logarithms' median, and their spread from the 25th to the 90th percentile."""
    low, middle, high = np.quantile(np.log(values + 1e-9), [0.25, 0.5, 0.9])
    return float(middle), float(high - low)

"""Whether the labels that disagree with a model are flips, or outcomes that are partly chance.

Chance disagrees less and less as the model grows surer. Flips strike sure and unsure rows alike, so
they leave a *floor* of disagreement among the surest rows. What disagrees above the floor is the
classes' *overlap*. Real outcomes also have a floor, from causes that no column records: on twenty
real tables it was commonly up to a half of their overlap. So a floor alone proves nothing.

The constants were chosen on the design tables of bench/monitor.py.
"""

from typing import NamedTuple

import numpy as np

from nnklearn._util.types import Floats, Mask

# Overlap reaches about this many times as many rows as disagree. The others are the surest rows,
# and they are always at least this share of all.
_REACH, _LEAST_SURE_SHARE = 4, 0.2
SURE = 0.95  # A row whose class has this chance is among them in any case.
# Chance is allowed a floor of this share of the overlap, and as much again up to a hundredth. It is
# allowed more where one class takes most of the predictions, since a rare outcome has a base rate.
_CHANCE_SHARE, _LOPSIDED_CHANCE_SHARE, _CHANCE_EXTRA = 0.5, 0.7, 0.01
_LOPSIDED = 0.75
# Where the classes are even and under this share of all rows disagree, it is allowed no more than
# the second share, whatever the overlap.
_LITTLE_DISAGREEMENT, _MOST_ALLOWED = 0.095, 0.025
_MOST_OVERLAP = 0.15  # With more overlap than this, the model is sure of too few rows.
# A model with flips must gain this much log likelihood, and so much more for each flip. Among
# several classes less is asked, since chance seldom favours the classes that a row is least like.
_LEAST_GAIN, _GAIN_AMONG_TWO, _GAIN_AMONG_SEVERAL = 4.0, 0.5, 0.06


class Floor(NamedTuple):
    """The share of the rows whose label is not the model's class."""

    rate: float  # This is the share among the surest rows.
    least: float  # This is one standard error lower.
    overall: float

    @classmethod
    def of(cls, disagrees: Mask, sureness: Floats) -> "Floor":
        """Count the floor. The rows come in falling order of `sureness`, their class's chance."""
        overall = disagrees.sum() / max(len(disagrees), 1)
        size = max(int(max(1 - _REACH * overall, _LEAST_SURE_SHARE) * len(disagrees)), 1)
        size = max(size, int(np.sum(sureness >= SURE)))
        count = disagrees[:size].sum()
        # The square root of a count has a standard error of a half.
        return cls(count / size, max(np.sqrt(count) - 0.5, 0) ** 2 / size, overall)

    def _overlap(self, rate: float) -> float:
        """Return the share that would still disagree if flips at this rate were undone."""
        return max(self.overall - rate, 0) / (1 - 2 * rate) if rate < 0.5 else 1.0

    def outweighs_overlap(self, largest_share: float) -> bool:
        """Return whether the floor is too high for chance, beside so little overlap.

        `largest_share` is the share of the rows that the model gives to its commonest class.
        """
        share = _LOPSIDED_CHANCE_SHARE if largest_share > _LOPSIDED else _CHANCE_SHARE
        overlap = self._overlap(self.rate)
        allowed = share * overlap + min(overlap, _CHANCE_EXTRA)
        if largest_share <= _LOPSIDED and self.overall < _LITTLE_DISAGREEMENT:
            allowed = min(allowed, _MOST_ALLOWED)
        return self.least > allowed and self._overlap(self.least) <= _MOST_OVERLAP


def flips_fit_better(gain: float, n_flips: float, n_classes: int) -> bool:
    """Return whether a gain in log likelihood shows labels far beyond the reach of any overlap."""
    each = _GAIN_AMONG_TWO if n_classes <= 2 else _GAIN_AMONG_SEVERAL
    return gain >= _LEAST_GAIN + each * n_flips

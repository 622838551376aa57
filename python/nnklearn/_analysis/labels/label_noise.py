"""The chance that each label is wrong, from the votes of the other rows.

A row has a true class, whose probability is a softmax of the votes with an offset for each class,
and its label is that class passed through a matrix of flips. The offsets judge a row against what
is usual for its class. Votes alone cannot tell a flip from classes that overlap, so the flips are
counted where the votes are surest (the anchor points of Liu and Tao, 2016).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import gammaln, softmax

from nnklearn._data.rows import Csr
from nnklearn._util.types import Floats, Ints, Mask

# Classes that a row is weighed between, so that memory does not grow with their number.
_MOST_RIVALS = 10
# Added to a vote under the logarithm: half of one candidate's share among 50.
_LEAST_VOTE = 0.01
# The surest rows, among which a disagreement counts as a flip. 0.15 and 0.25 gave the same F1.
_ANCHOR_SHARE = 0.2
# Only keeps the fit finite where the classes are separable.
_PRIOR_VARIANCE = 100.0
# A class's contrast is how much likelier its label is, at best, than a flip into it. Below the
# first value the class is not judged, and below the second the flips into it are discounted.
_LEAST_CONTRAST, _FULL_CONTRAST = 0.1, 0.3
# Short of near certainty, a row is listed only where the suggested class is as likely as on this
# share of its own rows. Over 16 spoiled sets, 0.25, 0.4 and 0.5 cost 0.01, 0.02 and 0.04 of F1,
# and 0.4 cut the clean rows flagged in the worst-hit minority by more than half.
_NEARLY_CERTAIN, _USUAL_QUANTILE = 0.9, 0.4


class Verdict(NamedTuple):
    """For each row, the chance that its label is wrong, and the likeliest other class."""

    wrong: Floats
    suggested: Ints
    listed: Mask
    unjudged: Mask  # This field alone has an entry for each class.


class _Rivals:
    """The classes that a row is weighed between: its own, its most voted others, and the rest."""

    def __init__(self, votes: Csr, codes: Ints) -> None:
        n_rows, self.n_classes = votes.shape
        cast = votes.tocoo()
        other = np.flatnonzero((cast.col != codes[cast.row]) & (cast.data > 0))
        other = other[np.lexsort((-cast.data[other], cast.row[other]))]
        rows, classes = cast.row[other], cast.col[other]
        places = 1 + np.arange(len(rows)) - np.searchsorted(rows, rows)
        width = min(self.n_classes, _MOST_RIVALS)
        self.classes = np.full((n_rows, width + 1), -1)
        self.classes[:, 0] = codes
        kept = places < width
        self.classes[rows[kept], places[kept]] = classes[kept]

        named = self.classes >= 0
        rows, classes = np.nonzero(named)[0], self.classes[named]
        shares = np.zeros(named.shape)
        shares[named] = votes[rows, classes]
        self._features = np.dstack([shares, np.log1p(shares / _LEAST_VOTE) / 4])
        # A class with no vote gets no offset, since it is named only where it is the label.
        self._voted = shares > 0
        sizes = np.where(named, np.bincount(codes, minlength=self.n_classes)[self.classes], 0)
        sizes[:, -1] = n_rows - sizes.sum(axis=1)
        self._prior = np.log(sizes, out=np.full(sizes.shape, -np.inf), where=sizes > 0)
        self._parameters = np.zeros(2 + self.n_classes)

    def _chances(self, parameters: Floats) -> Floats:
        slopes, offsets = np.split(parameters, [-self.n_classes])
        logits = self._features @ slopes + offsets[self.classes] * self._voted + self._prior
        return softmax(logits, axis=1)

    def fit(self, to_label: Floats, counted: Mask) -> Floats:
        """Fit each rival's chance to be the true class, given its chance to become the label."""

        def loss(parameters: Floats) -> tuple[float, Floats]:
            chances = self._chances(parameters)
            joint = chances * to_label + np.finfo(float).tiny
            likelihood = joint.sum(axis=1, keepdims=True)
            excess = (chances - joint / likelihood) * counted[:, None]
            gradient = np.r_[
                np.tensordot(excess, self._features, 2),
                np.bincount(self.classes[self._voted], excess[self._voted], self.n_classes),
            ]
            penalty_slope = parameters / _PRIOR_VARIANCE
            return parameters @ penalty_slope / 2 - np.log(
                likelihood[counted]
            ).sum(), gradient + penalty_slope

        # No parameter is negative, so a vote for a class can only speak for it.
        self._parameters = minimize(
            loss, self._parameters, jac=True, bounds=Bounds(0, np.inf), options={"maxiter": 100}
        ).x
        return self._chances(self._parameters)


def _class_rate(disagrees: Mask, common: float) -> float:
    """Return a class's rate of flips.

    That is the common rate, unless the rows that are voted into the class rule it out. `disagrees`
    lists those rows surest first.
    """
    half = len(disagrees) // 2
    if half < 5:
        return common
    surest, overall = disagrees[:half].mean(), disagrees.mean()
    error = np.sqrt((surest * (1 - surest) + 1 / half) / half)
    overlap = 2 * max(overall - surest, 0)
    return float(np.clip(common, min(surest, overall) - overlap - 2 * error, surest + error))


def _evenness(flips: Csr, appeal: Floats) -> float:
    """Estimate the strength of a Dirichlet prior that spreads flips by the classes' appeal."""
    strengths, cells = np.geomspace(0.3, 1000, 8)[:, None], flips.tocoo()
    each = strengths * appeal[cells.col] / (1 - appeal[cells.row])
    fits = (gammaln(strengths) - gammaln(strengths + flips.sum(axis=1))).sum(axis=1)
    fits += (gammaln(cells.data + each) - gammaln(each)).sum(axis=1)
    return float(strengths[fits.argmax(), 0])


def _flips(classes: Ints, chances: Floats, counted: Mask, tie_ranks: Ints) -> Floats:
    """Return each rival's chance to turn into the row's label."""
    codes, named = classes[:, 0], np.where(classes >= 0, chances, -1)
    sizes, order = np.bincount(codes), np.lexsort((tie_ranks, -named.max(axis=1)))
    voted = np.take_along_axis(classes, named.argmax(axis=1)[:, None], 1)[:, 0]
    disagrees, order = voted != codes, order[counted[order]]
    anchors = order[: int(_ANCHOR_SHARE * len(order))]
    common = (disagrees[anchors].sum() + 0.5) / (len(anchors) + 1)
    order = order[np.argsort(voted[order], kind="stable")]
    members = np.split(order, np.searchsorted(voted[order], np.arange(1, len(sizes))))
    rates = np.array([_class_rate(disagrees[rows], common) for rows in members])

    # Flips may go to any class alike, but a class with few labels cannot have had many.
    appeal = np.minimum(sizes, sizes.mean())
    appeal /= appeal.sum()
    surest = np.concatenate([rows[: len(rows) // 2] for rows in members])
    flipped = surest[disagrees[surest]]
    flips = sparse.csr_array(
        (np.ones(len(flipped)), (voted[flipped], codes[flipped])), (len(sizes), len(sizes))
    )
    strength = _evenness(flips, appeal)
    rows, places = np.nonzero(classes >= 0)
    sources, labels = classes[rows, places], codes[rows]
    to_label = np.repeat(common * appeal[codes, None], classes.shape[1], axis=1)
    to_label[rows, places] = (
        rates[sources]
        * (flips[sources, labels] + strength * appeal[labels] / (1 - appeal[sources]))
        / (flips.sum(axis=1)[sources] + strength)
    )
    to_label[:, 0] = 1 - rates[codes]
    return to_label


def _class_quantiles(values: Floats, codes: Ints, share: float) -> Floats:
    sizes = np.bincount(codes)
    places = np.cumsum(sizes) - sizes + (share * sizes).astype(int)
    return values[np.lexsort((values, codes))][places]


def _contrast(codes: Ints, chances: Floats, to_label: Floats) -> tuple[Floats, Floats]:
    """Return each class's contrast, and the most that it could be under the flips into the class.

    The contrast is the label's chance on the class's best rows, less the chance of a flip into it.
    A class whose rows gather nowhere could be all flips or all overlap, and nothing says which.
    """
    sizes = np.bincount(codes)
    others = chances[:, 1:] + np.finfo(float).tiny
    by_flip = (others * to_label[:, 1:]).sum(axis=1) / others.sum(axis=1)
    peak = _class_quantiles(chances[:, 0], codes, 0.95)
    floor = np.bincount(codes, by_flip) / sizes
    return peak - floor, np.maximum(1 - 2 * floor, _LEAST_CONTRAST)


def judge_labels(votes: Csr, codes: Ints, too_small: Mask, tie_ranks: Ints) -> Verdict:
    """Judge every row's label by `votes`, its shares of the classes, which must not depend on it.

    The rows of a class that is `too_small` have no say in the fit. `tie_ranks` orders the rows
    whose votes are equally sure.
    """
    counted = ~too_small[codes]
    rivals = _Rivals(votes, codes)
    classes, n_classes = rivals.classes, rivals.n_classes
    if n_classes == 1:
        return Verdict(np.zeros(len(codes)), codes, np.zeros(len(codes), bool), np.zeros(1, bool))
    of_labels = rivals.fit(np.eye(1, classes.shape[1]), counted)
    to_label = _flips(classes, of_labels, counted, tie_ranks)
    contrast, most = _contrast(codes, of_labels, to_label)
    to_label[:, 1:] *= np.clip(contrast / most / _FULL_CONTRAST, 0, 1)[codes, None] ** 2
    joint = rivals.fit(to_label, counted) * to_label + np.finfo(float).tiny
    best = 1 + np.where(classes >= 0, joint, -1)[:, 1:].argmax(axis=1)
    rows = np.arange(len(codes))
    suggested = np.where(classes[rows, best] < 0, codes, classes[rows, best])
    wrong = np.where(suggested == codes, 0, 1 - joint[:, 0] / joint.sum(axis=1))
    usual = _class_quantiles(of_labels[:, 0], codes, _USUAL_QUANTILE)
    enough = np.where(of_labels[rows, best] >= usual[suggested], 0.5, _NEARLY_CERTAIN)
    unjudged = too_small | (contrast < _LEAST_CONTRAST)
    wrong[unjudged[codes]] = 0
    return Verdict(wrong, suggested, wrong > enough, unjudged)

"""The chance that each label is wrong, from the votes of the other rows and from models of them.

A row has a true class, whose probability is a softmax of those opinions with an offset for each
class, and its label is that class passed through a matrix of flips. The offsets judge a row against
what is usual for its class. The flips are counted where the opinions are surest (the anchor points
of Liu and Tao, 2016), and no label is called wrong unless `floor` finds that they are real.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit, gammaln, softmax

from nnklearn._analysis.labels.floor import SURE, Floor, flips_fit_better
from nnklearn._data.rows import Csr
from nnklearn._util.types import Floats, Ints, Mask

# Classes that a row is weighed between, so that memory does not grow with their number.
MOST_RIVALS = 12
# Added to a vote under the logarithm: half of one candidate's share among 50.
_LEAST_VOTE = 0.01
_TINY = 1e-100  # This keeps ratios of chances finite.
_LEAST_CHANCE = 1e-4  # This is added to a model's probability under the logarithm.
# The prior mean and deviation of the slopes of a vote, of its logarithm and of a model's opinion,
# and the deviation of an offset. They matter only where too few rows disagree to fit them.
_VOTE_PRIORS, _MODEL_PRIOR, _OFFSET_PRIOR = [(2, 1.5), (1, 1.5)], (0.2, 0.15), (0, 10)
_STEEPER = 2  # Flips flatten the opinions, so the true class follows them more steeply.
_EFFORT = {"maxiter": 100, "ftol": 1e-6}
_UNANIMOUS = 0.999  # A share of the votes above this is all of them.
_MOST_RATE = 0.9  # Some rows of every class keep their label.
# A class's contrast is how much likelier its label is, at best, than a flip into it. Below the
# first value the class is not judged, and below the second the flips into it are discounted.
_LEAST_CONTRAST, _FULL_CONTRAST = 0.1, 0.3
# A class is learned if its label has this chance on its best rows. Unless two classes are, the
# floor is only the rate of an outcome that the columns do not predict.
_LEARNED = 0.6
_NEGLIGIBLE_FLOOR = 0.01  # A lower floor than this shows that few labels can be wrong.


class Verdict(NamedTuple):
    """For each row, the chance that its label is wrong, and the likeliest other class."""

    wrong: Floats
    suggested: Ints
    doubt: Floats  # This ranks the rows, from 0 to 1, whether or not any can be called wrong.
    unjudged: Mask  # This has an entry for each class.
    is_undecided: bool  # Labels disagree where the opinions are surest, but that may be chance.


class _Rivals:
    """The classes that a row is weighed between: its own, its most voted others, and the rest."""

    def __init__(self, votes: Csr, logits: Floats | None, codes: Ints) -> None:
        n_rows, self.n_classes = votes.shape
        # Models have an opinion of every class, so with them every class is named.
        cast = (votes if logits is None else sparse.csr_array(votes.toarray() + 1)).tocoo()
        other = np.flatnonzero((cast.col != codes[cast.row]) & (cast.data > 0))
        other = other[np.lexsort((-cast.data[other], cast.row[other]))]
        rows, classes = cast.row[other], cast.col[other]
        places = 1 + np.arange(len(rows)) - np.searchsorted(rows, rows)
        width = min(self.n_classes, MOST_RIVALS)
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
        if logits is not None:
            usual = np.bincount(codes)[:, None] / n_rows
            lifts = np.log((softmax(logits, axis=1) + _LEAST_CHANCE) / usual)
            modelled = np.take_along_axis(lifts, self.classes[..., None], axis=1)
            self._features, self._voted = np.dstack([self._features, modelled]), named
        sizes = np.where(named, np.bincount(codes, minlength=self.n_classes)[self.classes], 0)
        sizes[:, -1] = n_rows - sizes.sum(axis=1)
        self._prior = np.log(sizes, out=np.full(sizes.shape, -np.inf), where=sizes > 0)
        n_models = self._features.shape[2] - len(_VOTE_PRIORS)
        priors = _VOTE_PRIORS + [_MODEL_PRIOR] * n_models + [_OFFSET_PRIOR] * self.n_classes
        self._means, self._deviations = np.array(priors, float).T

    def _chances(self, parameters: Floats) -> Floats:
        slopes, offsets = np.split(parameters, [-self.n_classes])
        logits = self._features @ slopes + offsets[self.classes] * self._voted + self._prior
        return softmax(logits, axis=1)

    def fit(self, to_label: Floats, counted: Mask, steepness: float = 1) -> Floats:
        """Fit each rival's chance to be the true class, given its chance to become the label."""
        means, deviations = steepness * self._means, self._deviations

        def loss(parameters: Floats) -> tuple[float, Floats]:
            chances = self._chances(parameters)
            joint = chances * to_label + _TINY
            likelihood = joint.sum(axis=1, keepdims=True)
            excess = (chances - joint / likelihood) * counted[:, None]
            gradient = np.r_[
                np.tensordot(excess, self._features, 2),
                np.bincount(self.classes[self._voted], excess[self._voted], self.n_classes),
            ]
            offsets = (parameters - means) / deviations
            fit = np.log(likelihood[counted]).sum()
            return offsets @ offsets / 2 - fit, gradient + offsets / deviations

        # No parameter is negative, so a vote for a class can only speak for it.
        found = minimize(loss, means, jac=True, bounds=Bounds(0, np.inf), options=_EFFORT)
        return self._chances(found.x)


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


def _flips(classes: Ints, voted: Ints, order: Ints, common: float) -> Floats:
    """Return each rival's chance to turn into the row's label.

    `voted` is each row's likeliest class, `order` lists the rows that count, surest first, and
    `common` is the rate of flips in all classes together.
    """
    codes = classes[:, 0]
    sizes, disagrees = np.bincount(codes), voted != codes
    order = order[np.argsort(voted[order], kind="stable")]
    members = np.split(order, np.searchsorted(voted[order], np.arange(1, len(sizes))))
    rates = np.minimum([_class_rate(disagrees[rows], common) for rows in members], _MOST_RATE)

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


def _contrast(
    codes: Ints, chances: Floats, to_label: Floats, peak: Floats
) -> tuple[Floats, Floats]:
    """Return each class's contrast, and the most that it could be under the flips into the class.

    The contrast is the label's `peak` chance, less the chance of a flip into it.
    A class whose rows gather nowhere could be all flips or all overlap, and nothing says which.
    """
    sizes = np.bincount(codes)
    others = chances[:, 1:] + _TINY
    by_flip = (others * to_label[:, 1:]).sum(axis=1) / others.sum(axis=1)
    floor = np.bincount(codes, by_flip) / sizes
    return peak - floor, np.maximum(1 - 2 * floor, _LEAST_CONTRAST)


def judge_labels(
    votes: Csr, logits: Floats | None, codes: Ints, too_small: Mask, tie_ranks: Ints
) -> Verdict:
    """Judge every row's label by opinions that must not depend on it.

    Those are `votes`, its shares of the classes, and any models' `logits`, of the shape (rows,
    classes, opinions). The rows of a class that is `too_small` have no say in the fit. `tie_ranks`
    orders the rows that are equally sure.
    """
    counted, rows, nothing = ~too_small[codes], np.arange(len(codes)), np.zeros(len(codes))
    if len(too_small) == 1:
        return Verdict(nothing, codes.copy(), nothing.copy(), np.zeros(1, bool), False)
    rivals = _Rivals(votes, logits, codes)
    classes = rivals.classes
    of_labels = rivals.fit(np.eye(1, classes.shape[1]), counted)
    named = np.where(classes >= 0, of_labels, -1)
    voted, sureness = classes[rows, named.argmax(axis=1)], named.max(axis=1)
    # A fit to very few dissenters can bend toward each of them, and unanimous votes cannot.
    sureness = np.maximum(sureness, SURE * (votes[rows, voted] > _UNANIMOUS))
    order = np.lexsort((tie_ranks, -sureness))
    order = order[counted[order]]
    floor = Floor.of((voted != codes)[order], sureness[order])
    # Half a flip keeps the rate above 0, so that the likelihood can still speak for a lone one.
    to_label = _flips(classes, voted, order, floor.rate + 0.5 / len(codes))
    peak = _class_quantiles(of_labels[:, 0], codes, 0.95)
    contrast, most = _contrast(codes, of_labels, to_label, peak)
    unjudged = too_small | (contrast < _LEAST_CONTRAST)
    discounts = np.clip(contrast / most / _FULL_CONTRAST, 0, 1)[codes, None] ** 2

    joint = rivals.fit(to_label, counted, _STEEPER) * to_label + _TINY
    likelihood = joint.sum(axis=1)
    gain = np.log(likelihood / (of_labels[:, 0] + _TINY))[counted].sum()
    best = 1 + np.where(classes >= 0, joint, -1)[:, 1:].argmax(axis=1)
    suggested = np.where(classes[rows, best] < 0, codes, classes[rows, best])
    by_flip = (joint[:, 1:] * discounts).sum(axis=1)
    wrong = by_flip / (by_flip + joint[:, 0]) * ~(unjudged[codes] | (suggested == codes))
    # The matrix of flips ranks better where they go to like classes, and its noise ranks worse
    # where they go to any. The mean of the log-odds with and without it does well in both.
    odds = [np.log(part[:, 1:].sum(axis=1) / part[:, 0]) for part in (joint, of_labels + _TINY)]
    doubt = expit(np.mean(odds, axis=0))
    is_proven = np.count_nonzero(peak[~too_small] >= _LEARNED) > 1 and (
        floor.outweighs_overlap(np.bincount(voted).max() / len(codes))
        or flips_fit_better(gain, wrong.sum(), int(np.sum(~unjudged)))
    )
    is_undecided = not is_proven and floor.rate >= _NEGLIGIBLE_FLOOR
    return Verdict(wrong * is_proven, suggested, doubt, unjudged, bool(is_undecided))

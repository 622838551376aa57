"""The chance that one class's label is wrong, where 50 neighbours are too few to tell.

Let π be a row's chance to be of the class, κ the rate at which the class's rows keep its label, and
ρ the rate at which other rows get it. The label's chance is η = κπ + ρ(1 − π), and a row that has
the label has it wrongly with chance ρ(1 − π) / η. π is a blend of the neighbours' votes and of the
scores of Auto's column models, all out of fold. ρ is the label's rate among the rows that are least
like the class.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logit, logsumexp

from nnklearn._util.types import Floats, Ints, Mask

FEWEST_ROWS = 25  # A class with fewer rows is too small to model.
_MOST_CLASSES = 12  # Among more classes than this, none is singled out as rare.
_RARE_RATIO = 0.25  # A class is rare if it has less than this share of the largest one's rows.
# A list has the best expected F1 if it goes on while the chance is above half of that F1.
# This floor keeps the list of a clean class short.
_LEAST_CHANCE = 0.25
# A class is judged only if the blend tells it from the rest by a rank sum of so many deviations.
_LEAST_DEVIATE = 4


class ModelVerdict(NamedTuple):
    """The models' verdict on each row: η, the chance of a wrong label, and whether to list it."""

    chances: Floats
    wrong: Floats
    listed: Mask


def rare_classes(codes: Ints) -> Ints:
    sizes = np.bincount(codes)
    is_rare = (sizes >= FEWEST_ROWS) & (sizes < _RARE_RATIO * sizes.max())
    return np.flatnonzero(is_rare & (len(sizes) <= _MOST_CLASSES))


def against_the_rest(logits: Floats, label: int) -> Floats:
    """Turn logits of the shape (rows, classes, opinions) into the log-odds of one class."""
    return logits[:, label] - logsumexp(np.delete(logits, label, axis=1), axis=1)


def _blend(features: Floats, has_label: Mask, floor: float | None) -> tuple[float, float, Floats]:
    """Fit ρ, κ and the logit of π, which is a weighted sum of the features. `floor` fixes ρ."""
    spreads = features.std(axis=0)
    scores = (features - features.mean(axis=0)) / np.where(spreads, spreads, 1)
    design = np.c_[np.ones(len(features)), scores]

    def loss(parameters: Floats) -> tuple[float, Floats]:
        (low, high), slopes, own = parameters[:2], parameters[3:], expit(design @ parameters[2:])
        chances = low + (high - low) * own
        pulls = np.where(has_label, -1 / chances, 1 / (1 - chances))
        gradient = design.T @ (pulls * (high - low) * own * (1 - own)) + 0.1 * np.r_[0, slopes]
        fit = -np.log(np.where(has_label, chances, 1 - chances)).sum()
        return fit + 0.05 * slopes @ slopes, np.r_[pulls @ (1 - own), pulls @ own, gradient]

    rates = (1e-5, min(has_label.mean(), 0.45)) if floor is None else (floor, floor)
    bounds = [rates, (0.7, 0.999), (None, None), *[(0, None)] * features.shape[1]]
    start = np.r_[np.clip(0.01, *rates), 0.97, logit(has_label.mean()), np.full(len(spreads), 0.3)]
    found = minimize(loss, start, jac=True, bounds=bounds).x
    return float(found[0]), float(found[1]), design @ found[2:]


def _least_rate(logits: Floats, has_label: Mask, tie_ranks: Ints) -> float:
    """Count the label's rate among the least likely rows.

    As many of those rows are taken as give the rate the lowest upper confidence bound.
    """
    order = np.lexsort((tie_ranks, logits))
    counts, sizes = np.cumsum(has_label[order]), np.arange(1, len(logits) + 1)
    bounds = (counts + 2 * np.sqrt(counts + 1)) / sizes
    best = len(sizes) // 10 + bounds[len(sizes) // 10 :].argmin()
    # The lowest of many rates is too low, by about half of its standard error.
    return float(min((counts[best] + np.sqrt(counts[best] + 0.25) / 2) / sizes[best], 0.45))


def judge_class(
    modelled: Floats, votes: Floats, has_label: Mask, units: Ints, tie_ranks: Ints
) -> ModelVerdict | None:
    """Judge each row's label for one class, or return None if nothing tells it from the rest.

    `modelled` holds the class's log-odds under each model, and `votes` its share of the votes.
    `tie_ranks` orders the rows of which those say the same.
    """
    features = np.c_[modelled, logit(0.01 + 0.98 * votes)]
    fitted_rate, _, logits = _blend(features, has_label, None)
    shuffled = np.argsort(tie_ranks)
    once = shuffled[np.unique(units[shuffled], return_index=True)[1]]  # Copies add no evidence.
    sides = logits[once][has_label[once]], logits[once][~has_label[once]]
    if not all(map(len, sides)) or stats.ranksums(*sides).statistic < _LEAST_DEVIATE:
        return None
    # The fitted rate is too low where the features are weak, and the counted one in few rows.
    rate = max(fitted_rate, _least_rate(logits, has_label, tie_ranks))
    _, kept, logits = _blend(features, has_label, rate)
    chances = rate + (kept - rate) * expit(logits)
    wrong = has_label * rate * expit(-logits) / chances
    ordered = -np.sort(-wrong)
    best_f1 = np.max(2 * ordered.cumsum() / (np.arange(1, len(wrong) + 1) + wrong.sum()))
    # A row that is likelier to have the label than the average row is never listed.
    listed = (wrong > max(_LEAST_CHANCE, best_f1 / 2)) & (chances < has_label.mean())
    return ModelVerdict(chances, wrong, listed)

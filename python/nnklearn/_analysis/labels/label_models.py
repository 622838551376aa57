"""The chance that one class's label is wrong, where 50 neighbours are too few to tell.

Let π be a row's chance to be of the class, κ the rate at which its rows keep its label, and ρ the
rate at which other rows get it. The label's chance is η = κπ + ρ(1 − π), and a row that has it is
wrong with chance ρ(1 − π) / η. π is a blend of boosting, a linear model and the neighbours'
votes, all out of fold. ρ is the label's rate among the rows that are least like the class.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtri
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from nnklearn._data.folds import folds_of
from nnklearn._util.blas import ONE_BLAS_THREAD
from nnklearn._util.threads import safe_after_fork
from nnklearn._util.types import Array, Floats, Ints, Mask

MOST_COORDINATES = 4096
_MOST_BOOSTED = 256  # Wider rows are embeddings, for which trees are slow and add nothing.
_MOST_CLASSES, FEWEST_ROWS = 12, 25
_RARE_RATIO = 0.25  # To the largest class.
MANY_ROWS = 20_000  # With more, three folds do as well as five.
# A list has the best expected F1 if it goes on while the chance is above half of that F1.
# This floor keeps the list of a clean class short.
_LEAST_CHANCE = 0.25
_LEAST_DEVIATE = 4  # Of the rank sum by which the blend tells the class from the rest.


class ModelVerdict(NamedTuple):
    """For each row: η, the chance that it has the label wrongly, and whether to list it."""

    chances: Floats
    wrong: Floats
    listed: Mask


def rare_classes(codes: Ints) -> Ints:
    sizes = np.bincount(codes)
    is_rare = (sizes >= FEWEST_ROWS) & (sizes < _RARE_RATIO * sizes.max())
    return np.flatnonzero(is_rare & (len(sizes) <= _MOST_CLASSES))


def _fitted_logits(rows: Array, has_label: Mask, folds: Ints) -> Floats:
    """The logits of the linear model and of boosting."""
    is_table = rows.shape[1] <= _MOST_BOOSTED
    many = [is_table and len(np.unique(column[:500])) > 4 for column in rows.T]
    scores = ndtri(stats.rankdata(rows[:, many], axis=0) / (len(rows) + 1))
    wide = np.hstack([np.clip(rows, -4, 4), scores], dtype=np.float32)
    linear = LogisticRegression(C=0.03 if is_table else 1 / rows.shape[1])
    boosting = HistGradientBoostingClassifier(
        max_iter=60,
        max_leaf_nodes=6 if len(rows) <= MANY_ROWS else 12,
        max_bins=63,
        max_features=0.5,
        l2_regularization=5,
        early_stopping=False,
        random_state=0,
    )
    models = [(linear, wide), (boosting, rows)][: 1 + is_table]
    logits = np.full((len(rows), len(models)), logit(has_label.mean()))
    for fold in range(folds.max() + 1):
        known, asked = folds != fold, folds == fold
        for at, (model, table) in enumerate(models if len(set(has_label[known])) == 2 else []):
            model.fit(table[known], has_label[known])
            logits[asked, at] = model.decision_function(table[asked])
    return logits


def _blend(features: Floats, has_label: Mask, floor: float | None) -> tuple[float, float, Floats]:
    """ρ, κ and the logit of π, which is a sum of the features. `floor` fixes ρ."""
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


def _least_rate(logits: Floats, has_label: Mask) -> float:
    """The label's rate among as many of the least likely rows as give the lowest upper bound."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(logits)), logits))
    counts, sizes = np.cumsum(has_label[order]), np.arange(1, len(logits) + 1)
    bounds = (counts + 2 * np.sqrt(counts + 1)) / sizes
    best = len(sizes) // 10 + bounds[len(sizes) // 10 :].argmin()
    # The lowest of many rates is too low, by about half of its standard error.
    return float(min((counts[best] + np.sqrt(counts[best] + 0.25) / 2) / sizes[best], 0.45))


def out_of_fold(rows: Array, has_label: Mask, units: Ints, threads: int) -> Floats:
    """Each row's logits under models that have not seen its unit."""
    n_folds = 5 if len(rows) <= MANY_ROWS else 3
    folds = folds_of(units, 1.0 * has_label, n_folds, np.random.default_rng(0))

    def modelled() -> Floats:
        with ONE_BLAS_THREAD, threadpool_limits(threads, "openmp"):
            return _fitted_logits(rows, has_label, folds)

    return safe_after_fork(modelled)


def judge_class(
    modelled: Floats, votes: Floats, has_label: Mask, units: Ints
) -> ModelVerdict | None:
    """None if nothing tells the class from the rest. `votes` is its share of each row's votes."""
    features = np.c_[modelled, logit(0.01 + 0.98 * votes)]
    fitted_rate, _, logits = _blend(features, has_label, None)
    once = np.unique(units, return_index=True)[1]  # Copies are no further evidence.
    sides = logits[once][has_label[once]], logits[once][~has_label[once]]
    if not all(map(len, sides)) or stats.ranksums(*sides).statistic < _LEAST_DEVIATE:
        return None
    # The fitted rate is too low where the features are weak, and the counted one in few rows.
    rate = max(fitted_rate, _least_rate(logits, has_label))
    _, kept, logits = _blend(features, has_label, rate)
    chances = rate + (kept - rate) * expit(logits)
    wrong = has_label * rate * expit(-logits) / chances
    ordered = -np.sort(-wrong)
    best_f1 = np.max(2 * ordered.cumsum() / (np.arange(1, len(wrong) + 1) + wrong.sum()))
    # A row that is likelier to have the label than the average row is never listed.
    listed = (wrong > max(_LEAST_CHANCE, best_f1 / 2)) & (chances < has_label.mean())
    return ModelVerdict(chances, wrong, listed)

"""The maps of a table: an additive fit for the trend, and two metrics learned by descent."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from nnklearn._data.rows import as_floats
from nnklearn._learn.descent import Sample, Start, descend
from nnklearn._learn.maps import MOST_TARGETS, Map, Proposal, Training, shares_of
from nnklearn._learn.ramps import Ramps
from nnklearn._learn.workers import Workers
from nnklearn._util.types import Array, Floats, Ints, Mask

# The kernel, and how much of the additive fit is taken off the targets that the metric learns. The
# first metric sees all that matters; the second, what the trend cannot say.
ROLES = [("laplacian", 0.0), ("gaussian", 1.0)]
_RIDGE_FACTORS = np.array([0.25, 1.0, 4.0])
_EVIDENCE_ROUNDS = 5
_STEPS = 100
_MOST_VALUES = 1 << 26  # In the ramps of one index: 256 MB.
_NEGLIGIBLE = 0.002  # The share of the ramps' variance that is dropped to make rows shorter.
_UNSEEN = 2.0**-20  # Scales the trend's coordinates, which are to have no part in distances.
_MOST_STATISTICS = 4
_PARTS = 5


class Additive(NamedTuple):
    coefficients: Floats
    left_out: Floats  # Each row's prediction from the others.


def additive_fit(sample: Sample, owners: Ints, smooth: Floats) -> Additive:
    """Ridge regression, with each column's ridge set by MacKay's rule for the evidence.

    The columns of `smooth` are sums of one column's features, with ridges of their own, so a
    straight line costs less than a bent one. The features and targets are centred.
    """
    roots = np.sqrt(sample.weights)[:, None]
    features, targets = sample.features * roots, sample.targets * roots
    (n_rows, n_targets), n_columns = targets.shape, owners[-1] + 1
    spanning = sparse.csr_array(np.vstack([np.eye(len(owners)), smooth.T]))
    gram = spanning @ (spanning @ (features.T @ features)).T
    moments, total = spanning @ (features.T @ targets), np.square(targets).sum()
    sets = np.append(owners, n_columns + np.arange(smooth.shape[1]))
    is_smooth = np.arange(sets[-1] + 1) >= n_columns
    variances, noise = np.where(is_smooth, 0.3 / n_columns, 0.3 / len(owners)), 0.5
    for _ in range(_EVIDENCE_ROUNDS):
        ridges = np.maximum(noise / variances[sets], 1e-9 * n_rows)
        root, _ = lapack.dtrtri(linalg.cholesky(gram + np.diag(ridges), lower=True), lower=1)
        solution = root.T @ (root @ moments)
        determined = np.maximum(1 - np.einsum("ij,ij->j", root, root) * ridges, 0)
        # Half an observation pulls each variance to the others', so that none collapses.
        for kind in (is_smooth, ~is_smooth):
            variances[kind] = np.exp(np.log(variances[kind]).sum() / max(kind.sum(), 1))
        sizes = np.bincount(sets, np.square(solution).sum(axis=1)) + 0.5 * variances
        variances = sizes / (n_targets * np.bincount(sets, determined) + 0.5)
        error = total - (solution * (2 * moments - gram @ solution)).sum()
        noise = max(error / (n_targets * max(n_rows - determined.sum(), 1)), 1e-5)
    root = root @ spanning
    spread = features.astype(np.float32) @ root.T.astype(np.float32)
    leverage = np.minimum(np.einsum("ij,ij->i", spread, spread), 0.99)
    coefficients = spanning.T @ solution
    errors = (sample.targets - sample.features @ coefficients) / (1 - leverage)[:, None]
    return Additive(coefficients, sample.targets - errors)


def _mean_targets(codes: Ints, targets: Floats, weights: Floats, size: int) -> Floats:
    """For each category and then for an unlisted one, shrunk as the spread among them suggests."""
    masses = np.bincount(codes % (size + 1), weights, size + 1)[:, None]
    sums = np.column_stack(
        [np.bincount(codes % (size + 1), weights * y, size + 1) for y in targets.T]
    )
    explained = (sums**2 / np.maximum(masses, 1e-300)).mean(axis=1).sum() - np.count_nonzero(masses)
    between = np.clip(explained / len(codes), 1e-3, 0.9)
    means = sums / (masses + (1 - between) / between)
    means[-1] = 0
    return means


def _statistics(
    training: Training, space: Ramps, rows: Ints, n_sampled: int
) -> tuple[list[tuple[int, Floats]], list[Floats]]:
    """Mean targets for the columns with more categories than indicators.

    The sampled rows, which are the first, get theirs from the parts that they are not in.
    """
    indicators = np.bincount(space.columns[space.owners], minlength=len(training.sizes))
    lookups, features = [], []
    for column in np.flatnonzero(training.sizes > 1.25 * indicators + 8):
        codes = as_floats(training.codes[:, column])[rows].astype(np.int64)
        targets, weights = training.targets(rows, _MOST_STATISTICS), training.weights(rows)
        size = training.sizes[column]
        parts = (
            np.arange(len(rows)) if training.groups is None else training.groups[rows]
        ) % _PARTS
        own = np.empty_like(targets[:n_sampled])
        for part in range(_PARTS):
            table = _mean_targets(codes, targets, weights * (parts != part), size)
            inside = np.flatnonzero(parts[:n_sampled] == part)
            own[inside] = table[codes[inside]]
        scale = own.std() or 1
        lookups.append((int(column), _mean_targets(codes, targets, weights, size) / scale))
        features.append(own / scale)
    return lookups, features


def _unit_sums(features: Floats, owners: Ints, sums: Floats) -> Floats:
    """Those weights, scaled so that each column's weighted sum has variance 1."""
    spread = np.sqrt(_variances(features, owners, sums[:, None]))
    return sums / np.where(spread > 1e-9, spread, np.inf)[owners]


def _variances(features: Floats, owners: Ints, matrix: Floats) -> Floats:
    """Each column's part in features @ matrix, on a sample of the centred rows."""
    ends = np.searchsorted(owners, np.arange(owners[-1] + 2))
    blocks = (slice(*ends[column : column + 2]) for column in range(len(ends) - 1))
    products = ((features[:4096, one].T @ features[:4096, one], matrix[one]) for one in blocks)
    squares = np.array([(part * (gram @ part)).sum() for gram, part in products])
    return np.maximum(squares, 0) / len(features[:4096])


def _kept(variances: Floats, n_points: int) -> Ints:
    order = np.argsort(-variances, kind="stable")
    needed = np.searchsorted(np.cumsum(variances[order]), (1 - _NEGLIGIBLE) * variances.sum()) + 1
    return np.sort(order[: min(needed, max(32, _MOST_VALUES // n_points))])


def _additive_start(
    sample: Sample, owners: Ints, widths: Floats, categorical: Mask
) -> tuple[Additive, Start, Floats]:
    """The additive fit, the start that it suggests for descent, and each column's share in it."""
    features, ramp = sample.features, widths > 0
    spans = np.maximum(np.bincount(owners, widths), 1e-300)
    straight = _unit_sums(features, owners, widths / spans[owners])
    smooth = straight[:, None] * (owners[:, None] == np.unique(owners[ramp]))
    additive = additive_fit(sample, owners, smooth)
    # A number's coordinate starts halfway between its value and its rank; a category's, along its
    # effect in the additive fit. Half of the scale goes by the column's share in that fit.
    sums = np.add(straight, _unit_sums(features, owners, ramp.astype(np.float64)))
    for column in np.setdiff1d(owners, owners[ramp]):
        block = additive.coefficients[owners == column]
        sums[owners == column] = linalg.svd(block, full_matrices=False)[0][:, 0]
    sums = _unit_sums(features, owners, sums) / (1 + categorical)
    in_trend = shares_of(_variances(features, owners, additive.coefficients))
    scales = np.sqrt((shares_of(in_trend**0.5) + 1 / len(in_trend)) / 2)
    return additive, Start(owners, sums, ramp, scales), in_trend


def _steps(n_rows: int) -> int:
    """More rows can pay for more steps, and have more to teach."""
    return int(_STEPS * np.clip(n_rows / 4000, 1, 8) ** 0.6 * min(1, n_rows / 500) ** 0.3)


def table_maps(
    training: Training,
    space: Ramps,
    rows: Ints,
    features: Floats,
    n_roles: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Proposal:
    """Fitted on `rows`, of which the first have their `features` given."""
    sampled = rows[: len(features)]
    lookups, statistics = _statistics(training, space, rows, len(sampled))
    sources = np.concatenate([space.columns, *([c] * t.shape[1] for c, t in lookups)])
    extra = np.arange(len(space.columns), len(sources))
    owners, widths = np.append(space.owners, extra), np.append(space.widths, np.ones(len(extra)))
    weights, targets = training.weights(sampled), training.targets(sampled)
    features = np.hstack([features, *statistics])
    centre, level = weights @ features / len(weights), weights @ targets / len(weights)
    features -= centre
    groups = None if training.groups is None else training.groups[sampled]
    sample = Sample(features, targets - level, weights, groups)
    categorical = np.append(space.categorical, np.zeros(len(extra), bool))
    additive, start, in_trend = _additive_start(sample, owners, widths, categorical)

    to_trend = additive.coefficients @ training.whitening(additive.left_out, sampled)
    offset = (0 if training.pool.classifies else level) - centre @ to_trend
    single, variances = features.astype(np.float32), features.var(axis=0)
    repeats = len(sampled) / len(np.unique(training.pool.points[sampled]))
    metrics, maps = [], []
    for kernel, taken in ROLES[:n_roles]:
        wanted = _for_descent(sample.targets - taken * additive.left_out, rng)
        batches = Sample(single, wanted, weights.astype(np.float32), groups)
        steps = _steps(len(sampled))
        learned = descend(batches, start, kernel == "gaussian", steps, rng, workers.tick)
        kept = _kept(variances * learned.scales**2, len(training.pool.keys))
        one = Map(
            lookups=lookups,
            kept=kept,
            scales=learned.scales[kept],
            matrix=np.hstack([learned.matrix, _UNSEEN * to_trend]),
            offset=np.append(-centre @ learned.matrix, _UNSEEN * offset),
            trend=np.eye(to_trend.shape[1]) / _UNSEEN,
            trend_outputs=training.coded_outputs,
            kernel=kernel,
            bandwidth=1.0,
            ridges=learned.ridge / repeats * _RIDGE_FACTORS,
            saturation=4 * learned.ridge,
        )
        metrics.append(learned)
        maps.append(one)

    in_ramps = np.bincount(owners, variances * metrics[0].scales ** 2)
    in_metric = shares_of(in_ramps + _variances(features, owners, metrics[0].matrix))
    # The trend has its say in the importances as far as it explains the targets.
    unexplained = np.square(sample.targets - additive.left_out).sum()
    say = np.sqrt(max(0, 1 - unexplained / (np.square(sample.targets).sum() or 1)))
    importances = say * in_trend + (1 - say) * in_metric
    return Proposal(maps, shares_of(np.bincount(sources, importances, len(training.sizes))))


def _for_descent(targets: Floats, rng: np.random.Generator) -> Array:
    if targets.shape[1] > MOST_TARGETS:
        targets = targets @ rng.normal(size=(targets.shape[1], MOST_TARGETS))
    return (targets / (np.sqrt(np.square(targets).mean()) or 1)).astype(np.float32)

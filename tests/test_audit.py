import numpy as np
import oracle
import samples
from numpy.testing import assert_allclose, assert_array_equal

from nnklearn import audit

X, truth = samples.blobs(150, apart=4)
FLIPPED = [3, 40, 77]
y = np.where(np.isin(np.arange(150), FLIPPED), (truth + 1) % 3, truth)
INDICES, WEIGHTS = oracle.polytopes(X, None, 50, alpha=1)


def test_a_label_score_is_the_weight_that_agrees(small_pieces):
    assert_allclose(
        audit.label_scores(X, y), (WEIGHTS * (y[INDICES] == y[:, None])).sum(axis=1), atol=1e-9
    )


def test_flipped_labels_are_ranked_and_corrected():
    names = np.array(["a", "b", "c"])
    found = audit.suspects(X, names[y])
    assert sorted(found.indices) == FLIPPED
    assert_array_equal(found.suggested, names[truth[found.indices]])
    assert np.all(np.diff(found.scores) >= 0)
    assert sorted(audit.curriculum(X, y)[-3:]) == FLIPPED


def test_copies_of_a_wrong_row_cannot_vouch_for_it_within_a_group():
    twice = np.tile(np.arange(150), 2)
    assert audit.label_scores(X[twice], y[twice], alpha=0)[FLIPPED].min() == 1
    assert audit.label_scores(X[twice], y[twice], alpha=0, groups=twice)[FLIPPED].max() < 0.5


def test_influence_adds_up_the_weight_that_a_row_lends(small_pieces):
    found = audit.influence(X, y)
    assert_allclose(found.total, np.bincount(INDICES.ravel(), WEIGHTS.ravel(), 150), atol=1e-8)
    assert_allclose(
        found.harmful,
        np.bincount(INDICES.ravel(), (WEIGHTS * (y[INDICES] != y[:, None])).ravel(), 150),
        atol=1e-8,
    )

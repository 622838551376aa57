import itertools

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from nnklearn.images import DeformationClassifier, deformation_distances

DIGITS, LABELS = load_digits().images[:260], load_digits().target[:260]
MARGIN = 9


def features(image):
    """The 18 values of each pixel, on a wide background."""
    padded = np.pad(np.asarray(image, float), MARGIN)
    planes = [ndimage.sobel(padded, axis) for axis in (0, 1)]
    shifts = list(itertools.product((-1, 0, 1), repeat=2))
    return np.dstack([np.roll(plane, shift, (0, 1)) for plane in planes for shift in shifts])


def matched_pixels(image):
    return [range(MARGIN - 2, MARGIN + size + 2) for size in image.shape]


def warped(query, reference, warp):
    """For each query pixel, the cheapest reference feature less its own."""
    q, r = features(query), features(reference)
    shifts = sorted(itertools.product(range(-warp, warp + 1), repeat=2), key=any)
    return np.concatenate(
        [
            min((r[y + dy, x + dx] - q[y, x] for dx, dy in shifts), key=lambda v: v @ v)
            for y, x in itertools.product(*matched_pixels(query))
        ]
    )


def p2dhmdm(query, reference, warp):
    q, r = features(query), features(reference)
    ys, xs = matched_pixels(query)

    def cheapest_path(places, cost):
        totals = dict.fromkeys(range(places[0] - 1 - warp, places[0] + warp), 0)
        for place in places:
            totals = {
                to: cost(place, to) + min(totals.get(to - step, np.inf) for step in (0, 1, 2))
                for to in range(place - warp, place + warp + 1)
            }
        return min(totals.values())

    def column_cost(x, u):
        return cheapest_path(
            ys, lambda y, v: min(np.sum((q[y, x] - r[v, u + aside]) ** 2) for aside in (-1, 0, 1))
        )

    return cheapest_path(xs, column_cost)


@settings(max_examples=8)
@given(
    st.integers(1, 5),
    st.integers(1, 6),
    st.integers(0, 2),
    st.sampled_from(["u1", "f4", "f8"]),
    st.integers(0, 99),
)
def test_both_distances_equal_plain_python(simd, height, width, warp, dtype, seed):
    query, *references = (255 * np.random.default_rng(seed).random((3, height, width))).astype(
        dtype
    )
    for model, plain in (("idm", lambda *a: np.sum(warped(*a) ** 2)), ("p2dhmdm", p2dhmdm)):
        found = deformation_distances([query], references, model=model, warp=warp)[0]
        assert_allclose(found, [plain(query, one, warp) for one in references], rtol=1e-5)


def test_tall_images_and_extreme_values():
    query, reference = np.random.default_rng(0).random((2, 40, 2))
    for scale in (1, 1e-100, 1e100):
        found = deformation_distances([query * scale], [reference * scale], warp=1)
        assert_allclose(found, np.sum(warped(query, reference, 1) ** 2) * scale**2, rtol=1e-5)


@pytest.mark.parametrize("model", ["idm", "p2dhmdm"])
def test_abandoning_candidates_changes_no_neighbour(simd, model):
    stored = np.vstack([DIGITS[:100], DIGITS[:100]])
    matrix = deformation_distances(DIGITS[200:], stored, model=model)
    distances, indices = (
        DeformationClassifier(model).fit(stored, LABELS[:200]).kneighbors(DIGITS[200:], 5)
    )
    assert_array_equal(indices, np.argsort(matrix, axis=1, kind="stable")[:, :5])
    assert_array_equal(distances, np.sort(matrix, axis=1)[:, :5])


def test_only_the_euclidean_candidates_are_reranked():
    model = DeformationClassifier(n_candidates=6, blur=0).fit(DIGITS, LABELS)
    expected = oracle.neighbors(DIGITS.reshape(260, -1), None, 6)[1]
    assert_array_equal(np.sort(model.kneighbors(None, 6)[1]), np.sort(expected))


def test_nnk_weights_are_solved_on_the_warped_features(simd):
    query, *stored = np.random.default_rng(0).random((6, 4, 5))
    rows = np.array([warped(query, one, 1) for one in stored])
    theta = oracle.solve(
        *oracle.problem(rows, 0 * rows[0], "gaussian", np.linalg.norm(rows, axis=1).max())
    )
    model = DeformationClassifier(weights="nnk", alpha=0, warp=1).fit(stored, np.arange(5))
    assert_allclose(model.predict_proba([query])[0], theta / theta.sum(), atol=1e-5)


def test_flat_rows_work_in_a_grid_search():
    flat = DIGITS.reshape(260, -1)
    search = GridSearchCV(DeformationClassifier(image_shape=(8, 8)), {"warp": [0, 1]}, cv=2).fit(
        flat, LABELS
    )
    assert search.best_score_ > 0.85
    assert_array_equal(search.predict(flat[:9]), search.predict(DIGITS[:9]))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.zeros((4, 8, 8, 3)), {}, "colour"),
        (np.zeros((4, 64)), {}, "image_shape"),
        (np.zeros((4, 64)), {"image_shape": (8, 7)}, r"but \(8, 7\) is expected"),
        (np.zeros((4, 64)), {"image_shape": (8, 8, 1)}, "grey"),
        ([np.zeros((8, 8))] * 3 + [np.zeros((7, 8))], {}, "differ in size"),
        (np.full((4, 8, 8), np.nan), {}, "NaN in row 0"),
        (np.zeros((4, 8, 8)), {"warp": 99}, "limit"),
        (np.zeros((4, 8, 8)), {"model": "tangent"}, "model"),
        (np.zeros((4, 4, 16)), {}, r"shape \(8, 8\), but \(4, 16\)"),
    ],
)
def test_bad_images_are_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        DeformationClassifier(**options).fit(X, [0, 1, 0, 1]).predict(DIGITS[:1])

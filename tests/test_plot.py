import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import nnklearn

Figure = pytest.importorskip("matplotlib.figure").Figure
AWKWARD = ["_hidden", r"$\nonsense$"]


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_polytope_marks_the_rows_with_weight(ax):
    X = samples.rows("noise", 40, 2)
    found = nnklearn.nnk_neighbors(X, [[0, 0]], n_neighbors=10)
    assert nnklearn.plot.polytope(X, [0, 0], ax=ax) is ax
    assert_array_equal(ax.collections[2].get_offsets(), X[found.indices[found.weights > 0]])
    with pytest.raises(ValueError, match="2 columns"):
        nnklearn.plot.polytope(np.eye(3), [0, 0, 0], ax=ax)


def test_risk_curves_keep_their_labels_as_text(ax):
    result = nnklearn.leave_one_out(
        nnklearn.NNKClassifier(), *samples.blobs(apart=0.5), n_neighbors=[9, 1, 3]
    )
    for label in AWKWARD:
        nnklearn.plot.risk_curve(result, label=label, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), result.risk[[1, 2, 0]])
    assert legend(ax) == AWKWARD


def test_an_explanation_shows_the_heaviest_images(ax):
    digits = load_digits()
    why = (
        nnklearn.NNKClassifier()
        .fit(digits.data[:300], np.array(AWKWARD)[digits.target[:300] % 2])
        .explain(digits.data[300:302])
    )
    nnklearn.plot.explanation(why, digits.images, digits.images[301], query=1, n_images=3, ax=ax)
    assert_allclose(ax.images[1].get_array(), digits.images[why.indices[1, 0]] / 16)
    assert len(ax.images) == 4
    assert ax.texts[0].get_text().endswith(why.predictions[1])


def test_accuracy_is_drawn_by_group_with_its_fit(ax):
    x = np.linspace(0.1, 0.4, 6)
    nnklearn.plot.accuracy_against_distance(
        x, 1 - x**2, groups=AWKWARD * 3, stds=x, clean_accuracy=1, ax=ax
    )
    assert legend(ax) == ["power law", "clean", *AWKWARD]
    assert_allclose(ax.lines[0].get_ydata(), 1 - ax.lines[0].get_xdata() ** 2, atol=1e-5)


def test_drift_draws_the_columns_and_names_the_rows(ax):
    X = pd.DataFrame(samples.rows("noise", 120, 3), columns=["still", *AWKWARD])
    found = nnklearn.two_sample_test(X[:60] + np.array([0, 0, 2]), X[60:], random_state=0)
    assert nnklearn.plot.drift(found, n_columns=2, n_rows=2, ax=ax) is ax
    assert [text.get_text() for text in ax.get_yticklabels()] == [AWKWARD[1], found.columns[1]]
    assert_allclose([bar.get_width() for bar in ax.patches], found.column_scores[:2])
    assert ax.patches[0].get_facecolor() != ax.patches[1].get_facecolor()
    assert f"X: {found.rows[0]}, {found.rows[1]}\n" in ax.get_title("left")


class Claims:
    """Says "a" with the probability in its one column."""

    classes_ = np.array(["a", "b"])

    def predict_proba(self, X):
        return np.column_stack([X, 1 - np.asarray(X)])


def test_reliability_sets_the_share_that_is_right_against_the_claim(ax):
    X, y = [0.6] * 5 + [0.1] * 10, list("aaabb") + list("bbbbbbbaaa")
    nnklearn.plot.reliability(Claims(), X, y, label=AWKWARD[1], ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[0.6, 0.6], [0.9, 0.7]])
    # Clopper and Pearson's interval for 7 of 10.
    assert_allclose(ax.collections[0].get_segments()[1][:, 1], [0.3475, 0.9333], atol=1e-4)
    assert legend(ax) == AWKWARD[1:]
    with pytest.raises(ValueError, match="14"):
        nnklearn.plot.reliability(Claims(), X, y[1:], ax=ax)


def test_importances_name_the_users_columns_largest_first(ax):
    frame = pd.DataFrame(samples.rows("noise", 200, 3), columns=["noise", *AWKWARD])
    y = frame[AWKWARD[0]] + 3 * frame[AWKWARD[1]]
    model = nnklearn.AutoNNKRegressor(random_state=0).fit(frame, y)
    nnklearn.plot.importances(model, n_columns=2, ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()] == AWKWARD[::-1]
    assert_allclose([bar.get_width() for bar in ax.patches], model.feature_importances_[:0:-1])
    with pytest.raises(ValueError, match="learns no metric"):
        nnklearn.plot.importances(nnklearn.NNKRegressor().fit(frame, y), ax=ax)


def test_a_breakdown_runs_from_the_baseline_to_the_prediction(ax):
    frame = pd.DataFrame(samples.rows("noise", 100, 3), columns=["noise", *AWKWARD])
    y = frame[AWKWARD[0]] + 3 * frame[AWKWARD[1]]
    why = nnklearn.AutoNNKRegressor(random_state=0).fit(frame, y).explain(frame[:2] * 0 + 1)
    nnklearn.plot.breakdown(why, 1, n_bars=2, ax=ax)
    names = [text.get_text() for text in ax.get_yticklabels()]
    assert names[:3] == [*AWKWARD[::-1], "the other columns"]
    assert names[3] == str(why.indices[1, np.abs(why.by_row[1]).argmax()])
    ends = ax.patches[0].get_x(), ax.patches[-1].get_x() + ax.patches[-1].get_width()
    assert_allclose(ends, [why.baseline[1], why.predictions[1]])
    ax.figure.canvas.draw()

import copy
import threading

import numpy as np
import pandas as pd
import pytest
from learn.shop import DEVIATION, FEW, KINDS, MEAN, TRUTH, VALUES, Q, X, outputs, targets
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import norm
from sklearn.base import is_classifier

from nnklearn import AutoNNKClassifier, AutoNNKRegressor, LearnedMetric
from nnklearn._learn.table import descent


def test_probabilities_are_near_the_true_ones_and_sets_cover(models):
    model, chance = models[AutoNNKClassifier], norm.cdf(MEAN / DEVIATION)
    probabilities = model.predict_proba(Q)
    assert np.abs(probabilities[:, 1] - chance).mean() < 0.05
    assert probabilities.min() > 0
    sets = model.predict_set(Q, coverage=0.95)
    assert sets[np.arange(len(Q)), 1 * (TRUTH > 0)].mean() == pytest.approx(0.95, abs=0.025)
    unsure = np.abs(chance - 0.5) < 0.2
    assert sets[unsure].sum(axis=1).mean() > 1.5 > 1.2 > sets[~unsure].sum(axis=1).mean() >= 1
    assert model.predict_set(FEW, coverage=0.9999).all()


def test_intervals_cover_and_widen_with_noise_and_distance(models):
    model = models[AutoNNKRegressor]
    assert np.sqrt(np.square(model.predict(Q) - MEAN).mean()) < 0.2
    low, high = model.predict_interval(Q, coverage=0.8).T
    assert np.mean((low <= TRUTH) & (high >= TRUTH)) == pytest.approx(0.8, abs=0.05)
    assert (high - low)[DEVIATION == 1].mean() > 2 * (high - low)[DEVIATION < 1].mean()
    near, far = (np.diff(model.predict_interval(FEW.assign(x=x))).mean() for x in (-1.5, -1e3))
    assert far > 2 * near
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(FEW, coverage=90)


def test_importances_are_by_the_user_s_columns(model):
    importances = dict(zip(X, model.feature_importances_, strict=True))
    assert sum(importances.values()) == pytest.approx(1)
    assert importances["x"] + importances["town"] > 0.8
    assert importances["same"] == importances["name"] == 0


@pytest.mark.parametrize("kind", [*KINDS, LearnedMetric])
def test_weight_zero_row_order_and_threads_change_nothing(kind, few_steps):
    rng = np.random.default_rng(0)
    weights, y, groups = rng.integers(3, size=150), targets(kind, VALUES[:150]), np.arange(150) // 3
    kept = rng.permutation(np.flatnonzero(weights))
    one = kind(random_state=0, n_jobs=1).fit(X[:150], y, weights, groups)
    other = kind(random_state=0, n_jobs=2).fit(X.iloc[kept], y[kept], weights[kept], groups[kept])
    answer = kind.transform if kind is LearnedMetric else outputs
    assert_allclose(answer(one, FEW), answer(other, FEW), atol=1e-9)


@pytest.mark.parametrize("n_cells", [4, 30])
def test_repeats_in_a_sorted_table_all_vote_by_their_weights(n_cells, few_steps):
    cells = np.tile(np.arange(n_cells), 200)[:, None]
    y = np.arange(len(cells)) >= 0.4 * len(cells)  # The first 80 copies of each row say False.
    model = AutoNNKClassifier(random_state=0).fit(cells, y)
    assert_allclose(model.predict_proba(cells[:n_cells])[:, 1], 0.6, atol=0.03)
    model = AutoNNKRegressor(random_state=0).fit(cells, y, np.where(y, 1, 6))
    assert_allclose(model.predict(cells[:n_cells]), 0.2, atol=0.01)


def test_groups_keep_the_intervals_honest(monkeypatch):
    monkeypatch.setattr("nnklearn._learn.table.column_model._STEPS", 30)
    rng = np.random.default_rng(0)
    groups = np.arange(2000) // 4
    rows = np.c_[rng.normal(size=2000), rng.normal(size=(500, 3))[groups]]
    y = rows[:, 0] + rng.normal(size=500)[groups]

    def coverage(**options):
        model = AutoNNKRegressor(random_state=0).fit(rows[:600], y[:600], **options)
        low, high = model.predict_interval(rows[600:]).T
        return np.mean((low <= y[600:]) & (y[600:] <= high))

    assert coverage(groups=groups[:600]) > 0.84 > 0.6 > coverage()


@pytest.mark.parametrize("repeat", ["doubled", "tripled", "bootstrapped"])
def test_copies_that_differ_in_an_ignored_column_keep_the_intervals_honest(repeat, few_steps):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2500, 3))).add_prefix("x")
    y = frame.x0.to_numpy() + rng.normal(size=2500)
    rows = np.arange(500).repeat(2 + (repeat == "tripled"))
    rows = rng.integers(500, size=1000) if repeat == "bootstrapped" else rows
    repeated = frame.iloc[rows].assign(id=np.arange(len(rows)))
    low, high = (
        AutoNNKRegressor(random_state=0).fit(repeated, y[rows]).predict_interval(frame[500:]).T
    )
    assert np.mean((low <= y[500:]) & (y[500:] <= high)) == pytest.approx(0.9, abs=0.04)


def test_intervals_cover_in_each_fifth_of_the_predictions(few_steps):
    rng = np.random.default_rng(0)
    rows = rng.uniform(size=(7000, 2))
    noise = np.where(
        np.abs(rows[:, 0] - 0.5) < 0.1, rng.standard_t(2, 7000), rng.uniform(-1, 1, 7000)
    )
    y = 20 * rows[:, 0] + noise
    model = AutoNNKRegressor(random_state=0).fit(rows[:2000], y[:2000])
    low, high = model.predict_interval(rows[2000:]).T
    covered = ((low <= y[2000:]) & (y[2000:] <= high))[np.argsort(low + high)]
    assert_allclose(covered.reshape(5, -1).mean(axis=1), 0.9, atol=0.05)


@pytest.fixture(scope="module")
def risk():
    """A 4% event that income makes rarer; the model is fitted on the earlier rows."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"income": rng.normal(50, 10, 9000), "age": rng.normal(40, 10, 9000)})
    frame["day"] = pd.date_range("2020", periods=9000, freq="2h")
    y = rng.random(9000) < 1 / (1 + np.exp(3.6 + (frame.income.to_numpy() - 50) / 10))
    return AutoNNKClassifier(random_state=0).fit(frame[:2500], y[:2500]), frame[2500:], y[2500:]


def test_sets_cover_a_rare_class_on_request(risk):
    model, later, y = risk
    assert model.predict_set(later)[y, 1].mean() < 0.5
    sets = model.predict_set(later, per_class=True)
    assert min(sets[y, 1].mean(), sets[~y, 0].mean()) > 0.83  # 100 positives give ± 0.03.
    assert sets[~y, 1].mean() < 0.85


def test_a_far_query_nears_the_base_rate_and_a_later_date_is_not_far(risk):
    model, later, y = risk
    assert model.predict_proba(later)[:, 1].mean() == pytest.approx(y.mean(), abs=0.015)
    poor = later[:50].assign(income=30.0)
    soon, late = (poor.assign(day=poor.day + pd.Timedelta(days=7 * n)) for n in (0, 2087))
    chances = [model.predict_proba(one)[:, 1].mean() for one in (soon, late)]
    assert chances[1] == pytest.approx(chances[0], rel=0.1)
    assert chances[1] > 2 * y.mean()
    for income in (-1e9, 1e9):
        far = later[:5].assign(income=income, age=1e9)
        assert_allclose(model.predict_proba(far)[:, 1], y.mean(), atol=0.02)
        assert model.predict_set(far).all()


@pytest.mark.parametrize(("kind", "count"), [("embedding", 300), ("unlearned", 16)])
def test_every_kind_of_model_doubts_a_value_far_past_its_range(kind, count, few_steps):
    rows = np.random.default_rng(5).normal(size=(count, 30))
    frame = pd.DataFrame(rows).add_prefix("x").assign(town=np.resize(["Ayr", "Bath"], count))
    y = np.argsort(np.argsort(rows.sum(axis=1))) < count / 8
    model = AutoNNKClassifier(random_state=0).fit(frame, y)
    assert model.kind_ == kind
    for x0 in (-1e4, 1e4):
        assert_allclose(model.predict_proba(frame.assign(x0=x0))[:, 1], 1 / 8, atol=0.01)


def test_a_later_date_beside_an_embedding_is_not_far(few_steps):
    rng = np.random.default_rng(0)
    y = rng.integers(8, size=200)
    vectors = rng.normal(size=(8, 30))[y] + rng.normal(size=(200, 4)) @ rng.normal(size=(4, 30))
    frame = pd.DataFrame(vectors + rng.normal(size=(200, 30))).assign(
        day=pd.date_range("2020", periods=200)
    )
    model = AutoNNKClassifier(random_state=0).fit(frame, y)
    assert model.kind_ == "embedding"
    assert_allclose(
        *(model.predict_proba(frame.assign(day=pd.Timestamp(t))) for t in ("2020", "2090"))
    )


def test_rows_added_past_the_range_end_the_doubt_there(risk):
    model, later, _ = risk
    rich = later[:200].assign(income=np.linspace(200, 300, 200))
    before = model.predict_proba(rich)
    model = copy.copy(model).partial_fit(rich, np.zeros(200, bool))
    assert model.predict_proba(rich)[:, 1].mean() < before[:, 1].mean() / 2
    assert_allclose(model.forget(range(2500, 2700), refit=False).predict_proba(rich), before)


def test_thresholds_and_interacting_categories_are_learned():
    rng = np.random.default_rng(0)
    x, (a, b) = rng.uniform(size=(2500, 3)), rng.integers(6, size=(2, 2500))
    frame = pd.DataFrame(x).add_prefix("x").assign(a=pd.Categorical(a), b=pd.Categorical(b))
    y = 3 * ((x[:, 0] > 0.37) & (x[:, 1] < 0.61)) + rng.normal(size=(6, 6))[a, b]
    assert (
        AutoNNKRegressor(random_state=0).fit(frame[:1500], y[:1500]).score(frame[1500:], y[1500:])
        > 0.97
    )


def test_many_categories_that_interact_deeply_are_learned_from_many_rows(few_steps):
    rng = np.random.default_rng(0)
    cells = rng.integers(3, size=(21_000, 8))
    frame = pd.DataFrame(np.array([*"xyz"])[cells]).add_prefix("cell ")
    y = (cells[:, :-2] == cells[:, 1:-1]) & (cells[:, :-2] == cells[:, 2:])  # Three in a row.
    y = y.sum(axis=1) == 1
    model = AutoNNKClassifier(random_state=0).fit(frame[:20_000], y[:20_000])
    trees = model._fitted.columns.parts(model._fitted.schema.codes(frame[20_000:]))[:, 1, 1]
    assert np.mean((trees > 0) == y[20_000:]) > 0.99


def test_forty_classes_share_trees_that_learn_what_no_column_says_alone(few_steps):
    cells = np.random.default_rng(0).integers(8, size=(3300, 4))
    y = (cells[:, 0] + cells[:, 1]) % 8 * 5 + cells[:, 2] % 5
    model = AutoNNKClassifier(random_state=0).fit(cells[:3000], y[:3000])
    assert len(model._fitted.columns.forests[0].sizes) > 0
    assert model.predict_proba(cells[3000:])[np.arange(300), y[3000:]].mean() > 0.9


def test_a_long_tail_that_is_predicted_well_is_not_doubted(few_steps):
    rows = np.random.default_rng(0).standard_cauchy((4000, 3))
    rows[:, 0] += np.sign(rows[:, 0])
    model = AutoNNKClassifier(random_state=0).fit(rows[:3000], rows[:3000, 0] > 0)
    chances = model.predict_proba(rows[3000:])[np.arange(1000), 1 * (rows[3000:, 0] > 0)]
    assert np.mean(chances < 0.9) <= 0.002


def test_columns_are_read_as_told_and_vectors_are_used(few_steps):
    rng = np.random.default_rng(0)
    vectors, zips = rng.normal(size=(700, 250)), rng.integers(20, size=700)
    frame = pd.DataFrame({"zip": zips, "v": list(vectors), "id": np.arange(700)})
    y = vectors[:, :240].sum(axis=1) / 8 + 3 * rng.normal(size=20)[zips]
    model = AutoNNKRegressor(columns={"zip": "category"}, recall=0.9, random_state=0)
    assert model.fit(frame[:600], y[:600]).score(frame[600:][["v", "zip"]], y[600:]) > 0.95
    assert [(one.kind, "cap" in one.reason) for one in model.columns_] == [
        ("category", False),
        ("vector", False),
        ("ignore", False),
    ]
    with pytest.warns(UserWarning, match="'zip'"):
        model.predict(frame.assign(zip=99))


def test_fewer_rows_than_columns_keep_the_intervals_honest(few_steps):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 1100)) * rng.uniform(0.5, 2, (500, 1))
    y = rows[:, :50].sum(axis=1)
    model = AutoNNKRegressor(random_state=0).fit(rows[:150], y[:150])
    low, high = model.predict_interval(rows[150:]).T
    assert np.mean((low <= y[150:]) & (y[150:] <= high)) == pytest.approx(0.9, abs=0.07)


def test_a_large_fit_learns_from_a_sample_and_stores_every_row(monkeypatch, few_steps):
    for module in ("fitting", "table.column_model", "embedding.column_model"):
        monkeypatch.setattr(f"nnklearn._learn.{module}.MOST_SAMPLED", 200)
    rows = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    model = AutoNNKRegressor(random_state=0).fit(rows[:800], rows[:800].prod(axis=1))
    assert model.score(rows[800:], rows[800:].prod(axis=1)) > 0.97
    assert len(np.unique(model.explain(rows[:800]).indices)) == 800


def test_thousands_of_categories_are_known_by_their_mean_targets(few_steps):
    rng = np.random.default_rng(0)
    places = rng.integers(1000, size=4300)
    frame = pd.DataFrame({"place": pd.Categorical(places), "x": rng.random(4300)})
    y = rng.normal(size=1000)[places]
    model = AutoNNKRegressor(random_state=0).fit(frame[:4000], y[:4000])
    assert model.score(frame[4000:], y[4000:]) > 0.85


def test_class_weights_multiply_the_probabilities(models):
    model = copy.copy(models[AutoNNKClassifier])
    plain, sets = model.predict_proba(FEW), model.predict_set(FEW)
    balanced = 1 / np.bincount(VALUES > 0)
    for given, factors in (({"up": 3}, [1, 3]), ("balanced", balanced)):
        model.set_params(class_weight=given)
        assert_allclose(
            model.predict_proba(FEW), softmax(np.log(plain * factors), axis=1), atol=1e-9
        )
        assert_array_equal(model.predict_set(FEW), sets)


def test_a_table_takes_a_new_class_and_forgets_it(models):
    model = copy.copy(models[AutoNNKClassifier])
    before, far = model.predict_proba(FEW), Q[100:140].assign(x=np.linspace(20, 30, 40))
    model.partial_fit(far[::2], ["away"] * 20)
    assert model.classes_.tolist() == ["away", "down", "up"]
    assert set(model.predict(far[1::2])) == {"away"}
    assert_allclose(model.predict_proba(FEW)[:, 1:], before, atol=0.1)
    assert_allclose(
        model.forget(range(1200, 1220), refit=False).predict_proba(FEW), before, atol=1e-9
    )
    assert model.classes_.tolist() == ["down", "up"]


def test_embeddings_take_many_classes_of_few_rows_and_new_ones(few_steps):
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(300, 32)), np.r_[np.arange(200).repeat(3), 200:250]

    def drawn(labels):
        return centres[labels] + 0.6 * rng.normal(size=(len(labels), 32))

    model = AutoNNKClassifier(random_state=0).fit(drawn(y), y)
    assert model.kind_ == "embedding"
    model.partial_fit(drawn(np.r_[250:300, 250:300]), np.r_[250:300, 250:300])
    for labels in np.split(np.arange(300), [200, 250]):
        assert model.score(drawn(labels), labels) > 0.8


def test_several_outputs(few_steps):
    values = np.c_[X.x, 1e6 * (X.town == "Ayr")][:300]
    model = AutoNNKRegressor(random_state=0).fit(X[:300], values)
    assert model.score(FEW, np.c_[FEW.x, 1e6 * (FEW.town == "Ayr")]) > 0.98
    assert model.predict_interval(FEW).shape == (60, 2, 2)
    labels, truth = (np.c_[np.where(one.x > 0, "+", "-"), one.town] for one in (X[:300], FEW))
    model = AutoNNKClassifier(random_state=0).fit(X[:300], labels)
    assert (model.predict(FEW) == truth).mean() > 0.95
    assert [one.shape for one in model.predict_set(FEW)] == [(60, 2), (60, 3)]
    why = model.explain(FEW)
    assert_allclose(softmax(sum(why.terms[1].values()), axis=1), why.probabilities[1], atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 2, 7, 21])
@pytest.mark.filterwarnings("ignore:These columns are mostly blank")
def test_tiny_sets(kind, count, few_steps):
    y = targets(kind, VALUES[:count])
    model = kind(random_state=0).fit(X[:count], y)
    assert np.isfinite(outputs(model, FEW)).all()
    if count < 20:
        assert model.predict(X[:count]).tolist() == pytest.approx(y.tolist())
    if count < 9:  # Too few to vouch for 90%.
        unsure = (
            model.predict_set
            if is_classifier(model)
            else lambda Q: np.isinf(model.predict_interval(Q))
        )
        assert unsure(FEW).all()


def test_an_interrupt_stops_every_thread_and_progress_is_shown(monkeypatch, capsys):
    calls, threads, gradient = [], threading.active_count(), descent.batch_gradient

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return gradient(*arguments)

    monkeypatch.setattr(descent, "batch_gradient", interrupted)
    monkeypatch.setattr("tqdm.std.tqdm.monitor_interval", 0)
    model = AutoNNKRegressor(progress=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, VALUES)
    assert len(calls) < 50
    assert threading.active_count() <= threads
    assert not hasattr(model, "n_features_in_")
    assert "step" in capsys.readouterr().err

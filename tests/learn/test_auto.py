import copy
import io
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import norm
from sklearn.base import is_classifier

from nnklearn import AutoNNKClassifier, AutoNNKRegressor, LearnedMetric
from nnklearn._learn import descent

pd = pytest.importorskip("pandas")
KINDS = [AutoNNKClassifier, AutoNNKRegressor]


def shop(count, seed):
    """A frame, a value with more noise on the right, and its mean and deviation."""
    rng = np.random.default_rng(seed)
    x, town = rng.uniform(-2, 2, count), rng.choice(["Ayr", "Bath", "Cork"], count)
    X = pd.DataFrame({"x": x, "town": town, "noise": rng.normal(size=count), "same": 1})
    X["when"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=count), "D")
    X["name"] = X.index = [f"{seed}-{i}" for i in range(count)]
    X.loc[rng.random(count) < 0.1, "noise"] = None
    mean, deviation = np.where(town == "Bath", -x, x), np.where(x > 0, 1, 0.2)
    return X, mean + deviation * rng.normal(size=count), mean, deviation


def targets(kind, values):
    return np.where(values > 0, "up", "down") if kind is AutoNNKClassifier else values


def outputs(model, Q):
    return model.predict_proba(Q) if is_classifier(model) else model.predict(Q)


X, VALUES, *_ = shop(1200, 0)
Q, TRUTH, MEAN, DEVIATION = shop(1500, 1)
FEW = Q[:60]


@pytest.fixture(scope="module")
def models():
    return {kind: kind(random_state=0).fit(X, targets(kind, VALUES)) for kind in KINDS}


@pytest.fixture(params=KINDS)
def model(request, models):
    return copy.copy(models[request.param])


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


def test_an_explanation_accounts_for_the_prediction(model, small_pieces):
    why = model.explain(FEW)
    assert_array_equal(why.predictions, model.predict(FEW))
    assert_array_equal(why.row_labels, X.index.to_numpy()[why.indices])
    assert_array_equal(why.labels, targets(type(model), VALUES)[why.indices])
    assert_array_equal(why.size, (why.weights > 0).sum(axis=1))
    assert_allclose(why.weights.sum(axis=1), 1)
    assert (np.diff(why.weights) <= 0).all()
    total = sum(why.terms.values())
    if is_classifier(model):
        assert_allclose(softmax(total, axis=1), model.predict_proba(FEW), atol=1e-12)
        votes = (why.weights * (why.labels == "up")).sum(axis=1)
        assert np.corrcoef(votes, why.probabilities[:, 1])[0, 1] > 0.97
    else:
        assert_allclose(why.terms["votes"], (why.weights * why.labels).sum(axis=1), atol=1e-12)
        assert_allclose(total, why.predictions)


def test_forgetting_undoes_adding_and_rows_keep_their_numbers(model):
    before = outputs(model, FEW)
    more = pd.concat([FEW, X[:40]])  # New points, and copies of old ones.
    model.partial_fit(more, targets(type(model), np.full(100, 9.0)))
    assert np.abs(outputs(model, FEW) - before).max() > 0.1
    assert_allclose(outputs(model.forget(range(1200, 1300)), FEW), before, atol=1e-9)
    model.forget(np.arange(600)).partial_fit(FEW[:1], targets(type(model), TRUTH[:1]))
    why = model.explain(FEW)
    assert why.indices.min() >= 600
    assert set(why.row_labels[why.indices >= 1200]) == {FEW.index[0]}
    assert set(why.indices[why.indices >= 1200]) == {1300}
    # The same as if the first 600 had been stored afresh.
    model.forget(1300).partial_fit(X[:600], targets(type(model), VALUES[:600]))
    assert_allclose(outputs(model, FEW), before, atol=1e-6)


def test_a_refused_change_changes_nothing(model):
    before, y = outputs(model.forget(3), FEW), targets(type(model), TRUTH[:60])
    for rows, message in ([5, 3], "3"), ([5, 1200], "1200"), (np.r_[:3, 4:1200], "every row"):
        with pytest.raises(ValueError, match=message):
            model.forget(rows)
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="'x' contains infinity"):
            method(FEW.assign(x=np.inf), y)
    assert_array_equal(outputs(model, FEW), before)


class PlainOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module == "nnklearn" or module.split(".")[0] in ("numpy", "builtins"), module
        return super().find_class(module, name)


def test_a_pickle_is_plain_and_holds_no_forgotten_label(model):
    saved = pickle.dumps(model.forget(777))
    assert (b"0-777" in saved, b"0-778" in saved) == (False, True)
    assert_array_equal(outputs(PlainOnly(io.BytesIO(saved)).load(), FEW), outputs(model, FEW))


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
    monkeypatch.setattr("nnklearn._learn.table_maps._STEPS", 30)
    rng = np.random.default_rng(0)
    groups = np.arange(2000) // 4
    rows = np.c_[rng.normal(size=2000), rng.normal(size=(500, 3))[groups]]
    y = rows[:, 0] + rng.normal(size=500)[groups]

    def coverage(**options):
        model = AutoNNKRegressor(random_state=0).fit(rows[:600], y[:600], **options)
        low, high = model.predict_interval(rows[600:]).T
        return np.mean((low <= y[600:]) & (y[600:] <= high))

    assert coverage(groups=groups[:600]) > 0.84 > 0.6 > coverage()


def test_fewer_rows_than_columns_keep_the_intervals_honest(few_steps):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 1100)) * rng.uniform(0.5, 2, (500, 1))
    y = rows[:, :50].sum(axis=1)
    model = AutoNNKRegressor(random_state=0).fit(rows[:150], y[:150])
    low, high = model.predict_interval(rows[150:]).T
    assert np.mean((low <= y[150:]) & (y[150:] <= high)) == pytest.approx(0.9, abs=0.07)


def test_a_large_fit_learns_from_a_sample_and_stores_every_row(monkeypatch, few_steps):
    monkeypatch.setattr("nnklearn._learn.fitting._MOST_SAMPLED", 200)
    monkeypatch.setattr("nnklearn._learn.fitting._LARGE", 500)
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
    assert_allclose(model.forget(range(1200, 1220)).predict_proba(FEW), before, atol=1e-9)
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

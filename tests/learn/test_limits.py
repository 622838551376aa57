"""Limits after the training dates, quantiles, calibration, and the target's bounds and scale."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from learn.shop import DEVIATION, FEW, KINDS, MEAN, TRUTH, VALUES, Q, X, outputs, targets
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import expon, norm
from sklearn.exceptions import NotFittedError

from nnklearn import AutoNNKClassifier, AutoNNKRegressor

MONTH = np.arange(26).repeat(40)
PAST = MONTH < 24


def monthly(level, seed=0):
    """Return 26 months of rows, whose value is the month's level plus x and a little noise."""
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2022-01-01", periods=26, freq="MS")[MONTH]
    frame = pd.DataFrame({"date": dates, "x": rng.normal(size=len(MONTH))})
    return frame, level[MONTH] + frame.x.to_numpy() + rng.normal(0, 0.3, len(MONTH))


TREND, RISING = monthly(0.5 * np.arange(26))


def covered(ends, truth):
    return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, -1]))


def width(model, rows):
    return np.diff(model.predict_interval(rows)).mean()


def limits(model, rows):
    if isinstance(model, AutoNNKClassifier):
        return model.predict_set(rows)
    return np.c_[model.predict_interval(rows), model.predict_quantiles(rows)]


@pytest.fixture(scope="module")
def trending():
    return AutoNNKRegressor(random_state=0).fit(TREND[PAST], RISING[PAST])


def test_later_limits_hold_under_a_trend_and_earlier_ones_stay_narrow(trending):
    later, truth = TREND[~PAST], RISING[~PAST]
    assert covered(trending.predict_interval(later), truth) > 0.85
    assert covered(trending.predict_quantiles(later), truth) > 0.85
    assert width(trending, later) < 2 * RISING.std()
    # The noise alone needs a width of 1.
    within, truth = (part[PAST] for part in monthly(0.5 * np.arange(26), 1))
    assert width(trending, within) < 1.3
    assert covered(trending.predict_interval(within), truth) > 0.85
    years = (later.assign(date=pd.Timestamp(year)) for year in ("2024", "2025", "2030"))
    assert (np.diff([width(trending, rows) for rows in years]) > 1).all()
    assert_array_equal(limits(pickle.loads(pickle.dumps(trending)), later), limits(trending, later))


def test_later_intervals_cover_a_random_walk_as_well_as_its_own_law_does(few_steps):
    shares, half = [], norm.ppf(0.95) * np.sqrt(MONTH[~PAST] - 23 + 0.3**2)
    for seed in range(6):
        frame, y = monthly(level := np.random.default_rng(seed).normal(size=26).cumsum(), seed)
        model = AutoNNKRegressor(random_state=0).fit(frame[PAST], y[PAST])
        by_law = np.mean(np.abs(y - frame.x - level[23])[~PAST] <= half)
        shares.append([covered(model.predict_interval(frame[~PAST]), y[~PAST]), by_law])
    ours, by_law = np.mean(shares, axis=0)
    assert ours > by_law - 0.05


def test_later_sets_hold_when_each_month_has_its_own_rule(few_steps):
    frame, y = monthly(np.resize([2.0, -2.0], 26))
    model = AutoNNKClassifier(random_state=0).fit(frame[PAST], y[PAST] > 0)
    for per_class in (False, True):
        sets = model.predict_set(frame[~PAST], per_class=per_class)
        assert sets[np.arange(80), 1 * (y[~PAST] > 0)].mean() > 0.8
    assert model.predict_set(frame[PAST]).sum(axis=1).mean() < 1.1


def test_classes_that_were_renamed_on_the_way_do_not_fill_the_later_sets(few_steps):
    frame, y = monthly(np.zeros(26))
    labels = (y > 0) + 2 * (MONTH >= 13)
    sets = (
        AutoNNKClassifier(random_state=0).fit(frame[PAST], labels[PAST]).predict_set(frame[~PAST])
    )
    assert sets[np.arange(80), labels[~PAST]].mean() > 0.85
    assert sets[:, :2].mean() < 0.05


@pytest.mark.parametrize(
    ("name", "first", "step"), [("Year", 1990, 1), ("sale date", 2022, 1 / 12)]
)
def test_a_number_that_is_named_as_a_date_has_later_limits_too(name, first, step, few_steps):
    frame = pd.DataFrame({name: first + step * MONTH, "x": TREND.x})
    model = AutoNNKRegressor(random_state=0).fit(frame[PAST], RISING[PAST])
    assert covered(model.predict_interval(frame[~PAST]), RISING[~PAST]) > 0.85


def test_dates_without_drift_cost_little_width(few_steps):
    frame, y = monthly(np.zeros(26))
    model = AutoNNKRegressor(random_state=0).fit(frame[PAST], y[PAST])
    assert 0.9 < width(model, frame[~PAST]) < 1.35


def test_other_dates_and_a_date_for_never_do_not_hide_the_drift(few_steps):
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(rng.integers(15_000, size=len(MONTH)), "D")
    frame = TREND.assign(born=pd.Timestamp("1950") + days, paid=TREND.date + days / 3000)
    frame.loc[:4, ["date", "paid"]] = pd.Timestamp("2199-12-31")
    frame.loc[5:9, "date"] = pd.NaT
    y = RISING + days.days.to_numpy() / 5000
    model = AutoNNKRegressor(random_state=0).fit(frame[PAST], y[PAST])
    assert covered(model.predict_interval(frame[~PAST]), y[~PAST]) > 0.85
    assert width(model, frame[PAST][10:]) < 2
    assert width(model, frame[:5]) < 30


@pytest.mark.parametrize("kind", KINDS)
def test_later_limits_follow_neither_the_order_of_the_rows_nor_a_forgotten_one(kind, few_steps):
    frame, y, later = TREND[PAST][::4], targets(kind, np.sin(RISING[PAST][::4])), TREND[~PAST]
    order = np.random.default_rng(0).permutation(len(y) - 9)
    one = kind(random_state=0, n_jobs=1).fit(frame, y).forget(numbers=range(len(order), len(y)))
    other = kind(random_state=0, n_jobs=2).fit(frame.iloc[order], y[order])
    assert_allclose(limits(one, later), limits(other, later), atol=1e-9)
    other.forget(numbers=range(100), refit=False)
    assert other._fitted.model.limits.later[0].held.numbers.min() >= 100


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["two dates", "one late row", "still at first", "grouped", "wide"])
def test_awkward_dated_tables_get_limits_no_narrower_than_within(kind, case, few_steps):
    rng, days = np.random.default_rng(0), np.arange(120)
    rows = rng.normal(size=(120, 250 if case == "wide" else 2))
    rows = rows + 3 * rows[:, :1]
    days = {"two dates": days // 80, "one late row": days // 119}.get(case, days)
    y = targets(kind, rows[:, 0] * (days > 110 if case == "still at first" else 1))
    frame = pd.DataFrame(rows).assign(day=pd.Timestamp("2020") + pd.to_timedelta(days, "D"))
    groups = days // 30 if case == "grouped" else None
    model = kind(random_state=0).fit(frame, y, groups=groups)
    later = frame.assign(day=pd.Timestamp("2020-06"))
    found, state = limits(model, later), model._fitted
    assert len(state.model.limits.later) == 1
    assert np.isfinite(found).all()
    state.model.limits.later.clear()
    within = limits(model, later)
    if kind is AutoNNKRegressor:
        found, within = (ends[:, [0, 1, 2, 4]] * [-1, 1, -1, 1] for ends in (found, within))
    assert (found >= within).all()


def test_quantiles_are_near_the_true_ones_and_never_cross(models, trending):
    model, levels = models[AutoNNKRegressor], np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    found = model.predict_quantiles(Q, levels)
    assert_allclose((TRUTH[:, None] <= found).mean(axis=0), levels, atol=0.04)
    assert np.abs(found - MEAN[:, None] - np.outer(DEVIATION, norm.ppf(levels))).mean() < 0.2
    assert_array_equal(model.predict_quantiles(Q, [0.75, 0.05]), found[:, [3, 0]])
    assert_array_equal(model.predict_quantiles(Q), found[:, ::2])
    fine = np.r_[1e-9, 0.002, 0.004, np.linspace(0.01, 0.99, 51), 0.996, 0.998, 1 - 1e-9]
    for own, rows in (model, FEW), (trending, TREND[::9]):
        found = own.predict_quantiles(rows, fine)
        assert (np.diff(found) >= 0).all()
        assert (np.isinf(found) == np.isin(fine, [1e-9, 1 - 1e-9])).all()
    for bad in ([], [0.5, 1], [5, 95], [[0.5]], [np.nan], "median"):
        with pytest.raises((ValueError, TypeError), match="quantiles"):
            model.predict_quantiles(FEW, bad)


def test_quantiles_follow_skewed_errors_in_each_output_also_on_later_dates(few_steps):
    rng, levels = np.random.default_rng(0), [0.05, 0.5, 0.95]
    frame = pd.DataFrame({"x": rng.normal(size=1600), "day": pd.date_range("2020", periods=1600)})
    y = (frame.x.to_numpy() + rng.exponential(size=1600))[:, None] * [1, -1]
    model = AutoNNKRegressor(random_state=0).fit(frame[:1500], y[:1500])
    found = model.predict_quantiles(frame[1500:]) - np.outer(frame.x[1500:], [1, -1])[..., None]
    assert_allclose(found.mean(axis=0), [expon.ppf(levels), -expon.ppf(levels)[::-1]], atol=0.45)


def test_calibration_mends_the_limits_and_changes_nothing_else(model):
    kind, rng = type(model), np.random.default_rng(0)
    y = targets(kind, TRUTH + rng.normal(0.5, 1.5, len(TRUTH)))

    def coverage():
        if kind is AutoNNKRegressor:
            return covered(model.predict_interval(Q[700:]), y[700:])
        return model.predict_set(Q[700:])[np.arange(800), 1 * (y[700:] == "up")].mean()

    before = outputs(model, FEW)
    assert coverage() < 0.8
    assert model.calibrate(Q[:700], y[:700]) is model
    assert_array_equal(outputs(model, FEW), before)
    model = pickle.loads(pickle.dumps(model.forget(range(9), refit=False)))
    assert coverage() == pytest.approx(0.9, abs=0.04)
    if kind is AutoNNKRegressor:
        below = y[700:, None] <= model.predict_quantiles(Q[700:])
        assert_allclose(below.mean(axis=0), [0.05, 0.5, 0.95], atol=0.05)


def test_a_calibrated_limit_is_the_conformal_rank(models):
    model = copy.copy(models[AutoNNKRegressor]).calibrate(Q[:99], TRUTH[:99])
    ends = model.predict_interval(Q[:99], coverage=0.8) + np.array([-1e-6, 1e-6])
    assert covered(ends, TRUTH[:99]) == 80 / 99
    assert (TRUTH[:99] <= model.predict_quantiles(Q[:99], [0.9])[:, 0] + 1e-6).sum() == 90
    assert np.isinf(model.calibrate(Q[:8], TRUTH[:8]).predict_interval(FEW)).all()


def test_later_rows_calibrate_later_queries_alone(trending):
    frame, y = monthly(np.minimum(0.5 * np.arange(26), 11.5), 1)  # The trend ends with the fit.
    model, later, truth = copy.copy(trending), frame[~PAST], y[~PAST]
    model.calibrate(later[::2], truth[::2])
    assert width(model, later) < width(trending, later) / 2
    assert covered(model.predict_interval(later[1::2]), truth[1::2]) > 0.75
    assert_array_equal(limits(model, frame[PAST]), limits(trending, frame[PAST]))


def test_an_unknown_class_counts_as_missed_and_bad_rows_are_refused(model):
    y, before = targets(type(model), TRUTH[:60]), limits(model, FEW)
    for bad, message in (y[:9], "60"), (np.c_[y, y], "2 outputs"):
        with pytest.raises(ValueError, match=message):
            model.calibrate(FEW, bad)
    with pytest.raises(NotFittedError):
        type(model)().calibrate(FEW, y)
    assert_array_equal(limits(model, FEW), before)
    if isinstance(model, AutoNNKClassifier):
        with pytest.raises(ValueError, match="string and number"):
            model.calibrate(FEW, np.arange(60) % 2)
        assert model.calibrate(FEW, np.where(np.arange(60) < 12, "new", y)).predict_set(FEW).all()
        assert model.classes_.tolist() == ["down", "up"]


def test_a_model_that_could_hold_out_no_row_can_be_calibrated():
    model = AutoNNKRegressor().fit([[0.0]], [-3.0])
    assert model.predict_quantiles([[1]]).tolist() == [[-np.inf, -3, np.inf]]
    model.calibrate(np.zeros((19, 1)), np.arange(19.0) - 2)
    assert_allclose(model.predict_interval([[0]]), [[-21, 15]], rtol=1e-6)


@pytest.fixture(scope="module")
def bounded():
    """Three targets: a cost with many zeros, a proportion, and one without bounds."""
    rows = np.random.default_rng(0).normal(size=(2400, 3))
    free = rows[:, 0] + rows[:, 1] + rows[:, 2] / 2
    y = np.c_[100 * np.maximum(free, 0), np.clip(free, 0, 1), free]
    model = AutoNNKRegressor(random_state=0).fit(rows[:400, :2], y[:400])
    return model, rows[400:, :2], y[400:]


def test_no_answer_passes_a_bound_and_the_explanation_still_sums(bounded):
    model, rows, y = bounded
    assert all(covered(model.predict_interval(rows)[:, at], y[:, at]) > 0.85 for at in range(3))
    rows = np.vstack([rows, 50 * rows])
    why, wide = model.explain(rows), model.predict_interval(rows, coverage=0.9999)
    for found in (why.predictions[..., None], wide, model.predict_quantiles(rows)):
        assert found[:, :2].min() == 0
        assert found[:, 1].max() == 1
        assert found[:, 2].min() < -1 < 1 < found[:, 2].max()
    assert_array_equal(why.predictions, model.predict(rows))
    total = why.baseline + why.by_column.sum(axis=1) + why.by_row.sum(axis=1)
    assert_allclose(total, why.predictions, atol=1e-7)
    assert_allclose(sum(why.terms.values()), why.predictions, atol=1e-7)


def test_a_row_beyond_a_bound_lifts_it(bounded):
    model, rows, y = bounded
    before, model = model.predict(rows), copy.copy(model)
    assert model.partial_fit(rows[:1], [[-1, 2, 0]]).predict(rows)[:, 0].min() < 0
    assert_allclose(model.forget(400, refit=False).predict(rows), before, atol=1e-9)
    assert model.calibrate(rows, y - 1).predict_interval(rows)[:, :2, 0].min(axis=0).max() < 0
    assert_allclose(model.predict(rows), before, atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_the_scale_of_the_target_changes_nothing_else(few_steps):
    rows = FEW.assign(when=FEW.when + pd.Timedelta(days=300))

    def answers(scale):
        model = AutoNNKRegressor(random_state=0).fit(X[:150], VALUES[:150] * scale)
        why, score = model.explain(rows), model.score(FEW, TRUTH[:60] * scale)
        found = [why.predictions, why.baseline, why.by_column, limits(model, rows)]
        found.append(limits(model.calibrate(FEW, TRUTH[:60] * scale), rows))
        return np.c_[np.column_stack(found) / scale, np.full(60, score)]

    usual = answers(1.0)
    for scale in (1e-200, 1e-30, 1e200):
        assert_allclose(answers(scale), usual, atol=1e-4)
    with pytest.raises(ValueError, match="y contains a value beyond"):
        AutoNNKRegressor().fit(X, VALUES * 1e305)

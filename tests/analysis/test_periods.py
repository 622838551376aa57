import numpy as np
import pandas as pd
import polars as pl
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from nnklearn import two_sample_test


def orders(n_weeks, count=80, seed=0):
    """Each week has a level of prices and a mix of channels of its own."""
    rng, week = np.random.default_rng(seed), np.arange(n_weeks).repeat(count)
    level, by_phone = rng.normal(0, 0.2, n_weeks)[week], rng.uniform(0.2, 0.4, n_weeks)[week]
    seconds = ((week + rng.random(len(week))) * 7 * 86_400).astype("m8[s]")
    frame = pd.DataFrame(
        {
            "order_id": np.arange(len(week)),
            "at": np.datetime64("2024-01-01") + seconds,
            "total_so_far": rng.random(len(week)).cumsum(),
            "amount": rng.lognormal(3 + level, 0.5),
            "items": rng.poisson(2, len(week)) + 1,
            "channel": np.where(rng.random(len(week)) < by_phone, "phone", "web"),
            "campaign": np.char.add("of week ", week.astype(str)),
        }
    )
    return frame, week


def against_the_rest(rows, week, at):
    return two_sample_test(rows[week == at], rows[week != at], periods=week[week != at])


def test_whichever_period_is_the_batch_the_p_values_are_uniform():
    frame, week = orders(20, 40)
    kept = np.random.default_rng(0).random(len(week)) < 0.4 + week / 30
    pvalues = [against_the_rest(frame[kept], week[kept], at).pvalue for at in range(20)]
    assert_array_equal(np.sort(pvalues), stats.rankdata(np.sort(pvalues), "max") / 20)
    assert len(set(pvalues)) >= 18  # Periods of one size tie in a column that sets all apart.


def test_the_next_week_is_usual_although_weeks_differ_and_columns_trend():
    frame, week = orders(120, 50)
    pvalues = []
    for at in range(20, 120, 2):
        before = (week < at) & (week >= at - 19)
        found = two_sample_test(frame[week == at], frame[before], periods=week[before])
        pvalues.append(found.pvalue)
    assert np.mean(np.array(pvalues) <= 0.05) <= 0.12
    assert 0.4 < np.mean(pvalues) < 0.64
    assert two_sample_test(frame[week == at], frame[before], n_permutations=99).pvalue == 0.01


@pytest.mark.parametrize(("in_X", "a_period"), [(8, 200), (600, 10)])
def test_a_batch_of_another_size_raises_no_more_alarms(in_X, a_period):
    rng, periods, pvalues = np.random.default_rng(0), np.arange(19).repeat(a_period), []
    for _ in range(40):
        count = in_X + len(periods)
        rows = np.c_[rng.lognormal(size=count), rng.poisson(1, count), rng.random(count) < 0.05]
        pvalues.append(two_sample_test(rows[:in_X], rows[in_X:], periods=periods).pvalue)
    assert np.mean(np.array(pvalues) <= 0.05) <= 0.1


BREAKS = {
    "blank numbers": ("amount", np.nan),
    "a fill value": ("amount", -999),
    "a stuck value": ("amount", 20.0),
    "a new category": ("channel", "app"),
    "blank categories": ("channel", None),
    "blank ids": ("order_id", np.nan),
    "the epoch": ("at", pd.Timestamp(0)),
    "a fill value in a trend": ("total_so_far", 1e9),
}


@pytest.mark.parametrize(("name", "value"), BREAKS.values(), ids=BREAKS)
def test_a_broken_column_is_named_with_its_rows(name, value):
    frame, week = orders(41)
    frame[name] = frame[name].mask(frame.index >= len(frame) - 24, value)
    found = against_the_rest(frame, week, 40)
    assert (found.columns[0], found.pvalue, found.column_pvalues[0]) == (name, 1 / 41, 1 / 41)
    assert found.statistic == pytest.approx(found.column_scores[0])
    assert found.column_pvalues[1] > 0.05
    assert np.sum(found.rows[:24] >= 56) >= 21
    assert sorted(found.reference_rows) == list(range(40 * 80))


def test_a_column_is_judged_by_how_much_it_usually_moves():
    rng, week = np.random.default_rng(0), np.arange(41).repeat(200)
    rows = rng.normal(size=(len(week), 2)) + np.outer(rng.normal(size=41)[week], [1, 0])
    rows[week == 40] = rng.normal([1.2, 0.6], size=(200, 2))
    found = against_the_rest(rows, week, 40)
    assert found.columns.tolist() == [1, 0]
    assert found.column_pvalues[0] == 1 / 41 < 0.2 < found.column_pvalues[1]
    assert found.column_effects[0] < found.column_effects[1]


def test_a_new_category_is_caught_among_wandering_ones_but_a_new_month_is_not():
    rng, week = np.random.default_rng(0), np.arange(41).repeat(100)
    mixes = rng.dirichlet(np.ones(6), 41)
    agents = np.concatenate([rng.choice(list("abcdef"), 100, p=mix) for mix in mixes])
    frame = pd.DataFrame({"agent": agents, "month": np.char.add("m", (week // 4).astype(str))})
    assert against_the_rest(frame, week, 40).pvalue > 0.05
    frame.loc[4080:, "agent"] = "z"
    found = against_the_rest(frame, week, 40)
    assert (found.columns[0], found.pvalue) == ("agent", 1 / 41)


def test_one_broken_or_short_week_in_the_reference_hides_nothing():
    frame, week = orders(41)
    frame["amount"] = frame.amount.mask((week == 7) | (week == 40))
    kept = (week != 0) | (frame.index < 2)
    found = against_the_rest(frame[kept], week[kept], 40)
    assert found.columns[0] == "amount"
    assert found.pvalue <= 2 / 41


def test_labels_of_any_type_and_rows_in_any_order_give_one_result():
    frame, week = orders(21, 20)
    batch, reference, week = frame[week == 20], frame[week < 20], week[week < 20]
    expected, weeks = two_sample_test(batch, reference, periods=week), reference["at"].dt
    order = np.random.default_rng(0).permutation(len(week))
    for rows, periods in (
        (reference, weeks.to_period("W")),
        (reference, weeks.to_period("W").dt.start_time.dt.tz_localize("Asia/Tokyo")),
        (reference, weeks.isocalendar().week),
        (reference, pl.Series(week.astype(str))),
        (reference.iloc[order], week[order].tolist()),
    ):
        found = two_sample_test(batch, rows, periods=periods)
        assert_array_equal(found.column_pvalues, expected.column_pvalues)
        assert_allclose(found.column_scores, expected.column_scores)


def test_long_periods_are_thinned_alike(monkeypatch):
    monkeypatch.setattr("nnklearn._analysis.drift.periods._MOST_ROWS", 50)
    rng, week = np.random.default_rng(0), np.arange(20).repeat(400)
    rows = np.sort(rng.normal(size=(20, 400))).reshape(-1, 1)
    rows[200:400] = np.nan
    found = two_sample_test(rows[:400], rows[400:], periods=week[400:], random_state=0)
    assert found.pvalue == 0.05
    assert found.rows[:200].min() == 200


def test_wide_sparse_rows_have_periods_too():
    rng, week = np.random.default_rng(0), np.arange(20).repeat(100)
    places = rng.integers(2000, size=20_000), rng.zipf(1.3, 20_000) % 10**4
    rows = sparse.csr_array((rng.random(20_000), places), (2000, 10**4))
    word = sparse.csr_array((np.ones(40), (np.arange(40), [4321] * 40)), rows.shape)
    assert against_the_rest(rows, week, 0).pvalue > 0.05
    found = against_the_rest(rows + word, week, 0)
    assert (found.pvalue, found.columns[0]) == (0.05, 4321)
    assert found.rows[:40].max() == 39


@given(st.sampled_from(samples.KINDS), st.integers(4, 30), st.integers(4, 9), st.integers(1, 3))
def test_any_rows_give_a_p_value(kind, count, size, width):
    X, reference = samples.split(kind, count, 19 * size, width, count)
    periods = np.arange(len(reference)) % 19
    found = two_sample_test(X, reference, periods=periods)
    assert 0.05 <= found.pvalue <= 1
    assert np.isfinite(found.column_scores).all()
    assert two_sample_test(X[[0] * 5], X[[0] * len(periods)], periods=periods).pvalue == 1


def test_errors_name_the_cause():
    frame, week = orders(20, 10)
    for options, message in (
        ({"periods": week % 18}, "has 18 periods.*the 5% level needs 19"),
        ({"periods": 0 * week}, "has 1 period,"),
        ({"periods": week[1:]}, "each of the reference's 200 rows"),
        ({"periods": "at"}, "Pass the column itself"),
        ({"periods": frame["at"]}, "such as its week"),
        ({"periods": np.where(week == 3, np.nan, week)}, "missing label in row 30"),
        ({"periods": week, "groups": (week[:9], week)}, "either groups or periods"),
    ):
        with pytest.raises(ValueError, match=message):
            two_sample_test(frame[:9], frame, **options)
    with pytest.raises(ValueError, match="X has 3 rows"):
        two_sample_test(frame[:3], frame, periods=week)

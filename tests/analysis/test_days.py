"""Intervals that allow for the scatter between days."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import t
from sklearn.metrics import average_precision_score, precision_score, recall_score

import streampr
from streampr import InputError, check, choose_threshold, compare, evaluate

DAY, START = 86_400, 1_767_225_600
TIMED = {"score": "score", "time": "time"}


def traffic(seed, days, daily, spread):
    """Each day has its own prevalence and separation, and so has a weaker model's noise."""
    rng = np.random.default_rng(seed)
    day = np.arange(days).repeat(daily)
    label = rng.random(len(day)) < expit(rng.normal(-2, spread, days))[day]
    evidence = rng.normal(label * rng.normal(1.8, spread / 2, days)[day])
    weaker = evidence + rng.normal(0, rng.lognormal(-0.5, spread, days)[day])
    columns = {
        "day": day,
        "time": START + DAY * (day + rng.random(len(day)) * 0.999),
        "label": label.astype(int),
        "score": expit(evidence - 2),
        "weaker": expit(weaker - 2),
        "shop": rng.integers(40, size=len(day)),
    }
    return pd.DataFrame(columns)


STORMY = traffic(0, days=20, daily=1500, spread=0.8)
FIGURES = {
    "AP": (
        lambda rows: average_precision_score(rows.label, rows.score, sample_weight=rows.weight),
        lambda result: result.average_precision_interval,
    ),
    "precision": (
        lambda rows: precision_score(rows.label, rows.score >= 0.3, sample_weight=rows.weight),
        lambda result: result.points[0].precision_interval,
    ),
    "recall": (
        lambda rows: recall_score(rows.label, rows.score >= 0.3, sample_weight=rows.weight),
        lambda result: result.points[0].recall_interval,
    ),
}


def intervals(result):
    return [end for _, interval_of in FIGURES.values() for end in interval_of(result)]


@pytest.mark.parametrize("name", FIGURES)
@pytest.mark.parametrize("negative_rate", [1, 0.25])
def test_an_interval_is_the_jackknifes_where_days_differ(name, negative_rate):
    figure, interval_of = FIGURES[name]
    log = STORMY.assign(
        score=STORMY.score.round(2), weight=np.where(STORMY.label, 1, 1 / negative_rate)
    )
    without_each = logit([figure(log[log.day != day]) for day in range(20)])
    margin = t.ppf(0.975, 19) * np.sqrt(19 * without_each.var())
    expected = expit(logit(figure(log)) + np.array([-margin, margin]))
    result = evaluate(log, thresholds=0.3, negative_rate=negative_rate, **TIMED)
    assert interval_of(result) == pytest.approx(expected, abs=0.1 * np.ptp(expected))


def test_intervals_from_some_days_hold_the_figures_of_all_days():
    log = traffic(1, days=300, daily=300, spread=0.7)
    old, new = (average_precision_score(log.label, log[name]) for name in ("weaker", "score"))
    rng = np.random.default_rng(0)
    held = np.zeros(2)
    for _ in range(50):
        rows = log[log.day.isin(rng.choice(300, 28, replace=False))]
        result = compare(rows, scores=["weaker", "score"], time="time")
        ap_low, ap_high = result.models["score"].average_precision_interval
        difference_low, difference_high = result.difference_interval
        held += [ap_low <= new <= ap_high, difference_low <= new - old <= difference_high]
    assert held.min() >= 44


def widths(log, **options):
    """Return the width of an interval of every kind."""
    result = evaluate(log, score="score", thresholds=0.3, calibration=True, **options)
    point = choose_threshold(log, score="score", min_recall=0.5, **options).point
    gate = check(log, score="score", min_ap=0.1, confidence=0.95, **options)
    [challenger] = compare(log, scores=["weaker", "score"], max_flagged=2000, **options).comparisons
    every_kind = [
        *(interval_of(result) for _, interval_of in FIGURES.values()),
        result.calibration.bands[4].precision_interval,
        point.precision_interval,
        gate.intervals["min_ap"],
        challenger.difference_interval,
        challenger.gain_interval,
        (challenger.band.low[49], challenger.band.high[49]),
    ]
    return np.ptp(every_kind, axis=1)


def test_every_interval_widens_where_days_differ():
    assert (widths(STORMY, time="time") / widths(STORMY)).min() > 2


def test_every_interval_stays_about_as_narrow_where_days_are_alike():
    log = traffic(2, days=60, daily=500, spread=0)
    assert widths(log, time="time") / widths(log) == pytest.approx(1, abs=0.3)


def test_a_perfect_precision_from_two_days_is_not_sure():
    """Of independent rows, 300 hits would show a precision of over 0.98."""
    storms = STORMY[STORMY.day.isin([3, 11]) & (STORMY.label == 1)].sample(
        300, replace=True, random_state=0
    )
    log = pd.concat([STORMY, storms.assign(score=2.0)])
    [point] = evaluate(log, thresholds=2, **TIMED).points
    assert point.precision == 1
    assert point.precision_interval[0] < 0.5


def test_a_shared_budgets_gain_keeps_days_whole():
    """One of two shops has scores that are too low, and positives on some days only."""
    log = traffic(3, days=16, daily=1500, spread=0).assign(shop=lambda log: log.shop % 2)
    log = log[(log.shop == 0) | (log.label == 0) | (log.day % 8 < 3)]
    log.loc[log.shop == 1, "score"] /= 20
    options = {"score": "score", "by": "shop", "max_flagged": 2000, "share_budget": True}
    by_days, by_rows = (
        np.ptp(choose_threshold(log, time=time, **options).together.gain_interval)
        for time in ("time", None)
    )
    assert by_days > 1.5 * by_rows


@pytest.mark.parametrize(
    ("days", "allows"), [(range(6), False), (range(7), True), ([0, 2, 4, 6], True), ([9], False)]
)
def test_the_result_says_whether_its_rows_span_a_week(days, allows):
    log = STORMY[STORMY.day.isin(days)]
    result = evaluate(log, **TIMED)
    assert result.allows_for_days is result.to_dict().get("allows_for_days", False) is allows
    assert ("scatter between days" in str(result)) is allows
    of_rows = evaluate(log, score="score").average_precision_interval
    assert (result.average_precision_interval != of_rows) is allows


def test_every_question_says_so():
    results = [
        choose_threshold(STORMY, **TIMED),
        check(STORMY, min_ap=0.1, confidence=0.9, **TIMED),
        compare(STORMY, scores=["weaker", "score"], time="time"),
    ]
    for result in results:
        assert result.to_dict()["allows_for_days"]
        assert "scatter between days" in str(result)


def test_a_few_strays_do_not_make_one_day_a_week():
    log = pd.concat([STORMY[STORMY.day == 10], STORMY[STORMY.day == 0][:3]])
    assert not evaluate(log, **TIMED).allows_for_days


def test_days_are_those_of_the_logs_zone():
    """The same days begin at 05:00 UTC in Bogotá."""
    later = evaluate(STORMY.assign(time=STORMY.time + 5 * 3600), timezone="America/Bogota", **TIMED)
    assert later.average_precision_interval == evaluate(STORMY, **TIMED).average_precision_interval


def test_a_row_without_a_time_counts_and_an_unreadable_time_is_refused():
    times = pd.to_datetime(STORMY.time.round(), unit="s").astype(str)
    result = evaluate(STORMY.assign(time=times.mask(times.index % 100 == 0)), **TIMED)
    whole = evaluate(STORMY, **TIMED)
    assert result.rows == len(STORMY)
    assert result.average_precision_interval == pytest.approx(
        whole.average_precision_interval, abs=0.01
    )
    with pytest.raises(InputError, match=r"soon.* is not a time"):
        evaluate(STORMY.assign(time=times.mask(times.index == 7, "soon")), **TIMED)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_interval_is_the_same_however_the_rows_came(folder, dtype):
    log = traffic(4, days=80, daily=1200, spread=0.5).astype({"score": dtype})
    options = TIMED | {"thresholds": 0.3}
    expected = intervals(evaluate(log, save="whole", **options))
    shuffled = log.sample(frac=1, random_state=0)
    for number, part in enumerate((log[:30_000], log[30_000:])):
        evaluate(part, save=f"part{number}", every="1d", **options)
    results = [
        evaluate("whole", thresholds=0.3),
        evaluate(["part0", "part1"], thresholds=0.3),
        evaluate([shuffled[start : start + 4000] for start in range(0, len(log), 4000)], **options),
        evaluate(log, by="shop", **options),
        pickle.loads(pickle.dumps(evaluate(log, **options))),
    ]
    for result in results:
        assert intervals(result) == pytest.approx(expected)
    assert intervals(evaluate(log, histogram=True, **options)) == pytest.approx(expected, abs=1e-3)


def test_a_group_has_the_interval_of_its_rows_alone(folder):
    log = STORMY[(STORMY.shop != 1) | (STORMY.day < 3)]
    result = evaluate(log, by="shop", thresholds=[0.3, 2], save="state", **TIMED)
    saved = evaluate("state", thresholds=[0.3, 2])
    for shop in (0, 1, 2, 39):
        alone = evaluate(log[log.shop == shop], thresholds=[0.3, 2], **TIMED)
        for group in (result.groups[shop], saved.groups[shop]):
            assert group.allows_for_days is (shop != 1)
            assert intervals(group) == pytest.approx(intervals(alone))
            flagging_none = alone.points[1].recall_interval
            assert group.points[1].recall_interval == pytest.approx(flagging_none)
            assert group.curve.average_precision_interval() == pytest.approx(intervals(alone)[:2])


@pytest.mark.parametrize("by", [None, "shop"])
def test_rows_without_days_can_be_added_to_those_with_days(by):
    pr = streampr.replay(STORMY, by=by, **TIMED)
    before = pr.curve().average_precision_interval()
    more = STORMY[:400]
    pr.update(more.label, more.score, **({"groups": more.shop} if by else {}))
    assert pr.curve().allows_for_days
    assert pr.curve().average_precision_interval() == pytest.approx(before, abs=0.02)

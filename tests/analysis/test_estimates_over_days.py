"""The intervals of the estimate from scores, where a score's meaning differs from day to day."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_score

from streampr import estimate, replay
from tests.traffic import DAY, START, in_bursts, traffic

DAYS = 50


def weather(seed, unknown=0.0, known=0.0, daily=600, days=DAYS):
    """Each day shifts its rows' chances in two ways, of which the scores know one."""
    rng = np.random.default_rng(seed)
    day = np.arange(days).repeat(daily)
    logits = rng.normal(-2.5, 1.5, len(day)) + rng.normal(0, known, days)[day]
    noise = rng.logistic(size=len(day)) + rng.normal(0, unknown, days)[day]
    times = START + DAY * (day + np.sort(rng.random((days, daily))).ravel())
    columns = {"time": times, "day": day, "label": 1 * (logits + noise > 0)}
    return pd.DataFrame(columns | {"score": 1 / (1 + np.exp(-logits))})


def estimated(rows, recent, days=DAYS, **options):
    times = {"time": "time", "as_of": START + days * DAY, "maturity": f"{recent}d"}
    return estimate(rows, **times, **options)


def error_by_rows(rows, recent):
    """Return the standard error for the same rows without their times."""
    is_young = rows.day >= DAYS - recent
    result = estimate(rows[is_young][["score"]], reference=rows[~is_young][["label", "score"]])
    assert not result.allows_for_days
    return result.from_scores.standard_error


@pytest.mark.parametrize("recent", [2, 14])
def test_intervals_hold_what_good_and_bad_days_come_to(recent):
    held = []
    for seed in range(30):
        rows = weather(seed, unknown=0.6)
        from_scores = estimated(rows, recent, thresholds=0.3).from_scores
        young = rows[rows.day >= DAYS - recent]
        truths = {
            from_scores.average_precision_interval: average_precision_score(
                young.label, young.score
            ),
            from_scores.points[0].precision_interval: precision_score(
                young.label, young.score >= 0.3
            ),
        }
        held.append([low <= truth <= high for (low, high), truth in truths.items()])
    assert np.mean(held, axis=0).min() >= 0.85


@pytest.mark.parametrize("known", [0, 0.8])
def test_days_that_are_alike_or_differ_as_the_scores_say_add_little(known):
    logs = [weather(seed, known=known) for seed in range(8)]
    ratios = [
        estimated(rows, 7).from_scores.standard_error / error_by_rows(rows, 7) for rows in logs
    ]
    assert min(ratios) >= 1 - 1e-9
    assert np.mean(ratios) < 1.15


def test_the_result_says_that_it_allows_for_days():
    result = estimated(weather(0).assign(shop=lambda rows: rows.index % 2), 7, by="shop")
    shown = result.to_dict()
    assert result.allows_for_days is shown["allows_for_days"] is True
    assert [group["allows_for_days"] for group in shown["groups"]] == [True, True]
    assert "scatter between days" in str(result)


def test_settled_rows_of_under_a_week_cannot_show_the_scatter():
    result = estimated(weather(0, unknown=0.6), DAYS - 5)
    assert not result.allows_for_days
    assert "allows_for_days" not in result.to_dict()
    assert "scatter between days" not in str(result)


@pytest.mark.parametrize("form", ["log", "state"])
def test_a_reference_gives_the_scatter_of_its_days(folder, form):
    rows = weather(0, unknown=0.6)
    reference = rows[rows.day < DAYS - 7]
    if form == "state":
        replay(reference, time="time").save("state")
        reference = "state"
    young = rows[rows.day >= DAYS - 7][["time", "score"]]
    error = estimate(young, reference=reference, time="time").from_scores.standard_error
    assert error == pytest.approx(estimated(rows, 7).from_scores.standard_error, rel=0.02)
    assert error > 1.5 * error_by_rows(rows, 7)


def test_a_reference_needs_no_times_although_the_log_has_them():
    rows = weather(0)
    result = estimate(rows[["time", "score"]], reference=rows[["label", "score"]], time="time")
    assert (result.settled_rows, result.allows_for_days) == (len(rows), False)


def test_a_history_of_more_days_than_buckets_is_no_less_sure_of_a_day():
    rows = weather(0, unknown=0.6, daily=400, days=250)
    errors = [
        estimated(history, 7, days=250).from_scores.standard_error
        for history in (rows, rows[rows.day >= 190])
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.25)


def test_a_group_of_few_days_is_as_unsure_as_those_days_are_alone():
    rows = weather(0, unknown=0.6)
    rows["model"] = np.where(rows.day < DAYS - 2, "old", "new")
    group = estimated(rows, 14, by="model").groups["new"]
    alone = estimated(rows[(rows.day < DAYS - 14) | (rows.model == "new")], 14)
    assert group.from_scores.standard_error == pytest.approx(alone.from_scores.standard_error)


def test_a_group_goes_by_the_scatter_of_its_own_days():
    logs = {"calm": weather(0), "stormy": weather(1, unknown=0.8)}
    rows = pd.concat([log.assign(place=place) for place, log in logs.items()])
    groups = estimated(rows, 7, by="place").groups
    for place, log in logs.items():
        expected = estimated(log, 7).from_scores.standard_error
        assert groups[place].from_scores.standard_error == pytest.approx(expected, rel=0.02)


def test_bursts_are_not_counted_again_as_days():
    single = traffic(30_000, DAYS)
    expected = estimated(single, 14).from_scores.standard_error
    standard_error = estimated(in_bursts(single, 5), 14, units="user").from_scores.standard_error
    assert standard_error == pytest.approx(expected, rel=0.25)

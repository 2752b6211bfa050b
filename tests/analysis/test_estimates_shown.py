"""What an estimate says of its rows, and of whether its two figures agree."""

import math
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from streampr import Estimate, Monitor, estimate
from streampr.stats import estimator
from streampr.stats.estimates import UNCLEAR, VERDICTS, EstimateColumns
from streampr.stats.outcomes import OutcomeFigure
from tests.traffic import DAY, START, in_loads, scored, traffic

END = START + 42 * DAY
TIMES = {"time": "time", "label_time": "label_time", "as_of": END, "maturity": "20d"}


@pytest.fixture(scope="module")
def rows():
    """The model is broken in a group that is too small to move the figures of all rows."""
    rows = traffic(150_000, 42, prevalence=0.1)
    rows["kind"] = np.where(rows.id % 40 == 0, "rare", "usual")
    return scored(rows, 2.5 * ((rows.kind == "rare") & (rows.day >= 22)))


@pytest.mark.parametrize("with_reference", [False, True])
def test_an_estimate_says_which_days_it_is_for(rows, with_reference):
    young = rows[rows.time > END - 5 * DAY]
    if with_reference:
        result = estimate(young[["time", "score"]], reference=rows[["label", "score"]], time="time")
    else:
        result = estimate(rows, **TIMES, recent="5d")
    first, last = (datetime.fromtimestamp(at, UTC) for at in young.time.iloc[[0, -1]])
    assert [result.to_dict()[key] for key in ("first_time", "last_time")] == [
        first.isoformat(),
        last.isoformat(),
    ]
    for shown in (str(result), result.to_html()):
        assert f"rows, from {first:%F %T} to {last:%F %T} UTC" in shown


def test_rows_without_times_are_estimated_without_days(rows):
    result = estimate(rows[["score"]], reference=rows[["label", "score"]])
    assert (result.first_time, result.to_dict()["last_time"]) == (None, None)


@pytest.mark.parametrize(("groups", "verdict"), [(1, False), (60, None)])
def test_intervals_that_do_not_overlap_are_never_said_to_agree(groups, verdict):
    low = EstimateColumns.from_estimates([Estimate(9, 0.05, (0.02, 0.09), 0.018, ())])
    high = EstimateColumns.from_estimates([Estimate(9, 0.34, (0.18, 0.49), 0.08, ())])
    pooled = OutcomeFigure(high.average_precision, high.standard_error)
    [code] = estimator.agreement(low, high, pooled, np.array([0.01]), np.array([groups]))
    assert VERDICTS[code] is verdict


def test_a_doubt_is_shown_as_one(rows, monkeypatch):
    monkeypatch.setattr(estimator, "agreement", lambda *_: UNCLEAR)
    lines = str(estimate(rows, **TIMES, by="kind")).splitlines()
    assert sum(line.rstrip().endswith("unclear") for line in lines) == 2
    assert any("cannot tell yet" in line for line in lines)


def test_intervals_that_part_are_shown_as_a_doubt(rows, monkeypatch):
    monkeypatch.setattr(estimator, "agreement", lambda *_: UNCLEAR)
    assert "do not overlap" in str(estimate(rows[rows.kind == "rare"], **TIMES))


@pytest.mark.parametrize("damage", [0, 2.5])
def test_labels_that_could_not_have_shown_a_fault_do_not_agree(rows, damage):
    """The last load came on day 35, so no label speaks for the week in which the model may fail."""
    log = in_loads(scored(rows, damage * (rows.day >= 35)), 7, np.inf)
    result = estimate(log, **TIMES | {"as_of": END - DAY // 2, "maturity": "27d"}, recent="10d")
    assert result.from_early_labels.average_precision > 0.5
    assert result.agree is None
    assert "cannot tell yet" in str(result)


def test_the_headline_does_not_say_agree_above_a_group_that_disagrees(rows):
    result = estimate(rows, **TIMES, by="kind")
    shown = result.to_dict()
    assert [group["agree"] for group in shown["groups"]] == [False, True]
    assert (shown["agree"], shown["agree_in_total"]) == (False, True)
    for text in (str(result), result.to_html()):
        assert "disagree in 1 of 2 groups (rare)" in text
        assert "estimates agree" not in text


def test_a_period_of_two_rows_has_no_estimate_of_ap_and_no_point_in_the_trend(rows):
    last = rows[-2:].assign(time=END, score=[0.9, 0.01])
    result = estimate(pd.concat([rows, last]), **TIMES, every="1d", thresholds=0.5)
    *_, before, sliver = result.groups.values()
    assert (sliver.rows, sliver.from_scores.points[0].flagged) == (2, 1)
    assert math.isnan(sliver.from_scores.average_precision)
    assert result.to_dict()["groups"][-1]["from_scores"]["average_precision"] is None
    assert before.from_scores.average_precision > 0.5
    for chart in result._view()._trends():
        assert np.isnan(chart.series[0].y[-2:]).tolist() == [False, True]


def test_a_monitors_headline_names_the_group_that_disagrees(rows):
    monitor = Monitor(window="20d", step="1d", maturity="20d", unlabelled="negative")
    for day, of_day in rows.groupby("day"):
        monitor.predict(of_day.id, of_day.score, of_day.time, groups=of_day.kind)
        due = rows[(rows.label == 1) & ((rows.label_time - START) // DAY == day)]
        monitor.label(due.id, 1, due.label_time)
    assert (monitor.estimated().agree, monitor.estimated("rare").agree) == (True, False)
    assert "disagree in 1 of 2 groups (rare)" in monitor.snapshot().to_html()

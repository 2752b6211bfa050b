"""Alarms and estimates on traffic with a planted fault. Their error rates are in benchmarks/."""

import json
import pickle

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, InputError, Monitor
from tests.traffic import DAY, FEEDS, START, in_bursts, in_loads, scored, traffic

SETTINGS = {
    "window": "4d",
    "step": "1d",
    "maturity": "20d",
    "thresholds": [0.3],
    "unlabelled": "negative",
}
HEALTHY = traffic(rows=240_000)
AP = average_precision_score(HEALTHY.label, HEALTHY.score)
PRECISION = HEALTHY.label[HEALTHY.score >= 0.3].mean()
RECALL = (HEALTHY.score[HEALTHY.label == 1] >= 0.3).mean()
LIMITS = {"min_ap": AP, "min_precision": PRECISION, "min_recall": RECALL, "max_drop": 0.01}
"""The healthy model sits exactly at these limits."""


def feed_days(monitor, log, days):
    """Give a monitor the predictions of some days, and the labels of positives as they come."""
    for day in days:
        rows = log[log.day == day]
        monitor.predict(rows.id, rows.score, rows.time, groups=rows.country)
        due = log[(log.label == 1) & ((log.label_time - START) // DAY == day)]
        monitor.label(due.id, 1, due.label_time)
    return monitor


def raised(monitor):
    """Return the group and the signal of each standing alarm."""
    return {(alarm.group, alarm.signal) for alarm in monitor.alarms()}


def test_a_model_at_its_limits_raises_nothing():
    monitor = feed_days(Monitor(**SETTINGS, **LIMITS), HEALTHY, range(25))
    assert not any(feed_days(monitor, HEALTHY, [day]).alarms() for day in range(25, 60))


def test_a_fall_in_one_group_is_raised_before_its_rows_settle_and_clears_on_recovery():
    log = scored(HEALTHY, np.where(HEALTHY.day.between(30, 37) & (HEALTHY.country == "DE"), 1.5, 0))
    monitor = feed_days(
        Monitor(**SETTINGS, min_recall=RECALL - 0.02, max_drop=0.03), log, range(38)
    )
    assert {("DE", "min_recall"), ("DE", "max_drop")} <= raised(monitor)
    assert {group for group, _ in raised(monitor)} <= {"DE", None}
    starts = [(alarm.since - START) / DAY for alarm in monitor.alarms() if alarm.group]
    assert starts == pytest.approx([30, 30], abs=1)
    assert pickle.loads(pickle.dumps(monitor)).alarms() == monitor.alarms()
    # The faulty days are then in neither window, and from day 50 on they are in the settled one.
    assert "min_recall" not in {
        signal for _, signal in raised(feed_days(monitor, log, range(38, 49)))
    }
    assert raised(feed_days(monitor, log, range(49, 56))) == {
        (None, "min_recall"),
        ("DE", "min_recall"),
    }
    assert {(alarm.group, alarm.signal) for alarm in monitor.past_alarms()} >= {("DE", "max_drop")}


def test_precision_is_watched_without_a_negative_label():
    noisy = (HEALTHY.day >= 30) & (HEALTHY.id % 20 == 0)
    log = HEALTHY.assign(score=np.where(noisy, 0.9, HEALTHY.score))
    [alarm] = feed_days(Monitor(**SETTINGS, min_precision=0.5), log, range(37)).alarms()[:1]
    assert (alarm.group, alarm.signal, alarm.threshold) == (None, "min_precision", 0.3)
    assert alarm.since == START + 30 * DAY


def test_a_baseline_shows_a_fall_before_any_row_has_settled():
    baseline = ExactPR()
    baseline.update(HEALTHY.label, HEALTHY.score)
    for damage, expected in ((0, False), (1, True)):
        monitor = Monitor(**SETTINGS, max_drop=0.02, baseline=baseline)
        feed_days(monitor, scored(HEALTHY, damage), range(10))
        assert ((None, "max_drop") in raised(monitor)) == expected


@pytest.mark.parametrize("damage", [0, 1])
def test_only_early_labels_see_that_scores_have_lost_their_meaning(damage):
    log = scored(HEALTHY, np.where(HEALTHY.day >= 30, damage, 0))
    monitor = feed_days(Monitor(**SETTINGS | {"window": "10d"}), log, range(40))
    for group, rows in ((None, log), ("US", log[log.country == "US"])):
        rows = rows[rows.day.between(30, 39)]
        estimated = monitor.estimated(group)
        low, high = estimated.from_early_labels.average_precision_interval
        assert low < average_precision_score(rows.label, rows.score) < high < low + 0.6
        assert (estimated.rows, estimated.agree) == (len(rows), not damage)
        assert estimated.from_scores.points[0].flagged == (rows.score >= 0.3).sum()


@pytest.mark.parametrize("window", [14, 30])  # The longer one holds settled rows.
def test_early_labels_follow_a_model_that_breaks_within_the_window(window):
    log = scored(HEALTHY, np.where(HEALTHY.day >= 34, 1.5, 0))
    monitor = feed_days(Monitor(**SETTINGS | {"window": f"{window}d"}), log, range(40))
    rows = log[log.day.between(40 - window, 39)]
    estimate = monitor.estimated().from_early_labels
    low, high = estimate.average_precision_interval
    assert low < average_precision_score(rows.label, rows.score) < high < low + 0.25
    assert estimate.positives == pytest.approx(rows.label.sum(), rel=0.1)


def test_nothing_is_estimated_before_there_is_anything_to_learn_from():
    estimated = feed_days(Monitor(**SETTINGS), HEALTHY, range(2)).estimated()
    assert (estimated.from_scores, estimated.from_early_labels, estimated.agree) == (None,) * 3


def test_workers_that_split_the_ids_merge_to_the_whole():
    log = scored(HEALTHY, np.where(HEALTHY.day >= 26, 1.0, 0))
    settings = SETTINGS | {"min_recall": RECALL}
    first, second = (
        feed_days(Monitor(**settings), log[log.id % 2 == n], range(34)) for n in (0, 1)
    )
    first.merge(second)
    whole = feed_days(Monitor(**settings), log, range(34))
    for monitor in (first, whole):
        feed_days(monitor, log, [34])  # Labels find the ids of both.
    settled = log[log.day.between(11, 14) & (log.time <= whole.now - 20 * DAY)]
    assert first.settled().positives == settled.label.sum()
    assert first.settled().negatives == len(settled) - settled.label.sum()
    assert raised(first) == raised(whole) != set()
    assert (first.recent("DE"), first.waiting) == (whole.recent("DE"), whole.waiting)
    assert first.estimated() == whole.estimated()
    with pytest.raises(InputError, match="same id waits in both"):
        first.merge(second)


def test_the_command_reports_alarms_and_estimates(cli, folder):
    log = scored(HEALTHY, np.where(HEALTHY.day >= 26, 2.0, 0)).query("day < 34 and id % 3 == 0")
    labels = log.query("label == 1 and label_time < @START + 34 * @DAY")
    events = [
        *log[["id", "score", "time"]].to_dict("records"),
        *labels.assign(time=labels.label_time)[["id", "label", "time"]].to_dict("records"),
    ]
    events.sort(key=lambda event: event["time"])
    (folder / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    flags = ["--window", "7d", "--step", "1d", "--maturity", "20d", "--unlabelled", "negative"]
    command = "monitor", "events.jsonl", *flags, "--thresholds", "0.3", "--min-ap", "0.5"
    result = cli(*command, "--json").json
    [alarm] = result["alarms"]
    assert (alarm["group"], alarm["signal"]) == (None, "min_ap")
    assert result["estimated"]["agree"] is False
    assert "no longer mean" in cli(*command).out


SAFE = {"min_ap": AP - 0.05, "min_precision": PRECISION - 0.05, "max_drop": 0.05}
"""The healthy model is well within these limits."""


def monitor_by_hour(log, hours, limits=SAFE, **settings):
    """Yield one monitor after each of some hours. Up to the first, it is fed a day at a time."""
    monitor = Monitor(**SETTINGS | settings, **limits)
    before = 0
    positives = log[log.label == 1]
    for now in START + 3600 * np.array([*range(24, hours[0], 24), *hours]):
        rows = log[log.time.between(before, now, "left")]
        monitor.predict(rows.id, rows.score, rows.time, units=rows.get("user"))
        due = positives[positives.label_time.between(before, now, "left")]
        monitor.label(due.id, 1, due.label_time)
        before = now
        if now >= START + 3600 * hours[0]:
            yield monitor


@pytest.mark.parametrize("feed", FEEDS)
def test_labels_in_loads_raise_nothing_until_the_model_falls(feed):
    log = in_loads(scored(HEALTHY, np.where(HEALTHY.day >= 43, 1.0, 0)), *FEEDS[feed])
    # Hour 841 is in the middle of a load.
    hours = [841, *range(850, 43 * 24, 17), 57 * 24]
    # A weekly load brings over 2% of the labels after their maturity.
    *healthy, fallen = map(raised, monitor_by_hour(log, hours, unmatched="skip"))
    assert not any(healthy)
    assert {(None, "min_ap"), (None, "max_drop")} <= fallen


def test_labels_that_stop_are_an_alarm_of_their_own_and_no_fall():
    log = in_loads(HEALTHY, *FEEDS["nightly"])
    lost = log.label_time.between(START + 30.5 * DAY, START + 45 * DAY)
    log["label_time"] = log.label_time.mask(lost, START + 45 * DAY)
    days = 31, 33, 44, 46, 52
    alarms_by_day = [
        monitor.alarms() for monitor in monitor_by_hour(log, [24 * day for day in days])
    ]
    assert [len(alarms) for alarms in alarms_by_day] == [0, 1, 1, 0, 0]
    [stop] = alarms_by_day[1]
    assert (stop.signal, stop.since // DAY) == ("labels_stopped", START / DAY + 30)
    *_, monitor = monitor_by_hour(log, [24 * 52])
    [ended] = monitor.past_alarms()
    assert (ended.since, ended.until) == (stop.since, START + 45 * DAY)


def test_bursts_count_as_one_piece_of_evidence():
    single = traffic(rows=24_000, seed=1)
    log = in_bursts(single, 10)
    hours = [24 * day for day in range(25, 60, 4)]
    assert any(
        monitor.alarms() for monitor in monitor_by_hour(log.drop(columns="user"), hours, LIMITS)
    )
    monitors = [
        pickle.loads(pickle.dumps(monitor)) for monitor in monitor_by_hour(log, hours, LIMITS)
    ]
    assert not any(monitor.alarms() for monitor in monitors)
    *_, alone = monitor_by_hour(single, hours)
    width_in_bursts = np.ptp(monitors[-1].settled().average_precision_interval())
    width_alone = np.ptp(alone.settled().average_precision_interval())
    assert width_in_bursts == pytest.approx(width_alone, rel=0.3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_precision": 0.5}, "at a threshold"),
        ({"min_ap": 80}, "minimum AP"),
        ({"baseline": ExactPR()}, "alarm on AP"),
        ({"baseline": ExactPR().curve(), "max_drop": 0.1}, "cannot be the baseline"),
    ],
)
def test_limits_that_cannot_be_watched_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Monitor(**settings)

"""Alarms as events, on traffic with good and bad days. Their error rates are in benchmarks/."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import Alarm, ExactPR, Monitor, WindowedPR, evaluate, run_monitor
from streampr.monitoring.alarms import MOST_PAST_ALARMS, AlarmLog, Subject
from tests.traffic import DAY, START

TIMES = {"window": "7d", "step": "1d", "maturity": "2d"}


def log_of_days(count, gap=2.5, prevalence=0.1, daily=400, seed=0):
    """Return `daily` rows for each of `count` days, in order of time.

    `gap` is the standard deviations by which the positives score higher. It and `prevalence` are
    one number, or a number for each day.
    """
    rng = np.random.default_rng(seed)
    day = np.arange(count).repeat(daily)
    label = rng.random(len(day)) < np.broadcast_to(prevalence, count)[day]
    score = rng.normal(label * np.broadcast_to(gap, count)[day])
    time = START + DAY * np.sort(day + rng.random(len(day)))
    return pd.DataFrame({"label": label.astype(int), "score": score, "time": time, "day": day})


def on_days(count, first, end, inside, outside):
    """Return a value for each of `count` days: `inside` from `first` to before `end`."""
    return np.where((np.arange(count) >= first) & (np.arange(count) < end), inside, outside)


def feed_by_day(monitor, log):
    """Feed a day at a time, and yield its number. With `label_time`, only positives get labels."""
    for day, rows in log.groupby("day"):
        monitor.predict(rows.index, rows.score, rows.time, units=rows.get("unit"))
        if "label_time" in log:
            due = log[(log.label == 1) & ((log.label_time - START) // DAY == day)]
            monitor.label(due.index, 1, due.label_time)
        else:
            monitor.label(rows.index, rows.label)
        yield day


def monitor_after(log, **settings):
    """Return a monitor that has been fed a whole log."""
    monitor = Monitor(**TIMES | settings)
    list(feed_by_day(monitor, log))
    return monitor


def ever_raised(monitor):
    """Return the signals of the standing and the past alarms."""
    return {alarm.signal for alarm in monitor.alarms() + monitor.past_alarms()}


def good_and_bad_days(count):
    """Return the `gap` and `prevalence` of a healthy model whose days differ much."""
    rng = np.random.default_rng(2)
    return {"gap": rng.normal(2, 0.4, count), "prevalence": rng.uniform(0.03, 0.3, count)}


@pytest.mark.parametrize("has_baseline", [False, True])
def test_good_and_bad_days_are_no_drop(has_baseline):
    log = log_of_days(70, **good_and_bad_days(70), daily=2000)
    baseline = ExactPR()
    baseline.update(log.label, log.score)
    assert not ever_raised(
        monitor_after(log, max_drop=0.02, baseline=baseline if has_baseline else None)
    )


def test_a_window_of_a_week_or_more_has_the_interval_of_its_days():
    log = log_of_days(16, **good_and_bad_days(16), daily=2000)
    monitor = monitor_after(log, window="14d", template=ExactPR())
    monitor.advance(START + 18 * DAY - 1)
    window = WindowedPR("14d", "1d", ExactPR())
    window.update(log.label, log.score, times=log.time)

    rows = log[log.day >= 2]
    expected = evaluate(rows, time="time").average_precision_interval
    assert np.ptp(expected) > 3 * np.ptp(evaluate(rows).average_precision_interval)
    assert window.curve().average_precision_interval() == pytest.approx(expected)
    assert monitor.settled().average_precision_interval() == pytest.approx(expected)
    assert monitor.estimated().allows_for_days


def test_a_model_at_its_limits_raises_no_alarm_among_good_and_bad_days():
    log = log_of_days(70, **good_and_bad_days(70), daily=2000)
    limits = {
        "min_ap": average_precision_score(log.label, log.score),
        "min_precision": log.label[log.score >= 1.5].mean(),
        "min_recall": (log.score[log.label == 1] >= 1.5).mean(),
    }
    monitor = monitor_after(log, window="14d", thresholds=[1.5], **limits)
    # The first week has too few days to show their scatter.
    alarms = monitor.alarms() + monitor.past_alarms()
    assert [alarm for alarm in alarms if alarm.since > START + 7 * DAY] == []


@pytest.mark.parametrize("day_is_unit", [False, True])
def test_noise_is_a_drop_among_good_and_bad_days(day_is_unit):
    weather = good_and_bad_days(44)
    log = log_of_days(44, weather["gap"] * on_days(44, 40, 44, 0, 1), weather["prevalence"])
    [alarm] = monitor_after(
        log.assign(unit=log.day) if day_is_unit else log, max_drop=0.05
    ).alarms()
    assert (alarm.signal, alarm.since, alarm.limit) == ("max_drop", START + 40 * DAY, 0.05)


def test_fewer_positives_are_no_drop_but_can_miss_a_limit():
    log = log_of_days(40, gap=1.5, prevalence=on_days(40, 25, 40, 0.04, 0.2), daily=2000)
    assert ever_raised(monitor_after(log, max_drop=0.02, min_ap=0.5)) == {"min_ap"}


def test_scores_that_all_sink_together_are_no_drop():
    log = log_of_days(40)
    sunk = log.assign(score=log.score.mask(log.day >= 25, log.score / 100 - 50))
    assert not ever_raised(monitor_after(sunk, max_drop=0.02))


def test_the_value_of_a_drop_is_the_fall_in_average_precision():
    log = log_of_days(23, gap=on_days(23, 20, 23, 1.5, 2.5), daily=10_000)
    sound, faulty = (
        average_precision_score(rows.label, rows.score) for _, rows in log.groupby(log.day >= 20)
    )
    [alarm] = monitor_after(log, max_drop=0.05).alarms()
    assert alarm.value == pytest.approx(sound - faulty, abs=0.03)
    assert not ever_raised(monitor_after(log, max_drop=sound - faulty + 0.05))


def test_a_drop_stands_for_as_long_as_its_fault_even_past_the_end_of_the_history():
    log = log_of_days(450, gap=on_days(450, 20, 440, 1.2, 2.5), prevalence=0.2, daily=150)
    monitor = monitor_after(log, max_drop=0.05)
    [ended] = monitor.past_alarms()
    assert (monitor.alarms(), ended.since) == ([], START + 20 * DAY)
    assert START + 440 * DAY < ended.until < START + 448 * DAY


def test_a_baseline_of_the_lower_level_ends_a_drop():
    log = log_of_days(42, gap=on_days(42, 20, 42, 1.5, 2.5), daily=2000)
    faulty = monitor_after(log[log.day < 40], max_drop=0.05)
    baseline = ExactPR()
    baseline.update(log.label[log.day >= 20], log.score[log.day >= 20])
    resumed = Monitor(**TIMES, max_drop=0.05, baseline=baseline)
    resumed.merge(faulty)
    assert resumed.alarms() == faulty.alarms() != []
    list(feed_by_day(resumed, log[log.day >= 40]))
    assert resumed.alarms() == []


@pytest.mark.parametrize("weight", [1, 2.0**-20, 2.0**20])
def test_the_scale_of_a_baselines_weights_does_not_matter(weight):
    healthy = log_of_days(1, gap=2.5, daily=2000)
    baseline = ExactPR()
    baseline.update(healthy.label, healthy.score, weights=np.full(len(healthy), weight))
    faulty = monitor_after(log_of_days(12, gap=1.2, daily=2000), max_drop=0.05, baseline=baseline)
    assert [(alarm.signal, alarm.since) for alarm in faulty.alarms()] == [("max_drop", START)]


def test_an_alarm_for_a_limit_agrees_with_the_window():
    monitor = Monitor(**TIMES, min_ap=0.7)
    cases = set()
    for _ in feed_by_day(monitor, log_of_days(34, gap=on_days(34, 8, 18, 1.3, 2.8))):
        settled = monitor.settled()
        estimated = monitor.estimated()
        low, high = settled.average_precision_interval()
        views = [
            view for view in (settled, estimated.from_scores, estimated.from_early_labels) if view
        ]
        if all(view.average_precision > 0.7 for view in views):
            cases.add(("above", bool(monitor.alarms())))
        if settled.average_precision < 0.7 - (high - low):
            cases.add(("far under", bool(monitor.alarms())))
    assert cases == {("above", False), ("far under", True)}
    [ended] = monitor.past_alarms()
    assert (ended.since, ended.limit, ended.value < 0.7) == (START + 8 * DAY, 0.7, True)
    assert monitor.snapshot().to_dict()["past_alarms"][0]["until"] == ended.until


def test_negative_labels_raise_a_precision_alarm_before_any_review():
    monitor = Monitor(**TIMES, thresholds=[0.5], min_precision=0.9)
    monitor.predict(np.arange(400), np.ones(400), START)
    monitor.label(np.arange(100), 0)
    assert monitor.alarms() == [Alarm(None, "min_precision", START, 0.5, limit=0.9, value=0.75)]
    monitor.advance(START + DAY)
    assert [(alarm.since, alarm.value) for alarm in monitor.alarms()] == [(START, 0.75)]


def test_slow_labels_have_their_own_signal_and_do_not_blame_the_model():
    log = log_of_days(44, prevalence=0.05, daily=2000)
    delays = np.random.default_rng(2).exponential(np.where(log.day < 30, 2, 5))
    log["label_time"] = log.time + DAY * np.minimum(delays, 14)
    limit = average_precision_score(log.label, log.score) - 0.05
    monitor = monitor_after(log, maturity="15d", unlabelled="negative", min_ap=limit, max_drop=0.05)
    assert ever_raised(monitor) == {"labels_slow"}
    assert monitor.alarms()[0].since == pytest.approx(START + 30 * DAY, abs=2 * DAY)


def test_fewer_positives_are_not_taken_for_slow_labels():
    log = log_of_days(40, prevalence=on_days(40, 28, 40, 0.02, 0.08), daily=2000)
    log["label_time"] = log.time + DAY * np.minimum(
        np.random.default_rng(2).exponential(2, len(log)), 14
    )
    assert not ever_raised(monitor_after(log, maturity="15d", unlabelled="negative"))


TWO_FAULTS = log_of_days(48, gap=on_days(48, 14, 20, 0.5, on_days(48, 42, 48, 0.5, 2.5)), daily=200)
TWO_FAULTS["model"] = TWO_FAULTS.index % 2
WATCHED = TIMES | {"thresholds": [1.2], "min_ap": 0.6, "min_recall": 0.7, "max_drop": 0.05}


def as_lines(log):
    """Return a log as JSON Lines, with an event for each row."""
    events = log.drop(columns="day").reset_index(names="id").to_dict("records")
    return "".join(json.dumps(event) + "\n" for event in events)


def test_batches_reads_and_restarts_change_no_alarm(folder):
    (folder / "all.jsonl").write_text(as_lines(TWO_FAULTS))
    whole = run_monitor(Monitor(**WATCHED), "all.jsonl", by="model")
    assert {alarm.signal for alarm in whole.past_alarms} == {"min_ap", "min_recall", "max_drop"}
    assert whole.alarms

    for first in range(0, len(TWO_FAULTS), 1370):
        with (folder / "parts.jsonl").open("a") as file:
            file.write(as_lines(TWO_FAULTS[first : first + 1370]))
        resumed = run_monitor(Monitor(**WATCHED), "parts.jsonl", by="model", state="state")
    assert (resumed.alarms, resumed.past_alarms) == (whole.alarms, whole.past_alarms)


def test_a_batch_without_order_is_reviewed_as_its_days_would_be():
    # With the labels first, it makes no difference how many predictions come before them.
    monitors = [Monitor(**WATCHED | {"maturity": "60d"}) for _ in range(2)]
    for monitor, size in zip(monitors, (200, len(TWO_FAULTS)), strict=True):
        monitor.advance(START)
        monitor.label(TWO_FAULTS.index, TWO_FAULTS.label)
        for first in range(0, len(TWO_FAULTS), size):
            rows = TWO_FAULTS[first : first + size].sample(frac=1, random_state=0)
            monitor.predict(rows.index, rows.score, rows.time)
    by_day, at_once = monitors
    assert by_day.past_alarms() == at_once.past_alarms() != []
    assert by_day.alarms() == pickle.loads(pickle.dumps(at_once)).alarms()


def test_a_merge_keeps_the_alarms_and_ends_those_whose_limits_are_not_set():
    saved = monitor_after(TWO_FAULTS, **WATCHED)
    resumed = Monitor(**TIMES, max_drop=0.05)
    resumed.merge(saved)
    kept = [alarm for alarm in saved.alarms() if alarm.signal == "max_drop"]
    assert resumed.alarms() == kept != []
    assert len(resumed.past_alarms()) == len(saved.past_alarms()) + len(saved.alarms()) - 1


def test_only_the_latest_alarms_that_have_ended_are_kept():
    log = AlarmLog()
    for second in range(MOST_PAST_ALARMS + 5):
        log.begin(Alarm(None, "min_ap", second))
        log.end(Subject("", "min_ap"), second + 1)
    assert [alarm.since for alarm in log.past] == list(range(5, MOST_PAST_ALARMS + 5))

"""A monitor gives no figure from labels that are known to be missing."""

import math
import pickle

import numpy as np
import pytest

from streampr import ExactPR, InputError, Monitor
from tests.reference import assert_is_sklearn_curve, confusion, matrix
from tests.samples import model

HOUR = 3600
START = 1_735_689_600
HOURS = 120
ROWS_PER_HOUR = 100
LABELS, SCORES = model(HOURS * ROWS_PER_HOUR)
IDS = np.arange(HOURS * ROWS_PER_HOUR)
TIMES = START + (IDS + 0.5) * HOUR / ROWS_PER_HOUR
SETTINGS = {"window": "24h", "step": "1h", "maturity": "10h", "unlabelled": "negative"}


def label_times(longest_hours=8):
    """Return when each row's label comes, which is up to so many hours after its prediction."""
    return TIMES + HOUR * np.random.default_rng(1).uniform(0, longest_hours, len(IDS))


def label_times_with_stop(first_hour, last_hour):
    """Return when the labels come, if those of some hours come only at the end of those hours."""
    labelled_at = label_times()
    stop_start = START + first_hour * HOUR
    stop_end = START + last_hour * HOUR
    labelled_at[(labelled_at > stop_start) & (labelled_at < stop_end)] = stop_end
    return labelled_at


def monitor_by_hour(labelled_at, label_ids=IDS, hours_at_once=1, restarts=False, **settings):
    """Feed the predictions and the positives' labels in order, and yield (hours fed, monitor)."""
    monitor = Monitor(**SETTINGS | settings, template=ExactPR())
    positives = np.flatnonzero(LABELS)
    rows = np.append(IDS, positives)
    times = np.append(TIMES, labelled_at[positives])
    order = times.argsort(kind="stable")
    for hour in range(hours_at_once, HOURS + 1, hours_at_once):
        edges = START + HOUR * np.array([hour - hours_at_once, hour])
        for event in order[slice(*times[order].searchsorted(edges))].tolist():
            row = rows[event]
            if event < len(IDS):
                monitor.predict(IDS[row], SCORES[row], times[event])
            else:
                monitor.label(label_ids[row], 1, times[event])
        if restarts:
            saved = monitor
            monitor = Monitor(**SETTINGS | settings, template=ExactPR())
            monitor.merge(pickle.loads(pickle.dumps(saved)))
        yield hour, monitor


def assert_is_whole_window(monitor):
    """Assert that the settled window has all its rows, each with its true label."""
    end = monitor.now - 10 * HOUR
    inside = (end >= TIMES) & (end // HOUR - 24 < TIMES // HOUR)
    assert_is_sklearn_curve(monitor.settled(), LABELS[inside], SCORES[inside])


@pytest.mark.parametrize("last_hour", [60, 90])
def test_rows_wait_while_labels_have_stopped(last_hour):
    for hour, monitor in monitor_by_hour(label_times_with_stop(45, last_hour)):
        snapshot = monitor.snapshot()
        first = (monitor.now - 10 * HOUR) // HOUR - 23
        inside = (snapshot.settled_until >= TIMES) & (first <= TIMES // HOUR)
        if hour not in (last_hour + 1, last_hour + 2) or last_hour == 60:
            assert monitor.settled().positives == LABELS[inside].sum()
        assert snapshot.unmeasurable is None
        if hour > last_hour + 2:
            assert_is_whole_window(monitor)


def test_rows_that_leave_the_window_during_a_stop_do_not_fill_the_memory():
    *_, (_, monitor) = monitor_by_hour(label_times_with_stop(45, 1000))
    assert monitor.waiting == 34 * ROWS_PER_HOUR
    assert math.isnan(monitor.settled().average_precision)
    assert monitor.dropped["unlabelled"] > 0


@pytest.mark.parametrize(
    "labelled_at", [label_times_with_stop(45, 60), label_times_with_stop(45, 90), label_times(15)]
)
def test_batching_and_restarts_change_nothing(labelled_at):
    def outcomes(**how):
        snapshots = (
            monitor.snapshot()
            for hour, monitor in monitor_by_hour(labelled_at, **how)
            if hour % 12 == 0
        )
        return [
            {
                "dropped": snapshot.dropped,
                "settled_until": snapshot.settled_until,
                "unmeasurable": snapshot.unmeasurable,
                "settled": snapshot.to_dict()["settled"],
            }
            for snapshot in snapshots
        ]

    assert outcomes(hours_at_once=12) == outcomes(hours_at_once=1, restarts=True)


def test_the_pauses_between_regular_loads_are_no_stops():
    labelled_at = np.ceil(label_times(2) / (6 * HOUR)) * 6 * HOUR
    for hour, monitor in monitor_by_hour(labelled_at):
        if hour > 24:
            assert_is_whole_window(monitor)


def test_rows_settle_when_all_traffic_has_ended():
    *_, (_, monitor) = monitor_by_hour(label_times(0))
    monitor.advance(monitor.now + 10 * HOUR)
    assert monitor.waiting == 0


def test_labels_that_outlast_the_maturity_leave_no_figure():
    for hour, monitor in monitor_by_hour(label_times(15), thresholds=[0.5], min_ap=0.99):
        if hour < 15:
            continue
        snapshot = monitor.snapshot()
        settled = snapshot.to_dict()["settled"]
        [point] = settled["points"]
        assert [settled["average_precision"], point["recall"], point["tp"]] == [None] * 3
        assert "--maturity" in settled["reason"]
        assert "--unmatched skip" in settled["reason"]
        assert math.isnan(monitor.settled().average_precision)
        assert math.isnan(snapshot.measured().average_precision)
        assert monitor.estimated().from_scores is None
    assert "min_ap" not in {alarm.signal for alarm in monitor.alarms()}


def test_unmatched_positives_can_be_skipped():
    labelled_at = label_times(15)
    *_, (_, monitor) = monitor_by_hour(labelled_at, unmatched="skip")
    end = monitor.now - 10 * HOUR
    inside = (end >= TIMES) & (end // HOUR - 24 < TIMES // HOUR)
    known = LABELS * (labelled_at < TIMES + 10 * HOUR)
    assert_is_sklearn_curve(monitor.settled(), known[inside], SCORES[inside])
    with pytest.raises(InputError, match='unmatched="skip"'):
        Monitor(unmatched="missed")


def test_figures_come_back_once_the_unmatched_labels_have_left_the_window():
    labelled_at = label_times()
    has_wrong_id = (labelled_at > START + 40 * HOUR) & (labelled_at < START + 50 * HOUR)
    label_ids = np.where(has_wrong_id, -IDS, IDS)
    for hour, monitor in monitor_by_hour(labelled_at, label_ids):
        if hour <= 40 or hour > 84:
            assert_is_whole_window(monitor)
        elif 43 < hour < 80:
            assert monitor.snapshot().unmeasurable


def test_labels_that_always_come_before_their_predictions_are_matched():
    monitor = Monitor(**SETTINGS)
    for hour in range(40):
        ahead = IDS[(hour + 3) * ROWS_PER_HOUR :][:ROWS_PER_HOUR]
        monitor.label(ahead, LABELS[ahead], START + hour * HOUR)
        rows = IDS[hour * ROWS_PER_HOUR :][:ROWS_PER_HOUR]
        monitor.predict(rows, SCORES[rows], START + hour * HOUR)
        assert monitor.snapshot().unmeasurable is None


@pytest.mark.parametrize("labels_come_first", [False, True])
def test_groups_that_share_ids_get_their_own_labels(labels_come_first):
    monitor = Monitor(unlabelled="negative", template=ExactPR())
    ids = np.arange(1000)
    tags = {"spam": slice(1000), "abuse": slice(1000, 2000), "fraud": slice(2000, 3000)}

    def predict():
        for tag, rows in tags.items():
            monitor.predict(ids, SCORES[rows], START, groups=tag)

    def label():
        for tag, rows in reversed(tags.items()):
            monitor.label(ids[LABELS[rows] == 1], 1, groups=tag)

    for feed in (label, predict) if labels_come_first else (predict, label):
        feed()
        monitor = pickle.loads(pickle.dumps(monitor))
    monitor.advance(START + 24 * HOUR)
    for tag, rows in tags.items():
        assert_is_sklearn_curve(monitor.settled(tag), LABELS[rows], SCORES[rows])
    assert not any(monitor.dropped.values())


def test_a_label_that_names_a_part_of_its_group_goes_by_its_id():
    monitor = Monitor()
    monitor.predict([1], [0.5], START, groups=[("v2", "DE")])
    monitor.label([1], [1], groups=[(None, "DE")])
    assert (monitor.recent().labelled, monitor.waiting) == (1, 1)


def test_an_added_threshold_has_no_recent_counts_until_they_are_whole():
    def feed(monitor, rows):
        monitor.predict(IDS[rows], SCORES[rows], TIMES[rows])
        monitor.label(IDS[rows], LABELS[rows])

    saved = Monitor(**SETTINGS, thresholds=[0.5])
    for hour in range(20):
        feed(saved, slice(hour * ROWS_PER_HOUR, (hour + 1) * ROWS_PER_HOUR))
    for hour in range(20, 40):
        monitor = Monitor(**SETTINGS, thresholds=[0.2, 0.5])
        monitor.merge(saved)
        feed(monitor, slice(hour * ROWS_PER_HOUR, (hour + 1) * ROWS_PER_HOUR))
        inside = slice(max(hour - 23, 0) * ROWS_PER_HOUR, (hour + 1) * ROWS_PER_HOUR)
        added, kept = monitor.recent().points
        assert monitor.recent().predictions == len(IDS[inside])
        assert matrix(kept) == confusion(LABELS[inside], SCORES[inside], 0.5)
        if hour < 33:  # The first ten hours had settled.
            assert (added.tp, added.fp, math.isnan(added.flag_rate)) == (None, None, True)
        else:
            assert matrix(added) == confusion(LABELS[inside], SCORES[inside], 0.2)
        saved = monitor

"""The monitor's join: each prediction meets its label and counts once, however events come."""

import json
import math
import pickle
import threading
import time
import uuid
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from scipy.stats import binomtest

from streampr import ExactPR, GridPR, HistogramPR, InputError, Monitor, WindowedPR
from streampr.accumulators.saving import to_bytes
from streampr.inputs.roles import ID, LABEL, SCORE, TIME
from streampr.monitoring import groups, table
from streampr.monitoring.daemon.feeds import LineChunk
from streampr.monitoring.daemon.lines import LineReader
from streampr.prometheus import MonitorCollector
from streampr.stats import delays
from tests.monitoring.by_hand import SETTINGS, ByHand, recent_counts
from tests.reference import assert_is_sklearn_curve, confusion, matrix
from tests.samples import model

FIELDS = {role: str(role) for role in (ID, SCORE, LABEL, TIME)}


@st.composite
def streams(draw):
    """Draw events with few ids and groups, so that repeats, late rows and early labels occur."""
    events = []
    now = 1_700_000_000
    for _ in range(draw(st.integers(0, 60))):
        event = {"id": draw(st.sampled_from("abcdefgh"))}
        kind = draw(st.sampled_from(["score", "score", "label", "label", "both"]))
        if kind != "label":
            offset = draw(st.integers(0, 12) | st.integers(-30, 0))
            has_started = any("time" in earlier for earlier in events)
            at = now + offset if has_started else now
            now = max(now, at)
            score = draw(st.sampled_from([0.1, 0.5, 0.7, 0.9]))
            event |= {"score": score, "time": at, "model": draw(st.sampled_from(["v1", "v2"]))}
        if kind != "score":
            event["label"] = draw(st.sampled_from([0, 1]))
        if kind == "label" and draw(st.booleans()):
            event["model"] = draw(st.sampled_from(["v1", "v2"]))
        events.append(event)
    return events


def assert_agree(monitor, expected):
    """Assert that a monitor has the rows and the counts of a `ByHand`."""
    waiting_groups = {row["model"] for row in expected.waiting.values() if "score" in row}
    assert set(monitor.groups) >= waiting_groups
    for group in (None, *monitor.groups):
        assert_is_sklearn_curve(monitor.settled(group), *expected.settled(group))
        assert recent_counts(asdict(monitor.recent(group))) == expected.recent(group)
    dropped = {reason: count for reason, count in monitor.dropped.items() if count}
    assert dropped == +expected.dropped  # The plus drops a counter's zeros.
    assert monitor.waiting == len(expected.waiting) + len(expected.repeats)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Make the join table grow, and span many blocks, with only a few rows."""
    monkeypatch.setattr(table, "_BLOCK_SIZE", 2)


@given(streams(), st.sampled_from(["skip", "negative"]), st.integers(1, 40), st.booleans())
def test_lines_in_any_batches_and_across_restarts_count_as_one_by_one(
    events, unlabelled, size, restarts
):
    monitor = Monitor(**SETTINGS, unlabelled=unlabelled)
    for start in range(0, len(events), size):
        block = "".join(json.dumps(event) + "\n" for event in events[start : start + size])
        reader = LineReader(monitor, FIELDS, ["model"], pytest.fail)
        reader.hand_to_monitor(
            reader.parse(LineChunk(block.encode(), 1, "events")).events, size, 0, {}
        )
        if restarts:
            monitor = pickle.loads(pickle.dumps(monitor))
    assert_agree(monitor, ByHand(events, unlabelled))


@given(streams(), st.integers(0, 70))
def test_calls_count_as_one_by_one(events, silence):
    events = [dict(event) for event in events]
    for event in events:
        if "score" in event:  # A call brings a score or a label, and never both.
            event.pop("label", None)
    monitor = Monitor(**SETTINGS, template=ExactPR())
    expected = ByHand(events)
    for event in events:
        if "score" in event:
            monitor.predict(event["id"], event["score"], event["time"], groups=event["model"])
        else:
            monitor.label(event["id"], event["label"], groups=event.get("model"))
    assert_agree(monitor, expected)
    if not math.isnan(monitor.now):
        monitor.advance(monitor.now + silence)
        expected.advance(expected.now + silence)
        assert_agree(monitor, expected)


def test_the_range_holds_the_precision_that_comes_out():
    labels, scores = model(2000)
    monitor = Monitor(thresholds=[0.5])
    ids = np.arange(2000)
    monitor.predict(ids, scores, 0)
    tp, fp, _, _ = confusion(labels, scores, 0.5)
    for rows in np.array_split(np.argsort(labels), 5):  # The negatives come first.
        low, high = monitor.recent().points[0].precision_range
        assert low <= tp / (tp + fp) <= high
        monitor.label(rows, labels[rows])
    [point] = monitor.recent(confidence=0.9).points
    assert point.precision_range == (tp / (tp + fp),) * 2
    wilson = binomtest(int(tp), int(tp + fp)).proportion_ci(0.9, "wilson").high
    assert (point.precision_upper_limit, monitor.recent().coverage) == (pytest.approx(wilson), 1)


@pytest.mark.parametrize("kind", [HistogramPR, GridPR])
def test_live_thresholds_are_exact_in_coarse_bins(kind):
    labels, scores = model(5000)
    monitor = Monitor(thresholds=[0.2], template=kind(2, pos_label="fraud"))
    monitor.label(pd.Series(range(5000)).astype(float), np.where(labels, "fraud", "ok"))
    monitor.predict(range(5000), scores, 0)
    monitor.advance(24 * 3600)
    assert matrix(monitor.settled().at(0.2)) == confusion(labels, scores, 0.2)


def test_an_ignored_label_takes_its_row_out():
    monitor = Monitor(thresholds=[0.5], unlabelled="negative", template=ExactPR(ignore_label=-1))
    monitor.predict([1, 2], [0.9, 0.8], 0)
    monitor.label([1, 2], [1, -1])
    assert monitor.recent().points[0].precision_range == (1, 1)
    monitor.advance(24 * 3600)
    assert (monitor.settled().negatives, monitor.dropped["ignored"]) == (0, 1)


def test_at_the_caps_new_ids_and_groups_are_dropped_and_counted(monkeypatch):
    monkeypatch.setattr(groups, "MAX_GROUPS", 2)
    monitor = Monitor(**SETTINGS, max_waiting=3)
    monitor.predict(list("abcde"), [0.5] * 5, 0, groups=["x", "y", "z", "x", "x"])
    monitor.label(list("abf"), [1, 1, 1])
    assert (monitor.waiting, monitor.dropped["full"], monitor.recent().labelled) == (3, 3, 2)
    monitor.advance(100)
    monitor.predict("a", 0.5, 100, groups="z")
    assert (monitor.groups, monitor.recent("z").predictions) == (["z"], 1)


def test_memory_is_flat_over_many_windows(monkeypatch):
    monkeypatch.setattr(delays, "_MOST_KEPT", 100)
    monkeypatch.setattr(groups, "_MOST_FORMER_NAMES", 3)
    monitor = Monitor(**SETTINGS)
    state_bytes = {}
    table_slots = {}
    for tick in range(400):
        ids = np.arange(20 * tick, 20 * tick + 20) + 10**6
        monitor.predict(ids, np.arange(20), 10 * tick, groups=f"v{tick // 10 + 10}")
        monitor.label(np.append(ids[::2], -ids[0]), ids[:11] % 2)
        if tick % 100 == 99:
            state_bytes[tick] = len(to_bytes(monitor))
            table_slots[tick] = len(monitor._join.table.time)
    assert state_bytes[399] < 1.02 * state_bytes[99]
    assert table_slots[399] == table_slots[99]


def test_a_first_time_from_the_future_does_not_pin_the_clock():
    monitor = Monitor()
    now = time.time()
    monitor.predict(1, 0.5, now + 1e7)
    assert monitor.recent().predictions == 1
    monitor.predict([2, 3], [0.5, 0.5], now)
    monitor.label([2, 3], 1)
    monitor.advance(now + 24 * 3600 + 1)
    assert (monitor.settled().positives, monitor.waiting) == (2, 1)


def test_a_time_from_the_future_cuts_no_wait_short():
    monitor = Monitor()
    monitor.predict([1, 2], [0.5, 0.5], [1_700_000_000, 9e9])
    monitor.predict(3, 0.5, 1_710_000_000)
    assert (monitor.now, monitor.recent().pending, monitor.dropped["future"]) == (1.7e9, 1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict([5, 6], [0.5, math.nan], 0), "Row 1: score NaN"),
        (lambda m: m.predict([5, None], [0.5, 0.5], 0), "Row 1: id null is missing"),
        (lambda m: m.predict([5, 2.0**60], [0.5, 0.5], 0), "neither text nor an integer"),
        (lambda m: m.predict([5, 6], [0.5], 0), "shape"),
        (lambda m: m.predict([5, 6], [0.5, 0.5], [9e8, None]), "Row 1: time"),
        (lambda m: m.label([5, 6], [1, 2]), "Row 1: label 2"),
        (lambda m: m.label([5, 6], [1, 0, 1]), "2 ids and 3 labels"),
        (lambda m: m.label(5, -1), "both 0 and -1"),
    ],
)
def test_a_refused_batch_changes_nothing(call, message):
    monitor = Monitor()
    key = uuid.UUID(int=1)
    monitor.predict(key, 0.5, 0)
    monitor.label(str(key), 0)
    before = to_bytes(monitor)
    with pytest.raises(InputError, match=message):
        call(monitor)
    assert (to_bytes(monitor), monitor.recent().labelled) == (before, 1)


def test_threads_lose_nothing_while_it_is_scraped():
    labels, scores = model(400)
    monitor = Monitor(thresholds=[0.5])
    collector = MonitorCollector(monitor)

    def predict():
        for row in range(400):
            monitor.predict(row, scores[row], 0)

    def label():
        for row in range(400):
            monitor.label(row, labels[row])

    def scrape():
        for _ in range(20):
            list(collector.collect())

    threads = [threading.Thread(target=job) for job in (predict, label, scrape)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert matrix(monitor.recent().points[0]) == confusion(labels, scores, 0.5)


def test_a_groups_name_stays_text_in_the_metrics():
    names = ['v"1"} 7\n# HELP x', "a\\nb", "a\nb", "\ud800"]
    monitor = Monitor()
    registry = CollectorRegistry()
    monitor.predict(range(4), [0.5] * 4, 0, groups=names)
    registry.register(MonitorCollector(monitor, namespace="fraud"))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    [family] = [family for family in families if family.name == "fraud_recent_predictions"]
    assert {sample.labels["group"]: sample.value for sample in family.samples} == {
        "": 4,
        **dict.fromkeys([r'v"1"} 7\n# HELP x', r"a\\nb", r"a\nb", r"\ud800"], 1),
    }


def test_ids_of_every_kind_find_their_own_rows_through_much_coming_and_going():
    rng = np.random.default_rng(0)
    monitor = Monitor(**SETTINGS, template=ExactPR())
    forms = [str, "{:>40}".format, "é{}".format, ("x" * 200 + "{}").format, "{}000".format]
    for tick in range(30):
        numbers = rng.permutation(500) + 500 * tick + 1
        ids = [forms[number % 5](number) for number in numbers.tolist()]
        monitor.predict(ids, numbers, 10 * tick)
        plain = numbers % 5 == 0
        monitor.label(numbers[plain], numbers[plain] % 3 == 0)
        for form in range(1, 5):
            rows = np.flatnonzero(numbers % 5 == form)
            monitor.label([ids[row] for row in rows], numbers[rows] % 3 == 0)
    settled = np.arange(500 * 23, 500 * 27) + 1
    assert_is_sklearn_curve(monitor.settled(), settled % 3 == 0, settled)
    assert (monitor.waiting, any(monitor.dropped.values())) == (1500, False)


def test_a_window_that_is_too_short_for_its_default_step_is_refused():
    with pytest.raises(InputError, match="default step, a tenth of the window"):
        Monitor(window=0.005)


def test_an_unknown_group_is_refused():
    monitor = Monitor()
    monitor.predict(1, 0.5, 0, groups="v2")
    for view in (monitor.recent, monitor.settled, monitor.estimated):
        with pytest.raises(InputError, match=r'"typo"\. The groups are "v2"'):
            view("typo")


@pytest.mark.parametrize("ids", [["x", "x"], ["x", "y"]])
def test_a_few_events_from_20_hours_ahead_cost_no_other(ids):
    monitor = Monitor()
    times = 1.7e9 + 10 * np.arange(20_000)
    monitor.predict(np.arange(10_000), np.ones(10_000), times[:10_000])
    for name in ids:
        monitor.predict(name, 0.5, times[10_000] + 20 * 3600)
    monitor.label(np.arange(2000, 10_000), 1)
    assert (monitor.now, monitor.dropped["unmatched"]) == (times[9999], 0)
    assert monitor.recent().labelled == 8000


def test_a_label_that_carries_a_time_moves_time_on():
    monitor = Monitor(maturity="2h")
    monitor.predict([1, 2], [0.5, 0.5], 1.7e9)
    monitor.label(1, 1, 1.7e9 + 3600)
    monitor.label([2], [1], [1.7e9 + 7201])
    assert (monitor.settled().positives, monitor.dropped["unlabelled"]) == (1, 1)


def test_a_save_is_of_one_moment_while_other_threads_go_on():
    monitor = Monitor(thresholds=[0.5])
    done = threading.Event()

    def work():
        for at in range(0, 60_000, 100):
            monitor.predict(np.arange(at, at + 100), np.ones(100), 1.7e9)
            monitor.label(np.arange(at // 2, at // 2 + 50), 1)
        done.set()

    thread = threading.Thread(target=work)
    copies = []
    thread.start()
    while not done.is_set():
        copies.append(pickle.dumps(monitor))
    thread.join()
    for copy in map(pickle.loads, copies[:: len(copies) // 10 + 1]):
        recent = copy.recent()
        copy.advance(1.7e9 + 86_401)
        assert copy.settled().positives == recent.labelled
        assert copy.dropped["unlabelled"] == recent.pending


def test_groups_whose_parts_hold_commas_stay_apart():
    keys = [("a,b", "c"), ("a", "b,c"), ('"a', 'b",c')]
    monitor = Monitor()
    monitor.predict([1, 2, 3], [0.5] * 3, 0, groups=keys)
    assert [monitor.recent(key).predictions for key in (*keys, '"a,b",c')] == [1] * 4


@pytest.mark.parametrize("restarts", [False, True])
def test_first_events_from_a_clock_a_year_ahead_cost_no_other(restarts):
    monitor = Monitor()
    window = WindowedPR()
    now = time.time()
    for id, at in enumerate([now + 3e7] * 2 + [now - 60] * 5):
        monitor.predict(id, 0.5, at)
        window.update(1, 0.5, times=at)
        if restarts:
            monitor = pickle.loads(pickle.dumps(monitor))
    assert (monitor.now, monitor.recent().pending, monitor.dropped["future"]) == (now - 60, 5, 2)
    assert (window.rows, window.dropped) == (5, 2)

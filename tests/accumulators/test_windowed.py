import pickle
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampr import ExactPR, InputError, WindowedPR
from tests.reference import assert_is_sklearn_curve
from tests.samples import AP, LABELS, SCORES, filled

HOUR = 3600
START = 1_700_000_000 // HOUR * HOUR


def exact(window="3h"):
    return WindowedPR(window, "1h", ExactPR())


ROWS = st.lists(st.tuples(st.booleans(), st.integers(0, 9), st.integers(-4 * HOUR, 2 * HOUR)))


@given(st.lists(st.tuples(ROWS, st.sampled_from(["update", "merge", "pickle"]), st.booleans())))
def test_it_equals_sklearn_on_the_rows_inside(steps):
    pr, now, kept, dropped = exact(), START, [], 0
    pr.advance(now)
    for rows, how, idle in steps:
        rows = [(label, score, now + offset) for label, score, offset in rows]
        part = pr
        if how == "merge":
            part = exact()
            part.advance(now)
        labels, scores, times = np.reshape(rows, (-1, 3)).T
        part.update(labels, scores, times=times)
        if how == "merge":
            pr.merge(part)
        pr = pickle.loads(pickle.dumps(pr)) if how == "pickle" else pr
        now = max([now, *times])
        dropped += sum(at // HOUR <= now // HOUR - 3 for at in times)
        now += idle * 1.5 * HOUR
        pr.advance(now)
        kept = [row for row in kept + rows if row[2] // HOUR > now // HOUR - 3]
        assert_is_sklearn_curve(pr.curve(), *np.reshape(kept, (-1, 3)).T[:2])
        assert (pr.rows, pr.dropped) == (len(kept), dropped)


@pytest.mark.parametrize("ahead", [4 * HOUR, 40 * 24 * HOUR, 3e9])
@pytest.mark.parametrize("place", ["before", "with", "after"])
def test_one_time_far_in_the_future_does_not_wipe_the_window(ahead, place):
    pr = exact()
    if place == "before":
        pr.advance(START) if ahead < 3e9 else None
        pr.update(0, 1.0, times=START + ahead)
    extra = place == "with"
    times = [START] * 10 + [START + ahead] * extra
    pr.update(LABELS + [0] * extra, SCORES + [1.0] * extra, times=times)
    if place == "after":
        pr.update(0, 1.0, times=START + ahead)
    assert pr.curve().average_precision == pytest.approx(AP)
    assert (pr.rows, pr.dropped) == (10, ahead == 3e9)


def test_many_rows_from_the_machines_future_are_dropped():
    now = time.time()
    pr = filled(filled(exact(), times=now), times=now + 24 * HOUR)
    assert (pr.rows, pr.dropped) == (10, 10)


@pytest.mark.parametrize("ahead", [2.9 * HOUR, 365 * 24 * HOUR])
@pytest.mark.parametrize("first", [False, True])
def test_one_row_does_not_take_a_live_window_past_the_machines_clock(ahead, first):
    pr, now = exact(), time.time()
    steps = [(LABELS, SCORES, now - HOUR), (0, 1.0, now + ahead)]
    for labels, scores, times in steps[:: -1 if first else 1]:
        pr.update(labels, scores, times=times)
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)


@pytest.mark.parametrize("offset", [0, 30 * 24 * HOUR])
def test_a_simulation_may_run_on_into_the_future(offset):
    pr, start = exact(), (time.time() + offset) // HOUR * HOUR
    for row in range(12):
        pr.update(1, 0.5, times=start + row * HOUR / 2)
        assert pr.rows == 1 or row
    assert (pr.rows, pr.dropped) == (6, 0)


def test_stray_times_in_one_batch_do_not_bear_each_other_out():
    times = [START + 5e7, *[START] * 8, START + 6e7]
    assert filled(filled(exact(), times=START), times=times).rows == 18


def test_traffic_that_resumes_after_a_gap_moves_the_window_and_loses_no_row():
    pr = filled(exact(), times=START)
    pr.update(1, 0.3, times=START + 50 * HOUR)
    pr = pickle.loads(pickle.dumps(pr))
    pr.update(0, 0.4, times=START + 50 * HOUR + 1)
    assert_is_sklearn_curve(pr.curve(), [1, 0], [0.3, 0.4])
    pr.advance(START + 53 * HOUR)
    pr.advance(START)
    assert (pr.rows, len(pr), pr.dropped) == (0, 0, 0)


MOMENT = datetime.fromtimestamp(START + HOUR - 0.5, UTC)
TOKYO = pd.Series([MOMENT] * 10).dt.tz_convert("Asia/Tokyo")


@pytest.mark.parametrize(
    "times",
    [
        MOMENT,
        [MOMENT.isoformat()] * 10,
        [MOMENT.replace(tzinfo=None)] * 10,
        np.datetime64(MOMENT.replace(tzinfo=None), "ns"),
        TOKYO,
        TOKYO[0],
        pl.from_pandas(TOKYO),
        pa.array(TOKYO),
        np.full(10, START, np.int32),
    ],
)
def test_every_kind_of_time_finds_its_pane(times):
    assert filled(WindowedPR(timedelta(days=1), 3600), times=times).keys() == [START // HOUR]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([START, None], "Row 1: time NaN is missing"),
        (pd.to_datetime([MOMENT, None]), "Row 1: time NaN is missing"),
        ([START, 1000 * START], "milliseconds"),
        (["soon"] * 2, "not a number"),
        ([1, 2, 3], "shape"),
    ],
)
def test_a_bad_time_changes_nothing(times, message):
    pr = filled(exact(), times=START - 9 * HOUR)
    with pytest.raises(InputError, match=message):
        pr.update([1, 0], [0.1, 0.2], times=times)
    assert pr.rows == 10


def test_weights_and_ignored_rows():
    pr = WindowedPR(template=ExactPR(ignore_label=9))
    pr.update([1, 9, 0, 1], [0.9, 0.5, 0.6, 0.3], times=[0, None, HOUR, 5], weights=[1, 7, 2, 3])
    assert_is_sklearn_curve(pr.curve(), [1, 0, 1], [0.9, 0.6, 0.3], [1, 2, 3])
    assert pr.skipped == 1


@pytest.mark.parametrize(
    "lengths", [("90m", "1h"), ("1h", "2h"), ("1mo", "1d"), ("", "1h"), (0, 0), ("52w", "1s")]
)
def test_lengths_that_make_no_window_are_refused(lengths):
    with pytest.raises(InputError):
        WindowedPR(*lengths)


def test_windows_of_other_lengths_do_not_merge():
    with pytest.raises(InputError, match="window=7200"):
        exact().merge(exact("2h"))

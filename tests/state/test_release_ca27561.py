"""The files in `ca27561/` were written by that release, from the rows here. Neither may change."""

import json
import pickle
import shutil
from datetime import datetime
from itertools import product
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import streampr
from streampr import InputError
from tests.monitoring.by_hand import ByHand, recent_counts
from tests.reference import assert_is_sklearn_curve, confusion, exact_ap, matrix

FROZEN = Path(__file__).with_name("ca27561")
START = 1_700_000_000
N = np.arange(120)
ROWS = pd.DataFrame(
    {
        "label": (N * N % 7 < 2).astype(int),
        "score": N * 37 % 19 / 32,
        "other": N * 11 % 13 / 16,
        "weight": 1 + N % 3 / 4,
        "user": N // 6,
        "amount": 10.0 + N % 9,
        "a": np.where(N % 2, "DE", "US"),
        "b": N // 2 % 2,
        "t": START + 900 * N,
    }
)
# Rows too many for their memory limit, so that a replay read them twice.
M = np.arange(20_000)
MANY = pd.DataFrame(
    {
        "label": (M % 997 == 0).astype(int),
        "score": M * 7919 % 20_011 / 2**15,
        "a": np.where(M % 2, "DE", "US"),
    }
)
EVENTS = [
    event
    for n, row in enumerate(ROWS.itertuples())
    for event in (
        {"id": n, "score": row.score, "time": START + n, "model": f"v{n % 2}"},
        {"id": n - 9, "label": int(ROWS.label[(n - 9) % 120])},
    )
]
MONITOR_FLAGS = "--window 40s --step 10s --maturity 25s --thresholds 0.5 --by model --min-ap 0.1"


def as_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


@pytest.fixture(params=["state", "pickle"])
def opened(request):
    """Open an accumulator or a monitor that was both saved and pickled."""

    def read(name):
        path = FROZEN / f"{name}.{request.param}"
        return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else streampr.load(path)

    return read


def assert_holds(curve, rows, sign=1):
    """The curve is that of weighted rows with amounts, and is exact at 0.25."""
    low, high = curve.average_precision_bounds
    assert low - 1e-12 <= exact_ap(rows.label, sign * rows.score, rows.weight) <= high + 1e-12
    point, flagged = curve.at(0.25), sign * rows.score >= sign * 0.25
    assert matrix(point) == confusion(rows.label, flagged, 1, True, rows.weight)
    worth = rows.label * rows.amount * rows.weight
    assert (point.amount_caught, point.amount_missed) == (
        worth[flagged].sum(),
        worth[~flagged].sum(),
    )


def fed(pr, rows, **more):
    columns = {"weights": rows.weight, "units": rows.user, "amounts": rows.amount}
    pr.update(rows.label, rows.score, **columns, **more)
    return pr


# Each was given its rows in batches of ten, which were still in its buffer when it was stored.
SINGLE = {
    "exact": lambda: streampr.ExactPR(),
    "exact-lower": lambda: streampr.ExactPR(lower_is_positive=True),
    "histogram": lambda: streampr.HistogramPR(2, [0.25]),
    "histogram-lower": lambda: streampr.HistogramPR(2, [0.25], lower_is_positive=True),
    "grid": lambda: streampr.GridPR([0.25, 0.5]),
    "grid-lower": lambda: streampr.GridPR([0.25, 0.5], lower_is_positive=True),
}


@pytest.mark.parametrize("name", SINGLE)
def test_weights_units_amounts_and_direction_are_kept(opened, name):
    pr, sign = opened(name), -1 if "lower" in name else 1
    assert (pr.rows, pr.curve().lower_is_positive) == (120, sign < 0)
    assert_holds(pr.curve(), ROWS, sign)
    if name == "exact":
        assert_is_sklearn_curve(pr.curve(), ROWS.label, ROWS.score, ROWS.weight)
    # More rows of the same users must meet the stored ones, or the interval would be narrower.
    fed(pr, ROWS)
    twice = fed(SINGLE[name](), pd.concat([ROWS, ROWS])).curve()
    assert_holds(pr.curve(), pd.concat([ROWS, ROWS]), sign)
    assert pr.curve().average_precision_interval() == pytest.approx(
        twice.average_precision_interval()
    )


def test_groups_are_kept(opened):
    pr = opened("grouped")
    assert list(pr) == ["DE", "US"]
    for key, rows in ROWS.groupby("a"):
        assert_holds(pr[key].curve(), rows)
    assert_holds(pr.curve(), ROWS)


def test_a_window_is_kept(opened):
    pr = opened("windowed")  # Of three panes of four hours.
    panes = ROWS.t // 14_400
    assert_holds(pr.curve(), ROWS[panes > panes.max() - 3])
    pr.advance(ROWS.t.max() + 14_400)
    assert_holds(pr.curve(), ROWS[panes > panes.max() - 2])


def test_a_rolling_window_is_kept(opened):
    pr = opened("rolling")
    pr.update(1, 0.3)
    assert_is_sklearn_curve(pr.curve(), [*ROWS.label[-49:], 1], [*ROWS.score[-49:], 0.3])


@pytest.mark.parametrize("name", ["multiclass", "multilabel"])
def test_classes_are_kept(opened, name):
    pr = opened(name)
    first = 1 - ROWS.label if name == "multiclass" else ROWS.b
    assert_is_sklearn_curve(pr[0].curve(), first, ROWS.other, ROWS.weight)
    assert_is_sklearn_curve(pr[1].curve(), ROWS.label, ROWS.score, ROWS.weight)


@pytest.mark.parametrize("name", ["groups", "classes", "groups-of-classes", "curve"])
def test_the_result_of_two_passes_unpickles(name):
    pr = pickle.loads((FROZEN / f"two-passes-{name}.pickle").read_bytes())
    germany = MANY[MANY.a == "DE"]
    if name == "groups":
        found = [(pr, MANY), (pr["DE"], germany)]
    elif name == "groups-of-classes":
        found = [(pr.total()[1], MANY), (pr["DE"][1], germany)]
    else:
        found = [(pr[1] if name == "classes" else pr, MANY)]
    for own, rows in found:
        assert own.rows == len(rows)
        assert own.curve().average_precision == pytest.approx(exact_ap(rows.label, rows.score))


def test_a_state_of_sampled_negatives_keeps_its_rate(cli):
    path = FROZEN / "command-negative-rate.state"  # Saved with `--negative-rate 0.25`.
    expected = exact_ap(ROWS.label, ROWS.score, 4 - 3 * ROWS.label)
    result = cli("eval", path, "--negative-rate", 0.25, "--json").json
    assert (result["rows"], result["average_precision"]) == (120, pytest.approx(expected))
    with pytest.raises(InputError, match="negatives"):
        streampr.Monitor(max_drop=0.1, baseline=streampr.load(path))


def test_a_history_by_local_days_keeps_its_keys_and_takes_more_rows(cli):
    path = FROZEN / "command-history.state"
    days = [datetime.fromtimestamp(t, ZoneInfo("Asia/Tokyo")).date() for t in ROWS.t]
    groups = ROWS.groupby(["a", "b", days])
    pr = streampr.load(path)
    for (key, member), (expected, rows) in zip(pr.items(), groups, strict=True):
        assert (*key[:2], str(key[2])[:10]) == (*expected[:2], str(expected[2]))
        assert_is_sklearn_curve(member.curve(), rows.label, rows.score)
    ROWS.to_csv("more.csv")
    flags = "--by", "a,b", "--time", "t", "--every", "1d", "--timezone", "Asia/Tokyo"
    result = cli("eval", path, "more.csv", *flags, "--json").json
    assert [group["rows"] for group in result["groups"]] == [2 * len(rows) for _, rows in groups]


def test_a_histogram_saved_by_the_command_is_kept():
    pr = streampr.load(FROZEN / "command-histogram.state")
    assert isinstance(pr, streampr.HistogramPR)
    assert_holds(pr.curve(), ROWS)


def test_groups_of_classes_saved_by_the_command_are_kept():
    pr = streampr.load(FROZEN / "command-classes.state")
    for key, rows in ROWS.groupby("a"):
        assert_is_sklearn_curve(pr[key][0].curve(), 1 - rows.label, rows.other)
        assert_is_sklearn_curve(pr[key][1].curve(), rows.label, rows.score)


def test_a_checkpoint_goes_on_from_its_place_in_the_file_with_its_waiting_ids(cli):
    Path("events").write_text(as_lines(EVENTS))
    shutil.copy(FROZEN / "command-monitor.state", "state")  # After 200 lines.
    assert streampr.load("state").waiting == len(ByHand(EVENTS[:200]).waiting)
    result = cli("monitor", "events", *MONITOR_FLAGS.split(), "--state", "state", "--json").json
    expected = ByHand(EVENTS)
    assert (result["lines"], recent_counts(result["recent"])) == (240, expected.recent())
    assert {reason: n for reason, n in result["dropped"].items() if n} == expected.dropped
    assert_is_sklearn_curve(streampr.load("state").settled("v1"), *expected.settled("v1"))


def test_a_checkpoint_still_refuses_other_fields(cli):
    Path("events").write_text(as_lines(EVENTS))
    shutil.copy(FROZEN / "command-monitor.state", "state")
    result = cli("monitor", "events", *MONITOR_FLAGS.split(), "--state", "state", "--score", "p")
    assert (result.status, "score field" in result.err) == (2, True)


def test_a_monitor_keeps_its_alarms_its_estimates_and_its_waiting_ids(opened):
    # Of 2,000 rows a second apart, every fourth is positive, and labelled within 100 seconds.
    # Positives score 0.75 and negatives 0.25, but from row 1,500 on all rows score 0.25.
    monitor = opened("monitor")
    since = {(alarm.group, alarm.signal): alarm.since for alarm in monitor.alarms()}
    assert set(since) == set(product([None, "v1"], ["min_recall", "max_drop"]))
    assert since["v1", "min_recall"] == START + 1500
    estimated = monitor.estimated("v1")
    assert (estimated.rows, monitor.waiting) == (500, 200)
    assert estimated.from_early_labels.positives == pytest.approx(125, rel=0.05)
    labelled = monitor.recent().labelled
    monitor.label(1999, 0)
    assert (monitor.recent().labelled, monitor.waiting) == (labelled + 1, 200)

import io
import json
import pickle
import subprocess
import sys
import time
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import streampr
from streampr import ExactPR, HistogramPR, InputError
from streampr.state import arrow
from tests.monitoring.by_hand import ByHand, recent_counts
from tests.reference import assert_is_sklearn_curve, bin_lows, confusion, exact_ap, matrix
from tests.samples import LABELS, SCORES, filled

FORMAT_1 = Path(__file__).with_name("format-1")
# The rows in those files, after which came one ignored row. Neither may ever change.
POSITIVE = [n * n % 7 < 2 for n in range(200)]
VALUES = [n * 37 % 101 / 128 for n in range(200)]
WEIGHTS = [1 + n % 3 / 4 for n in range(200)]


def test_a_loaded_state_carries_on_where_it_left_off(make, folder):
    filled(make(ignore_label=5), [5, *LABELS[:6]], [0, *SCORES[:6]]).save("state")
    pr = filled(streampr.load(folder / "state"), [5, *LABELS[6:]], [0, *SCORES[6:]])
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)
    assert (type(pr), pr.rows, pr.skipped) == (type(make()), 10, 2)
    with pytest.raises(InputError, match="both 0 and -1"):
        streampr.load("state").update(-1, 0.5)


def test_a_state_is_an_arrow_file_and_a_pickle_carries_the_same_bytes(make, folder):
    pr = filled(make())
    pr.save("state")
    assert pa.ipc.open_file("state").read_all().num_rows == 1
    assert (folder / "state").read_bytes() in pickle.dumps(pr)
    assert b"streampr.accumulators" not in pickle.dumps(pr)


@pytest.mark.parametrize(
    "name", ["exact", "exact-weighted", "histogram", "histogram-weighted", "grid", "rolling"]
)
def test_format_1_files_open_whole(name):
    pr = streampr.load(FORMAT_1 / f"{name}.state")
    assert (pr.rows, pr.skipped) == (50 if name == "rolling" else 200, 1)
    pr.update(["spam", "ham", "?"], [0.3, 0.7, 0.9])
    rows = slice(-50 if name == "rolling" else 0, None)
    labels, scores = [*POSITIVE, True, False][rows], [*VALUES, 0.3, 0.7][rows]
    weights = [*WEIGHTS, 1, 1] if "weighted" in name else None
    curve = pr.curve()
    low, high = curve.average_precision_bounds
    assert low - 1e-15 <= exact_ap(labels, scores, weights) <= high + 1e-15
    assert matrix(curve.at(0.25)) == confusion(labels, scores, 0.25, True, weights)
    if name.startswith("histogram"):
        assert curve.thresholds.tolist() == bin_lows(scores, 2, [0.25])
    elif name != "grid":
        assert_is_sklearn_curve(curve, labels, scores, weights)


def test_every_flipped_bit_and_every_truncation_is_refused():
    data = (FORMAT_1 / "grid.state").read_bytes()
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        for damaged in (flipped, data[:at]):
            with pytest.raises(InputError, match=r"corrupt|damaged|newer"):
                streampr.load(io.BytesIO(damaged))


def test_a_newer_format_is_refused_by_name(folder):
    data = (FORMAT_1 / "grid.state").read_bytes()
    (folder / "new.state").write_bytes(data.replace(b"format 1", b"format 7"))
    with pytest.raises(InputError, match=r"new\.state has state format version 7.*Upgrade"):
        streampr.load("new.state")


def test_loading_never_unpickles(folder):
    (folder / "pickled").write_bytes(pickle.dumps(filled(ExactPR())))
    with pytest.raises(InputError, match="not a streampr state file"):
        streampr.load("pickled")


@pytest.mark.parametrize(
    ("make", "change", "words"),
    [
        (ExactPR, {"kind": "sketch"}, 'unknown kind "sketch"'),
        (ExactPR, {"settings": {"colour": 1}}, "colour"),
        (ExactPR, {"counters": {"skipped": -1}}, "count of rows"),
        (ExactPR, {"arrays": {"positive_scores": np.array([2.0, 1.0])}}, "out of order"),
        (ExactPR, {"arrays": {"positive_scores": np.array([np.nan])}}, "not a number"),
        (ExactPR, {"arrays": {"positive_mass": np.array([1.0])}}, "positive_mass"),
        (HistogramPR, {"counters": {"bin_rule": "other"}}, 'unknown bin rule "other"'),
        (HistogramPR, {"arrays": {"high": np.array([0.0, 0.0, 0.0])}}, "out of order"),
    ],
)
def test_a_state_that_no_release_writes_is_refused(make, change, words):
    node = filled(make())._to_node()
    [(field, value)] = change.items()
    node = replace(node, **{field: value if field == "kind" else getattr(node, field) | value})
    with pytest.raises(InputError, match=words):
        streampr.load(io.BytesIO(arrow.encode(node)))


def test_a_failed_save_keeps_the_old_file_and_leaves_no_other(folder):
    filled(ExactPR()).save("state")
    code = (
        "import resource, streampr; pr = streampr.ExactPR(); pr.update([1] * 9999, range(9999));"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); pr.save('state')"
    )
    result = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert "File too large: 'state'" in result.stderr
    assert (streampr.load("state").rows, [p.name for p in folder.iterdir()]) == (10, ["state"])


def test_a_kill_during_a_save_leaves_a_whole_file(folder):
    code = (
        "import numpy, streampr; pr = streampr.ExactPR()\n"
        "pr.update(numpy.ones(10**6), numpy.arange(10**6)); pr.save('state'); print(flush=True)\n"
        "while True: pr.save('state')"
    )
    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as saver:
            saver.stdout.readline()
            deadline = time.monotonic() + 30
            while len(list(folder.iterdir())) == 1 and time.monotonic() < deadline:
                pass  # Until a new file is being written.
            saver.kill()
        assert streampr.load("state").curve().positives == 10**6
    filled(ExactPR()).save("state")
    assert [path.name for path in folder.iterdir()] == ["state"]


def test_a_save_follows_a_link_and_keeps_the_files_mode(folder):
    (folder / "real").touch(mode=0o600)
    (folder / "link").symlink_to("real")
    filled(ExactPR()).save("link")
    assert (streampr.load("real").rows, (folder / "real").stat().st_mode & 0o777) == (10, 0o600)


def test_a_format_1_window_opens_whole():
    pr = streampr.load(FORMAT_1 / "windowed.state")  # A row a second, in ten panes of ten seconds.
    pr.advance(1_700_000_200)
    assert_is_sklearn_curve(pr.curve(), POSITIVE[110:], VALUES[110:])
    assert pr.dropped == 100


def test_a_format_1_monitor_goes_on_where_it_stopped(cli, folder):
    events = []
    for n in range(200):
        events.append(
            {"id": n, "score": VALUES[n], "time": 1_700_000_000 + n, "model": f"v{n % 2}"}
        )
        events.append({"id": n - 9, "label": int(POSITIVE[n - 9])})
    (folder / "events").write_text("".join(json.dumps(event) + "\n" for event in events))
    (folder / "state").write_bytes((FORMAT_1 / "monitor.state").read_bytes())  # After 380 lines.
    flags = ["--window", "40s", "--step", "10s", "--maturity", "25s", "--thresholds", "0.5"]
    result = cli("monitor", "events", *flags, "--by", "model", "--state", "state", "--json").json
    expected = ByHand(events)
    assert (result["lines"], recent_counts(result["recent"])) == (400, expected.recent())
    assert_is_sklearn_curve(streampr.load("state").settled("v1"), *expected.settled("v1"))


def test_a_format_1_monitor_keeps_its_alarms_and_its_estimates():
    # Of 4,000 rows a second apart, every fourth is positive, and labelled after up to 400 seconds.
    # Positives score 0.75 and negatives 0.25, but from row 3,000 on all rows score 0.25.
    monitor = streampr.load(FORMAT_1 / "monitor-watching.state")
    since = 1_700_003_000
    assert [astuple(alarm)[:4] for alarm in monitor.alarms()] == [
        (group, signal, since, threshold)
        for group in (None, "v1")
        for signal, threshold in (("min_recall", 0.5), ("max_drop", None))
    ]
    estimated = monitor.estimated("v1")
    assert estimated.rows == 1000
    assert estimated.from_early_labels.positives == pytest.approx(250, rel=0.05)

"""Replays whose exact state does not fit."""

import logging
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from streampr import (
    ExactPR,
    GridPR,
    HistogramPR,
    check,
    compare,
    load,
    replay,
)
from streampr.engine import accumulate
from tests.reference import confusion, matrix
from tests.samples import model

pytestmark = pytest.mark.usefixtures("small_raw_batches")


def assert_exact_where_recall_rises(curve, rows, weights=None):
    expected = average_precision_score(rows.label, rows.score, sample_weight=weights)
    assert curve.average_precision_bounds == pytest.approx((expected, expected), abs=1e-12)
    assert curve.roc_auc == pytest.approx(
        roc_auc_score(rows.label, rows.score, sample_weight=weights)
    )
    assert np.isin(curve.thresholds, rows.score).all()
    rises = rows.score[rows.label * (1 if weights is None else weights) > 0]
    for threshold in [*rises[::40], *curve.thresholds[::90]]:
        point = curve.at(threshold)
        assert point.exact
        assert matrix(point) == confusion(rows.label, rows.score, threshold, True, weights)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_two_passes_keep_ap_exact(logs, weight, caplog):
    with caplog.at_level(logging.INFO):
        pr = replay("logs", weight=weight, memory="150kB")
    assert (type(pr), pr.rows) == (GridPR, len(logs))
    assert "read twice" in caplog.text
    assert_exact_where_recall_rises(pr.curve(), logs, weight and logs.weight)
    whole = replay("logs", weight=weight, memory=None).curve()
    assert pr.curve().average_precision_interval() == pytest.approx(
        whole.average_precision_interval()
    )


def test_two_passes_keep_groups_and_their_total_exact(logs):
    pr = replay("logs", by="group", memory="150kB")
    assert_exact_where_recall_rises(pr.curve(), logs)
    for key, rows in logs.groupby("group"):
        assert_exact_where_recall_rises(pr[key].curve(), rows)
        assert (type(pr[key]), pr[key].rows) == (GridPR, len(rows))
    assert check(pr, min_ap=0.1, min_positives=700)
    pr.save("state")
    for same in (load("state"), pr.copy()):
        assert_exact_where_recall_rises(same.curve(), logs)
        assert_exact_where_recall_rises(same["a"].curve(), logs[logs.group == "a"])


def test_groups_from_two_passes_merge_take_rows_and_reset(logs):
    halves = logs[::2], logs[1::2]
    pr, other = (replay(half, by="group", memory="90kB") for half in halves)
    assert type(pr["a"]) is GridPR
    pr.merge(other)
    pr.update([1, 0], [0.9, 0.1], groups="new")
    for own, rows in ((pr["a"], logs[logs.group == "a"]), (pr["new"], None)):
        low, high = own.curve().average_precision_bounds
        expected = 1 if rows is None else average_precision_score(rows.label, rows.score)
        assert low <= expected <= high < low + 0.05
    assert pr.curve().positives == logs.label.sum() + 1
    pr.reset()
    assert (pr.rows, len(pr), pr.curve().positives) == (0, 0, 0)


def test_two_passes_keep_classes_exact():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(30, size=3000), rng.random((3000, 30))
    scores[np.arange(3000), labels] += 0.3
    table = pd.DataFrame(scores).assign(label=labels)
    pr = replay(table, class_scores=range(30), memory="500kB")
    assert isinstance(pr[0], GridPR)
    for average in ("macro", "micro"):
        expected = average_precision_score(np.eye(30)[labels], scores, average=average)
        assert pr.mean_average_precision(average) == pytest.approx(expected, abs=1e-12)


def test_the_command_keeps_its_thresholds_and_counts(cli, frame):
    frame.to_parquet("log")
    flags = "eval", "log", "--ignore-label", 9, "--thresholds", 0.01, "--by", "group", "--json"
    twice, once = cli(*flags, "--memory", "150kB"), cli(*flags)
    assert twice.err.count("Using column") == twice.err.count("read twice") == 1
    assert twice.json == once.json


@pytest.mark.parametrize("flags", [["--curve", "c.csv"], ["--negative-rate", 0.5], []])
def test_reading_every_point_counts_towards_the_memory(cli, logs, flags):
    assert ("read twice" in cli("eval", "logs", "--memory", "500kB", *flags).err) == bool(flags)


def test_into_never_changes_kind(logs):
    assert type(replay("logs", into=ExactPR(), memory="1kB")) is ExactPR


@pytest.mark.parametrize("by", [None, "group"])
@pytest.mark.parametrize("cause", ["cannot be read twice", "positives alone are too many"])
def test_without_a_second_pass_it_goes_on_as_a_histogram(logs, by, cause):
    once = "twice" in cause
    source = pa.Table.from_pandas(logs).to_reader(1000) if once else "logs"
    with pytest.warns(UserWarning, match=cause):
        pr = replay(source, by=by, memory="150kB" if once else "20kB")
    low, high = pr.curve().average_precision_bounds
    assert low <= average_precision_score(logs.label, logs.score) <= high
    assert (type(pr["a"] if by else pr), pr.rows) == (HistogramPR, len(logs))


def test_a_state_that_is_to_be_saved_is_a_histogram_that_merges(cli, logs):
    result = cli("eval", "logs", "--memory", "150kB", "--save", "state")
    assert "would not merge" in result.err
    assert "binned; the exact value is in" in result.out
    replay(logs, histogram=True).save("other")
    assert cli("merge", "state", "other", "-o", "both", "--json").json["rows"] == 2 * len(logs)


def test_a_comparison_stays_exact_in_two_passes_or_goes_on_as_a_histogram(logs):
    log, scores = logs.assign(other=-logs.score), ["other", "score"]
    a, b = (average_precision_score(logs.label, sign * logs.score) for sign in (-1, 1))
    result = compare(log, scores=scores, memory="300kB")
    assert result.difference_bounds == pytest.approx((b - a, b - a), abs=1e-12)
    assert len(result.curves[0].thresholds) < 2 * logs.label.sum() + 2
    whole = compare(log, scores=scores)
    assert result.difference_interval == pytest.approx(whole.difference_interval)
    with pytest.warns(UserWarning, match="Going on as a histogram"):
        result = compare(log, scores=scores, memory="50kB")
    assert result.difference_bounds[0] < b - a < result.difference_bounds[1]


def test_a_log_that_grows_between_the_passes_gets_honest_bounds(logs, monkeypatch):
    more, recount = logs[:3000].assign(score=logs.score + 3e-6), accumulate.recount
    grown = pd.concat([logs[:9000], more])
    monkeypatch.setattr(
        accumulate, "recount", lambda *a: grown.to_parquet("logs/0.parquet") or recount(*a)
    )
    with pytest.warns(UserWarning, match="changed between the two passes"):
        low, high = replay("logs", memory="150kB").curve().average_precision_bounds
    rows = pd.concat([logs, more])
    assert low < average_precision_score(rows.label, rows.score) < high


def test_memory_stays_far_below_that_of_the_rows():
    labels, scores = model(2_000_000, 0.001)
    table = pa.table({"label": labels.view("i1"), "score": scores})
    table = pa.Table.from_batches(table.to_batches(10_000))
    replay(table.slice(0, 10))  # What is imported is not to count.
    tracemalloc.start()
    replay(table, memory="1MB", threads=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < scores.nbytes / 4


@pytest.mark.parametrize("size", ["lots", "0", "-1GB", "512"])
def test_what_is_no_amount_of_memory_is_refused(cli, logs, size):
    assert "not an amount of memory" in cli("eval", "logs", "--memory", size).err

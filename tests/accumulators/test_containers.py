import pickle
import tracemalloc
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import ExactPR, GroupedPR, HistogramPR, InputError, MulticlassPR, MultilabelPR
from streampr.accumulators import grouped
from tests.reference import assert_is_sklearn_curve
from tests.samples import filled, model

RNG = np.random.default_rng(0)
LABELS, SCORES = model(600)
SCORES = SCORES.round(2)
WEIGHTS = RNG.random(600)
COUNTRIES, VERSIONS = RNG.choice(["US", "DE", "NA"], 600), RNG.integers(0, 2, 600)
MATRIX, CLASSES = RNG.random((600, 3)).round(2), RNG.integers(0, 3, 600)
INDICATORS = RNG.random((600, 3)) < MATRIX


def in_halves(make, *columns, **named):
    """Feed two accumulators, and merge them after a save and load."""
    first, second = (
        filled(make(), *(c[rows] for c in columns), **{k: v[rows] for k, v in named.items()})
        for rows in (slice(250), slice(250, None))
    )
    first.merge(pickle.loads(pickle.dumps(second)))
    assert (first.rows, second.rows) == (600, 350)
    return first.copy()


@pytest.mark.parametrize("weights", [{}, {"weights": WEIGHTS}])
def test_each_group_and_the_total_equal_sklearn(make_merging, weights):
    pr = in_halves(
        lambda: GroupedPR(template=make_merging()), LABELS, SCORES, groups=COUNTRIES, **weights
    )
    assert (list(pr), len(pr), "US" in pr, "FR" in pr) == (["DE", "NA", "US"], 3, True, False)
    for key, member in pr.items():
        rows = key == COUNTRIES
        assert_is_sklearn_curve(
            member.curve(), LABELS[rows], SCORES[rows], *(w[rows] for w in weights.values())
        )
    for curve in (pr.curve(), pr.total().curve()):
        assert_is_sklearn_curve(curve, LABELS, SCORES, *weights.values())


@pytest.mark.parametrize(
    "groups",
    [
        (COUNTRIES, VERSIONS),
        list(zip(COUNTRIES, VERSIONS * 1.0, strict=True)),
        pd.DataFrame({"a": COUNTRIES, "b": VERSIONS}),
        pl.DataFrame({"a": COUNTRIES, "b": VERSIONS}),
    ],
)
def test_a_key_may_have_several_parts(groups):
    pr = filled(GroupedPR(), LABELS, SCORES, groups=groups)
    pr.update(1, 0.5, groups=("DE", 1))
    rows = (COUNTRIES == "DE") & (VERSIONS == 1)
    assert_is_sklearn_curve(pr["DE", 1].curve(), [*LABELS[rows], 1], [*SCORES[rows], 0.5])
    assert len(pr) == 6


def test_keys_keep_their_types_through_a_file():
    keys = [
        1.5,
        2,
        date(2026, 1, 1),
        datetime(2026, 1, 1, tzinfo=UTC),
        datetime(2026, 1, 1),
        "2",
        ("a", None),
        None,
    ]
    pr = GroupedPR()
    for key in keys:
        pr.update([0, 1, 1], [0.1, 0.2, 0.3], groups=key)
    pr.update([0, 1], [0.1, 0.2], groups=np.array([2, np.nan]))
    pr.update([0, 1], [0.1, 0.2], groups=pd.Series(["2026-01-01", None], dtype="M8[ns]"))
    loaded = pickle.loads(pickle.dumps(pr))
    assert [(key, type(key)) for key in loaded] == [(key, type(key)) for key in keys]
    assert [loaded[key].rows for key in keys] == [3, 4, 3, 3, 4, 3, 3, 5]


def test_a_group_counts_its_skipped_rows_and_without_positives_is_nan():
    pr = GroupedPR(ExactPR(ignore_label=9))
    pr.update([9, 0, 1, 9], [0.1, 0.2, 0.3, np.nan], groups=["a", "a", "b", "c"])
    assert [(member.rows, member.skipped) for _, member in pr.items()] == [(1, 1), (1, 0), (0, 1)]
    assert np.isnan(pr["a"].curve().average_precision)


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ([1, 2], ["b", "c"], "Row 1: label 2"),
        ([1, -1], ["b", "c"], "both 0 and -1"),
        ([1, 1], ["b", "c", "d"], "shape"),
        ([1, 1], ("b", "c"), "one key, or a key for each row"),
        ([1, 1], ["b", object()], "key must be"),
        ([1, 1], ["b", "c"], "limit of 2"),
    ],
)
def test_a_refused_batch_changes_no_group(monkeypatch, labels, groups, message):
    monkeypatch.setattr(grouped, "MAX_GROUPS", 2)
    pr = filled(GroupedPR(), groups="a")
    with pytest.raises(InputError, match=message):
        pr.update(labels, [0.1, 0.2], groups=groups)
    assert (list(pr), pr.rows) == (["a"], 10)


@pytest.mark.parametrize("template", [ExactPR(), HistogramPR(), HistogramPR(1), MulticlassPR(3)])
@pytest.mark.parametrize(
    "columns", [{}, {"weights": WEIGHTS.round(1)}, {"amounts": WEIGHTS, "units": CLASSES}]
)
@pytest.mark.parametrize("was_read", [False, True])
def test_groups_are_saved_alike_whether_or_not_each_was_asked_for(template, columns, was_read):
    labels, scores = (CLASSES, MATRIX) if template.classes else (LABELS, SCORES)
    groups = np.sqrt(np.arange(600) * 9).astype(int)
    pr = filled(GroupedPR(template), labels, scores, groups=groups, **columns)
    if was_read:
        pr.curve()
    from_shared_arrays = pickle.dumps(pr)
    assert len(pr.items()) == len(set(groups))
    assert pickle.dumps(pr) == from_shared_arrays


def test_ten_thousand_small_groups_are_cheap():
    labels, scores = model(100_000)
    tracemalloc.start()
    pr = filled(GroupedPR(HistogramPR()), labels, scores, groups=np.arange(100_000) % 10_000)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size < 2000 * len(pr) == 20_000_000


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
@pytest.mark.parametrize("weights", [{}, {"weights": WEIGHTS}])
@pytest.mark.parametrize(("kind", "labels"), [(MulticlassPR, CLASSES), (MultilabelPR, INDICATORS)])
def test_mean_ap_equals_sklearns(make_merging, kind, labels, weights, average):
    pr = in_halves(lambda: kind(3, template=make_merging()), labels, MATRIX, **weights)
    expected = average_precision_score(
        labels, MATRIX, average=average, sample_weight=weights.get("weights")
    )
    assert pr.mean_average_precision(average) == pytest.approx(expected, abs=1e-12)


def test_classes_follow_the_columns_order_and_rows_may_have_any_shape():
    names = np.array(["dog", "cat", "eel"])
    pr = MulticlassPR(names, ExactPR(ignore_label="?"))
    pr.update(names[CLASSES].reshape(20, 30), MATRIX.reshape(20, 30, 3))
    pr.update("?", [np.nan, 0, 0])
    pr.update([], [])
    assert (list(pr), pr.rows, pr.skipped) == (["dog", "cat", "eel"], 600, 1)
    assert_is_sklearn_curve(pr["cat"].curve(), CLASSES == 1, MATRIX[:, 1])


def test_a_class_without_positives_is_left_out_of_the_mean_with_a_warning():
    pr = filled(MulticlassPR(3), [0, 1], [[0.1, 0.5, 0.4], [0.3, 0.6, 0.1]])
    with pytest.warns(UserWarning, match="lack of positives: 2"):
        assert pr.mean_average_precision() == (1 / 2 + 1) / 2


@pytest.mark.parametrize(
    ("kind", "labels", "scores", "message"),
    [
        (MulticlassPR, [0, 2], np.eye(2), "Row 1: label 2 is none of the classes 0, 1"),
        (MulticlassPR, [0, None], np.eye(2), "Row 1: label .* is missing"),
        (MulticlassPR, [0, 1], [[0, 1], [0, np.nan]], r"Row 1: score\[1\] NaN"),
        (MulticlassPR, [0, 1], np.eye(2, 3), "for 2 classes"),
        (MulticlassPR, [0], np.eye(2), "shape"),
        (MultilabelPR, [[0, 1], [1, 3]], np.eye(2), r"Row 1: label\[1\] 3"),
        (MultilabelPR, [[0, 1], [1, -1]], np.eye(2), "both 0 and -1"),
        (MultilabelPR, [0, 1], np.eye(2), "shape"),
    ],
)
def test_a_refused_batch_changes_no_class(kind, labels, scores, message):
    pr = kind(2)
    with pytest.raises(InputError, match=message):
        pr.update(labels, scores)
    assert [member.rows for _, member in pr.items()] == [0, 0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GroupedPR(filled(ExactPR())), "must be an empty"),
        (lambda: GroupedPR(streampr.RollingPR(5)), "must be an empty"),
        (lambda: MulticlassPR([1, 1]), "must differ"),
        (lambda: MulticlassPR(2, ExactPR(pos_label=1)), "pos_label"),
        (lambda: GroupedPR().merge(ExactPR()), "ExactPR into GroupedPR"),
        (lambda: GroupedPR().merge(GroupedPR(HistogramPR())), "HistogramPR into ExactPR"),
        (lambda: MulticlassPR([0, 1]).merge(MulticlassPR([2, 0])), "classes"),
        (lambda: MulticlassPR(2).merge(MultilabelPR(2)), "MultilabelPR into MulticlassPR"),
    ],
)
def test_what_does_not_fit_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize("name", ["grouped", "multiclass", "multilabel"])
def test_format_1_containers_open_whole(name):
    # Each holds these rows, which may never change.
    truth, scores = np.arange(30) % 2, np.arange(60).reshape(30, 2) * 37 % 16 / 16
    pr = streampr.load(Path(__file__).parents[1] / "state" / "format-1" / f"{name}.state")
    keys = [("a", datetime(2026, 1, 1, tzinfo=UTC)), (7, None)] if name == "grouped" else ["a", "b"]
    assert set(pr) == set(keys)
    for column, key in enumerate(keys):
        assert_is_sklearn_curve(pr[key].curve(), truth == column, scores[:, column])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_column_of_a_table_of_keys_keeps_its_type_and_zone(frame):
    midnight = datetime(2026, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))
    table = frame({"id": [2**53 + 1, 2**53], "share": [0.5, 0.5], "day": [midnight] * 2})
    pr = filled(GroupedPR(), [1, 0], [0.9, 0.1], groups=table)
    assert list(pr) == [(2**53, 0.5, midnight), (2**53 + 1, 0.5, midnight)]


def test_pandas_periods_and_nullable_integers_are_keys():
    months = pd.period_range("2026-01", periods=2, freq="M")
    ids = pd.array([2**53 + 1, None], dtype="Int64")
    pr = filled(GroupedPR(), [1, 0], [0.9, 0.1], groups=(months, ids))
    assert list(pr) == [("2026-01", 2**53 + 1), ("2026-02", None)]


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table])
def test_columns_that_are_named_for_the_classes_are_matched_by_name(frame):
    scores = frame({"wind": [0.1, 0.8], "rain": [0.9, 0.2]})
    several, one = MultilabelPR(["rain", "wind"]), MulticlassPR(["rain", "wind"])
    several.update(frame({"wind": [0, 1], "rain": [1, 0]}), scores)
    several.update([[1, 0], [0, 1]], scores)
    one.update(["rain", "wind"], scores)
    assert several.mean_average_precision() == one.mean_average_precision() == 1

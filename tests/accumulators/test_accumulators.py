import copy
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, GridPR, HistogramPR, InputError, RollingPR, threads
from tests.reference import assert_is_sklearn_curve, confusion, matrix
from tests.samples import AP, LABELS, SCORES, filled, model


def test_single_events_give_the_same_curve_as_a_batch(make):
    pr = make()
    for label, score in zip(LABELS, SCORES, strict=True):
        pr.update(label, score)
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)


def test_a_tie_that_spans_batches_is_one_point(make):
    pr = filled(filled(make(), [1, 1], [0.5, 0.5]), [0, 0, 0], [0.5, 0.5, 0.5])
    assert pr.curve().average_precision == 2 / 5


def test_reading_before_any_positive_gives_nan_and_spoils_nothing(make):
    pr = filled(make(), [0, 0], [0.8, 0.2])
    assert np.isnan(pr.curve().average_precision)
    assert filled(pr, 1, 0.5).curve().average_precision == 1 / 2


@pytest.mark.parametrize("make", [ExactPR, HistogramPR, lambda: RollingPR(99)])
def test_scores_are_never_squashed_clipped_or_narrowed(make):
    scores = [-np.inf, -1e300, -3.0, -0.0, 0.0, 5e-324, 1e-50, 0.5, 1 - 2**-53, 1.0, 40.0, np.inf]
    labels = [1, 0] * 6
    pr = filled(make(), labels[7:8], np.float32(scores[7:8]))
    pr.update(labels[:7] + labels[8:], scores[:7] + scores[8:])
    assert_is_sklearn_curve(pr.curve(), labels, scores)
    assert not np.signbit(pr.curve().thresholds[pr.curve().thresholds == 0]).any()


def test_inputs_are_neither_kept_nor_modified(make):
    for rows in (10, 600_000):
        labels, scores = model(rows)
        scores = scores.round(2)
        given = labels.copy(), scores.copy()
        pr = filled(make(), *given)
        assert np.array_equal(given[0], labels)
        assert np.array_equal(given[1], scores)
        given[0][:], given[1][:] = False, 0
        assert pr.curve().average_precision == pytest.approx(
            average_precision_score(labels, scores)
        )


def test_a_row_of_weight_zero_leaves_no_threshold(make_merging):
    pr = filled(make_merging(), [1, 0, 1], [0.9, 0.8, 0.1], weights=[0, 0, 2])
    assert (pr.curve().thresholds.tolist(), pr.curve().average_precision, pr.rows) == ([0.1], 1, 3)


def test_one_weight_serves_a_whole_batch(make_merging):
    pr = filled(filled(make_merging(), weights=2.5), [1], [0.3])
    assert_is_sklearn_curve(pr.curve(), [*LABELS, 1], [*SCORES, 0.3], [2.5] * 10 + [1])


def test_counts_stay_exact_far_beyond_float32(make_merging):
    pr = filled(make_merging(), [1, 0] * 4, np.float32([0.5] * 8))
    for _ in range(49):
        pr.merge(pr.copy())
    pr.update(1, 0.5)
    assert (pr.curve().tp[0], pr.rows) == (2**51 + 1, 2**52 + 1)


@pytest.mark.parametrize("duplicate", [lambda pr: pr.copy(), copy.copy, copy.deepcopy])
def test_a_copy_is_independent(make, duplicate):
    pr = filled(make())
    twin = duplicate(pr)
    twin.update(0, 1.0)
    pr.update(1, 0.0)
    assert_is_sklearn_curve(twin.curve(), [*LABELS, 0], [*SCORES, 1.0])
    assert_is_sklearn_curve(pr.curve(), [*LABELS, 1], [*SCORES, 0.0])


def test_reset_forgets_rows_and_label_spelling_but_keeps_settings(make):
    pr = filled(make(ignore_label=7), [-1, 1, 7], [0.1, 0.2, 0.3])
    pr.reset()
    assert (pr.rows, pr.skipped, len(pr.curve().thresholds)) == (0, 0, 0)
    assert filled(filled(pr), 7, 0.5).curve().average_precision == pytest.approx(AP)


def test_merge_adds_rows_and_leaves_the_other_unchanged(make_merging):
    first, second = filled(make_merging(), LABELS[:4], SCORES[:4]), make_merging()
    second.update(LABELS[4:], SCORES[4:])
    assert first.merge(second) is None
    first.merge(make_merging())
    assert_is_sklearn_curve(second.curve(), LABELS[4:], SCORES[4:])
    second.update(0, 1.0)
    assert_is_sklearn_curve(first.curve(), LABELS, SCORES)


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        (ExactPR(), HistogramPR(), "HistogramPR into ExactPR"),
        (GridPR(3), HistogramPR(), "HistogramPR into GridPR"),
        (ExactPR(), RollingPR(5), "RollingPR into ExactPR"),
        (RollingPR(5), RollingPR(5), "does not merge"),
        (ExactPR(), "text", "str into ExactPR"),
        (HistogramPR(8), HistogramPR(16), "resolution=16"),
        (HistogramPR(cuts=[0.5]), HistogramPR(), r"cuts=\[0.5\]"),
        (GridPR(3), GridPR(4), "thresholds"),
        (HistogramPR(), ExactPR(pos_label=0), "pos_label=0"),
        (ExactPR(ignore_label=2), ExactPR(), "ignore_label"),
        (ExactPR(), filled(ExactPR(), -1, 0.5), "both 0 and -1"),
    ],
)
def test_a_merge_of_unlike_accumulators_is_refused_by_name(ours, theirs, words):
    with pytest.raises(InputError, match=words):
        filled(ours).merge(theirs)
    assert ours.rows == min(len(LABELS), getattr(ours, "_window", 99))


@pytest.mark.parametrize(
    "build",
    [
        lambda: HistogramPR(0),
        lambda: HistogramPR(2.5),
        lambda: HistogramPR(2**40),
        lambda: HistogramPR(cuts=[np.nan]),
        lambda: HistogramPR(cuts=["high"]),
        lambda: GridPR(1),
        lambda: GridPR([]),
        lambda: GridPR(10**12),
        lambda: RollingPR(0),
        lambda: ExactPR(pos_label=[1, 2]),
        lambda: ExactPR(ignore_label=np.nan),
        lambda: ExactPR(pos_label="a", ignore_label="a"),
        lambda: RollingPR(5).update(1, 0.5, weights=2),
    ],
)
def test_impossible_settings_are_refused(build):
    with pytest.raises(InputError):
        build()


def test_an_int_grid_is_exact_at_each_fraction():
    labels, scores = model(5000)
    scores = scores.round(2)
    curve = filled(GridPR(11), labels, scores).curve()
    for threshold in (0.0, 0.1, 0.3, 0.6, 0.7, 1.0):
        assert matrix(curve.at(threshold)) == confusion(labels, scores, threshold)
        assert curve.at(threshold).exact


def test_a_histogram_is_exact_up_to_eight_scores_for_each_unit_of_resolution():
    labels, scores = model(8 * 16)
    assert_is_sklearn_curve(filled(HistogramPR(16), labels, scores).curve(), labels, scores)


def test_a_histogram_always_keeps_its_highest_scores():
    labels, scores = model(100_000)
    curve = filled(HistogramPR(64), labels, scores).curve()
    assert curve.thresholds[:64].tolist() == sorted(scores, reverse=True)[:64]


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", [HistogramPR, lambda: GridPR(1001)])
def test_binning_a_large_batch_takes_no_more_memory_than_a_smaller_one(make):
    labels, scores = (np.tile(column, 2) for column in model(4_500_000))
    with threads.using(1):  # Each thread sorts a part of its own.
        small = peak_bytes(lambda: make().update(labels[:4_500_000], scores[:4_500_000]))
        assert peak_bytes(lambda: make().update(labels, scores)) < 1.2 * small < 150e6


def test_thousands_of_small_accumulators_are_cheap():
    assert peak_bytes(lambda: [filled(HistogramPR()) for _ in range(1000)]) < 3e6


def test_ties_are_collapsed():
    labels, scores = model(1_000_000)
    assert len(pickle.dumps(filled(ExactPR(), labels, scores.round(2)))) < 10_000


def test_threads_may_update_read_and_merge_at_once(make, monkeypatch):
    monkeypatch.setattr(ExactPR, "_buffer_rows", 64)
    labels, scores = model(6000)
    scores = scores.round(2)
    pr = make()

    def work(start):
        rows = slice(start, start + 10)
        if start % 70 or isinstance(pr, RollingPR):
            pr.update(labels[rows], scores[rows])
        else:
            pr.merge(filled(make(), labels[rows], scores[rows]))
        if start % 110 == 0:
            curve = pr.copy().curve() if start % 20 else pr.curve()
            assert (curve.positives + curve.negatives) % 10 == 0

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(0, len(labels), 10)))
    finally:
        sys.setswitchinterval(interval)
    assert_is_sklearn_curve(pr.curve(), labels, scores)
    assert pr.rows == len(labels)


@pytest.mark.parametrize("module", ["streampr", "streampr.sklearn", "streampr.cli.main"])
def test_importing_loads_no_heavy_library(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"pyarrow", "matplotlib", "torch", "sklearn", "scipy", "pandas"}

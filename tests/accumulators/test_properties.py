"""Promises that hold for any rows, batching and merge tree, with buffers too small to hide in."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streampr import ExactPR, GridPR, HistogramPR, RollingPR
from streampr.accumulators import binned, buffered
from streampr.accumulators.binned import Binned
from streampr.curves import runs, sorting
from tests.reference import assert_is_sklearn_curve, bin_lows, confusion, exact_ap, matrix
from tests.samples import filled

SPECIAL = [0.0, -0.0, 0.5, 0.7, float(np.float32(0.7)), 1.0, 5e-324, 1e300, np.inf, -np.inf]
any_score = st.one_of(
    st.sampled_from(SPECIAL),
    st.floats(allow_nan=False),
    st.floats(0, 1, width=32),
    st.integers(-20, 20).map(float),
    st.integers(0, 40).map(lambda n: 0.5 + n * 2**-53),
)
mild_weight = st.sampled_from([0.0, 1.0, 2.0]) | st.floats(0.01, 100)
wild_weight = st.sampled_from([0.0, 1.0, 5e-324]) | st.integers(-300, 300).map(lambda e: 10.0**e)
cuts = st.lists(any_score, max_size=3)


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    for owner, name, value in [
        (ExactPR, "_buffer_rows", 4),
        (Binned, "_buffer_rows", 6),
        (binned, "_SORT_ROWS", 25),
        (binned, "_COUNT_ROWS", 25),
        (runs, "_MERGE_RATIO", 2),
        (sorting, "_FEW_VALUES", 3),
        (buffered, "_WORTH_A_THREAD", 20),
        (binned, "_WORTH_A_TABLE", 2),
    ]:
        monkeypatch.setattr(owner, name, value)


@st.composite
def rows(draw, weight=None):
    size = draw(st.integers(0, 90))
    column = lambda values: np.array(draw(st.lists(values, min_size=size, max_size=size)))  # noqa: E731
    weights = column(weight) if weight is not None and draw(st.booleans()) else None
    return column(st.booleans()), column(any_score), weights


def narrowed(scores, rng):
    """Return the scores in some type that holds them exactly."""
    with np.errstate(all="ignore"):
        other = scores.astype(rng.choice(["f2", "f4", "f4", "f8", "i1", "i8", ">f8"]))
    return other if other.tolist() == scores.tolist() else scores


def scattered(make, labels, scores, weights, seed, leaf=None):
    """Feed rows in a random order and batching to several accumulators, and merge them."""
    rng = np.random.default_rng(seed)
    parts = [make(), *((leaf or make)() if rng.random() < 0.5 else make() for _ in range(seed % 4))]
    order = rng.permutation(len(labels))
    for batch in np.split(order, np.sort(rng.integers(0, len(order) + 1, rng.integers(0, 25)))):
        index = rng.integers(len(parts))
        given = None if weights is None or np.all(weights[batch] == 1) else weights[batch]
        typed = labels[batch].astype(rng.choice(["?", "u1", "i8", "f4"]))
        parts[index].update(typed, narrowed(scores[batch], rng), weights=given)
        chance = rng.random()
        if chance < 0.2:
            assert len(parts[index].curve().tp) <= parts[index].rows
        elif chance < 0.3:
            parts[index] = pickle.loads(pickle.dumps(parts[index]))
    while len(parts) > 1:
        other = parts.pop(rng.integers(1, len(parts)))
        rng.choice([p for p in parts if type(p) in (type(other), type(parts[0]))]).merge(other)
    return parts[0]


seeds = st.integers(0, 2**32)


@given(rows(mild_weight), seeds)
def test_any_batching_order_dtypes_and_merge_tree_give_sklearns_curve(data, seed):
    pr = scattered(ExactPR, *data, seed)
    assert_is_sklearn_curve(pr.curve(), *data)
    assert pr.rows == len(data[0])


@given(rows(), seeds)
def test_unweighted_exact_ap_is_identical_in_any_order(data, seed):
    whole = filled(ExactPR(), *data[:2]).curve().average_precision
    assert_array_equal(scattered(ExactPR, *data, seed).curve().average_precision, whole)


@given(rows(), st.integers(1, 3), cuts, seeds)
def test_a_histogram_has_the_rules_bins_and_the_same_state_in_any_order(data, size, cuts, seed):
    def make():
        return HistogramPR(size, cuts)

    pr = scattered(make, *data, seed, leaf=ExactPR)
    assert pr.curve().thresholds.tolist() == bin_lows(data[1], size, [*cuts, -np.inf])
    assert len(pr.curve().thresholds) <= 72 * size + 4 * len(cuts)
    # A state records whether any score came as float32, so both are given one.
    states = (filled(each, 1, np.float32(0)) for each in (pr, filled(make(), *data[:2])))
    assert len(set(map(pickle.dumps, states))) == 1


@given(rows(wild_weight), st.booleans(), st.lists(any_score, min_size=1, max_size=4), seeds)
def test_the_bounds_hold_the_exact_ap(data, grid, cuts, seed):
    make = (lambda: GridPR(cuts)) if grid else (lambda: HistogramPR(1))
    curve, exact = scattered(make, *data, seed, leaf=ExactPR).curve(), exact_ap(*data)
    low, high = curve.average_precision_bounds
    if exact is None:
        assert np.isnan([low, high, curve.average_precision]).all()
    elif low == high:
        assert low == curve.average_precision == pytest.approx(float(exact), abs=1e-14)
    else:
        assert 0 <= Fraction(low) <= exact <= Fraction(high) <= 1
        assert low <= curve.average_precision <= high


@given(rows(wild_weight), seeds)
def test_exact_ap_survives_extreme_weights(data, seed):
    expected = exact_ap(*data)
    found = scattered(ExactPR, *data, seed).curve().average_precision
    assert_allclose(found, np.nan if expected is None else float(expected), rtol=0, atol=1e-14)


def depends_on_float32(threshold, scores):
    """Beside float32 scores, 0.7 also stands for their 0.7. Say whether that moves some score."""
    with np.errstate(all="ignore"):
        narrow = np.float32(threshold)
    low, high = sorted([threshold, float(narrow)])
    is_between = (low <= scores) & (scores <= high) & (scores != threshold)
    return float(str(narrow)) == threshold and is_between.any()


@given(rows(mild_weight), st.lists(any_score, min_size=1, max_size=4), any_score, seeds)
def test_binned_points_are_exact_at_cuts_and_wherever_they_say_so(data, cuts, other, seed):
    labels, scores, weights = data
    for make in (ExactPR, lambda: GridPR(cuts), lambda: HistogramPR(1, cuts)):
        curve = scattered(make, *data, seed).curve()
        for threshold in {*cuts, other, *scores[:5]}:
            if depends_on_float32(threshold, scores):  # Here chance decides which are float32.
                continue
            for inclusive in (True, False):
                point = curve.point_at(threshold, inclusive=inclusive)
                expected = confusion(labels, scores, threshold, inclusive, weights)
                assert point.exact or (threshold not in cuts and make is not ExactPR)
                if point.exact:
                    assert_allclose(matrix(point), expected, rtol=1e-12)
                else:
                    assert point.tp + point.fp < expected[0] + expected[1]
        for threshold, tp, fp in zip(curve.thresholds, curve.tp, curve.fp, strict=True):
            assert_allclose(
                (tp, fp), confusion(labels, scores, threshold, True, weights)[:2], 1e-12
            )


@given(rows(), st.integers(1, 9))
def test_reading_never_changes_a_result(data, step):
    labels, scores, _ = data
    for make in (ExactPR, lambda: HistogramPR(1), lambda: GridPR(5), lambda: RollingPR(7)):
        read, unread, earlier = make(), make(), []
        for start in range(0, len(labels), step):
            for pr in (read, unread):
                pr.update(labels[start : start + step], scores[start : start + step])
            earlier.append((read.curve(), read.copy().curve().tp.tolist()))
        for name in ("thresholds", "tp", "fp", "average_precision_bounds"):
            assert_array_equal(getattr(read.curve(), name), getattr(unread.curve(), name))
        assert all(curve.tp.tolist() == tp for curve, tp in earlier)


@given(rows(), st.integers(1, 40), st.lists(st.integers(1, 14), min_size=1), any_score)
def test_rolling_equals_sklearn_on_the_latest_rows_after_every_update(data, size, steps, threshold):
    labels, scores, _ = data
    pr, end = RollingPR(size), 0
    for step in steps[:12]:
        pr.update(labels[end : end + step], scores[end : end + step])
        end = min(end + step, len(labels))
        pr = pickle.loads(pickle.dumps(pr)) if step == 3 else pr
        window = slice(max(0, end - size), end)
        assert_is_sklearn_curve(pr.curve(), labels[window], scores[window])
        assert pr.rows == len(labels[window])
        for inclusive in (True, False):
            expected = confusion(labels[window], scores[window], threshold, inclusive)
            assert matrix(pr.at(threshold, inclusive=inclusive)) == expected


@given(
    st.integers(1, 12),
    st.lists(
        st.tuples(st.booleans(), st.sampled_from([-0.0, 0.0, 0.5, 1.0, np.inf]), st.booleans())
    ),
)
def test_a_rolling_ap_read_between_single_events_is_exact(window, events):
    pr, curves = RollingPR(window), []
    for count, (label, score, read) in enumerate(events, 1):
        pr.update(label, score)
        curves += [(count, pr.curve())] if read else []
    for count, curve in curves:
        labels, scores, _ = zip(*events[:count][-window:], strict=True)
        assert_is_sklearn_curve(curve, labels, scores)

import pickle
from fractions import Fraction

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, GridPR, InputError
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from tests.reference import matrix
from tests.samples import filled


def test_the_worked_example(make):
    curve = filled(make()).curve()
    table = [((5, 5, 0, 0), 1 / 2, 1)] + [((4, 2, 1, 3), 2 / 3, 4 / 5)] * 2
    table += [((3, 0, 2, 5), 1, 3 / 5)] * 7
    points = [curve.at(tenths / 10, inclusive=False) for tenths in range(10)]
    assert [(matrix(point), point.precision, point.recall) for point in points] == table
    assert all(point.exact for point in points)
    assert curve.average_precision_bounds == (curve.average_precision,) * 2
    assert abs(Fraction(curve.average_precision) - Fraction(5, 6)) < 2**-53
    assert (curve.positives, curve.negatives, points[1].f1) == (5, 5, 8 / 11)


def test_an_empty_curve_is_nan_not_zero(make):
    curve = make().curve()
    point = curve.at(0.5)
    assert [len(a) for a in (curve.thresholds, curve.precision, curve.recall, curve.tp)] == [0] * 4
    assert np.isnan([curve.average_precision, *curve.average_precision_bounds]).all()
    assert np.isnan([point.precision, point.recall, point.f1]).all()


def test_a_perfect_ranking_scores_exactly_one(make_merging):
    weights = np.random.default_rng(0).random(1000)
    pr = filled(make_merging(), np.arange(1000) >= 300, np.arange(1000) / 1000, weights=weights)
    assert pr.curve().average_precision_bounds == (1, 1)


def test_flagging_nothing_has_no_precision(make):
    point = filled(make()).curve().at(np.inf)
    assert np.isnan(point.precision)
    assert (point.recall, point.f1) == (0, 0)


@pytest.mark.parametrize("threshold", [np.nan, "0.5", None, [0.1, 0.2]])
def test_a_threshold_must_be_one_number(threshold):
    with pytest.raises(InputError, match="threshold"):
        filled(ExactPR()).curve().at(threshold)


def test_a_curve_cannot_be_changed(make):
    original = filled(make()).curve()
    assert len(original.tp) == 3
    for curve in (original, pickle.loads(pickle.dumps(original))):
        for name in ("thresholds", "precision", "recall", "tp", "fp"):
            with pytest.raises(ValueError, match="read-only"):
                getattr(curve, name)[0] = 0
        with pytest.raises(AttributeError):
            curve.average_precision = 1.0


@pytest.mark.parametrize(
    ("inclusive", "inside", "between"),
    [(True, [0.3, 0.4, 0.9], [0.1, 0.45, 0.6]), (False, [0.1, 0.3, 0.6], [0.4, 0.9])],
)
def test_a_threshold_inside_a_bin_is_refused(inclusive, inside, between):
    curve = filled(GridPR([0.5]), [1, 0, 1, 0], [0.9, 0.6, 0.4, 0.1]).curve()
    for threshold in inside:
        with pytest.raises(InputError, match=r"inside a bin.*cuts"):
            curve.at(threshold, inclusive=inclusive)
    assert all(curve.at(threshold, inclusive=inclusive).exact for threshold in between)


def test_a_bin_that_leaves_little_open_is_left_unflagged():
    labels, scores = [1, 0, 1, 0], [0.9, 0.6, 0.4, 0.1]
    curve = filled(GridPR([0.5]), labels, scores, weights=[1000, 1000, 1, 1]).curve()
    assert (matrix(curve.at(0.3)), curve.at(0.3).exact) == ((1000, 1000, 1, 1), False)


def test_the_bounds_are_those_of_the_formula():
    # Below T=1 and F=2 lies one bin with p=3 and n=4.
    pr = filled(GridPR([0.5]), [1, 0, 1, 0], [0.5, 0.5, 0.2, 0.1], weights=[1, 2, 3, 4])
    low, high = (1 / 3 + 3 - 6 * np.log(1 + 3 / 7)) / 4, (1 / 3 + 3 * 4 / 6) / 4
    assert pr.curve().average_precision_bounds == pytest.approx((low, high), abs=2e-12)


def test_a_small_count_is_not_lost_beside_a_huge_one():
    curve = filled(ExactPR(), [1, 1], [0.9, 0.1], weights=[1e30, 1]).curve()
    assert curve.at(0.5).fn == 1


@pytest.mark.parametrize("decimals", [1, 3, 9])
def test_ap_in_blocks_has_the_same_bits_as_from_all_the_steps(monkeypatch, decimals):
    monkeypatch.setattr("streampr.curves.steps.BLOCK", 64)
    monkeypatch.setattr("streampr.curves.steps._MANY_POSITIVES", 500)
    rng = np.random.default_rng(decimals)
    labels = rng.random(6000) < 0.5
    scores = (rng.normal(size=6000) + labels).round(decimals)
    positives = Tally.from_rows(scores[labels])
    negatives = Tally.from_rows(scores[~labels])
    in_blocks = Curve(Runs.from_tally(positives), Runs.from_tally(negatives)).average_precision
    # Ties that have been counted are never summed without their steps.
    counted = Curve(Runs.from_tally(positives.distinct()), Runs.from_tally(negatives.distinct()))
    from_steps = counted.average_precision
    assert in_blocks == from_steps == pytest.approx(average_precision_score(labels, scores), 1e-13)

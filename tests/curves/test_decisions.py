"""Choosing a threshold, and the other summaries of a curve."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from streampr import ExactPR, HistogramPR, InputError
from tests.reference import assert_is_sklearn_curve, confusion, matrix
from tests.samples import filled, model

tied_rows = st.lists(
    st.tuples(st.booleans(), st.integers(0, 9), st.integers(1, 3)), max_size=25
).map(lambda rows: tuple(zip((True, 4, 1), *rows, strict=True)))
shares = st.integers(0, 8).map(lambda eighths: eighths / 8)


def every_point(labels, scores, weights):
    """Return exact (tp, fp, fn) at each score."""
    return [
        tuple(map(Fraction, confusion(labels, scores, s, True, weights)[:3])) for s in set(scores)
    ]


@given(
    tied_rows,
    st.fixed_dictionaries(
        {},
        optional={"min_precision": shares, "min_recall": shares, "max_flagged": st.integers(0, 30)},
    ),
    st.sampled_from(
        [{}, {"beta": 0.5}, {"beta": 3}, {"fp_cost": 1, "fn_cost": 4}, {"fp_cost": 5, "fn_cost": 1}]
    ),
)
def test_the_chosen_point_is_the_best_of_those_allowed(rows, limits, aim):
    labels, scores, weights = rows

    def allowed(tp, fp, fn):
        precise = (tp / (tp + fp) if tp + fp else 0) >= limits.get("min_precision", 0)
        enough = tp / (tp + fn) >= limits.get("min_recall", 0)
        return precise and enough and tp + fp <= limits.get("max_flagged", 999)

    def merit(tp, fp, fn):
        if "fp_cost" in aim:
            return -aim["fp_cost"] * fp - aim["fn_cost"] * fn
        if aim or not limits:
            square = Fraction(aim.get("beta", 1)) ** 2
            return (1 + square) * tp / ((1 + square) * tp + square * fn + fp)
        if "min_precision" in limits:
            return tp
        return (tp / (tp + fp), tp) if "min_recall" in limits else tp + fp

    points = every_point(*rows)
    if "fp_cost" in aim:
        points.append((0, 0, points[0][0] + points[0][2]))
    elif aim or set(limits) != {"max_flagged"}:
        points = [point for point in points if point[0]]  # A threshold must find something.
    merits = [merit(*point) for point in points if allowed(*point)]
    curve = filled(ExactPR(), labels, scores, weights=weights).curve()
    if not merits:
        with pytest.raises(InputError, match="best attainable"):
            curve.choose(**limits, **aim)
        return
    point = curve.choose(**limits, **aim)
    counts = confusion(labels, scores, point.threshold, point.inclusive, weights)
    assert matrix(point) == counts
    assert allowed(*map(Fraction, counts[:3]))
    assert merit(*map(Fraction, counts[:3])) == max(merits)


def test_an_unattainable_goal_gives_the_best_attainable():
    curve = filled(ExactPR(), [0, 1, 1, 0], [0.9, 0.8, 0.7, 0.1]).curve()
    with pytest.raises(InputError, match=r"precision 0.9: .* 0.666667, at score >= 0.7\."):
        curve.choose(min_precision=0.9)


@pytest.mark.parametrize("name", ["precision", "recall"])
def test_with_confidence_a_minimum_holds_at_its_lower_limit(name):
    labels, scores = model(600)
    curve = filled(ExactPR(), labels, scores, weights=1 + scores).curve()
    interval = getattr(curve, f"{name}_interval")
    aim = {"precision": "tp", "recall": "precision"}[name]
    points = [p for p in map(curve.at, curve.thresholds) if interval(p, 0.9)[0] >= 0.6]
    best = max(points, key=lambda point: getattr(point, aim))
    assert curve.choose(**{f"min_{name}": 0.6}, confidence=0.9) == best
    assert best != curve.choose(**{f"min_{name}": 0.6})


@pytest.mark.parametrize(
    "goal",
    [
        {"min_precision": 90},
        {"min_recall": np.nan},
        {"fp_cost": 1},
        {"fp_cost": -1, "fn_cost": 1},
        {"fp_cost": 1, "fn_cost": 1, "beta": 2},
        {"beta": 0},
        {"confidence": 0.9},
        {"min_recall": 0.5, "confidence": 95},
    ],
)
def test_a_senseless_goal_is_refused(goal):
    with pytest.raises(InputError):
        filled(ExactPR()).curve().choose(**goal)


def test_without_positives_only_a_budget_can_be_filled():
    curve = filled(ExactPR(), [0, 0], [0.1, 0.2]).curve()
    assert curve.choose(max_flagged=1).threshold == 0.2
    with pytest.raises(InputError, match="no positives"):
        curve.choose()


@given(tied_rows)
def test_roc_auc_and_the_trapezoid_area(rows):
    labels, scores, weights = rows
    curve = filled(ExactPR(), labels, scores, weights=weights).curve()
    precision, recall, _ = metrics.precision_recall_curve(labels, scores, sample_weight=weights)
    precision[-1] = precision[-2]  # Spark starts level with the first point.
    assert curve.trapezoid_pr_area == pytest.approx(metrics.auc(recall, precision))
    expected = (
        np.nan if all(labels) else metrics.roc_auc_score(labels, scores, sample_weight=weights)
    )
    assert [curve.roc_auc, *curve.roc_auc_bounds] == pytest.approx([expected] * 3, nan_ok=True)


@pytest.mark.parametrize("resolution", [1, 64])
def test_binned_roc_auc_has_bounds(resolution):
    labels, scores = model(20_000)
    low, high = filled(HistogramPR(resolution), labels, scores).curve().roc_auc_bounds
    assert low < metrics.roc_auc_score(labels, scores) < high < low + 0.3 / resolution


def test_rescaling_weighs_the_negatives(make):
    labels, scores = model(3000, separation=0.5)
    curve = filled(make(), labels, scores.round(2)).curve()
    odds = labels.sum() / (~labels).sum()
    for given_as, weight in [({"negative_rate": 0.25}, 4), ({"prevalence": 0.1}, 9 * odds)]:
        weights = np.where(labels, 1, weight)
        assert_is_sklearn_curve(curve.rescaled(**given_as), labels, scores.round(2), weights)
    assert curve.negatives == (~labels).sum()


def test_rescaling_warns_when_few_negatives_are_near_the_top():
    curve = filled(ExactPR(), *model(400, prevalence=0.5, separation=3)).curve()
    with pytest.warns(UserWarning, match="may be too high"):
        curve.rescaled(negative_rate=0.01)


@pytest.mark.parametrize(
    "given_as",
    [
        {},
        {"negative_rate": 0},
        {"negative_rate": 100},
        {"prevalence": 1},
        {"negative_rate": 0.5, "prevalence": 0.5},
    ],
)
def test_a_senseless_rescaling_is_refused(given_as):
    with pytest.raises(InputError):
        filled(ExactPR()).curve().rescaled(**given_as)


@pytest.mark.parametrize("weight", [1, 1 / 3, 0.7, 0.1])
def test_a_uniform_weight_does_not_move_the_choice(weight):
    labels = [1] * 8 + [0, 1, 0, 1]
    curve = filled(ExactPR(), labels, np.arange(12, 0, -1), weights=weight).curve()
    assert curve.choose(min_precision=0.9).threshold == 3
    assert curve.choose(min_recall=0.8).threshold == 5
    assert curve.choose(max_flagged=round(3 * weight, 15)).threshold == 10


@pytest.mark.parametrize("weights", [None, np.arange(1, 5001) % 4 + 0.5])
@pytest.mark.parametrize("budget", [40, 777.5, 10**6])
def test_a_budget_is_filled_from_rows_that_came_in_several_runs(weights, budget):
    rng = np.random.default_rng(0)
    labels, scores = rng.random(5000) < 0.3, rng.normal(size=5000).round(2)
    pr = ExactPR()
    for rows in (slice(4900), slice(4900, None)):
        pr.update(labels[rows], scores[rows], weights=None if weights is None else weights[rows])
        curve = pr.curve()
    mass = np.ones(5000) if weights is None else weights
    lowest = min(score for score in np.unique(scores) if mass[scores >= score].sum() <= budget)
    assert curve.choose(max_flagged=budget).threshold == lowest

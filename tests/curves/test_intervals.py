import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import average_precision_score

from streampr import ExactPR, HistogramPR, InputError
from streampr.curves.intervals import Influence
from tests.samples import filled, model


def test_influence_is_the_slope_of_ap_in_a_rows_weight():
    labels, scores = model(40)
    scores, weights = scores.round(1), 1 + scores
    steps = filled(ExactPR(), labels, scores, weights=weights).curve().steps
    base = average_precision_score(labels, scores, sample_weight=weights)
    slopes = [
        (average_precision_score(labels, scores, sample_weight=weights + 1e-7 * row) - base) / 1e-7
        for row in np.eye(40)
    ]
    assert Influence.from_steps(steps).of_rows(labels, scores) == pytest.approx(slopes, abs=1e-7)


@pytest.mark.filterwarnings("ignore:Few negatives")
@pytest.mark.parametrize(
    ("positives", "rate", "spread"), [(50, 1, 0), (500, 1, 0), (200, 1, 0.7), (200, 0.02, 0)]
)
def test_intervals_cover_the_truth(positives, rate, spread):
    # Scores are normal, 2 apart, and one row in 11 is positive.
    recall = (np.arange(100_000) + 0.5) / 100_000
    precision = recall / (recall + 10 * norm.sf(2 + norm.isf(recall)))
    truths = [precision.mean(), 0.5 / (0.5 + 10 * norm.sf(2)), 0.5]
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        ones, zeros = rng.poisson([positives, 10 * positives * rate])
        labels = np.arange(ones + zeros) < ones
        scores = rng.normal(2 * labels)
        pr = filled(ExactPR(), labels, scores, weights=rng.lognormal(0, spread, len(labels)))
        curve = pr.curve().rescaled(negative_rate=rate)
        point = curve.at(2)
        intervals = (
            curve.average_precision_interval(),
            curve.precision_interval(point),
            curve.recall_interval(point),
        )
        covered.append(
            [low <= truth <= high for truth, (low, high) in zip(truths, intervals, strict=True)]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.955] * 3, abs=0.035)


def test_unweighted_ratios_have_wilsons_interval():
    curve = filled(ExactPR(), *model(500)).curve()
    point = curve.at(0.5)
    for interval, misses in [
        (curve.precision_interval, point.fp),
        (curve.recall_interval, point.fn),
    ]:
        expected = binomtest(int(point.tp), int(point.tp + misses)).proportion_ci(0.9, "wilson")
        assert interval(point, 0.9) == pytest.approx(expected)


@pytest.mark.parametrize("weight", [1e-9, 1000])
def test_weights_are_never_counts(make_merging, weight):
    labels, scores = model(300)
    plain = filled(ExactPR(), labels, scores.round(1)).curve()
    heavy = filled(make_merging(), labels, scores.round(1), weights=weight).curve()
    assert heavy.average_precision_interval() == pytest.approx(plain.average_precision_interval())
    assert heavy.precision_interval(heavy.at(0.9)) == pytest.approx(
        plain.precision_interval(plain.at(0.9))
    )


def test_a_histogram_gives_nearly_the_exact_interval():
    labels, scores = model(50_000)
    exact, binned = (
        filled(pr, labels, scores, weights=scores).curve() for pr in (ExactPR(), HistogramPR(512))
    )
    assert binned.average_precision_interval() == pytest.approx(
        exact.average_precision_interval(), abs=1e-3
    )


def test_a_perfect_sample_is_not_taken_for_certainty():
    curve = filled(ExactPR(), [1] * 10 + [0] * 10, range(20, 0, -1)).curve()
    for low, high in (curve.average_precision_interval(), curve.precision_interval(curve.at(11))):
        assert 0.3 < low < 0.9 < high == 1


def test_what_has_no_interval_gets_nan():
    empty = filled(ExactPR(), [0], [0.5]).curve()
    huge = filled(ExactPR(), weights=1e200).curve()
    intervals = [
        empty.average_precision_interval(),
        empty.recall_interval(empty.at(0)),
        empty.precision_interval(empty.at(1)),
    ]
    intervals += [huge.average_precision_interval(), huge.precision_interval(huge.at(0.2))]
    assert np.isnan(intervals).all()
    with pytest.raises(InputError, match="confidence"):
        empty.average_precision_interval(95)

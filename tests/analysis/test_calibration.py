"""Whether scores are probabilities. The rate of false alarms is in benchmarks/."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss

from streampr import evaluate


def calibrated(rows=30_000, seed=0):
    rng = np.random.default_rng(seed)
    scores = 1 / (1 + np.exp(5 - 2 * rng.normal(size=rows)))
    weights, shops = rng.integers(1, 4, rows), rng.choice(["a", "b"], rows)
    return pd.DataFrame(
        {"label": rng.random(rows) < scores, "score": scores, "w": weights, "shop": shops}
    )


LOG = calibrated()


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_figures_and_the_curve_are_scikit_learns(weight):
    own, weights = (
        evaluate(LOG, calibration=True, weight=weight).calibration,
        LOG.w if weight else LOG.w * 0 + 1,
    )
    assert own.brier_score == pytest.approx(
        brier_score_loss(LOG.label, LOG.score, sample_weight=weights)
    )
    assert own.expected_positives == pytest.approx(LOG.score @ weights)
    fit = IsotonicRegression().fit(LOG.score, LOG.label, weights)
    means, shares = np.transpose([step[:2] for step in own.curve])
    assert shares == pytest.approx(fit.predict(means))
    assert sum(step.rows for step in own.curve) == weights.sum()


def test_a_histogram_gives_nearly_the_same_and_a_coarse_one_says_that_it_cannot():
    own = evaluate(LOG, calibration=True, resolution=2048).calibration
    assert own.brier_score == pytest.approx(brier_score_loss(LOG.label, LOG.score), rel=1e-3)
    coarse = evaluate(LOG, calibration=True, resolution=1)
    assert math.isnan(coarse.calibration.expected_positives)
    assert "too wide" in coarse.warnings[0]


def test_a_group_whose_scores_are_inflated_is_named(cli):
    LOG.assign(score=LOG.score.where(LOG.shop == "a", LOG.score**0.7)).to_parquet("log.parquet")
    found = cli("eval", "log.parquet", "--calibration", "--by", "shop", "--json").json
    a, b = (own["calibration"] for own in found["groups"])
    assert (a["miscalibrated"], b["miscalibrated"]) == (False, True)
    assert {band["fault"] for band in b["bands"]} - {None} == {"too high"}
    assert "not calibrated" in cli("eval", "log.parquet", "--calibration").out


def test_right_scores_are_seldom_called_wrong():
    logs = (calibrated(5000, seed) for seed in range(40))
    assert sum(evaluate(log, calibration=True).calibration.miscalibrated for log in logs) <= 3


def test_selected_labels_and_dropped_negatives_are_allowed_for():
    draws = np.random.default_rng(1).random(len(LOG))
    selected = LOG.assign(label=LOG.label.astype(float).where((LOG.score > 0.1) | (draws < 0.2)))
    thinned = LOG[LOG.label | (draws < 0.5)]
    for log, options in ((selected, {"unlabelled": "estimate"}), (thinned, {"negative_rate": 0.5})):
        own = evaluate(log, calibration=True, **options).calibration
        assert own.miscalibrated is False
        assert own.expected_positives == pytest.approx(LOG.score.sum(), rel=0.03)
        assert own.brier_score == pytest.approx(brier_score_loss(LOG.label, LOG.score), rel=0.06)


def test_logits_have_a_reliability_curve_but_no_brier_score():
    result = evaluate(LOG.assign(score=np.log(LOG.score)), calibration=True)
    assert result.to_dict()["calibration"]["brier_score"] is None
    assert "between 0 and 1" in result.warnings[0]
    assert result.calibration.curve[0].precision > result.calibration.curve[-1].precision


def test_the_report_draws_the_curve_only_when_asked():
    assert "Isotonic fit" in evaluate(LOG, calibration=True).to_html()
    assert "Isotonic fit" not in evaluate(LOG).to_html()
    assert "calibration" not in evaluate(LOG).to_dict()


def test_ranges_that_cannot_be_judged_are_no_all_clear():
    blind = LOG.assign(label=LOG.label.astype(float).where(LOG.score > 0.1))
    for log, options in ((blind, {"unlabelled": "estimate"}), (LOG, {"resolution": 1})):
        result = evaluate(log, calibration=True, **options)
        assert result.calibration.miscalibrated is None
        assert "cannot be judged" in str(result)
        assert "nan" not in str(result).split()


@pytest.mark.parametrize("options", [{"memory": "150kB"}, {"resolution": 8}])
def test_the_ranges_hold_their_own_rows_whatever_is_binned(options):
    for band in evaluate(LOG, calibration=True, **options).calibration.bands:
        assert band.rows == LOG.score.between(band.lowest_score, band.highest_score).sum()

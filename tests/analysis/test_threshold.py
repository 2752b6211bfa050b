"""Two thresholds, budgets over unlabelled rows, and other prevalences."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_recall_curve

import streampr
from streampr import InputError, choose_threshold
from tests.decisions import DAYS, reviewed, three_models, within_a_week

LOG = three_models().rename(columns={"new": "score"})


def weights_at(prevalence):
    observed = LOG.label.mean()
    return np.where(LOG.label, prevalence / observed, (1 - prevalence) / (1 - observed))


def lowest_with(precision, weights=None):
    found, _, thresholds = precision_recall_curve(LOG.label, LOG.score, sample_weight=weights)
    thresholds = thresholds[found[:-1] >= precision]
    return thresholds[np.isin(thresholds, LOG.score[LOG.label])].min()


def lowest_shown_to_have(precision, rows=LOG):
    """Go by the lower end of Wilson's 95% interval."""
    ranked = rows.sort_values("score", ascending=False)
    flagged, hits, z = np.arange(1, len(rows) + 1), ranked.label.cumsum(), 1.959963984540054
    margin = z * np.sqrt(hits * (flagged - hits) / flagged + z * z / 4)
    lowest = (hits + z * z / 2 - margin) / (flagged + z * z)
    return ranked.score[(lowest >= precision) & ranked.label].min()


def test_the_budget_is_for_the_band_beneath_the_automatic_threshold(cli):
    log = within_a_week(LOG)
    log.to_parquet("log.parquet")
    flags = "--auto-precision", "0.95", "--max-flagged", "100/1d", "--time", "time"
    found = cli("threshold", "log.parquet", *flags, "--json").json
    auto = lowest_shown_to_have(0.95)
    band = log[log.score < auto].nlargest(100 * DAYS // 2, "score")
    assert (found["auto"]["threshold"], found["threshold"]) == (auto, band.score.min())
    assert (found["review"]["rows"], found["review"]["positives"]) == (500, band.label.sum())
    assert found["review"]["precision"] == pytest.approx(band.label.mean())
    assert found["budget"]["worst_flagged"] == band.groupby(band.time.dt.date).size().max()
    assert "Act unseen when" in cli("threshold", "log.parquet", *flags).out


def test_where_no_threshold_is_precise_enough_nothing_is_automatic():
    result = choose_threshold(LOG, auto_precision=0.999, confidence=0.95, max_flagged=500)
    assert (result.auto, result.review.rows) == (None, 500)
    assert result.threshold == LOG.score.nlargest(500).min()
    assert "never" in str(result)


def test_each_group_has_its_own_two_thresholds():
    result = choose_threshold(LOG, auto_precision=0.9, max_flagged=100, by="shop")
    for shop, rows in LOG[LOG.shop.isin(["b", "c"])].groupby("shop"):
        own = result.groups[shop]
        assert own.auto.threshold == lowest_shown_to_have(0.9, rows)
        assert rows.score.between(own.threshold, own.auto.threshold, "left").sum() == 100
    assert result.groups["a"].auto is None  # It has too few positives to show that precision.


def test_the_band_is_estimated_from_selected_labels():
    log = reviewed(LOG.assign(old=LOG.score))
    result = choose_threshold(log, auto_precision=0.9, max_flagged=1500, unlabelled="estimate")
    band = LOG[LOG.score.between(result.threshold, result.auto.threshold, "left")]
    assert len(band) == 1500
    low, high = result.review.precision_interval
    assert low < band.label.mean() < high


@pytest.mark.parametrize("resolution", [None, 2048])
def test_a_budget_counts_the_unlabelled_rows_beside_a_fair_sample(resolution):
    log = LOG.assign(label=LOG.label.astype(float).where(LOG.index % 5 == 0))
    result = choose_threshold(log, max_flagged=1000, missing="skip", resolution=resolution)
    assert 990 < (LOG.score >= result.threshold).sum() <= 1000


def test_another_prevalence_is_a_reweighting_of_the_classes():
    weights = weights_at(0.02)
    result = streampr.evaluate(LOG, prevalence=0.02, by="shop", thresholds=[2])
    for own, rows in [(result, LOG), *((result.groups[k], v) for k, v in LOG.groupby("shop"))]:
        expected = average_precision_score(
            rows.label, rows.score, sample_weight=weights[rows.index]
        )
        assert own.average_precision == pytest.approx(expected)
    assert result.points[0].recall == pytest.approx((LOG.score[LOG.label] >= 2).mean())
    assert result.to_dict()["observed_prevalence"] == pytest.approx(LOG.label.mean())
    assert "is assumed" in str(result)
    chosen = choose_threshold(LOG, prevalence=0.02, min_precision=0.8)
    assert chosen.threshold == lowest_with(0.8, weights)


def test_another_prevalence_leaves_the_saved_state_as_it_was(folder):
    streampr.evaluate(LOG, prevalence=0.02, save="state")
    assert streampr.load("state").curve().positives == LOG.label.sum()


def test_at_the_stated_prevalences_the_goal_is_just_met():
    precise = choose_threshold(LOG, min_precision=0.8, confidence=0.95)
    lost, flagged = precise.to_dict()["lost_below_prevalence"], LOG.score >= precise.threshold
    assert lost < LOG.label.mean()
    assert np.average(LOG.label[flagged], weights=weights_at(lost)[flagged]) == pytest.approx(0.8)
    bounded = choose_threshold(LOG, min_precision=0.8, max_flagged=2000)
    lost = bounded.prevalence_limits.lost_above_prevalence
    assert weights_at(lost)[LOG.score >= bounded.threshold].sum() == pytest.approx(2000)


def test_with_costs_the_goal_is_lost_where_flagging_saves_nothing():
    result = choose_threshold(LOG, fp_cost=10, fn_cost=1, amounts="amount")
    weights = weights_at(result.prevalence_limits.lost_below_prevalence)
    saved = weights * np.where(LOG.label, LOG.amount, -10)
    assert saved[LOG.score >= result.threshold].sum() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("prevalence", [0, 1, 5])
def test_a_prevalence_is_a_share(prevalence):
    with pytest.raises(InputError, match="prevalence"):
        streampr.evaluate(LOG, prevalence=prevalence)


@pytest.mark.parametrize("goal", [{"min_precision": 0.9}, {"fp_cost": 9, "fn_cost": 1}])
def test_a_lax_automatic_threshold_does_not_override_the_goal(goal):
    result = choose_threshold(LOG, auto_precision=0.7, **goal)
    assert result.threshold == result.auto.threshold == choose_threshold(LOG, **goal).threshold
    assert result.review.rows == 0


def test_a_log_too_large_for_memory_gives_each_days_true_count():
    with pytest.warns(match="memory"):
        result = choose_threshold(LOG, max_flagged="50/1d", time="time", memory="100kB")
    by_day = (LOG.score >= result.threshold).groupby(LOG.time.dt.date).sum()
    assert list(result.budget.flagged.values()) == by_day.tolist()


def test_infinite_scores_use_the_budget_too():
    log = {"label": [0, 1, 1, 0, 1, 0], "score": [np.inf, np.inf, 0.9, 0.8, 0.7, 0.1]}
    review = choose_threshold(log, max_flagged=4, auto_precision=0.99).review
    assert (review.rows, review.positives) == (4, 2)

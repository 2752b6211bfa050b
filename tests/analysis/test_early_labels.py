"""The estimate from early labels, where the rows that it is for are not all alike."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, recall_score

from streampr import estimate
from streampr.analysis import ages, unsettled
from tests.traffic import DAY, START, in_loads, scored, traffic

TIMES = {"time": "time", "label_time": "label_time", "as_of": START + 42 * DAY, "maturity": "20d"}
COLUMNS = ["time", "label", "score", "label_time"]


def holds(interval, value):
    return interval[0] <= value <= interval[1]


@pytest.mark.parametrize(
    ("days", "damage", "loads"),
    [(8, 2.0, 0), (2, 2.0, 0), (5, 2.0, 6.1), (4, -1.0, 6.1), (0, 0, 1)],
)
def test_intervals_hold_what_a_model_that_changes_within_the_stretch_comes_to(days, damage, loads):
    held = []
    for seed in range(20):
        rows = traffic(40_000, 42, prevalence=0.15, seed=seed)
        rows = scored(rows, damage * (rows.day >= 42 - days))
        log = in_loads(rows, loads, np.inf) if loads else rows
        estimated = estimate(log[COLUMNS], **TIMES, recent="16d", thresholds=0.3).from_early_labels
        young = rows[rows.time > TIMES["as_of"] - 16 * DAY]
        truths = {
            estimated.average_precision_interval: average_precision_score(young.label, young.score),
            estimated.points[0].recall_interval: recall_score(young.label, young.score >= 0.3),
        }
        held.append([holds(interval, truth) for interval, truth in truths.items()])
    assert np.mean(held, axis=0).min() >= 0.9


def test_young_rows_count_as_much_as_old_ones():
    rows = traffic(300_000, 42, prevalence=0.15)
    rows = scored(rows, 2.0 * (rows.day >= 34))
    estimated, young = estimate(rows[COLUMNS], **TIMES).from_early_labels, rows[rows.day >= 22]
    truth = average_precision_score(young.label, young.score)
    assert estimated.average_precision == pytest.approx(truth, abs=0.02)
    assert np.ptp(estimated.average_precision_interval) < 0.07


def test_a_change_in_traffic_that_the_scores_know_of_is_no_disagreement():
    rows = traffic(300_000, 42, prevalence=0.15)
    rows = rows[(rows.day < 34) | (rows.score < 0.1)]
    result, young = estimate(rows[COLUMNS], **TIMES), rows[rows.day >= 22]
    truth = average_precision_score(young.label, young.score)
    assert holds(result.from_early_labels.average_precision_interval, truth)
    assert result.agree is True


def test_a_wave_of_high_scores_that_has_no_labels_yet_is_not_taken_for_false_alarms():
    rows = traffic(300_000, 42, prevalence=0.15)
    rows = rows[(rows.day >= 39) | (rows.score < 0.1) | (rows.id % 5 == 0)]
    result, young = estimate(rows[COLUMNS], **TIMES), rows[rows.day >= 22]
    truth = average_precision_score(young.label, young.score)
    assert holds(result.from_early_labels.average_precision_interval, truth)
    assert result.from_early_labels.average_precision == pytest.approx(truth, abs=0.06)


def error_in_ap(rows, days=14, **options):
    estimated = estimate(rows, **TIMES, recent=f"{days}d", **options).from_early_labels
    young = rows[rows.time > TIMES["as_of"] - days * DAY]
    truth = average_precision_score(young.label, young.score, sample_weight=young.get("weight"))
    return abs(estimated.average_precision - truth)


def test_a_few_hundred_early_labels_come_within_three_points_of_ap():
    errors = [error_in_ap(traffic(60_000, 42, seed=seed)) for seed in range(12)]
    assert np.mean(errors) < 0.03


@pytest.mark.parametrize("options", [{"weight": "weight"}, {"negative_rate": 0.25}])
def test_a_fault_is_followed_where_negatives_were_sampled(options):
    errors = []
    for seed in range(6):
        rows = traffic(150_000, 42, seed=seed)
        rows = scored(rows, 1.5 * (rows.day >= 35))
        sampled = rows[(rows.label == 1) | (rows.id % 4 == 0)]
        errors.append(error_in_ap(sampled.assign(weight=4 - 3 * sampled.label), **options))
    assert np.mean(errors) < 0.04  # Each negative stands for four, which adds noise.


FAULTS = {
    "three bad days": lambda rows: scored(rows, 2.0 * rows.day.between(35, 37)),
    "a slow decline": lambda rows: scored(rows, 0.1 * (rows.day - 28).clip(0)),
    "inverted": lambda rows: scored(rows, 5.0 * (rows.day >= 37)),
    "some scores stuck at the top": lambda rows: rows.assign(
        score=rows.score.mask((rows.day >= 36) & (rows.id % 30 == 0), 0.999)
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_that_are_not_one_smooth_change_are_followed_too(fault):
    errors = [error_in_ap(FAULTS[fault](traffic(200_000, 42, seed=seed))) for seed in range(4)]
    assert np.mean(errors) < 0.03


def test_the_figures_do_not_depend_on_the_confidence_and_lie_in_their_intervals():
    log = traffic(60_000, 42)[COLUMNS]
    usual, narrow = (
        estimate(log, **TIMES, thresholds=0.3, confidence=level).from_early_labels
        for level in (0.95, 0.05)
    )
    assert narrow.average_precision == usual.average_precision
    assert holds(narrow.average_precision_interval, narrow.average_precision)
    [point] = narrow.points
    assert holds(point.precision_interval, point.precision)
    assert holds(point.recall_interval, point.recall)


def test_a_sample_of_the_early_positives_serves_as_well_as_all(monkeypatch):
    log = traffic(200_000, 42, prevalence=0.3)[COLUMNS]
    whole = estimate(log, **TIMES).from_early_labels
    monkeypatch.setattr(unsettled, "_MOST_IMMATURE_POSITIVES", 4000)
    monkeypatch.setattr(ages, "_SAMPLED_POSITIVES", 4000)
    thinned = estimate(log, **TIMES).from_early_labels
    assert thinned.average_precision != whole.average_precision
    assert thinned.positives == pytest.approx(whole.positives, rel=0.005)
    assert thinned.average_precision == pytest.approx(whole.average_precision, abs=0.005)

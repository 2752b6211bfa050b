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
        found = estimate(log[COLUMNS], **TIMES, recent="16d", thresholds=0.3).from_early_labels
        young = rows[rows.time > TIMES["as_of"] - 16 * DAY]
        truths = {
            found.average_precision_interval: average_precision_score(young.label, young.score),
            found.points[0].recall_interval: recall_score(young.label, young.score >= 0.3),
        }
        held.append([holds(*each) for each in truths.items()])
    assert np.mean(held, axis=0).min() >= 0.9


def test_young_rows_count_as_much_as_old_ones():
    rows = traffic(300_000, 42, prevalence=0.15)
    rows = scored(rows, 2.0 * (rows.day >= 34))
    found, young = estimate(rows[COLUMNS], **TIMES).from_early_labels, rows[rows.day >= 22]
    truth = average_precision_score(young.label, young.score)
    assert found.average_precision == pytest.approx(truth, abs=0.02)
    assert np.ptp(found.average_precision_interval) < 0.07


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


def test_a_sample_of_the_early_positives_serves_as_well_as_all(monkeypatch):
    log = traffic(200_000, 42, prevalence=0.3)[COLUMNS]
    whole = estimate(log, **TIMES).from_early_labels
    monkeypatch.setattr(unsettled, "_MOST_YOUNG", 4000)
    monkeypatch.setattr(ages, "_SAMPLED_POSITIVES", 4000)
    thinned = estimate(log, **TIMES).from_early_labels
    assert thinned.average_precision != whole.average_precision
    assert thinned.positives == pytest.approx(whole.positives, rel=0.005)
    assert thinned.average_precision == pytest.approx(whole.average_precision, abs=0.005)

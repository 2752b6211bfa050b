"""Many groups with unlabelled rows, which are estimated all at once."""

import numpy as np
import pandas as pd
import pytest

import streampr
from streampr import evaluate
from streampr.accumulators import shared

pytestmark = pytest.mark.filterwarnings("ignore:(Left out of the mean|In \\d+ of the groups)")
GROUPS = 40


def reviewed(seed, chances, rows=12_000):
    """Return groups of very different sizes, with labels drawn by the chances of their scores."""
    rng = np.random.default_rng(seed)
    truth = rng.random(rows) < 0.2
    score = rng.normal(2.0 * truth).round(2)
    probability = chances(score) + np.zeros(rows)
    columns = {
        "shop": rng.zipf(1.2, rows) % GROUPS,
        "score": score,
        "label": np.where(rng.random(rows) < probability, truth, np.nan),
        "chance": probability,
        "weight": rng.integers(1, 4, rows),
    }
    return pd.DataFrame(columns)


def high_scores_mostly(score):
    return np.where(score > 1, 0.9, 0.25)


def high_scores_only(score):
    return np.where(score > 0.5, 0.8, 0)


def figures(result):
    point = result.points[0]
    return [
        result.positives,
        result.average_precision,
        *result.average_precision_interval,
        point.precision,
        *point.precision_interval,
        *np.ravel(result.curve.unknown_scores),
    ]


@pytest.mark.parametrize("chances", [high_scores_mostly, high_scores_only])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_by_probabilities_a_group_has_the_estimate_of_its_rows_alone(chances, weight):
    log = reviewed(0, chances)
    options = {"sampling_probability": "chance", "weight": weight, "thresholds": 1.5}
    result = evaluate(log, by="shop", **options)
    columns = result.to_dict()["groups"]
    for shop, rows in log.groupby("shop"):
        alone = evaluate(rows, **options)
        assert figures(result.groups[shop]) == pytest.approx(figures(alone), nan_ok=True)
        interval = columns[shop]["points"][0]["precision_interval"]
        assert interval == pytest.approx(alone.points[0].precision_interval)


@pytest.mark.parametrize("options", [{"unlabelled": "estimate"}, {"sampling_probability": "p"}])
def test_unlabelled_rows_count_as_the_labelled_rows_of_their_group_and_score(options):
    """At each of two scores, a group has 200 labels. It has 600 more rows at the lower one."""
    parts = []
    for shop in range(GROUPS):
        high = np.arange(200) < 100 + shop
        low = np.append(np.arange(200) < 1 + shop, np.full(600, np.nan))
        parts.append(pd.DataFrame({"shop": shop, "score": 0.9, "label": high * 1.0, "p": 1.0}))
        parts.append(pd.DataFrame({"shop": shop, "score": 0.1, "label": low, "p": 0.25}))
    result = evaluate(pd.concat(parts), by="shop", **options)
    positives = [100 + shop + 4 * (1 + shop) for shop in range(GROUPS)]
    assert result.to_arrow()["positives"].to_pylist() == pytest.approx(positives)
    for shop, total in enumerate(positives):
        share_at_the_top = (100 + shop) / total
        expected = share_at_the_top * (100 + shop) / 200 + (1 - share_at_the_top) * total / 1000
        assert result.groups[shop].average_precision == pytest.approx(expected)
    assert result.positives == pytest.approx(sum(positives))


@pytest.mark.parametrize("chances", [high_scores_mostly, high_scores_only])
def test_an_estimate_by_group_is_the_same_wherever_the_rows_are_kept(folder, monkeypatch, chances):
    log = reviewed(1, chances)
    options = {"by": "shop", "unlabelled": "estimate"}

    def hits(pr):
        return [pr[shop].curve().at(1.5).tp for shop in range(GROUPS)] + [pr.curve().at(1.5).tp]

    result = evaluate(log, thresholds=1.5, save="state", **options)
    true_positives = [answer.points[0].tp for answer in (*result.groups.values(), result)]
    assert true_positives[-1] == pytest.approx(sum(true_positives[:-1]))
    partly_asked_for = streampr.replay(log, **options)
    assert partly_asked_for[3].curve().at(1.5).tp == pytest.approx(true_positives[3])
    assert hits(partly_asked_for.copy()) == pytest.approx(true_positives)
    assert hits(streampr.load("state")) == pytest.approx(true_positives)
    monkeypatch.setattr(shared, "MANY_KEYS", 10**9)
    assert hits(streampr.replay(log, **options)) == pytest.approx(true_positives)

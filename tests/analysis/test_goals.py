"""The goals that limit a share of the rows or of the negatives, and budgets of groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_curve

import streampr
from streampr import InputError, choose_threshold
from tests.decisions import reviewed, three_models, top

LOG = three_models().rename(columns={"new": "score"})


def best_recall_at(max_fpr, rows=LOG, score="score", weights=None):
    rates, recalls, _ = roc_curve(
        rows.label, rows[score], sample_weight=weights, drop_intermediate=False
    )
    return recalls[rates <= max_fpr].max()


@pytest.mark.parametrize("max_fpr", [0, 0.001, 0.01, 0.3, 1])
@pytest.mark.parametrize("weight", [None, "amount"])
def test_a_false_positive_rate_gives_the_most_recall_that_it_allows(max_fpr, weight):
    choice = choose_threshold(LOG, max_fpr=max_fpr, weight=weight)
    weights = None if weight is None else LOG[weight]
    assert choice.point.recall == pytest.approx(best_recall_at(max_fpr, weights=weights))
    negatives = LOG[~LOG.label]
    rate = np.average(negatives.score >= choice.threshold, weights=weight and negatives[weight])
    assert choice.to_dict()["false_positive_rate"] == pytest.approx(rate)
    assert rate <= max_fpr


def test_each_group_and_a_bare_curve_keep_to_the_rate(cli):
    LOG.to_parquet("log.parquet")
    result = cli("threshold", "log.parquet", "--max-fpr", "0.02", "--by", "shop", "--json").json
    expected = [best_recall_at(0.02, rows) for _, rows in LOG.groupby("shop")]
    assert [group["recall"] for group in result["groups"]] == pytest.approx(expected)
    point = streampr.replay(LOG).curve().choose(max_fpr=0.02)
    assert point.recall == pytest.approx(best_recall_at(0.02))


def test_a_rate_that_is_met_exactly_is_met():
    log = {"label": [0] * 7 + [1] + [0] * 93, "score": -np.arange(101)}
    assert choose_threshold(log, max_fpr=0.07).point.recall == 1
    with pytest.raises(InputError, match=r"at most 0\.06: the best attainable is 0\.07, at score"):
        choose_threshold(log, max_fpr=0.06)


def test_models_are_compared_at_a_rate():
    result = streampr.compare(LOG, scores=["old", "score"], max_fpr=0.01)
    gain = (best_recall_at(0.01) - best_recall_at(0.01, score="old")) * LOG.label.sum()
    [challenger] = result.comparisons
    assert challenger.gain == pytest.approx(gain)
    low, high = challenger.gain_interval
    assert 0 < low < gain < high


@pytest.mark.parametrize(("share", "rows"), [("5%", 1000), ("0.7%", 140), (" 100 %", 20_000)])
def test_a_share_of_the_rows_is_flagged(share, rows):
    choice = choose_threshold(LOG, max_flagged=share)
    assert choice.flagged == rows
    assert choice.threshold == LOG.score[top(LOG, "score", rows)].min()


def test_a_share_counts_the_rows_without_a_label():
    log = reviewed(LOG)
    choice = choose_threshold(log, score="old", max_flagged="2%", unlabelled="estimate")
    assert (log.old >= choice.threshold).sum() == 400


def test_each_group_flags_its_own_share_unless_the_budget_is_shared():
    choice = choose_threshold(LOG, max_flagged="5%", by="shop")
    sizes = LOG.shop.value_counts()
    assert {shop: group.flagged for shop, group in choice.groups.items()} == dict(sizes // 20)
    assert "at most 5% of the rows flagged" in str(choice)
    shared = choose_threshold(LOG, max_flagged="5%", by="shop", share_budget=True)
    in_rows = choose_threshold(LOG, max_flagged=1000, by="shop", share_budget=True)
    assert shared.together == in_rows.together


def test_groups_are_compared_within_their_own_budgets():
    result = streampr.compare(LOG, scores=["old", "score"], max_flagged="5%", by="shop")
    rows = LOG[LOG.shop == "c"]
    alone = streampr.compare(rows, scores=["old", "score"], max_flagged=len(rows) / 20)
    old, new = (rows.label[top(rows, score, len(rows) // 20)].sum() for score in ("old", "score"))
    [challenger] = result.groups["c"].comparisons
    assert challenger.gain == new - old
    assert challenger.gain_interval == pytest.approx(alone.comparisons[0].gain_interval, abs=5)


@pytest.mark.parametrize("budget", ["101%", "-1%", "%", "nan%", "5%/1d", "five%"])
def test_a_share_that_is_none_is_refused(budget):
    with pytest.raises(InputError, match="is no budget"):
        choose_threshold(LOG, max_flagged=budget)


@pytest.mark.parametrize(
    ("first", "last", "days"),
    [
        ("2026-01-06", "2026-02-01", 5),
        ("2025-12-01", "2026-01-04", 3),
        ("2026-01-03", "2026-01-05", 2),
    ],
)
def test_a_group_has_a_budget_only_while_it_has_rows(first, last, days):
    log = LOG[(LOG.shop != "b") | LOG.time.between(first, last, inclusive="left")]
    choice = choose_threshold(log, max_flagged="20/1d", time="time", by="shop")
    assert choice.groups["a"].flagged == 200
    assert choice.groups["b"].flagged == 20 * days
    budget = choice.groups["b"].budget
    assert (budget.periods, budget.mean_flagged) == (days, 20)


def test_half_a_first_day_counts_only_for_the_groups_that_reach_it():
    log = LOG[LOG.time >= pd.Timestamp("2026-01-01 12:00")]
    log = log[(log.shop != "b") | (log.time >= "2026-01-06")]
    choice = choose_threshold(log, max_flagged="20/1d", time="time", by="shop")
    assert choice.groups["a"].budget.periods == pytest.approx(9.5, abs=0.05)
    assert choice.groups["b"].budget.periods == pytest.approx(5)


def test_the_cost_of_a_miss_is_said_to_be_by_amount():
    text = str(choose_threshold(LOG, fp_cost=5, fn_cost=1, amounts="amount"))
    assert "1 for each unit of amount missed" in text
    assert "1 a miss" in str(choose_threshold(LOG, fp_cost=5, fn_cost=1))


def test_estimates_are_not_written_as_counts():
    choice = choose_threshold(reviewed(LOG), score="old", unlabelled="estimate", by="shop")
    assert "(TP about " in str(choice)
    assert "about" not in str(choose_threshold(LOG, by="shop"))

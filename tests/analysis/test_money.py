"""Amounts, and budgets for each period."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampr
from streampr import ExactPR, GroupedPR, HistogramPR, InputError
from streampr.accumulators.saving import to_bytes
from tests.traffic import traffic

LOG = traffic(rows=30_000, days=10, prevalence=0.1)
LOG["amount"] = np.random.default_rng(2).lognormal(3, 1.2, len(LOG)).round() * (LOG.id % 9 > 0)
LOG["w"] = 1.0 + LOG.id % 3


def money(log, threshold, weights=1):
    worth = log.amount * log.label * weights
    return worth[log.score >= threshold].sum(), worth[log.score < threshold].sum()


def costs(log):
    """Return the rows from the top down, with the cost of flagging up to each, at 5 and 0.5."""
    log = log.sort_values("score", ascending=False)
    worth = log.amount * log.label
    return log.assign(cost=5 * (1 - log.label).cumsum() + 0.5 * (worth.sum() - worth.cumsum()))


@pytest.mark.parametrize("make", [ExactPR, lambda: HistogramPR(4), lambda: streampr.GridPR(11)])
def test_amounts_follow_the_rows_at_every_threshold_through_saving_and_merging(make):
    pr = make()
    for start in range(0, len(LOG), 7000):
        rows, part = LOG[start : start + 7000], make()
        part.update(rows.label, rows.score, weights=rows.w, amounts=rows.amount)
        pr.merge(pickle.loads(pickle.dumps(part)) if start % 2000 else part)
    curve = pickle.loads(pickle.dumps(pr.curve()))
    for threshold in curve.thresholds[:: len(curve.thresholds) // 20 + 1]:
        point = curve.at(threshold)
        assert (point.amount_caught, point.amount_missed) == money(LOG, threshold, LOG.w)
        assert point.tp == LOG.w[(LOG.score >= threshold) & (LOG.label == 1)].sum()
    lowest = curve.thresholds[curve.thresholds >= 0.1234][-1]  # A bin that is cut is not flagged.
    caught, missed = money(LOG, lowest, LOG.w)
    assert curve.point_at(0.1234).amount_recall == caught / (caught + missed)


def test_a_histogram_holds_amounts_in_bounded_memory():
    pr, rng = HistogramPR(4), np.random.default_rng(0)
    for _ in range(40):
        pr.update(np.ones(10_000), rng.random(10_000), amounts=2)
    assert pr._summaries["amounts"].bytes < 70_000 * 24
    assert (pr.curve().at(0).amount_caught, len(to_bytes(pr)) < 20_000) == (800_000, True)


def test_a_format_1_state_with_amounts_opens_whole():
    # Rows 0 to 199: every third is positive, the score is the row modulo 7, the amount the row.
    point = streampr.load(Path(__file__).parents[1] / "state/format-1/amounts.state").curve().at(4)
    assert point.amount_caught == sum(n for n in range(0, 200, 3) if n % 7 >= 4)


@pytest.mark.parametrize("flags", [[], ["--memory", "200KB"], ["--by", "device"]])
def test_the_threshold_is_the_one_that_costs_least(cli, folder, flags):
    LOG.to_parquet("log.parquet")
    command = "threshold", "log.parquet", "--amount", "amount", "--fp-cost", "5", "--fn-cost", "0.5"
    result, best = cli(*command, *flags, "--json").json, costs(LOG).nsmallest(1, "cost").iloc[0]
    assert (result["threshold"], result["cost"]) == (best.score, best.cost)
    assert result["cost_without_flags"] == 0.5 * (LOG.amount * LOG.label).sum()
    assert result["precision"] == LOG.label[LOG.score >= best.score].mean()
    assert f"{money(LOG, best.score)[0]:,.0f} caught" in cli(*command, *flags).out


def test_a_budget_holds_on_average_and_says_which_days_go_over(cli, folder):
    LOG.to_parquet("log.parquet")
    command = "threshold", "log.parquet", "--amount", "amount", "--fp-cost", "5", "--fn-cost", "0.5"
    command += "--max-flagged", "50/1d", "--time", "time", "--by", "device"
    result = cli(*command, "--json").json
    for found, rows in ((result, LOG), (result["groups"][0], LOG[LOG.device == "ios"])):
        best = costs(rows).head(500).nsmallest(1, "cost").iloc[0]
        daily, budget = rows.day[rows.score >= best.score].value_counts(), found["budget"]
        assert (found["threshold"], budget["periods"]) == (best.score, 10)
        assert (budget["periods_over"], budget["worst_flagged"]) == (
            (daily > 50).sum(),
            daily.max(),
        )
        assert daily[int(budget["worst_period"][8:10]) - 1] == daily.max()
    out = cli(*command).out
    assert "of 10 periods go over 50" in out
    assert "Each group has the whole budget" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-flagged", "50/1d"], "--time"),
        (["--max-flagged", "many"], "500/1d"),
        (["--max-flagged", "50/1d", "--time", "time", "--every", "1w"], "Leave out --every"),
        (["--amount", "evidence"], 'in column "evidence" is negative'),
    ],
)
def test_bad_budgets_and_amounts_are_refused(cli, folder, flags, message):
    LOG.to_parquet("log.parquet")
    result = cli("threshold", "log.parquet", *flags)
    assert (result.status, message in result.err) == (2, True)


def test_only_a_positive_needs_an_amount_and_then_all_batches_do():
    pr = GroupedPR()
    pr.update([1, 0], [0.9, 0.8], groups="a", amounts=[0, None])
    assert pr["a"].curve().at(0.5).amount_caught == 0
    with pytest.raises(InputError, match="is missing"):
        pr.update([1, 0], [0.9, 0.8], groups="a", amounts=[None, 1])
    with pytest.raises(InputError, match="Rows with amounts cannot"):
        pr.update(1, 0.5, groups="b")


def test_the_table_has_each_threshold(cli, folder):
    LOG.to_parquet("log.parquet")
    flags = "--by", "device", "--thresholds", "0.3,0.5", "--amount", "amount", "--table", "t.csv"
    assert "Amount recall" in cli("eval", "log.parquet", *flags).out
    found, rows = pd.read_csv("t.csv").iloc[0], LOG[LOG.device == "ios"]
    assert found["precision_at_0.3"] == pytest.approx(rows.label[rows.score >= 0.3].mean())
    assert found["recall_at_0.5"] == pytest.approx((rows.score[rows.label == 1] >= 0.5).mean())
    assert found["amount_caught_at_0.5"] == money(rows, 0.5)[0]

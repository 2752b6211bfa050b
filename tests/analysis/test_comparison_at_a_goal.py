"""Several models, judged by what they catch. Coverage is in benchmarks/."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.metrics import average_precision_score, precision_recall_curve

from streampr import InputError, compare
from tests.decisions import DAYS, reviewed, three_models, top, within_a_week

LOG, MODELS = three_models(), ["old", "new", "same"]
FLAGS = [word for name in MODELS for word in ("--score", name)]


def test_each_model_is_set_against_the_first(cli):
    LOG.to_parquet("log.parquet")
    found = cli("compare", "log.parquet", *FLAGS, "--json").json
    old, *others = (average_precision_score(LOG.label, LOG[name]) for name in MODELS)
    assert [own["score"] for own in found["comparisons"]] == MODELS[1:]
    assert [own["difference"] for own in found["comparisons"]] == pytest.approx(
        np.subtract(others, old)
    )
    assert [own["better"] for own in found["comparisons"]] == ["new", None]
    assert found["better"] == "new"


def test_intervals_that_hold_together_are_wider_by_sidaks_rule():
    alone, together = (compare(LOG, scores=own).difference_interval for own in (MODELS[:2], MODELS))
    ratio = norm.isf((1 - 0.95**0.5) / 2) / norm.isf(0.025)
    assert np.ptp(together) / np.ptp(alone) == pytest.approx(ratio)


@pytest.mark.parametrize("budget", [500, f"{1000 / DAYS}/1d"])
@pytest.mark.parametrize("amounts", [None, "amount"])
def test_a_budget_compares_what_the_top_rows_hold(budget, amounts):
    log = within_a_week(LOG)
    result = compare(log, scores=MODELS, max_flagged=budget, amounts=amounts, time="time")
    caught = {name: top(LOG, name, 500) & LOG.label for name in MODELS}
    worth = LOG.amount if amounts else 1
    for name, own in result.models.items():
        assert (own.point.tp, own.point.threshold) == (
            caught[name].sum(),
            LOG[name].nlargest(500).min(),
        )
    for own in result.comparisons:
        old, new = caught["old"], caught[own.score]
        assert own.gain == (new * worth).sum() - (old * worth).sum()
        assert (own.newly_caught, own.newly_missed) == ((new & ~old).sum(), (old & ~new).sum())
    assert [own.better for own in result.comparisons] == ["new", None]
    assert "new is better than old at the goal." in str(result)
    assert result.to_dict()["models"][1]["point"]["tp"] == caught["new"].sum()
    assert "At the goal" in result.to_html()
    assert ("at most 500 flagged" if budget == 500 else "at most 100 flagged each 1d") in str(
        result
    )


def test_a_least_precision_and_costs_compare_each_models_best():
    caught, saved = [], []
    for name in MODELS[:2]:
        precision, recall, _ = precision_recall_curve(LOG.label, LOG[name])
        caught.append(recall[precision >= 0.8].max() * LOG.label.sum())
        saved.append(np.cumsum(np.where(LOG.sort_values(name).label[::-1], 5, -1)).max())
    for goal, (old, new) in (
        ({"min_precision": 0.8}, caught),
        ({"fp_cost": 1, "fn_cost": 5}, saved),
    ):
        [own] = compare(LOG, scores=MODELS[:2], **goal).comparisons
        assert own.gain == pytest.approx(new - old)
        assert 0 < own.gain_interval[0] < own.gain < own.gain_interval[1]


def test_the_verdict_at_a_budget_can_be_the_opposite_of_that_on_ap():
    # This model is sure of a third of the positives, and guesses the others.
    sure = LOG.label & (LOG.index % 3 == 0)
    log = LOG.assign(narrow=np.random.default_rng(1).random(len(LOG)) + sure)
    by_ap, at_budget = (compare(log, scores=["old", "narrow"], max_flagged=n) for n in (None, 300))
    assert (by_ap.better, at_budget.better) == ("old", "narrow")
    assert at_budget.difference == by_ap.difference < 0


def test_each_group_is_compared_at_its_own_thresholds():
    result = compare(LOG, scores=MODELS[:2], max_flagged=100, by="shop")
    for shop, rows in LOG.groupby("shop"):
        old, new = (rows.label[top(rows, name, 100)].sum() for name in MODELS[:2])
        assert result.groups[shop].comparisons[0].gain == new - old
    assert result.groups["d"].comparisons[0].gain_interval is None
    assert result.to_arrow().num_rows == 8


def test_repeated_rows_of_a_unit_do_not_narrow_the_interval():
    def width(times, **options):
        log = LOG.assign(user=LOG.index).loc[LOG.index.repeat(times)]
        [own] = compare(log, scores=MODELS[:2], max_flagged=500 * times, **options).comparisons
        return np.ptp(own.gain_interval) / times

    assert width(9) < 0.5 * width(1)
    assert 0.8 < width(9, units="user") / width(1) < 1.6


@pytest.mark.parametrize("goal", [{"min_recall": 0.7}, {"beta": 2}])
def test_amounts_do_not_move_the_interval_of_a_gain_that_ignores_them(goal):
    log = LOG.assign(user=LOG.index).loc[LOG.index.repeat(4)]
    log["amount"] = np.random.default_rng(0).lognormal(0, 2, len(log))

    def gain_interval(**options):
        [lead] = compare(log, scores=MODELS[:2], units="user", **goal, **options).comparisons
        return lead.gain_interval

    assert gain_interval(amounts="amount") == pytest.approx(gain_interval())


def test_selected_labels_do_not_favour_the_model_that_selected_them():
    result = compare(reviewed(LOG), scores=MODELS, max_flagged=1000, unlabelled="estimate")
    for own in result.comparisons:
        truth = LOG.label[top(LOG, own.score, 1000)].sum() - LOG.label[top(LOG, "old", 1000)].sum()
        assert own.gain_interval[0] <= truth <= own.gain_interval[1]
        assert result.models[own.score].choice.flagged == pytest.approx(1000)


def test_the_gains_of_several_models_are_covered_together():
    prevalence, rows = 0.45 * 0.01 + 0.31 * 0.05 + 0.24 * 0.15, 3000

    def caught(separation):
        def flagged(at):
            return prevalence * norm.sf(at - separation) + (1 - prevalence) * norm.sf(at)

        return rows * prevalence * norm.sf(brentq(lambda at: flagged(at) - 0.05, 0, 6) - separation)

    truths, held = [caught(2.6) - caught(2), 0], 0
    for seed in range(50):
        found = compare(
            three_models(rows, seed), scores=MODELS, max_flagged=0.05 * rows
        ).comparisons
        ends = np.transpose([own.gain_interval for own in found])
        held += all((ends[0] <= truths) & (truths <= ends[1]))
    assert held >= 45


def test_a_goal_that_no_model_meets_is_an_error():
    with pytest.raises(InputError, match="recall"):
        compare(LOG, scores=MODELS, min_recall=0.9, max_flagged=10)


@pytest.mark.parametrize("goal", [{}, {"max_flagged": 1000}, {"min_precision": 0.3}])
@pytest.mark.parametrize("by", [None, "shop"])
def test_nothing_is_known_of_other_models_if_the_first_kept_rows_from_labels(goal, by):
    log = reviewed(LOG, below=0).assign(noise=np.random.default_rng(7).random(len(LOG)))
    log["twin"], names = np.exp(log.old), ["old", "noise", "same", "twin"]
    result = compare(log, scores=names, unlabelled="estimate", by=by, **goal)
    for own in (result, *(result.groups or {}).values()):
        for name, lead in zip(names[1:3], own.to_dict()["comparisons"], strict=False):
            assert (lead["difference"], lead.get("gain"), lead["better"]) == (None, None, None)
            assert np.isnan(own.models[name].average_precision)
            assert own.models[name].point is None or np.isnan(own.models[name].point.precision)
    if "max_flagged" in goal:
        assert result.models["twin"].point.tp == LOG.label[top(LOG, "old", 1000)].sum()


def test_a_tie_at_the_edge_of_the_budget_gives_no_contrary_verdicts():
    def tied(rows, seed):
        return three_models(rows, seed).assign(new=lambda log: log.new // 1)

    budget = (tied(400_000, 0).new >= 2).mean() * 5000
    found = [compare(tied(5000, n), scores=MODELS[:2], max_flagged=budget) for n in range(1, 21)]
    gains = np.array([own.comparisons[0].gain for own in found])
    ends = np.transpose([own.comparisons[0].gain_interval for own in found])
    assert gains.min() < 0 < gains.max()
    assert np.count_nonzero((ends[0] < gains.mean()) & (gains.mean() < ends[1])) >= 18

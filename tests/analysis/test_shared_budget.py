"""One budget for all groups. The coverage of its gain is in benchmarks/."""

import numpy as np
import pytest

import streampr
from streampr import InputError, choose_threshold
from tests.decisions import DAYS, reviewed, three_models, top

LOG = three_models(40_000)
SHOPS = {"score": "old", "by": "shop"}


def flagged_by(result, log=LOG):
    return log.old >= log.shop.map({key: own.threshold for key, own in result.groups.items()})


def most_within(log, budget, worth):
    """Return the most that any thresholds of the shops catch, by dynamic programming."""
    best = np.zeros(budget + 1)
    for _, rows in log.assign(gain=log.label * worth).groupby("shop"):
        caught = np.append(0, rows.sort_values("old").gain[::-1].cumsum())[: budget + 1]
        best = np.array([(best[n::-1] + caught[: n + 1]).max() for n in range(budget + 1)])
    return best[-1]


def test_without_sharing_the_total_of_the_groups_is_shown():
    result = choose_threshold(LOG, max_flagged=200, **SHOPS)
    assert result.to_dict()["together"]["flagged"] == flagged_by(result).sum() == 800
    assert "--share-budget" in str(result)


@pytest.mark.parametrize("amounts", [None, "amount"])
def test_the_groups_catch_nearly_the_most_that_any_thresholds_could(amounts):
    result = choose_threshold(LOG, max_flagged=1500, share_budget=True, amounts=amounts, **SHOPS)
    flagged, worth, large = flagged_by(result), LOG.amount if amounts else 1, LOG.shop != "d"
    assert result.together.flagged == flagged.sum() <= 1500
    assert result.together.tp == LOG.label[flagged].sum()
    most = most_within(LOG[large], 1500 - flagged[~large].sum(), worth)
    assert 0.99 * most <= (LOG.label * worth)[flagged & large].sum() <= most
    assert result.together.small_groups == ("d",)
    assert result.groups["d"].threshold == result.threshold == LOG.old.nlargest(1500).min()


def test_a_budget_for_each_day_is_shared_from_the_command_line(cli):
    LOG.to_parquet("log.parquet")
    flags = "--score", "old", "--by", "shop", "--time", "time", "--max-flagged", "150/1d"
    found = cli("threshold", "log.parquet", *flags, "--share-budget", "--json").json
    flagged = LOG.old >= LOG.shop.map({own["key"][0]: own["threshold"] for own in found["groups"]})
    by_day = flagged.groupby(LOG.time.dt.date).sum()
    assert 149 * DAYS < flagged.sum() <= 150 * DAYS
    assert found["together"]["budget"]["worst_flagged"] == by_day.max()
    assert found["together"]["budget"]["periods_over"] == (by_day > 150).sum()


@pytest.mark.parametrize("labelled", [lambda log: log, reviewed])
def test_the_gain_is_what_the_thresholds_gain_on_new_rows(labelled):
    options = {"max_flagged": 1500, "share_budget": True, "unlabelled": "estimate"}
    result, fresh = choose_threshold(labelled(LOG), **options, **SHOPS), three_models(1_000_000, 1)
    flagged = flagged_by(result, fresh)
    gain = (fresh.label[flagged].sum() - fresh.label[top(fresh, "old", flagged.sum())].sum()) / 25
    low, high = result.together.gain_interval
    assert 0 < low < gain < high
    assert "not used to choose" in result.to_html()


def test_groups_that_are_alike_show_no_gain_though_the_fitted_rows_do():
    fitted, stated, claims = [], [], 0
    for seed in range(6):
        log = three_models(seed=seed).assign(shop=lambda log: log.index % 12)
        result = choose_threshold(log, max_flagged=1000, share_budget=True, **SHOPS)
        fitted.append(result.together.tp - result.point.tp)
        stated.append(result.together.gain)
        claims += result.together.gain_interval[0] > 0
    assert np.mean(stated) < 0 < min(fitted)
    assert claims == 0


def test_a_state_shares_a_budget_but_has_no_rows_to_test_the_gain():
    options = {"max_flagged": 1500, "share_budget": True}
    of_state = choose_threshold(streampr.replay(LOG, **SHOPS), by="shop", **options)
    assert of_state.together.flagged == flagged_by(of_state).sum() > 1490
    assert of_state.together.gain is None
    assert "unknown" in str(of_state)


@pytest.mark.parametrize(
    "options", [{"by": "shop"}, {"max_flagged": 9}, {"by": "shop", "max_flagged": 9, "beta": 2}]
)
def test_sharing_takes_groups_and_a_budget_alone(options):
    with pytest.raises(InputError, match="shared"):
        choose_threshold(LOG, score="old", share_budget=True, **options)


def test_a_log_too_large_for_memory_gives_the_rows_that_are_really_flagged():
    with pytest.warns(match="memory"):
        result = choose_threshold(LOG, max_flagged=1500, share_budget=True, memory="200kB", **SHOPS)
    assert result.together.flagged == flagged_by(result).sum() <= 1500


def test_a_common_threshold_gets_no_credit_for_budget_that_ties_keep_it_from_spending():
    log = LOG.assign(old=1.0 * (LOG.old > 1))
    budget = 1.2 * log.old[log.shop == "c"].sum()
    result = choose_threshold(log, max_flagged=budget, share_budget=True, **SHOPS)
    assert result.point is None
    assert result.together.gain == pytest.approx(log.label[flagged_by(result, log)].sum(), rel=0.1)

"""Groups are estimated side by side, and each gets what its own rows say."""

import math
import pickle

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import average_precision_score

from streampr import GroupedPR, estimate
from streampr.accumulators.container import Container
from streampr.analysis import ages
from streampr.stats import estimator
from tests.traffic import DAY, START, traffic

END = START + 60 * DAY
TIMES = {"time": "time", "label_time": "label_time", "as_of": END, "maturity": "20d"}
NEW_SHOP = 99


@pytest.fixture(scope="module")
def rows():
    """Two shops have the positives for a calibration of their own, and one has no settled rows."""
    rows = traffic(40_000, prevalence=0.2)
    rng = np.random.default_rng(31)
    shares = np.append([20, 20], np.geomspace(0.01, 2, 60))
    rows["shop"] = rng.choice(len(shares), len(rows), p=shares / shares.sum())
    rows["weight"] = rng.lognormal(size=len(rows))
    rows.loc[rows.index[-3:], "shop"] = NEW_SHOP
    return rows


def settled_and_young(rows):
    is_young = rows.time > END - 20 * DAY
    return rows[~is_young], rows[is_young]


def chances(settled, scores, weights):
    """A score between two settled scores has the chance of the lower."""
    known = np.sort(settled.score)
    lower = known[np.maximum(known.searchsorted(scores, "right") - 1, 0)]
    return IsotonicRegression().fit(settled.score, settled.label, weights).predict(lower)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_each_group_is_calibrated_as_scikit_learn_would(rows, weight):
    result = estimate(rows, **TIMES, by="shop", weight=weight, thresholds=[0.3])
    settled, young = settled_and_young(rows if weight else rows.assign(weight=1.0))
    assert list(result.groups) == sorted(set(young.shop))
    own_calibrations = 0
    for shop, group in young.groupby("shop"):
        history = settled[settled.shop == shop]
        weights = history.weight[history.label == 1]
        has_enough = len(weights) > 0 and weights.sum() ** 2 >= 200 * (weights**2).sum()
        own_calibrations += has_enough
        taught_by = history if has_enough else settled
        positives = group.weight * chances(taught_by, group.score, taught_by.weight)
        estimates = result.groups[shop]
        [point] = estimates.from_scores.points
        assert (estimates.rows, estimates.settled_rows) == (len(group), len(history))
        assert estimates.from_scores.positives == pytest.approx(positives.sum())
        assert point.tp == pytest.approx(positives[group.score >= 0.3].sum())
        assert point.flagged == pytest.approx(group.weight[group.score >= 0.3].sum())
        if len(weights):
            expected = average_precision_score(
                history.label, history.score, sample_weight=history.weight
            )
            assert estimates.settled.average_precision == pytest.approx(expected)
    assert 2 <= own_calibrations < 10


def test_labels_that_have_all_come_give_each_groups_exact_figures(rows):
    instant = rows.assign(label_time=rows.time.where(rows.label == 1))
    result = estimate(instant, **TIMES, by="shop", thresholds=[0.3, 0])
    _, young = settled_and_young(rows)
    for shop, group in young.groupby("shop"):
        early = result.groups[shop].from_early_labels
        if group.label.sum() < 10:
            assert math.isnan(early.average_precision)
            assert result.groups[shop].agree is None
            continue
        recalls = {point.threshold: point.recall for point in early.points}
        assert early.average_precision == pytest.approx(
            average_precision_score(group.label, group.score)
        )
        assert recalls[0.3] == pytest.approx((group.score[group.label == 1] >= 0.3).mean())
        assert recalls[0] == result.groups[shop].from_scores.points[1].recall == 1


@pytest.mark.parametrize(
    ("module", "name", "value"), [(estimator, "_BLOCK", 1), (ages, "_SAMPLED_POSITIVES", 600)]
)
def test_figures_do_not_depend_on_how_groups_are_held(rows, monkeypatch, module, name, value):
    """In blocks of one, each group is a table of its own."""
    arguments = TIMES | {"by": "shop", "weight": "weight", "thresholds": [0.3, 0.6]}
    together = estimate(rows, **arguments).metrics()
    monkeypatch.setattr(module, name, value)
    assert estimate(rows, **arguments).metrics() == pytest.approx(together)


def test_a_very_light_row_below_heavy_rows_leaves_the_intervals_defined(rows):
    weights = np.where(rows.id % 10 == 0, 1e-20, 1.0)
    early = estimate(rows.assign(weight=weights), **TIMES, weight="weight").from_early_labels
    expected = estimate(rows[weights == 1], **TIMES).from_early_labels
    interval = expected.average_precision_interval
    assert early.average_precision_interval == pytest.approx(interval, abs=0.005)


def test_no_accumulator_is_made_for_a_small_group(rows, monkeypatch):
    def refuse(*_):
        raise AssertionError("A group was given an accumulator.")

    monkeypatch.setattr(Container, "items", refuse)
    monkeypatch.setattr(Container, "_new_member", refuse)
    result = estimate(rows.assign(shop=rows.id % 500), **TIMES, by="shop", thresholds=[0.3])
    assert result.to_arrow().num_rows == len(result.to_dict()["groups"]) == 500
    assert "Thresholds" in result.to_html()


def test_keys_of_mixed_spellings_meet_their_settled_rows(rows):
    spellings = np.array(["7", "7.0", "007", "true", "", "2026-01-31 09:30:00"])
    log = rows.assign(shop=spellings[rows.id % 6])
    settled, young = settled_and_young(log)
    result = estimate(log, **TIMES, by="shop")
    assert len(result.groups) == 5
    assert result.groups[7].rows == young.shop.isin(["7", "7.0"]).sum()
    assert result.groups[7].settled_rows == settled.shop.isin(["7", "7.0"]).sum()


def test_a_group_without_settled_rows_reads_scores_as_the_others_do(rows):
    turned = rows.assign(score=-rows.score)
    shown = estimate(turned, **TIMES, by="shop", lower_is_positive=True).to_dict()
    settled = shown["groups"][-1]["settled"]
    assert shown["groups"][-1]["key"] == [NEW_SHOP]
    assert (settled["rows"], settled["lower_is_positive"]) == (0, True)


def test_a_reference_may_have_none_of_the_groups(rows):
    reference = GroupedPR()
    reference.update(rows.label, rows.score, groups="elsewhere")
    result = estimate(rows[["score", "shop"]], reference=reference, by="shop")
    assert {group.settled_rows for group in result.groups.values()} == {0}
    expected = chances(rows, rows.score[rows.shop == 0], None).sum()
    assert result.groups[0].from_scores.positives == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:There are no rows to estimate")
def test_a_log_without_young_rows_has_no_groups(rows):
    arguments = TIMES | {"as_of": END + 30 * DAY, "by": "shop", "every": "1d", "thresholds": [0.3]}
    result = estimate(rows, **arguments)
    assert (result.rows, len(result.groups), result.to_dict()["groups"]) == (0, 0, [])
    assert result.to_arrow().num_rows == 0
    assert "0 rows" in result.to_html()


def test_a_groups_pickle_has_its_figures_and_no_other_group(rows):
    result = estimate(rows, **TIMES, by="shop", thresholds=[0.3])
    pickled = pickle.dumps(result.groups[40])
    assert pickle.loads(pickled).metrics() == pytest.approx(result.groups[40].metrics())
    assert len(pickled) < len(pickle.dumps(result)) / 10

"""Positives that match no prediction are missed, skipped or refused, as the user says."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

import streampr
from streampr import InputError, evaluate, replay
from tests.traffic import DAY, START, traffic

pytestmark = pytest.mark.filterwarnings("ignore:(Labels|Predictions) without a")
LOG = traffic(4000, days=4, prevalence=0.2).assign(amount=lambda rows: 1 + rows.id % 9)
LOG["id"] = "pay-" + LOG.id.astype(str)
IS_SCORED = LOG.amount > 3
SCORED = LOG[IS_SCORED].drop(columns="label")
POSITIVES = LOG[LOG.label == 1].drop(columns=["label", "score", "evidence"])
JOIN = {"positives": POSITIVES, "id": "id"}


def as_trec_eval(rows, weights=None, score="score"):
    """The precisions at the positives that were scored, summed and divided by all positives."""
    weights = np.ones(len(rows)) if weights is None else weights.to_numpy()
    scored = (rows.amount > 3).to_numpy()
    of_scored = average_precision_score(
        rows.label[scored], rows[score][scored], sample_weight=weights[scored]
    )
    return of_scored * (weights * rows.label)[scored].sum() / (weights * rows.label).sum()


@pytest.mark.parametrize("memory", ["1GB", "20kB"])
@pytest.mark.parametrize("filter", [{}, {"where": "country = 'US'"}, {"since": "1d"}])
def test_broken_ids_are_refused_with_examples_whatever_the_filter(filter, memory):
    listed = POSITIVES.copy()
    listed.loc[listed.index[::10], "id"] = listed.id[::10].str.replace("pay", "ref")
    options = {"id": "id", "time": "time", "maturity": 0, "memory": memory, "histogram": True}
    with pytest.raises(InputError, match=r'10\.\d% .*"ref-\d+".*"pay-\d+".*"missed".*"skip"'):
        evaluate(LOG.drop(columns="label"), positives=listed, **options, **filter)
    result = evaluate(LOG.drop(columns="label"), positives=POSITIVES, **options, **filter)
    assert result.counts.join["unmatched_labels"] == 0


def test_two_in_a_hundred_are_let_through_and_three_are_not():
    log = {"id": np.arange(200), "score": np.arange(200) % 2}
    listed = np.arange(1, 200, 2)
    assert evaluate(log, positives={"id": listed + 4}, id="id", score="score").positives == 98
    with pytest.raises(InputError, match=r"3\.0% of the positives"):
        evaluate(log, positives={"id": listed + 6}, id="id", score="score")


def test_labels_that_merely_cover_more_rows_need_no_flag():
    labels = LOG[["id", "label"]]
    expected = average_precision_score(LOG.label[IS_SCORED], SCORED.score)
    assert evaluate(SCORED, labels=labels, id="id").average_precision == pytest.approx(expected)
    # Unless the other rows are all positive, or some prediction has no label.
    for rows in (labels[IS_SCORED | (LOG.label == 1)], labels[::2]):
        with pytest.raises(InputError, match="match no prediction"):
            evaluate(SCORED, labels=rows, id="id")


def test_the_positive_label_of_an_accumulator_says_which_labels_count():
    labels = LOG.assign(label=LOG.label.map({0: "ok", 1: "fraud"}))[IS_SCORED | (LOG.label == 1)]
    with pytest.raises(InputError, match="match no prediction"):
        replay(SCORED, labels=labels, id="id", into=streampr.ExactPR(pos_label="fraud"))


def test_skipped_positives_belong_to_other_rows():
    expected = average_precision_score(LOG.label[IS_SCORED], SCORED.score)
    assert evaluate(SCORED, **JOIN, unmatched="skip").average_precision == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [{}, {"histogram": True}, {"memory": "100kB"}, {"weight": "amount"}, {"units": "day"}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The positives come from")
def test_missed_positives_are_flagged_by_no_threshold(options):
    thresholds = [-np.inf, 0.01]
    result = evaluate(SCORED, **JOIN, unmatched="missed", thresholds=thresholds, **options)
    weights = LOG.amount if "weight" in options else None
    assert result.average_precision == pytest.approx(as_trec_eval(LOG, weights))
    low, high = result.average_precision_interval
    assert low < result.average_precision < high < low + 0.2
    for point, threshold in zip(result.points, thresholds, strict=True):
        flagged = IS_SCORED & (LOG.score >= threshold)
        assert point.recall == pytest.approx(
            recall_score(LOG.label, flagged, sample_weight=weights)
        )
    assert result.curve.recall[-1] == pytest.approx(result.points[0].recall)
    counted = IS_SCORED | (LOG.label == 1)
    expected = roc_auc_score(
        LOG.label[counted],
        LOG.score.where(IS_SCORED, -1)[counted],
        sample_weight=None if weights is None else weights[counted],
    )
    assert result.roc_auc == pytest.approx(expected)


def test_a_coarse_histogram_keeps_them_apart_from_the_lowest_scores():
    pr = replay(SCORED, **JOIN, unmatched="missed", into=streampr.GridPR([0.5]))
    low, high = pr.curve().average_precision_bounds
    assert low <= as_trec_eval(LOG) <= high
    assert pr.curve().recall[-1] == pytest.approx(IS_SCORED[LOG.label == 1].mean())


def test_lower_scores_may_be_the_positive_ones():
    turned = SCORED.assign(score=-SCORED.score)
    result = evaluate(turned, **JOIN, unmatched="missed", lower_is_positive=True)
    assert result.average_precision == pytest.approx(as_trec_eval(LOG))


def test_each_is_missed_once_in_the_group_and_the_filter_that_its_own_columns_give(cli):
    SCORED.to_parquet("scores.parquet")
    POSITIVES.loc[POSITIVES.index.repeat(2)].to_csv("positives.csv")
    flags = "--positives", "positives.csv", "--id", "id", "--unmatched", "missed"
    flags += "--time", "time", "--maturity", "1d", "--where", "device = 'ios'"
    flags += "--by", "country", "--every", "1d", "--save", "state", "--report", "page.html"
    printed = cli("eval", "scores.parquet", *flags, "--json").json
    kept = LOG[(LOG.device == "ios") & (LOG.time <= SCORED.time.max() - DAY)]
    expected = [as_trec_eval(rows) for _, rows in kept.groupby(["country", "day"])]
    assert [group["average_precision"] for group in printed["groups"]] == pytest.approx(expected)
    assert printed["missed_positives"] == kept.label[kept.amount <= 3].sum()
    assert "positives, which count as missed" in cli("eval", "state").out
    first_day = evaluate("state", until=START + DAY, by="country")
    assert first_day.average_precision == pytest.approx(as_trec_eval(kept[kept.day == 0]))


def test_a_column_that_the_positives_lack_is_named():
    with pytest.raises(InputError, match=r"its own columns.*country"):
        evaluate(SCORED, positives=POSITIVES[["id"]], id="id", unmatched="missed", by="country")


def test_decisions_count_them_too():
    join = JOIN | {"unmatched": "missed"}
    reachable = IS_SCORED[LOG.label == 1].mean()
    with pytest.raises(InputError, match=f"best attainable is {reachable:.6g}"):
        streampr.choose_threshold(SCORED, **join, min_recall=0.9)
    choice = streampr.choose_threshold(SCORED, **join, min_recall=0.5, confidence=0.9)
    assert recall_score(LOG.label, IS_SCORED & (LOG.score >= choice.threshold)) > 0.5
    assert streampr.check(SCORED, **join, min_ap=reachable).status == "failed"
    noisy = LOG.assign(other=LOG.evidence + np.random.default_rng(1).normal(size=len(LOG)))
    result = streampr.compare(noisy[IS_SCORED], scores=["score", "other"], **join)
    difference = as_trec_eval(noisy, score="other") - as_trec_eval(noisy)
    low, high = result.difference_interval
    assert low < result.difference == pytest.approx(difference)
    assert difference < high < 0


def test_a_class_has_its_own_missed_positives():
    log = {"id": [1, 2], "cat": [0.9, 0.2], "dog": [0.1, 0.8]}
    labels = {"id": [1, 2, 3], "label": ["cat", "dog", "dog"]}
    result = evaluate(log, labels=labels, id="id", class_scores="cat,dog", unmatched="missed")
    assert [own.average_precision for own in result.classes.values()] == [1, 0.5]


def test_a_group_whose_positives_were_all_missed_has_an_ap_of_zero():
    log = {"query": ["a", "b"], "doc": [1, 1], "score": [0.9, 0.2]}
    relevant = {"query": ["a", "b", "c"], "doc": [1, 2, 1]}
    result = evaluate(log, positives=relevant, id="query,doc", by="query", unmatched="missed")
    assert [own.average_precision for own in result.groups.values()] == [1, 0, 0]
    assert result.mean_average_precision == pytest.approx(1 / 3)
    assert result.groups["c"].best_f1 is None
    assert "Never scored" in result.to_html()


@pytest.mark.parametrize(
    "ask",
    [
        lambda **join: streampr.diagnose(SCORED, by="country", **join),
        lambda **join: streampr.estimate(SCORED, time="time", maturity="1d", **join),
        lambda **join: evaluate(SCORED, calibration=True, **join),
        lambda **join: replay(SCORED, into=streampr.RollingPR(10), **join),
    ],
)
def test_what_needs_every_score_refuses_them(ask):
    with pytest.raises(InputError, match="needs a score for every row"):
        ask(**JOIN, unmatched="missed")


def test_states_that_have_missed_the_same_positives_do_not_merge():
    halves = (SCORED[SCORED.day < 2], SCORED[SCORED.day >= 2])
    first, second = (replay(half, **JOIN, unmatched="missed") for half in halves)
    with pytest.raises(InputError, match="count twice"):
        first.merge(second)
    listed = (POSITIVES[POSITIVES.day < 2], POSITIVES[POSITIVES.day >= 2])
    first, second = (
        replay(half, positives=own, id="id", unmatched="missed")
        for half, own in zip(halves, listed, strict=True)
    )
    first.merge(second)
    assert first.curve().average_precision == pytest.approx(as_trec_eval(LOG))


def test_two_models_in_one_log_cannot_share_their_missed_positives():
    log = {"run": ["a", "a", "b"], "id": [1, 2, 1], "score": [0.9, 0.8, 0.9]}
    with pytest.raises(InputError, match="several groups"):
        evaluate(log, positives={"id": [1, 2]}, id="id", by="run", unmatched="missed")

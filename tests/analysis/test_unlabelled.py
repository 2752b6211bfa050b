"""Rows without a label: a fair sample speaks for itself, and otherwise the user has to say."""

import copy
import math
import pickle
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, evaluate, replay
from tests.traffic import DAY, START, traffic

pytestmark = pytest.mark.filterwarnings("ignore:Predictions without a label")
THREE_CHOICES = 'unlabelled="negative" ?.*unlabelled="skip".*unlabelled="estimate"'
LOG = traffic(30_000, days=6, prevalence=0.1).assign(shop=lambda rows: rows.id % 200)
DRAWS = np.random.default_rng(1).random(len(LOG))
FLAGGED = LOG.score >= 0.3
SHARES = {"US": 0.1, "DE": 0.3, "FR": 0.6}
SELECTIONS = {
    "score": (FLAGGED | (DRAWS < 0.1), {}),
    "complaints": (FLAGGED | ((LOG.label == 1) & (DRAWS < 0.2)), {}),
    "country": (LOG.country != "DE", {"by": "country"}),
    "half of a country": ((LOG.country != "FR") | (DRAWS < 0.5), {"by": "country,shop"}),
    "period": (LOG.day < 5, {"time": "time", "every": "1d"}),
}
QUESTIONS = {
    "evaluate": evaluate,
    "replay": replay,
    "threshold": streampr.choose_threshold,
    "check": partial(streampr.check, min_ap=0.1),
    "compare": partial(streampr.compare, scores=["score", "evidence"]),
}


def joined(known, log=LOG):
    labels = log.loc[known, ["id", "label"]]
    return streampr.Log(log.drop(columns="label"), labels=labels, id="id")


def with_gaps(known, log=LOG):
    return log.assign(label=log.label.where(known))


def average_precision(rows):
    return average_precision_score(rows.label, rows.score)


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("selection", SELECTIONS)
def test_labels_that_are_no_fair_sample_are_refused_with_the_three_choices(question, selection):
    known, options = SELECTIONS[selection]
    with pytest.raises(InputError, match=f"no fair sample.*{THREE_CHOICES}"):
        QUESTIONS[question](joined(known), **options)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_diagnosis_refuses_them_too(selection):
    options = {"time": "time", "by": "country,device"}
    with pytest.raises(InputError, match="no fair sample"):
        streampr.diagnose(joined(SELECTIONS[selection][0]), **options)
    assert streampr.diagnose(joined(DRAWS < 0.5), **options).rows == (DRAWS < 0.5).sum()


def test_the_refusal_names_the_group():
    with pytest.raises(
        InputError, match=r'on the country: 0% of those of "DE" .* 100% of the other'
    ):
        evaluate(joined(LOG.country != "DE"), by="country")


def test_many_small_groups_that_are_labelled_whole_or_not_at_all_are_refused():
    log = LOG[:1600]
    with pytest.raises(InputError, match="depends on the shop"):
        evaluate(joined(log.shop % 2 == 0, log), by="shop")


@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_fair_sample_is_not_refused_however_many_groups_it_has(weight):
    log = LOG[:6000].assign(weight=np.random.default_rng(2).lognormal(0, 1.5, 6000))
    for seed, share in enumerate([0.02, 0.2, 0.5, 0.98] * 3):
        known = np.random.default_rng(seed + 10).random(len(log)) < share
        result = evaluate(joined(known, log), by="country,shop", weight=weight)
        rows = log[known]
        expected = average_precision_score(
            rows.label, rows.score, sample_weight=rows.weight if weight else None
        )
        assert result.average_precision == pytest.approx(expected)
        assert not any(group.reweighted for group in result.groups.values())


def test_an_empty_label_is_an_error_that_the_flag_alone_settles(cli):
    known, _ = SELECTIONS["score"]
    with_gaps(known).to_csv("log.csv")
    refusal = cli("eval", "log.csv")
    assert "is missing" in refusal.err
    assert all(f"--unlabelled {word}" in refusal.err for word in ("negative", "skip", "estimate"))
    expected = {
        "negative": pytest.approx(average_precision(LOG.assign(label=LOG.label * known))),
        "skip": pytest.approx(average_precision(LOG[known])),
        "estimate": pytest.approx(average_precision(LOG), abs=0.02),
    }
    for word, value in expected.items():
        result = cli("eval", "log.csv", "--unlabelled", word, "--json")
        assert result.json["average_precision"] == value


def test_the_flag_does_not_excuse_a_missing_score():
    with pytest.raises(InputError, match='missing="skip"'):
        evaluate({"label": [1, 0, None], "score": [0.9, None, 0.5]}, unlabelled="skip")


@pytest.mark.parametrize("options", [{}, {"histogram": True}, {"memory": "400kB"}])
@pytest.mark.parametrize("by", ["country", "shop"])
def test_estimated_groups_add_up_to_the_total(by, options):
    known = FLAGGED | (np.where(LOG.country == "US", 0.6, 0.3) > DRAWS)
    log = with_gaps(known).assign(amount=1 + LOG.id % 7)
    result = evaluate(
        log, by=by, unlabelled="estimate", amounts="amount", thresholds=[0.1], **options
    )
    groups = result.groups.values()
    assert sum(group.positives for group in groups) == pytest.approx(result.positives)
    for name in ("tp", "fp", "amount_caught"):
        parts = [getattr(group.points[0], name) for group in groups]
        assert sum(parts) == pytest.approx(getattr(result.points[0], name))
    assert result.positives == pytest.approx(LOG.label.sum(), rel=0.03)
    assert result.average_precision == pytest.approx(average_precision(LOG), abs=0.015)


def test_a_group_keeps_its_estimate_when_it_is_copied_loaded_or_merged():
    known, _ = SELECTIONS["score"]
    pr = replay(joined(known), by="shop", unlabelled="estimate")
    first, second = pr[0].curve().positives, pr[1].curve().positives
    assert first > LOG.label[known & (LOG.shop == 0)].sum()
    assert pr.copy()[0].curve().positives == pytest.approx(first)
    assert pickle.loads(pickle.dumps(pr))[0].curve().positives == pytest.approx(first)
    both = pr[0].copy()
    both.merge(pr[1])
    assert both.curve().positives == pytest.approx(first + second)


def test_each_group_is_estimated_from_its_own_labels():
    """The scores of one country are noise, and it has few labels."""
    log = LOG.copy()
    is_noise = log.country == "DE"
    log.loc[is_noise, "label"] = np.random.default_rng(3).permutation(log.label[is_noise])
    result = evaluate(
        with_gaps(~is_noise | (DRAWS < 0.1), log), by="country", unlabelled="estimate"
    )
    assert result.groups["DE"].average_precision == pytest.approx(0.1, abs=0.04)
    low, high = result.average_precision_interval
    assert low < average_precision(log) < high < low + 0.1


def test_a_group_without_labels_makes_the_total_unknown():
    known, options = SELECTIONS["country"]
    result = evaluate(joined(known), unlabelled="estimate", **options)
    assert math.isnan(result.average_precision)
    assert math.isnan(result.groups["DE"].positives)
    expected = average_precision(LOG[LOG.country == "US"])
    assert result.groups["US"].average_precision == pytest.approx(expected)
    gate = streampr.check(joined(known), unlabelled="estimate", min_ap=0.1, **options)
    assert gate.status == "undecided"


@pytest.mark.parametrize("recorded", [False, True])
def test_no_small_group_knows_what_the_whole_log_does_not(tmp_path, recorded):
    log = with_gaps(FLAGGED)[:2000]
    options = {"unlabelled": "estimate"}
    if recorded:
        log, options = log.assign(sampling_probability=1.0 * FLAGGED[:2000]), {}
    pr = replay(log, by="shop", **options)
    pr.save(tmp_path / "state")
    for groups in (pr, streampr.load(tmp_path / "state"), pickle.loads(pickle.dumps(pr))):
        assert all(math.isnan(groups[shop].curve().at(0.3).recall) for shop in groups)
        assert groups.curve().at(0.3).precision == pytest.approx(log.label.mean())


def test_the_top_of_each_day_says_nothing_of_a_threshold_below_it():
    is_top = LOG.groupby("day").score.rank(ascending=False) <= 20
    options = {"time": "time", "every": "1d", "thresholds": [0.3], "unlabelled": "estimate"}
    assert math.isnan(evaluate(joined(is_top), **options).points[0].precision)


def test_states_that_are_fair_apart_and_not_together_are_refused():
    parts = [
        replay(joined(share > DRAWS), where=f"country {sign} 'US'", by="country")
        for sign, share in (("=", 0.2), ("<>", 0.8))
    ]
    with pytest.raises(InputError, match="depends on the country"):
        evaluate(parts)
    result = evaluate(parts, unlabelled="estimate")
    assert result.positives == pytest.approx(LOG.label.sum(), rel=0.03)
    parts[0].merge(parts[1])
    with pytest.raises(InputError, match="depends on the country"):
        parts[0].curve()


def test_a_night_that_makes_a_history_unfair_leaves_it_as_it_was():
    options = {"time": "time", "every": "1d", "missing": "skip"}
    history = replay(LOG[LOG.day < 5], **options)
    with pytest.raises(InputError, match="no fair sample"):
        replay(with_gaps(DRAWS < 0.5)[LOG.day == 5], into=history, **options)
    assert history.rows == (LOG.day < 5).sum()


def test_a_comparison_does_not_estimate_labels_that_depend_on_the_group():
    known, _ = SELECTIONS["half of a country"]
    with pytest.raises(InputError, match=r"depends on the country.*sampling_probability"):
        QUESTIONS["compare"](joined(known), by="country", unlabelled="estimate")


@pytest.mark.parametrize("form", ["joined", "own", "multilabel"])
def test_several_classes_are_refused_in_the_same_cases(form):
    log = LOG.assign(fraud=LOG.score, ok=1 - LOG.score)
    log["label"] = log.label.map({0: "ok", 1: "fraud"})

    def ask(known, **options):
        source = joined(known, log) if form == "joined" else with_gaps(known, log)
        options |= {"class_scores": ["fraud", "ok"], "multilabel": form == "multilabel"}
        return evaluate(source, missing="skip", **options).classes["fraud"].average_precision

    for known, options in SELECTIONS.values():
        with pytest.raises(InputError, match="no fair sample"):
            ask(known, **options)
    assert ask(known, unlabelled="skip") == pytest.approx(average_precision(LOG[known]))
    assert ask(DRAWS < 0.3, by="country") == pytest.approx(average_precision(LOG[DRAWS < 0.3]))
    with pytest.raises(InputError, match="cannot be estimated for several classes"):
        ask(known, unlabelled="estimate")


@pytest.mark.parametrize("by", [None, "country"])
def test_a_threshold_counts_the_rows_that_a_join_has_skipped(by):
    known = DRAWS < 0.3
    choice = streampr.choose_threshold(joined(known), by=by, unlabelled="skip")
    assert (choice.rows, choice.skipped) == (known.sum(), (~known).sum())


def test_a_rolling_window_is_refused_in_the_same_case():
    known, _ = SELECTIONS["score"]
    window = streampr.RollingPR(1000)
    with pytest.raises(InputError, match="no fair sample"):
        replay(joined(known), into=window)
    assert window.rows == 0
    for rows, options in ((known, {"unlabelled": "skip"}), (DRAWS < 0.3, {})):
        replay(joined(rows), into=window, **options)
        expected = average_precision(LOG[rows][-1000:])
        assert window.curve().average_precision == pytest.approx(expected)


def monitored(known, **options):
    monitor = streampr.Monitor(window="14d", step="1d", maturity="7d", thresholds=[0.3], **options)
    monitor.predict(LOG.id, LOG.score, LOG.time, groups=LOG.country)
    monitor.label(LOG.id[known], LOG.label[known])
    monitor.advance(START + 14 * DAY)
    return monitor


@pytest.mark.parametrize("selection", ["score", "country"])
def test_a_monitor_gives_null_and_the_reason(selection):
    monitor = monitored(SELECTIONS[selection][0])
    settled = monitor.snapshot().to_dict()["settled"]
    assert settled["average_precision"] is settled["points"][0]["recall"] is None
    assert "--unlabelled estimate" in settled["reason"]
    assert math.isnan(monitor.settled().average_precision)
    assert math.isnan(monitor.settled("DE").average_precision)
    assert "no fair sample" in monitor.snapshot().to_html()


@pytest.mark.parametrize("unlabelled", [None, "skip", "estimate"])
def test_a_monitor_means_by_each_choice_what_eval_does(unlabelled):
    known = DRAWS < 0.3 if unlabelled is None else FLAGGED | (LOG.country.map(SHARES) > DRAWS)
    monitor = monitored(known, unlabelled=unlabelled)
    rows = LOG if unlabelled == "estimate" else LOG[known]
    tolerance = 0.02 if unlabelled == "estimate" else 1e-3
    assert monitor.settled().average_precision == pytest.approx(
        average_precision(rows), abs=tolerance
    )
    positives = sum(monitor.settled(country).positives for country in SHARES)
    assert monitor.settled().positives == pytest.approx(positives)
    assert "reason" not in monitor.snapshot().to_dict()["settled"]


@pytest.mark.parametrize("unlabelled", [None, "skip", "estimate"])
@pytest.mark.parametrize(
    "copied",
    [copy.copy, copy.deepcopy, lambda snapshot: pickle.loads(pickle.dumps(snapshot))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_a_copy_of_a_snapshot_treats_unlabelled_rows_as_the_snapshot_does(unlabelled, copied):
    snapshot = monitored(SELECTIONS["score"][0], unlabelled=unlabelled).snapshot()
    twin = copied(snapshot)
    assert twin.to_dict() == snapshot.to_dict()
    assert twin.to_html() == snapshot.to_html()
    if unlabelled == "estimate":
        assert twin.measured().average_precision == pytest.approx(average_precision(LOG), abs=0.02)


def test_a_monitor_takes_no_baseline_that_is_no_fair_sample():
    first = replay(joined(DRAWS < 0.2), where="score < 0.3")
    first.merge(replay(LOG, where="score >= 0.3"))
    with pytest.raises(InputError, match="no fair sample"):
        streampr.Monitor(baseline=first, max_drop=0.1)


def test_a_state_that_skipped_does_not_merge_with_one_that_estimates():
    log = joined(SELECTIONS["score"][0])
    first = replay(log, where="day < 3", unlabelled="skip")
    with pytest.raises(InputError, match="same `unlabelled=`"):
        first.merge(replay(log, where="day >= 3", unlabelled="estimate"))

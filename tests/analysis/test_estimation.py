"""Estimates are held to the AP that the rows show once all their labels have come."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import average_precision_score, precision_score, recall_score

from streampr import ExactPR, InputError, estimate, replay
from streampr.stats import delays
from streampr.stats.from_scores import CalibrationMaps
from tests.samples import filled, model
from tests.traffic import DAY, FEEDS, START, in_bursts, in_loads, scored, traffic

END = START + 60 * DAY
TIMES = {"time": "time", "label_time": "label_time", "as_of": END, "maturity": "20d"}


@pytest.fixture(scope="module")
def rows():
    return traffic(300_000)


def young(rows, days=20):
    return rows[rows.time > END - days * DAY]


def assert_near(estimated, rows, width):
    low, high = estimated.average_precision_interval
    assert low < average_precision_score(rows.label, rows.score) < high < low + width


@pytest.mark.parametrize("weighted", [False, True])
def test_the_calibration_is_sklearns_isotonic_regression(weighted):
    labels, scores = model(3000)
    scores, weights = scores.round(3), 1 + 3 * scores if weighted else None
    fitted = CalibrationMaps.from_table(
        filled(ExactPR(), labels, scores, weights=weights).curve().table
    )
    expected = IsotonicRegression().fit(scores, labels, weights).predict(scores)
    steps = fitted.steps_of(scores, np.zeros(len(scores), int))
    assert fitted.chances[steps] == pytest.approx(expected)


def test_both_estimates_hold_what_a_healthy_model_comes_to(rows):
    result, recent = estimate(rows, **TIMES, thresholds=[0.5]), young(rows)
    settled = rows.drop(recent.index)
    expected = average_precision_score(settled.label, settled.score)
    assert result.settled.average_precision == pytest.approx(expected, abs=1e-12)
    assert (result.rows, result.agree) == (len(recent), True)
    flagged = recent.score >= 0.5
    for estimated, width in ((result.from_scores, 0.04), (result.from_early_labels, 0.15)):
        assert_near(estimated, recent, width)
        [point] = estimated.points
        assert point.flagged == flagged.sum()
        for score, (low, high) in (
            (precision_score, point.precision_interval),
            (recall_score, point.recall_interval),
        ):
            assert low < score(recent.label, flagged) < high < low + max(width, 0.08)


def test_early_labels_see_a_broken_model_and_scores_do_not(rows):
    broken = scored(rows, 1.2 * ((rows.day >= 46) & (rows.country == "US")))
    result = estimate(broken, **TIMES, recent="14d", by="country")
    assert_near(result.from_early_labels, young(broken, 14), 0.17)
    assert result.from_scores.average_precision > result.from_early_labels.average_precision + 0.08
    assert {key: group.agree for key, group in result.groups.items()} == {
        "DE": True,
        "FR": True,
        "US": False,
    }
    assert result.agree is False


def test_labels_that_come_sooner_for_flagged_rows_do_not_mislead(rows):
    reviewed = rows.assign(label_time=np.where(rows.score > 0.4, rows.time, rows.label_time))
    assert_near(estimate(reviewed, **TIMES, recent="10d").from_early_labels, young(rows, 10), 0.08)


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("day", [55.9, 56.2, 59.5])
def test_labels_in_loads_give_the_same_estimate_on_any_day(rows, feed, day):
    log, end = in_loads(rows, *FEEDS[feed]), START + day * DAY
    estimated = estimate(
        log, **TIMES | {"as_of": end, "maturity": "25d"}, recent="14d", thresholds=0.3
    )
    recent = rows[rows.time.between(end - 14 * DAY, end)]
    assert_near(estimated.from_early_labels, recent, 0.9 if feed == "weekly" else 0.3)
    assert estimated.from_early_labels.positives == pytest.approx(recent.label.sum(), rel=0.1)


def test_labels_that_have_stopped_widen_the_interval_and_show_no_fall(rows):
    stopped = rows.assign(label_time=rows.label_time.mask(rows.label_time > END - 8 * DAY, 2e9))
    estimated = estimate(stopped, **TIMES).from_early_labels
    assert_near(estimated, young(rows), 0.7)
    truth = average_precision_score(young(rows).label, young(rows).score)
    assert estimated.average_precision == pytest.approx(truth, abs=0.05)


def test_a_burst_of_like_rows_tells_no_more_than_one_of_them():
    single = traffic(60_000)
    log, expected = in_bursts(single, 5), estimate(single, **TIMES)
    estimated = estimate(log, **TIMES, units="user")
    for way in ("from_scores", "from_early_labels"):
        errors = [getattr(result, way).standard_error for result in (estimated, expected)]
        assert errors[0] == pytest.approx(errors[1], rel=0.15)
    untimed = estimate(log, **TIMES | {"label_time": None}, units="user").from_scores
    assert untimed.standard_error == pytest.approx(expected.from_scores.standard_error, rel=0.3)
    with pytest.raises(InputError, match="saved without units"):
        estimate(log, reference=replay(single), units="user")


def test_a_group_with_younger_rows_does_not_look_worse(rows):
    rows = rows.assign(model=np.where(rows.day < 52, "old", "new"))
    groups = estimate(rows, **TIMES, by="model").groups
    for name, group in young(rows).groupby("model"):
        assert_near(groups[name].from_early_labels, group, 0.35)
    assert groups["new"].settled_rows == 0


def test_each_group_with_enough_positives_is_calibrated_on_its_own(rows):
    rows = scored(rows, 1.5 * (rows.country == "FR"))
    groups = estimate(rows, **TIMES, by="country", every="1w").groups
    week = rows[rows.day.between(46, 52) & (rows.country == "FR")]
    [estimated] = [
        group for (country, start), group in groups.items() if (country, start.day) == ("FR", 16)
    ]
    assert estimated.rows == len(week)
    assert_near(estimated.from_scores, week, 0.15)


@pytest.mark.filterwarnings("ignore:Predictions without", "ignore:Few negatives")
@pytest.mark.parametrize("form", ["nulls", "positives", "half labelled", "turned", "sampled"])
def test_logs_of_every_form_give_the_same_answer(rows, form):
    log, options, came = rows, dict(TIMES), rows.label_time <= END
    if form == "nulls":
        log = rows.assign(label=rows.label.where(came), label_time=rows.label_time.where(came))
    elif form == "positives":
        options |= {"positives": rows[came & (rows.label == 1)][["id", "label_time"]], "id": "id"}
    elif form == "half labelled":
        options |= {"labels": rows[came & (rows.id % 2 == 0)], "id": "id"}
    elif form == "turned":
        log, options["template"] = rows.assign(score=-rows.score), ExactPR(lower_is_positive=True)
    else:
        log, options["negative_rate"] = rows[(rows.label == 1) | (rows.id % 2 == 0)], 0.5
    result = estimate(log, **options)
    for estimated, noise in ((result.from_scores, 0.035), (result.from_early_labels, 0.05)):
        assert estimated.average_precision == pytest.approx(
            average_precision_score(young(rows).label, young(rows).score), abs=noise
        )


def test_with_a_reference_a_log_needs_no_labels(rows, cli):
    rows[rows.day < 30].to_parquet("reference")
    young(rows)[["score", "country"]].to_csv("log")
    replay("reference", by="country").save("state")
    flags = "estimate", "log", "--by", "country", "--thresholds", 0.5, "--reference"
    printed = cli(*flags, "reference", "--json").json
    assert printed == cli(*flags, "state", "--json").json
    low, high = printed["from_scores"]["average_precision_interval"]
    assert low < average_precision_score(young(rows).label, young(rows).score) < high
    assert (printed["rows"], printed["from_early_labels"], printed["agree"]) == (
        len(young(rows)),
        None,
        None,
    )
    assert {"key", "rows", "settled", "from_scores", "from_early_labels", "agree"} == set(
        printed["groups"][0]
    )
    assert "AP estimated from scores" in cli(*flags, "state").out
    timed = estimate(
        young(rows), reference="reference", time="time", label_time="label_time", as_of=END
    )
    assert_near(timed.from_early_labels, young(rows), 0.15)


def test_the_command_says_in_words_when_the_two_disagree(rows, cli):
    scored(rows, 1.5 * (rows.day >= 45)).to_parquet("log")
    flags = (
        "--time",
        "time",
        "--label-time",
        "label_time",
        "--as-of",
        "2026-03-02",
        "--maturity",
        "15d",
    )
    result = cli("estimate", "log", *flags)
    assert "the scores no longer mean what they did" in result.out
    assert result.out.count("It assumes") == 2


@pytest.mark.parametrize("kept", [20_000, 500])
def test_a_maturity_too_short_for_the_labels_is_refused_with_one_that_does(rows, monkeypatch, kept):
    monkeypatch.setattr(delays, "_MOST_KEPT", kept)  # A large log's latest delays are all short.
    options = TIMES | {"unlabelled": "negative", "recent": "14d"}
    with pytest.raises(InputError, match="longer than the maturity") as refusal:
        estimate(rows, **options | {"maturity": "4d"})
    days = int(re.search(r'maturity="(\d+)d"', refusal.value.remedy)[1])
    assert days == pytest.approx((rows.label_time - rows.time).quantile(0.99) / DAY, abs=1.5)
    result = estimate(rows, **options | {"maturity": f"{days}d"})
    assert_near(result.from_scores, young(rows, 14), 0.05)


def test_stragglers_do_not_stop_an_estimate(rows):
    late = rows.assign(label_time=rows.label_time + 25 * DAY * (rows.id % 60 == 0))
    assert_near(estimate(late, **TIMES).from_early_labels, young(rows), 0.15)


# A score of 0.8 is positive in half of the rows of DE, and in a quarter of those of US.
REFERENCE = pd.DataFrame(
    {
        "label": [1, 0, 1, 0, 1, 0, 0, 0] * 200,
        "score": 0.8,
        "country": (["DE"] * 4 + ["US"] * 4) * 200,
        "device": ["ios"] * 800 + ["web"] * 800,
    }
)
UNLABELLED = pd.DataFrame({"score": 0.8, "country": ["DE", "US"] * 16, "week": [1, 1, 2, 2] * 8})


@pytest.mark.parametrize("form", ["log", "state"])
@pytest.mark.parametrize(
    ("by", "positives"), [(["week"], [6, 6]), (["week", "country"], [4, 2, 4, 2])]
)
def test_groups_learn_by_those_of_their_columns_that_the_reference_has(form, by, positives):
    reference = REFERENCE if form == "log" else replay(REFERENCE, by=["country", "device"])
    groups = estimate(UNLABELLED, reference=reference, by=by).groups
    assert [group.from_scores.positives for group in groups.values()] == positives


@pytest.mark.parametrize(
    ("where", "positives"),
    [
        ("week = 2", 6),
        ("country = 'US'", 4),
        ("(week = 2 and (country = 'US' or country = 'FR'))", 2),
        ("week = 2 or country = 'FR'", 6),
    ],
)
def test_a_reference_is_filtered_by_the_terms_whose_columns_it_has(cli, where, positives):
    REFERENCE.to_csv("reference")
    UNLABELLED.to_csv("log")
    result = cli("estimate", "log", "--reference", "reference", "--where", where, "--json")
    assert result.json["from_scores"]["positives"] == positives


def test_a_reference_that_can_be_read_only_once_loses_no_rows():
    halves = iter([REFERENCE[:800], REFERENCE[800:]])
    assert estimate(UNLABELLED, reference=halves, by="country").settled_rows == 1600


def test_too_few_early_labels_give_no_figure(rows):
    result = estimate(rows, **TIMES, recent="2h")
    assert (np.isnan(result.from_early_labels.average_precision), result.agree) == (True, None)


@pytest.mark.filterwarnings("ignore:No row")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "maturity=.*reference="),
        (TIMES | {"since": "14d"}, "recent="),
        ({"reference": ExactPR(), "recent": "1d"}, "time="),
    ],
)
def test_an_estimate_without_rows_to_learn_from_is_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        estimate(rows, **options)

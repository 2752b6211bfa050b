"""A saved state knows what it holds, and answers the questions that its keys allow."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import ExactPR, InputError, check, choose_threshold, estimate, evaluate, load, replay
from tests.samples import model

GROUPS = "--by", "country,device", "--time", "t", "--every", "1d"
pytestmark = pytest.mark.filterwarnings("ignore:.*ew negatives")


@pytest.fixture
def log(cli):
    """Four weeks across a change of the clock, saved by country, device and day."""
    labels, scores = model(6000)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"label": 1 * labels, "score": scores, "device": rng.integers(3, size=6000)}
    )
    rows["country"] = rng.choice(["DE", "US", "NA"], 6000)
    rows["t"] = pd.Timestamp("2026-10-12") + pd.to_timedelta(rng.integers(28 * 24, size=6000), "h")
    rows.to_parquet("log.parquet")
    cli("eval", "log.parquet", *GROUPS, "--timezone", "Europe/Berlin", "--save", "state")
    return rows


@pytest.mark.parametrize(
    ("flags", "where", "keys"),
    [
        (
            ["--since", "2026-10-19", "--until", "2026-10-26"],
            "'2026-10-19' <= t < '2026-10-26'",
            ["country", "device", "day"],
        ),
        (["--since", "21d", "--by", "country"], "t >= '2026-10-19'", ["country"]),
        (["--every", "1w"], "score > 0", ["week"]),
        (["--by", "Device,country", "--every", "1mo"], "score > 0", ["device", "country", "month"]),
        (
            ["--where", "country in ('DE', 'NA') and device > 0", "--by", "device"],
            "country != 'US' and device > 0",
            ["device"],
        ),
    ],
)
def test_a_history_is_narrowed_and_rolled_up(cli, log, flags, where, keys):
    periods = {name: log.t.dt.to_period(name[0].upper()) for name in ("day", "week", "month")}
    rows = log.assign(**periods).query(where)
    result = cli("eval", "state", *flags, "--json").json
    assert result["average_precision"] == pytest.approx(
        average_precision_score(rows.label, rows.score)
    )
    counts = [(group["rows"], group["positives"]) for group in result["groups"]]
    assert counts == [(len(group), group.label.sum()) for _, group in rows.groupby(keys)]
    assert bool(result.get("filters")) == (where != "score > 0")


def test_the_other_commands_take_those_flags(cli, log):
    rows = log[log.country == "DE"]
    flags = "state", "--where", "country = 'DE'", "--json"
    assert cli("check", *flags, "--min-ap", 0.1).json["rows"] == len(rows)
    choice = cli("threshold", *flags, "--max-flagged", "70/1w").json
    assert (choice["flagged"], choice["threshold"]) == (280, rows.score.nlargest(280).min())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--since 2026-10-19T12:00", "inside one of the state's periods"),
        ("--every 12h", "do not add up"),
        ("--every 1w --timezone UTC", "do not add up"),
        ("--by region", "cannot be filtered or grouped"),
        ("--where score>0.5", "cannot be filtered or grouped"),
        ("--weight device", "has no columns"),
        ("--score other", "has no columns"),
        ("--maturity 3d", "has no columns"),
        ("--labels log.parquet --id t", "has no columns"),
        ("--delimiter ;", "has no columns"),
        ("--pos-label 0", "was not built with"),
        ("--since 7d --save state", "only some of what it holds"),
        ("log.parquet --where device=1", "logs alone"),
    ],
)
def test_a_flag_that_cannot_apply_to_a_state_is_refused(cli, log, flags, message):
    result = cli("eval", "state", *flags.split())
    assert (result.status, message in result.err) == (2, True)


def test_the_flags_that_a_state_was_saved_with_are_no_error(cli, log):
    flags = "--score", "score", "--label", "label", "--where", "score > 0.1", *GROUPS
    saved = cli("eval", "log.parquet", *flags, "--save", "filtered", "--json").json
    assert cli("eval", "filtered", *flags, "--json").json == saved
    assert "score > 0.1" in cli("check", "filtered", "--min-ap", 0.1).out


@pytest.fixture
def sampled(log):
    evaluate("log.parquet", negative_rate=0.1, by="country", save="sampled")
    weights = np.where(log.label, 1, 10)
    return pytest.approx(average_precision_score(log.label, log.score, sample_weight=weights))


def test_a_states_negative_rate_is_applied_wherever_it_is_used(cli, log, sampled):
    curve = load("sampled").curve()
    assert curve.average_precision == curve.rescaled(negative_rate=0.1).average_precision == sampled
    assert load("sampled")["DE"].curve().negatives == pytest.approx(
        10 * (log.label[log.country == "DE"] == 0).sum()
    )
    for flags in ([], ["--negative-rate", 0.1], ["--histogram"]):
        assert cli("eval", "sampled", *flags, "--json").json["average_precision"] == sampled
    assert (
        cli("eval", "state", "--negative-rate", 0.1, "--json").json["average_precision"] == sampled
    )
    assert cli("check", "sampled", "--min-ap", 0.5).status == 1
    [_, drop] = check("state", negative_rate=0.1, baseline="sampled", max_drop=0).requirements
    assert drop.value == 0
    result = estimate(log[["score"]], reference="sampled", negative_rate=0.1)
    assert result.settled.average_precision == sampled
    # The same rows, with each negative ten times, are a log that kept all of its negatives.
    whole = log.loc[log.index.repeat(np.where(log.label, 1, 10)), ["score"]]
    positives = estimate(whole, reference="sampled").from_scores.positives
    assert positives == pytest.approx(log.label.sum())


def test_a_history_is_rolled_up_to_be_a_baseline(log):
    evaluate(log.assign(half=log.index % 2), by="half,country", save="fine")
    result = check(log, by="country", baseline="fine", max_drop=0)
    drops = [group.requirements[1].value for group in result.groups.values()]
    assert drops == pytest.approx([0] * log.country.nunique())


def test_rows_of_different_negative_rates_are_refused(log, sampled):
    log[:100].assign(score=log.score / 2).to_csv("more.csv")
    for mix in (
        lambda: load("sampled").merge(replay("more.csv", by="country")),
        lambda: evaluate("sampled", negative_rate=0.5),
        lambda: evaluate(["sampled", "more.csv"]),
        lambda: evaluate(["state", "more.csv"], negative_rate=0.1),
        lambda: load("sampled").curve().rescaled(negative_rate=0.5),
        lambda: ExactPR(negative_rate=0.1).merge(ExactPR()),
    ):
        with pytest.raises(InputError, match=r"negatives|negative rate|for a rate"):
            mix()
    assert evaluate(["sampled", "more.csv"], negative_rate=0.1).rows == 6100


@pytest.mark.parametrize(
    ("times", "days"),
    [
        ({}, 4),
        ({"since": "2026-01-02"}, 3.5),
        ({"until": "2026-01-03"}, 1.5),
        ({"since": "2026-01-02", "until": "2026-01-05"}, 3),
    ],
)
def test_a_budget_counts_only_the_chosen_periods_that_are_partial_in_part(folder, times, days):
    labels, scores = model(4 * 1440)
    minutes = pd.date_range("2026-01-01 12:00", periods=len(labels), freq="min")
    rows = pd.DataFrame({"label": labels, "score": scores, "t": minutes})
    evaluate(rows, time="t", every="1d", save="state")
    budget = choose_threshold("state", max_flagged="100/1d", **times).budget
    assert budget.periods == pytest.approx(days, abs=0.01)


def test_a_state_takes_an_option_of_its_join_without_the_log_of_labels():
    labels = {"label": [1, 0, 1]}
    pr = streampr.replay({"score": [0.9, 0.6, 0.3]}, labels=labels, by_position=True)
    assert streampr.evaluate(pr, by_position=True).rows == 3
    with pytest.raises(streampr.InputError, match="A state has no columns"):
        streampr.evaluate(pr, labels=labels)


def test_a_state_without_periods_cannot_be_asked_for_them(log):
    with pytest.raises(InputError, match="saved without periods"):
        evaluate(replay(log, by="country"), every="1d")


@pytest.mark.parametrize(
    "asked",
    [{"where": "country = 'DE'"}, {"every": "1w"}, {"since": "2016-10-31"}, {"since": "21d"}],
    ids=str,
)
def test_a_state_is_narrowed_although_some_rows_had_no_time(log, asked):
    log = log.assign(t=log.t.mask(log.index % 10 == 0) - pd.Timedelta(weeks=520))
    pr = replay(log, by="country", time="t", every="1d", missing="skip")
    if "where" in asked:
        log = log[log.country == "DE"]
    rows = log[log.t >= ("2016-10-31" if "since" in asked else "2016-10-24")]
    result = evaluate(pr, **asked)
    assert (result.rows, result.skipped) == (len(rows), log.t.isna().sum())
    assert result.average_precision == pytest.approx(
        average_precision_score(rows.label, rows.score)
    )
    assert str(result)
    assert result.to_html()

"""Groups in `threshold`, `compare` and `check`, and scores that run the other way."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_recall_curve

import streampr
from streampr.accumulators import grouped
from tests.reference import confusion
from tests.samples import model


@pytest.fixture
def frame(folder):
    labels, scores = model(6000)
    frame = pd.DataFrame(
        {"label": labels * 1, "score": scores, "g": np.where(np.arange(6000) % 3, "a", "b")}
    )
    frame["t"] = pd.date_range("2026-03-01", periods=6000, freq="30s")
    noise = np.random.default_rng(1).random(6000)
    frame["new"] = np.where(frame.g == "b", noise, scores)
    frame.loc[:4, ["g", "label"]] = "tiny", 0
    frame.to_parquet("log")
    return frame


def test_a_threshold_for_each_group(cli, frame):
    found = cli("threshold", "log", "--min-precision", 0.6, "--by", "g", "--json").json
    assert (found["grouped_by"], found["rows"]) == (["g"], 6000)
    for group, (key, rows) in zip(found["groups"][:2], frame.groupby("g"), strict=False):
        precision, recall, _ = precision_recall_curve(rows.label, rows.score)
        assert (group["key"], group["recall"]) == (
            [key],
            pytest.approx(recall[precision >= 0.6].max()),
        )
    assert (found["groups"][2]["threshold"], found["groups"][2]["rows"]) == (None, 5)
    text = cli("threshold", "log", "--fp-cost", 1, "--fn-cost", 3, "--by", "g").out
    assert "tiny: There are no positives" in text
    assert cli("threshold", "log", "--min-precision", 1, "--min-recall", 1, "--by", "g").status == 2


def test_a_comparison_in_each_group_is_that_of_its_rows_alone(cli, frame):
    words = "compare", "log", "--score", "score", "--score", "new"
    found = cli(*words, "--by", "g", "--time", "t", "--every", "1w", "--json").json
    assert found["difference_interval"] == pytest.approx(
        cli(*words, "--json").json["difference_interval"]
    )
    [group] = [
        each for each in found["groups"] if each["key"] == ["b", "2026-03-02T00:00:00+00:00"]
    ]
    rows = frame[(frame.g == "b") & (frame.t >= "2026-03-02")]
    a, b = (average_precision_score(rows.label, rows[name]) for name in ("score", "new"))
    alone = streampr.compare(rows, scores=["score", "new"])
    assert group["difference"] == pytest.approx(b - a)
    assert group["difference_interval"] == pytest.approx(alone.difference_interval)
    lines = cli(*words, "--by", "g").out.splitlines()
    assert [line.endswith(" score") for line in lines[-4:-1]] == [False, True, False]
    assert list(streampr.compare(frame, scores=["score", "new"], by="g").groups) == [
        "a",
        "b",
        "tiny",
    ]


def test_a_check_fails_if_any_group_does_and_lists_those_too_small(cli, frame):
    words = "check", "log", "--score", "new", "--min-ap", 0.3
    assert cli(*words).status == 0
    result = cli(*words, "--by", "g", "--json")
    statuses = {group["key"][0]: group["status"] for group in result.json["groups"]}
    assert (result.status, statuses) == (1, {"a": "passed", "b": "failed", "tiny": "undecided"})
    passed = cli("check", "log", "--min-ap", 0.3, "--by", "g")
    assert (passed.status, "too little to judge tiny" in " ".join(passed.out.split())) == (0, True)
    assert cli("check", "log", "--min-positives", 1000, "--by", "g").status == 3


def test_each_group_and_each_of_its_periods_has_its_own_baseline(cli, frame):
    cli("eval", "log", "--by", "g", "--where", "g <> 'a'", "--save", "groups")
    cli("eval", "log", "--save", "pooled")
    words = "check", "log", "--score", "new", "--max-drop", 0.25, "--json", "--baseline"
    a, b, _ = cli(*words, "groups", "--by", "g").json["groups"]
    rows = frame[frame.g == "b"]
    drop = average_precision_score(rows.label, rows.score) - average_precision_score(
        rows.label, rows.new
    )
    assert (a["status"], b["status"]) == ("undecided", "failed")
    assert b["requirements"][1]["value"] == pytest.approx(drop)
    daily = "--time", "t", "--every", "1d"
    statuses = [g["status"] for g in cli(*words, "groups", "--by", "g", *daily).json["groups"]]
    assert statuses[3:5] == ["failed"] * 2
    cli("eval", "log", "--by", "g", *daily, "--until", "2026-03-02", "--save", "first day")
    assert cli(*words, "first day", "--by", "g", *daily, "--since", "2026-03-02").status == 1
    assert (
        'lacks these groups, so their drop is unknown: "a"'
        in cli(*words, "groups", "--by", "g").err
    )
    assert len(cli(*words, "pooled", *daily).json["groups"]) == 3
    assert "same --by" in cli(*words, "pooled", "--by", "g").err
    assert len(cli("check", "groups", "--by", "g", "--min-ap", 0, "--json").json["groups"]) == 2
    assert 'grouped by "t"' in cli("check", "groups", "--by", "t", "--min-ap", 0).err


def test_grouping_by_an_id_is_refused_before_any_group_is_made(cli, folder, monkeypatch):
    monkeypatch.setattr(grouped, "MAX_GROUPS", 25_000)
    monkeypatch.setattr("streampr.sources.arrow.RAW_BATCH_ROWS", 11_000)
    monkeypatch.setattr("streampr.columns.keys.parse_key", pytest.fail)
    pd.DataFrame({"id": range(40_000), "label": 1, "score": 0.5}).to_parquet("log")
    assert "more groups than the limit" in cli("eval", "log", "--by", "id").err


@pytest.mark.parametrize("flags", [[], ["--by", "label"], ["--timezone", "Europe/Paris"]])
def test_too_many_periods_are_refused_before_any_is_made(cli, folder, monkeypatch, flags):
    monkeypatch.setattr(grouped, "MAX_GROUPS", 25_000)
    monkeypatch.setattr("streampr.sources.arrow.RAW_BATCH_ROWS", 11_000)
    monkeypatch.setattr("streampr.columns.periods.Periods.start", pytest.fail)
    times = 1_770_000_000 + 60 * np.arange(40_000)
    pd.DataFrame({"time": times, "label": 1, "score": 0.5}).to_parquet("log")
    result = cli("eval", "log", "--time", "time", "--every", "1m", *flags)
    assert "more groups than the limit" in result.err


@pytest.mark.parametrize("every", ["15m", "7h", "1d", "1w", "3mo"])
@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "America/Sao_Paulo"])
@pytest.mark.parametrize("has_zone", [True, False])
def test_as_many_periods_as_the_limit_are_not_refused(monkeypatch, every, zone, has_zone):
    monkeypatch.setattr("streampr.columns.keys._FEW_KEYS", 2)
    times = pd.date_range("2017-10-20", periods=300, freq="793min")
    log = pd.DataFrame({"time": times.tz_localize("UTC" if has_zone else None), "score": 0.5})
    log["label"] = log.index % 2
    options = {"time": "time", "every": every, "timezone": zone}
    periods = len(streampr.replay(log, **options))
    monkeypatch.setattr(grouped, "MAX_GROUPS", periods)
    assert len(streampr.replay(log, **options)) == periods


@pytest.mark.parametrize("command", ["eval", "threshold", "check --min-ap 0.99"])
def test_a_log_without_negatives_is_warned_of_and_passes_no_check(cli, folder, command):
    (folder / "log").write_text("label,score\n1,0.1\n1,0.2\n")
    result = cli(*command.split(), "log")
    assert (result.status, "no negatives" in result.err) == (3 if "check" in command else 0, True)


@pytest.mark.parametrize(
    "more", [[], ["--resolution", 8], ["--memory", "150kB", "--curve", "c.csv"]]
)
def test_lower_scores_may_be_the_positive_ones(cli, frame, more):
    frame.assign(score=(1 - frame.score).round(3)).to_parquet("log")
    scores = (1 - frame.score).round(3)
    assert "give --lower-is-positive" in cli("eval", "log").err
    flags = "--lower-is-positive", "--thresholds", 0.3, *more
    result = cli("eval", "log", *flags, "--json")
    low, high = result.json["average_precision_bounds"]
    assert low - 1e-12 <= average_precision_score(frame.label, -scores) <= high + 1e-12
    assert "below chance" not in result.err
    for point in (result.json["best_f1"], *result.json["points"]):
        expected = confusion(frame.label, -scores, -point["threshold"])
        assert ([point[k] for k in ("tp", "fp", "fn", "tn")], point["exact"]) == (
            list(expected),
            True,
        )
    assert f"score <= {result.json['best_f1']['threshold']}" in cli("eval", "log", *flags).out


def test_a_state_remembers_which_way_its_scores_run(cli, folder):
    (folder / "log").write_text("label,score\n1,0\n0,0.02\n1,0.03\n0,0.9\n")
    cli("eval", "log", "--lower-is-positive", "--save", "low", "--report", "r.html")
    cli("eval", "log", "--save", "high")
    assert "score &lt;= " in (folder / "r.html").read_text()
    assert "score <= 0.0\n" in cli("threshold", "low", "log", "--min-precision", 1).out
    assert cli("check", "low", "--threshold", 0.03, "--min-recall", 1).status == 0
    assert streampr.load("low").curve().thresholds.tolist() == [0, 0.02, 0.03, 0.9]
    assert streampr.replay(
        "log", lower_is_positive=True
    ).curve().average_precision == pytest.approx(5 / 6)
    for words in ("merge low high -o x", "merge high low -o x", "eval high --lower-is-positive"):
        assert "lower" in cli(*words.split()).err

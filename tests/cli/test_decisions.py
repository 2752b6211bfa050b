"""The commands that lead to a decision, and eval's groups and classes."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.samples import model


@pytest.fixture
def frame(folder):
    labels, scores = model(4000)
    frame = pd.DataFrame(
        {
            "ts": pd.date_range("2026-03-01", periods=4000, freq="min"),
            "country": np.where(np.arange(4000) % 3, "US", "=1+1"),
            "label": labels * 1,
            "score": scores.astype(np.float32),
            "new": scores + 0.02 * labels,
        }
    )
    frame.loc[(frame.country != "US") & (frame.ts.dt.day == 3), "label"] = 0
    frame.to_parquet("log.parquet")
    return frame


def test_the_printed_threshold_flags_the_same_rows(cli, frame):
    goal = ["threshold", "log.parquet", "--min-precision", 0.6, "--confidence", 0.95]
    found = cli(*goal, "--json").json
    flagged = frame[
        frame.score.astype(float) >= float(cli(*goal).out.split("score >= ")[1].split()[0])
    ]
    assert (len(flagged), flagged.label.sum()) == (found["flagged"], found["tp"])
    assert found["precision"] > found["precision_interval"][0] >= 0.6


def test_a_threshold_by_cost(cli, log):
    found = cli("threshold", log, "--fp-cost", 1, "--fn-cost", 2.5, "--json").json
    assert (found["threshold"], found["cost"]) == (0.25, 2 + 2.5)


def test_eval_corrects_for_down_sampling(cli, frame):
    found = cli("eval", "log.parquet", "--negative-rate", 0.1, "--by", "country", "--json").json
    for part, rows in [(found, frame), (found["groups"][1], frame[frame.country == "US"])]:
        expected = average_precision_score(
            rows.label, rows.score, sample_weight=10 - 9 * rows.label
        )
        low, high = part["average_precision_interval"]
        assert low < expected < high
        assert part["average_precision"] == pytest.approx(expected)
    assert found["roc_auc"] == pytest.approx(roc_auc_score(frame.label, frame.score))


def test_groups_are_shown_tabulated_saved_and_merged(cli, frame):
    flags = ["--by", "country", "--time", "ts", "--every", "1d"]
    result = cli("eval", "log.parquet", *flags, "--json", "--table", "t.csv", "--save", "a")
    expected = frame.groupby(["country", frame.ts.dt.floor("D")])
    for group, ((country, day), rows) in zip(result.json["groups"], expected, strict=True):
        value = (
            pytest.approx(average_precision_score(rows.label, rows.score))
            if rows.label.any()
            else None
        )
        assert group["key"] == [country, day.isoformat() + "+00:00"]
        assert (group["rows"], group["average_precision"]) == (len(rows), value)
    table = pd.read_csv("t.csv")
    assert table.country.tolist() == ["'=1+1"] * 3 + ["US"] * 3
    assert table.average_precision.isna().tolist() == [False, False, True, False, False, False]

    for name in ("d=0", "d=1", "d=2"):
        Path(name).mkdir()
        shutil.copy("log.parquet", name)
    cli("eval", "d=0", *flags, "--save", "a")
    cli("eval", "d=1", *flags, "--save", "one")
    cli("eval", "one", "d=2", *flags, "--histogram", "--save", "b")
    cli("merge", "a", "b", "-o", "c")
    shown = cli("eval", "c", "--table", "t.parquet").out
    assert "=1+1 2026-03-03 1,122 0 0.0000 n/a n/a" in " ".join(shown.split())
    assert pd.read_parquet("t.parquet").country[0] == "=1+1"


def test_group_names_stay_text_in_the_terminal(cli, folder):
    (folder / "log").write_text("g,label,score\n\x1b[2J[bold]:smile:,1,0.5\n")
    assert r"\x1b[2J[bold]:smile:" in cli("eval", "log", "--by", "g", "--thresholds", 0.5).out


@pytest.mark.parametrize("columns", ["p0,p1,p2", "2=p2,0=p0,1=p1"])
def test_several_classes(cli, columns):
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(0, 3, 300), rng.random((300, 3))
    pd.DataFrame(scores).add_prefix("p").assign(label=labels).to_csv("log")
    found = cli("eval", "log", "--class-scores", columns, "--json").json
    each = average_precision_score(labels, scores, average=None)
    assert {c["class"]: c["average_precision"] for c in found["classes"]} == pytest.approx(
        dict(enumerate(each))
    )
    assert (found["rows"], found["average_precision"]) == (300, pytest.approx(each.mean()))
    assert f"Macro AP {each.mean():.4f}" in " ".join(
        cli("eval", "log", "--class-scores", columns).out.split()
    )


def test_compare(cli, frame):
    command = ["compare", "log.parquet", "--score", "score", "--score", "new"]
    first, second = (average_precision_score(frame.label, frame[name]) for name in ("score", "new"))
    found = cli(*command, "--json").json
    low, high = found["difference_interval"]
    assert [model["average_precision"] for model in found["models"]] == pytest.approx(
        [first, second]
    )
    assert 0 < low < second - first < high
    assert found["difference"] == pytest.approx(second - first)
    assert "new is better" in cli(*command).out
    assert cli(*command, "--negative-rate", 0.1, "--json").json["difference_interval"] is None


@pytest.mark.parametrize(
    ("flags", "status", "word"),
    [
        ("--min-ap 0.8 --baseline base --max-drop 0", 0, "passed"),
        ("--threshold 0.25 --min-precision 0.7 --histogram", 1, "failed"),
        ("--min-ap 0.8 --min-positives 6", 3, "undecided"),
    ],
)
def test_check_exits_with_its_verdict(cli, log, flags, status, word):
    cli("eval", log, "--save", "base")
    text, json = (cli("check", log, *flags.split(), *more) for more in ([], ["--json"]))
    assert (text.status, json.status, json.json["status"]) == (status, status, word)
    assert word in text.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("threshold log.csv --min-precision 0.9 --min-recall 0.9", "best attainable is 0.6"),
        ("threshold log.csv --fp-cost 1", "--fp-cost and --fn-cost"),
        ("check log.csv", "--min-ap"),
        ("check log.csv --baseline absent --max-drop 0", "absent does not exist"),
        ("compare log.csv --score score", "--score A --score B"),
        ("eval log.csv --every 1d", "with --time"),
        ("eval log.csv --by countyr", 'no column "countyr"'),
        ("eval log.csv --negative-rate 100", "at most 1"),
        ("eval log.csv --plot p.png", "needs Matplotlib"),
    ],
)
def test_bad_usage_gives_one_message_and_status_2(cli, log, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = cli(*arguments.split())
    assert (result.status, result.out, message in result.err) == (2, "", True)


def test_no_winner_is_declared_on_a_few_positives(cli, folder):
    (folder / "log.csv").write_text("label,a,b\n1,.1,.9\n" + "0,.5,.5\n" * 20)
    result = cli("compare", "log.csv", "--score", "a", "--score", "b")
    assert result.out.startswith("These rows do not show which model is better.")
    assert result.out.count("better") == 1
    assert "too few positives for an interval" in result.out


def test_down_sampling_is_warned_of_for_groups_and_states(cli, folder):
    (folder / "log.csv").write_text("label,score,g\n1,.9,a\n0,.1,a\n" + "1,.5,b\n0,.6,b\n" * 900)
    result = cli("eval", "log.csv", "--by", "g", "--negative-rate", 0.1, "--save", "state")
    assert "In 1 of the groups" in result.err
    assert "In 1 of the groups" in cli("eval", "state").err


@pytest.mark.parametrize("error", [KeyError("x"), EOFError(), SystemExit(1)])
def test_only_a_failed_check_exits_with_1(cli, log, monkeypatch, error):
    def broken(*_):
        raise error

    monkeypatch.setattr("streampr.analysis.gate.accumulate_sources", broken)
    assert cli("check", log, "--min-ap", 0.5).status == 2

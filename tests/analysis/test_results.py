"""Each question gives from Python what its command gives from a shell."""

import html
import inspect
import json
import math
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, Log, evaluate
from streampr.cli.main import app
from tests.samples import model

CALLS = {"eval": streampr.evaluate, "threshold": streampr.choose_threshold} | {
    name: getattr(streampr, name)
    for name in ("check", "compare", "estimate", "diagnose", "mistakes")
}
RENAMED = {"unit": "units", "amount": "amounts", "scheduler": "client", "no_header": "header"}
TIMED = {"time": "t", "every": "1w"}
QUESTIONS = [
    ("eval", {}, 1),
    ("eval", {"by": "g,h", "thresholds": "0.2:0.6:0.2", "exclusive": True, "units": "id"}, 4),
    ("eval", {"where": "g = 'a'", "since": "14d", "amounts": "sum", **TIMED}, 3),
    ("eval", {"class_scores": "0=rest,1=score"}, 2),
    ("eval", {"labels": "log.csv", "id": "id", "negative_rate": 0.5}, 1),
    ("threshold", {"fp_cost": 1, "fn_cost": 0.1, "amounts": "sum"}, 1),
    ("threshold", {"max_flagged": "10/1d", "time": "t", "by": "g"}, 2),
    ("check", {"min_ap": 0.3, "by": "g", "confidence": 0.9}, 6),
    ("compare", {"scores": ["rest", "score"]}, 2),
    ("compare", {"scores": ["score", "rest"], "lower_is_positive": True, "by": "g"}, 4),
    ("estimate", {"maturity": "7d", "thresholds": "0.5", "by": "g", "time": "t"}, 2),
    ("mistakes", {"by": "g", "threshold": 0.5, "rows": 3}, 1),
    ("mistakes", {"class_scores": "0=rest,1=score"}, 2),
    ("diagnose", {"by": "g", "time": "t"}, 1),
]
pytestmark = pytest.mark.filterwarnings("ignore:ROC AUC is")


@pytest.fixture
def log(folder):
    labels, scores = model(6000)
    rows = pd.DataFrame({"id": range(6000), "label": 1 * labels, "score": scores})
    rows = rows.assign(g=np.where(rows.id % 2, "a", "<b>"), h=rows.id // 2 % 2, sum=rows.id % 50)
    rows["t"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(rows.id // 200, "D")
    rows.loc[(rows.g == "a") & (rows.id > 3000) & labels, "score"] /= 3
    rows.assign(rest=1 - rows.score).to_csv("log.csv", index=False)
    matplotlib.use("agg")
    yield rows
    pyplot.close("all")


def as_flags(arguments):
    names = {"units": "unit", "amounts": "amount", "scores": "score"}
    for name, value in arguments.items():
        flag = "--" + names.get(name, name).replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            yield from [flag] if item is True else [flag, item]


@pytest.mark.parametrize(("command", "arguments", "rows"), QUESTIONS)
def test_a_result_has_all_that_its_command_gives(cli, folder, log, command, arguments, rows):
    result = CALLS[command]("log.csv", **arguments)
    words = [command, "log.csv", *as_flags(arguments)]
    files = "--report", "r.html", "--plot", "p.png", "--table", "t.parquet"
    assert result.to_dict() == cli(*words, "--json", *files).json
    assert f"{result}\n" == cli(*words).out
    assert f"{result.to_markdown()}\n" == cli(*words, "--markdown").out
    assert result.summary == result.to_dict()["summary"]
    assert " ".join(str(result).split()).startswith(result.summary)
    assert html.escape(result.summary) in result.to_html()
    assert (
        result.to_html("own.html")
        == (folder / "r.html").read_text()
        == (folder / "own.html").read_text()
    )
    assert len(result.to_arrow()) == len(pd.read_parquet("t.parquet")) == rows
    assert any(ax.get_lines() for ax in result.plot().axes)
    assert "<table" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    metrics = result.metrics()
    assert metrics["rows"] == result.to_dict()["rows"]
    assert all(re.fullmatch(r"[\w ./-]+", name) and math.isfinite(v) for name, v in metrics.items())
    assert json.loads(json.dumps(metrics)) == metrics
    with pytest.raises(AttributeError):
        result.notes = ()


@pytest.mark.parametrize("command", CALLS)
def test_every_flag_is_an_argument(command):
    flags = [parameter.opts[0] for parameter in app.commands[command].params[1:]]
    names = {flag.strip("-").replace("-", "_") for flag in flags} - {"json", "markdown"}
    renamed = RENAMED | ({"score": "scores"} if command in ("compare", "mistakes") else {})
    assert {renamed.get(n, n) for n in names} <= inspect.signature(CALLS[command]).parameters.keys()


def test_groups_are_results_and_name_their_metrics(log):
    result, rows = evaluate("log.csv", by="g", thresholds=[0.5]), log[log.g == "a"]
    expected = pytest.approx(average_precision_score(rows.label, rows.score))
    assert result.groups["a"].average_precision == expected
    assert result.metrics()["groups/a/average_precision"] == expected
    assert result.metrics()["groups/a/points/0.5/tp"] == rows.label[rows.score >= 0.5].sum()
    assert result.to_arrow()["average_precision"][1].as_py() == expected


def test_a_log_describes_rows_and_a_call_adds_to_it(log):
    described = Log("log.csv", score="rest", lower_is_positive=True, where="g = 'a'")
    result, rows = evaluate(described, where="h = 1"), log[(log.g == "a") & (log.h == 1)]
    assert result.average_precision == pytest.approx(
        average_precision_score(rows.label, rows.score)
    )
    assert result.to_dict()["filters"] == [{"where": ["g = 'a'", "h = 1"]}]
    assert streampr.replay(described).rows == 3000
    assert result.notes == ('Using column "label" as the label.',)


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": [Log("log.csv", score="rest"), Log("log.csv")]},
        {"source": [Log("log.csv", where="h = 1"), {"label": [1], "score": [1], "h": [0]}]},
        {"source": "log.csv", "labels": Log("log.csv", where="h = 1"), "id": "id"},
    ],
)
def test_options_that_would_be_lost_or_spread_are_refused(log, arguments):
    with pytest.raises(InputError, match="Log"):
        evaluate(**arguments)


def test_a_mistyped_option_is_named():
    with pytest.raises(TypeError, match='Is it "units"'):
        evaluate("log.csv", unit="user")


def test_an_accumulator_is_left_as_it_is_and_warnings_stay_with_the_result(log):
    pr = streampr.ExactPR()
    pr.update([1, 1], [0.9, 0.1])
    assert evaluate(pr).warnings[0].startswith("There are no negatives")
    with pytest.warns(UserWarning, match="No row") as caught:
        result = evaluate("log.csv", where="h = 7")
    assert (result.warnings[0], caught[0].filename) == (str(caught[0].message), __file__)
    assert (evaluate([pr, "log.csv"]).rows, pr.rows) == (6002, 2)


@pytest.mark.parametrize(
    ("times", "days"),
    [
        (pd.date_range("2026-01-01 12:00", periods=240, freq="6min"), 1),
        (pd.date_range("2026-01-01 18:00", periods=600, freq="6min"), 2.5),
        (pd.date_range("2026-01-01", periods=3).repeat(80), 3),
        (
            pd.date_range("2026-01-01 09:00", periods=3).repeat(80)
            + pd.to_timedelta(np.random.default_rng(0).uniform(0, 8, 240), "h"),
            3,
        ),
    ],
    ids=["noon to noon", "two and a half days", "dates alone", "office hours"],
)
def test_a_budget_counts_the_part_of_a_day_that_a_log_has(folder, times, days):
    rows = {"label": np.arange(len(times)) % 2, "score": np.arange(len(times)), "t": times}
    evaluate(pd.DataFrame(rows), time="t", every="1d", save="state")
    for source in (pd.DataFrame(rows), "state"):
        choice = streampr.choose_threshold(source, max_flagged="10/1d", time="t")
        assert (choice.flagged, choice.budget.periods) == (10 * days, pytest.approx(days, abs=0.01))


def test_classes_take_units_and_amounts():
    pr = streampr.MulticlassPR(2)
    pr.update([0, 1, 1], [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]], units=[7, 7, 8], amounts=[5, 20, 40])
    assert (pr[1].curve().at(0.5).amount_caught, pr[0].curve().at(0.5).amount_caught) == (20, 5)
    with pytest.raises(InputError, match="Rows with amounts"):
        pr.update([0], [[0.5, 0.5]], units=9)


FEW = {"label": [1, 0, 1, 0, 0], "score": [0.9, 0.1, 0.8, 0.3, 0.2], "g": list("aaaab")}


def test_an_interval_that_does_not_apply_to_a_row_is_null_in_the_table():
    table = streampr.choose_threshold(FEW, by="g", min_precision=0.5).to_arrow()
    assert table["precision_interval_low"].is_null().to_pylist() == [False, True]
    table = streampr.compare(FEW | {"new": FEW["score"]}, scores=["score", "new"]).to_arrow()
    assert table["difference_bounds_low"].to_pylist() == [None, 0]


def test_equal_checks_are_equal_although_a_group_has_no_ap():
    assert streampr.check(FEW, by="g", min_ap=0.5) == streampr.check(FEW, by="g", min_ap=0.5)

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import streampr
from tests.reference import confusion
from tests.samples import AP, filled, model


def test_the_summary(cli, log):
    result = cli("eval", log, "--thresholds", "0.25")
    words = " ".join(result.out.split())
    assert "Rows 10 Positives 5 Prevalence 0.5000 Average precision 0.8333" in words
    assert "Best F1 0.7500 at score >= 0.9 precision 1.0000 95% interval [" in words
    assert re.search(r"0.25 4 2 1 3 0.6667 \[.*\] 0.8000 \[.*\] 0.7273", words)
    assert "Recall" in result.out
    assert result.err == 'Using column "label" as the label and column "score" as the score.\n'


@pytest.mark.parametrize("binning", [[], ["--histogram"]])
def test_the_worked_example_as_json(cli, log, binning):
    found = cli("eval", log, "--thresholds", "0:0.9:0.1", "--exclusive", "--json", *binning).json
    assert [found[key] for key in ("rows", "skipped", "positives", "negatives")] == [10, 0, 5, 5]
    assert [found["average_precision"], *found["average_precision_bounds"]] == pytest.approx(
        [AP] * 3
    )
    assert found["exact"] is True
    assert [point["threshold"] for point in found["points"]] == [n / 10 for n in range(10)]
    assert [point["tp"] for point in found["points"]] == [5, 4, 4, 3, 3, 3, 3, 3, 3, 3]
    assert (
        found["points"][1].items()
        >= {
            **{"threshold": 0.1, "inclusive": False, "tp": 4, "fp": 2, "fn": 1, "tn": 3},
            **{"precision": 2 / 3, "recall": 4 / 5, "f1": 8 / 11, "exact": True},
        }.items()
    )


def test_json_has_no_nan_or_infinity(cli, folder):
    (folder / "log").write_text("label,score\n0,inf\n0,0.5\n")
    result = cli("eval", "log", "--thresholds", "-inf,inf", "--json")
    assert result.json["average_precision_bounds"] == [None, None]
    assert [point["threshold"] for point in result.json["points"]] == ["-inf", "inf"]
    assert "no positives" in result.err
    assert "undefined" in cli("eval", "log").out


def test_skipped_rows_are_counted_and_shown(cli, log):
    log.write_text(log.read_text() + "0.50,0.3\n1,\n")
    flags = ["--ignore-label", "0.5", "--missing", "skip"]
    assert cli("eval", log, "--json", *flags).json["skipped"] == 2
    assert "10 (2 more skipped)" in cli("eval", log, *flags).out


def test_binning_gives_bounds_exact_points_and_a_warning(cli):
    labels, scores = model(5000)
    pd.DataFrame({"y": np.where(labels, "a", "b"), "p": scores, "w": 1 + scores}).to_parquet("log")
    flags = ["--score", "p", "--weight", "w", "--pos-label", "a", "--histogram", "--resolution", 2]
    result = cli("eval", "log", *flags, "--thresholds", "0.3", "--json")
    low, high = result.json["average_precision_bounds"]
    assert low < average_precision_score(labels, scores, sample_weight=1 + scores) < high
    assert result.json["exact"] is False
    assert result.json["points"][0]["tp"] == pytest.approx(
        confusion(labels, scores, 0.3, True, 1 + scores)[0]
    )
    assert "in the bin of scores from" in result.err
    assert "binned; the exact value is in [" in cli("eval", "log", *flags).out


@pytest.mark.parametrize(("name", "read"), [("c.csv", pd.read_csv), ("c.parquet", pd.read_parquet)])
def test_the_curve_can_be_written(cli, log, name, read):
    assert cli("eval", log, "--curve", name).status == 0
    expected = [[0.95, 1, 0.6, 3, 0], [0.25, 2 / 3, 0.8, 4, 2], [0.1, 0.5, 1, 5, 5]]
    assert list(read(name)) == ["threshold", "precision", "recall", "tp", "fp"]
    np.testing.assert_allclose(read(name), expected)


def test_states_are_saved_merged_evaluated_and_resumed(cli, folder, log):
    days = [folder / f"day={number}" for number in range(3)]
    for day in days:
        day.mkdir()
        (day / "log.csv").write_text(log.read_text())
    cli("eval", days[0], "--save", "a.state")
    cli("eval", days[1], "--save", "b.state", "--histogram")
    assert cli("merge", "a.state", "b.state", "-o", "all").status == 0
    assert isinstance(streampr.load("all"), streampr.HistogramPR)
    assert cli("eval", "all", days[2], "--save", "all", "--json").json["rows"] == 30
    found = cli("eval", "all", "--json").json
    assert (found["rows"], found["average_precision"]) == (30, pytest.approx(AP))
    assert cli("eval", "*.state", "--json").json["rows"] == 20
    assert cli("eval", "a.state", "--resolution", 4, "--save", "c").status == 0
    assert "resolution=4" in repr(streampr.load("c"))


def test_a_point_inside_a_light_bin_is_marked(cli):
    filled(streampr.GridPR([0.5]), [1] * 1000 + [0, 1], [0.9] * 1000 + [0.3, 0.1]).save("state")
    assert "0.2*" in cli("eval", "state", "--thresholds", "0.2").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval absent.csv", "absent.csv does not exist"),
        ("eval log.csv --score scroe", 'Did you mean "score"?'),
        ("eval log.csv --label score --score label", "swapped"),
        ("eval log.csv --score a --score b", "more than once"),
        ("eval log.csv --resolution 0", "resolution must be"),
        ("eval log.csv --exclusive", "--thresholds"),
        ("eval log.csv --thresholds 0:1:0", "does not lead to its end"),
        ("eval log.csv --thresholds 0:1", "0:0.9:0.1"),
        ("eval log.csv --thresholds nan", "not a number"),
        ("eval log.csv --thresholds 0:1:1e-300", "limit of 100,000"),
        ("eval log.csv --curve log.csv", "overwrite an input"),
        ("eval log.csv --save link.csv", "overwrite an input"),
        ("eval . --save ./log.csv", "overwrite an input"),
        ("eval log.csv --curve c.csv --save c.csv", "both name"),
        ("eval log.csv --curve c.xlsx", ".csv or .parquet"),
        ("eval log.csv --save no/state", "does not exist"),
        ("eval log.csv --save /dev/full", "/dev/full: No space left"),
        ("eval exact --pos-label 0", "--pos-label"),
        ("eval cut", "truncated"),
        ("merge exact other -o out", "other does not fit the states before it"),
        ("merge exact log.csv -o out", "log.csv is not a state file"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(cli, log, folder, arguments, message):
    before = log.read_bytes()
    (folder / "link.csv").symlink_to(log)
    filled(streampr.ExactPR()).save("exact")
    filled(streampr.ExactPR(pos_label=0)).save("other")
    (folder / "cut").write_bytes((folder / "exact").read_bytes()[:-99])
    result = cli(*arguments.split())
    assert (result.status, result.out, result.err.count("Error:")) == (2, "", 1)
    assert message in result.err
    assert log.read_bytes() == before


def test_a_bad_value_is_worded_for_the_command_line(cli, folder):
    (folder / "games.csv").write_text("outcome,p\n1,0.3\n0.5,0.6\n")
    assert cli("eval", "games.csv", "--label", "outcome", "--score", "p").err == (
        'Error: games.csv, line 3: label 0.5 in column "outcome" is neither 0 nor 1.\n'
        "Leave such rows out with --ignore-label 0.5, "
        "or name the positive class with --pos-label.\n"
    )


@pytest.mark.parametrize("flags", [[], ["--pos-label", "x"], ["--score", "absent"]])
def test_text_from_a_log_stays_text(cli, folder, flags):
    nasty = "\x1b[2J[bold]`a=b`[/x]\x07"
    (folder / "\x1b.csv").write_text(f"label,score,{nasty}\n{nasty},0.5,1\n")
    err = cli("eval", ".", *flags).err
    assert r"\x1b[2J[bold]`a=b`[/x]\x07" in err
    assert not set(err) & {"\x1b", "\x07"}


@pytest.mark.parametrize(
    "words",
    [
        "threshold log.csv --min-precision 0.9 --min-precision=0.3",
        "eval log.csv --labels log.csv --id a --id b",
        "merge a.state -o b.state --output c.state",
        "monitor log.csv --window 1h --window 2h",
    ],
)
def test_a_flag_that_is_given_twice_is_refused(cli, log, words):
    result = cli(*words.split())
    assert (result.status, "more than once" in result.err) == (2, True)

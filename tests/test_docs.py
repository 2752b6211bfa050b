"""The examples run, and the help and the reference pages cover the product.

`test_manual.py` runs the code on the pages.
"""

import inspect
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import is_dataclass
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.metrics import average_precision_score, roc_auc_score

import streampr.adapters
import streampr.sklearn
from streampr import ExactPR
from streampr.cli.help import EXAMPLES
from streampr.cli.main import app
from tests.reference import confusion, matrix
from tests.samples import LABELS, SCORES, filled

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def examples(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", EXAMPLES)
def test_help_shows_an_example_that_parses(cli, name):
    arguments = shlex.split(EXAMPLES[name])
    app.commands[name].make_context(name, arguments.copy())
    shown = cli(name, "--help").out + cli("--help").out
    assert f"Example: streampr {name} {arguments[0]}" in shown


def test_the_api_reference_has_every_name_and_each_parameter_is_described():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert [name for name in streampr.__all__ if f"::: streampr.{name}\n" not in page] == []
    modules = streampr, streampr.sklearn, streampr.adapters
    public = [getattr(module, name) for module in modules for name in module.__all__]
    hidden = re.search(r'"!\^\((.*)\)\$"', (ROOT / "mkdocs.yml").read_text(), re.DOTALL)
    internal = re.findall(r"\w+", hidden[1])
    methods = [
        method
        for kind in filter(inspect.isclass, public)
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if name[0] != "_" and name not in internal and method.__module__.startswith("streampr")
    ]
    results = [each for each in public if is_dataclass(each) or hasattr(each, "_fields")]
    for function in {*public, *methods} - {*results} | {streampr.Log}:
        names = inspect.signature(function).parameters.keys() - {"self"}
        assert names == set(re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.MULTILINE))


def test_the_manual_names_every_flag():
    page = (ROOT / "docs/reference/command-line.md").read_text()
    for command in app.commands.values():
        for parameter in command.params:
            assert parameter.name == "paths" or any(
                re.search(rf"{name}(?![\w-])", page) for name in parameter.opts
            )


def test_the_table_of_summaries():
    page = (ROOT / "docs/reference/other-tools.md").read_text()
    # Spark's area, worked by hand: lines through (0, 1), (0.6, 1), (0.8, 2/3) and (1, 1/2).
    trapezoids = 0.6 + 0.2 * (1 + 2 / 3) / 2 + 0.2 * (2 / 3 + 1 / 2) / 2
    assert filled(ExactPR()).curve().trapezoid_pr_area == pytest.approx(trapezoids)
    values = (
        average_precision_score(LABELS, SCORES),
        trapezoids,
        roc_auc_score(LABELS, SCORES),
    )
    assert re.findall(r"\| (0\.\d{4}) \|", page) == [f"{value:.4f}" for value in values]


def test_the_threshold_table_example(folder):
    names = runpy.run_path("examples/threshold_table.py")
    scores = names["tree"].predict_proba(names["x_test"])[:, 1]
    expected = [confusion(names["y_test"], scores, tenths / 10, False) for tenths in range(10)]
    assert list(map(matrix, names["points"])) == expected
    assert (folder / "threshold_table.png").exists()


def test_the_streaming_example_ends_on_sklearns_ap(folder, capsys):
    runpy.run_path("examples/streamed_batches.py")
    *_, ours, theirs = re.findall(r"AP (\S+)", capsys.readouterr().out)
    assert ours == theirs
    assert (folder / "streamed_batches.png").exists()


def test_the_example_log_is_what_its_script_makes(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", "fresh.csv"])
    runpy.run_path("examples/make_example_log.py")
    fresh, committed = pd.read_csv("fresh.csv"), pd.read_csv("examples/breast_cancer.csv")
    pd.testing.assert_frame_equal(fresh, committed, atol=0.01)


def test_the_pages_that_the_source_names_exist():
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("streampr/**/*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", sources))
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []

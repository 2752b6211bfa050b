"""A page is no surer of a figure than the commands are."""

import re

import numpy as np
import pandas as pd
import pytest

import streampr
from streampr.render.report import points
from tests.render.pages import aim, regions
from tests.samples import model

FIGURES = ("precision", "recall")


def shown_interval(page, figure):
    ends = re.search(r"\[(.+), (.+)\]", page.inner_text(f"#{figure}_interval")).groups()
    return list(map(float, ends))


def selected(rows=20_000, groups=2, days=1, rest=0.01, seed=0):
    """Return a log whose top tenth has labels, and whose other rows have them by a small chance."""
    labels, scores = model(rows, prevalence=0.03, separation=3, seed=seed)
    rng = np.random.default_rng(seed + 100)
    chances = np.where(scores > np.quantile(scores, 0.9), 1, rest)
    is_labelled = rng.random(rows) < chances
    columns = {
        "label": np.where(is_labelled, labels, np.nan),
        "score": scores,
        "sampling_probability": np.where(is_labelled, chances, np.nan),
        "g": np.char.add("g", rng.integers(0, groups, rows).astype(str)),
        "t": 1_767_225_600 + 86_400 * rng.integers(0, days, rows),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--confidence", 0.8],
        ["--time", "t"],
        ["--unit", "user"],
        ["--weight", "w"],
        ["--negative-rate", 0.1],
        ["--lower-is-positive", "--score", "turned", "--time", "t"],
    ],
)
def test_the_intervals_at_a_threshold_are_the_commands(report, cli, flags):
    log = pd.DataFrame(regions())
    log["score"] += 0.1 * log.label * np.sin(log.t)  # The days differ.
    log = log.assign(w=log.index % 7 + 1, user=log.index // 200, turned=-log.score)
    page = report(log, "--by", "region", *flags)
    level = flags[1] if "--confidence" in flags else 0.95
    for group in (None, "r3"):
        if group:
            page.get_by_role("cell", name=group, exact=True).click()
        for budget in (14, 200):
            aim(page, max_flagged=budget)
            scores = log.score[log.region == group] if group else log.score
            lowest = scores[scores >= abs(float(page.inner_text("#threshold")))].min()
            threshold = -lowest if "turned" in flags else lowest
            asked = "eval", "log", "--json", "--by", "region", f"--thresholds={threshold}", *flags
            result = cli(*asked).json
            if group:
                [result] = (row for row in result["groups"] if group in str(row["key"]).split("'"))
            for figure in FIGURES:
                expected = result["points"][0][f"{figure}_interval"]
                assert shown_interval(page, figure) == pytest.approx(expected, abs=1e-4)
    assert page.inner_text("#recall_interval").startswith(f"{level:.0%} interval [")


def test_an_estimate_has_the_commands_intervals_and_looks_like_no_count(report, cli):
    page = report(selected(), "--missing", "skip", "--by", "g")
    expected = cli("threshold", "log", "--missing", "skip", "--json").json
    for figure in FIGURES:
        interval = expected[f"{figure}_interval"]
        assert shown_interval(page, figure) == pytest.approx(interval, abs=1e-4)
        assert page.inner_text(f"#{figure}") == f"about {expected[figure]:.2f}"
    cells = page.locator("#matrix data").all_inner_texts()
    cells += page.locator(".table td:nth-child(6)").all_inner_texts()  # The groups' positives.
    assert [cell.split()[0] for cell in cells] == ["about"] * 6

    for recall in (0.3, 0.6, 0.95):
        aim(page, min_recall=recall)
        at_threshold = f"--thresholds={page.inner_text('#threshold')}"
        [point] = cli("eval", "log", "--missing", "skip", "--json", at_threshold).json["points"]
        for figure in FIGURES:
            low, high = point[f"{figure}_interval"]
            assert shown_interval(page, figure) == pytest.approx([low, high], abs=0.04)


def test_without_room_for_an_interval_the_page_names_the_command(report, monkeypatch):
    monkeypatch.setattr(points, "_SIMULATIONS_OF_THE_PARTS", 2)
    page = report(selected(), "--missing", "skip", "--by", "g")
    page.get_by_role("cell", name="g1").click()
    assert page.inner_text("#recall_interval").startswith("95% interval [")
    aim(page, min_recall=0.3)
    assert "run streampr threshold" in page.inner_text("#recall_interval")


@pytest.mark.parametrize("command", ["eval", "threshold"])
@pytest.mark.parametrize(
    ("flags", "are_estimates"),
    [
        ([], [False] * 4),
        (["--negative-rate", 0.3], [False, False, True, True]),
        (["--prevalence", 0.01], [True] * 4),
    ],
)
def test_only_the_cells_that_were_not_counted_say_about(report, command, flags, are_estimates):
    cells = report(regions(), *flags, command=command).locator("#matrix data").all_inner_texts()
    assert [cell.startswith("about ") for cell in cells] == are_estimates


def test_a_label_that_stands_for_many_rows_does_not_make_a_day_clearly_lower(monkeypatch):
    monkeypatch.setattr(points, "_SIMULATIONS_OF_THE_PARTS", 0)
    log = selected(rows=400_000, groups=10, days=20)
    # On one day of one group, the positives among the labels get the lowest scores of the top.
    is_broken = (log.g == "g0") & (log.t == log.t.max()) & (log.sampling_probability == 1)
    log.loc[is_broken, "label"] = 1.0 * (log.score[is_broken].rank() <= 40)
    page = streampr.evaluate(log, by="g", time="t", every="1d", missing="skip").to_html()
    rows = re.findall(r'<tbody><tr[^>]*><td class=text title="(g\d)">(.*?)</tr>', page)
    assert len(rows) == 10
    assert [name for name, cells in rows if "2026-" in cells] == ["g0"]

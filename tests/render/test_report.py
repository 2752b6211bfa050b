"""The report in a real browser."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr.render.charts import Chart, Series
from streampr.render.report import points
from streampr.render.report.page import Page
from tests.reference import confusion
from tests.render.pages import (
    CELLS,
    aim,
    as_flags,
    assert_threshold_stands_for,
    regions,
    shown_matrix,
    wait_until_drawn,
)
from tests.samples import model


def test_the_slider_moves_the_confusion_matrix_and_agrees_with_it_after_back(report):
    labels, scores = model(50_000)
    page, seen = report({"label": labels, "score": scores}), set()
    for key in ("Shift", "ArrowRight", "PageDown", "End", "Home"):
        page.press("#slider", key)
        expected = confusion(labels, scores, float(page.inner_text("#threshold")))
        assert shown_matrix(page) == expected
        assert float(page.inner_text("#precision")) == pytest.approx(
            expected[0] / sum(expected[:2]), abs=5e-5
        )
        seen.add(
            (expected, page.get_attribute("#marker", "cx"), page.get_attribute("#marker", "cy"))
        )
    assert len(seen) == 5
    assert page.is_hidden("#trend")
    page.goto("about:blank")
    page.go_back()
    wait_until_drawn(page)
    assert page.input_value("#slider") == "0"
    assert shown_matrix(page) == confusion(labels, scores, scores.min())


@pytest.mark.parametrize("sign", [1, -1])
def test_with_rare_positives_high_precision_has_room_on_the_slider(report, sign):
    labels, scores = model(200_000, prevalence=0.002, separation=3)
    page = report({"label": labels, "score": sign * scores}, *["--lower-is-positive"] * (sign < 0))
    box, precisions = page.locator("#slider").bounding_box(), []
    for pixel in range(10, 90, 10):
        across = box["width"] - pixel if sign > 0 else pixel
        page.click("#slider", position={"x": across, "y": box["height"] / 2})
        expected = confusion(labels, scores, sign * float(page.inner_text("#threshold")))
        assert shown_matrix(page) == expected
        precisions.append((expected[0], expected[0] / sum(expected[:2])))
    assert len(set(precisions)) == 8
    assert min(precision for _, precision in precisions) > 0.7


COSTS = {"fp_cost": 3, "fn_cost": 0.21}
GOALS = [
    {},
    *({"min_precision": value} for value in (0.5, 0.7312, 0.9)),
    *({"min_recall": value} for value in (0.1, 0.8765, 1)),
    {"max_flagged": 500},
    {"max_flagged": "5%"},
    COSTS,
]
COMBINED = [
    {"min_precision": 0.5, "min_recall": 0.1},
    {"min_precision": 0.3, "max_flagged": 333},
    {"min_recall": 0.01, "max_flagged": 333},
    {"fp_cost": 1, "fn_cost": 9, "max_flagged": 333},
    {"fp_cost": 1, "fn_cost": 9, "min_precision": 0.6},
    COSTS | {"min_recall": 0.9},
]


@pytest.mark.parametrize(
    ("most", "flags"),
    [
        (None, []),
        (1000, ["--amount", "amount"]),
        (1000, ["--weight", "amount", "--lower-is-positive", "--score", "turned"]),
        (1500, ["--amount", "amount"]),
        (1500, ["--resolution", 256]),
        (1500, ["--resolution", 256, "--negative-rate", 0.5]),
    ],
)
def test_a_typed_goal_gives_what_the_command_gives(report, cli, monkeypatch, most, flags):
    if most:
        monkeypatch.setattr(points, "_POINTS_OF_ALL_ROWS", most)
    labels, scores = model(6000)
    amounts = np.random.default_rng(1).integers(1, 40, 6000)
    page = report({"label": labels, "score": scores, "turned": -scores, "amount": amounts}, *flags)
    for goal in GOALS + COMBINED:
        aim(page, **goal)
        if most == 1000 and goal in COMBINED:  # Recall rises some 1,200 times.
            assert "only some of the points" in page.inner_text("#remark")
            continue
        if "--negative-rate" in flags and goal.keys() & {"min_precision", "min_recall"}:
            assert "has to hold by its interval" in page.inner_text("#remark")
            assert page.is_hidden("#point")
            continue
        expected = cli("threshold", "log", "--json", *flags, *as_flags(goal)).json
        assert_threshold_stands_for(page, expected["threshold"])
        assert shown_matrix(page) == tuple(expected[name] for name in CELLS)
        assert not page.inner_text("#remark")
        costs = re.findall(r"(about )?([\d.]+)", page.inner_text("#cost").replace(",", ""))
        exact_costs = [expected[key] for key in expected if "cost" in key]
        for (about, cost), exact in zip(costs, exact_costs, strict=True):
            assert float(cost) == (float(f"{exact:.3g}") if about else round(exact, 2))


def test_costs_within_a_budget_for_each_period_are_the_commands(report, cli):
    flags, goal = ("--time", "t", "--amount", "t"), {"fp_cost": 1, "fn_cost": 1}
    page = report(regions(), *flags, "--every", "1d", "--by", "region")
    aim(page, **goal, max_flagged=40)
    page.select_option("#period", "a day")
    expected = cli("threshold", "log", *flags, *as_flags(goal), "--max-flagged", "40/1d", "--json")
    assert shown_matrix(page) == tuple(expected.json[name] for name in CELLS)
    assert f"or {expected.json['budget']['mean_flagged']:g} a day" in page.inner_text("#rate")


def test_a_typed_threshold_is_exact_or_says_that_it_is_not(report, monkeypatch):
    monkeypatch.setattr(points, "_POINTS_OF_ALL_ROWS", 1000)
    labels, scores = model(50_000)
    page, remarks = report({"label": labels, "score": scores}), []
    for threshold in (0.5, 0.73, 9, -9, 0.512345, 0.434567):
        aim(page, typed=threshold)
        remarks.append(bool(page.inner_text("#remark")))
        used = float(page.inner_text("#threshold"))
        assert shown_matrix(page) == confusion(labels, scores, used)
        assert (used == threshold) != remarks[-1]
    assert remarks == [False] * 4 + [True] * 2


@pytest.mark.parametrize("sign", [1, -1])
def test_a_typed_threshold_inside_a_bin_says_so(report, sign):
    labels, scores = model(5000)
    flags = ["--resolution", 4, f"--thresholds={sign * 0.4}"] + ["--lower-is-positive"] * (sign < 0)
    page = report({"label": labels, "score": sign * scores}, *flags)
    for threshold, is_exact in ((0.3, False), (0.4, True)):
        aim(page, typed=sign * threshold)
        used = sign * float(page.inner_text("#threshold"))
        assert shown_matrix(page) == confusion(labels, scores, used)
        assert (used == threshold, not page.inner_text("#remark")) == (is_exact, is_exact)


def test_a_period_without_labels_has_no_curve_and_still_has_its_budget(report):
    log = pd.DataFrame(regions())
    # The last day has so few rows that a fair sample may well miss them.
    log = log.drop(log.index[log.t == log.t.max()][2:])
    is_labelled = (log.index % 2 == 0) & (log.t < log.t.max())
    log["label"] = log.label.astype(float).where(is_labelled)
    page = report(log, "--missing", "skip", "--time", "t", "--every", "1d")
    aim(page, max_flagged=50)
    page.select_option("#period", "a day")
    assert sum(shown_matrix(page)[:2]) == pytest.approx(10 * 50, abs=0.011)
    page.select_option("#scale", "rank")
    page.get_by_role("cell", name="2026-01-12").click()
    assert "have no labels" in page.inner_text("#remark")
    aim(page)
    assert page.inner_text("#remark") == "There are no rows."


def test_a_trend_has_gaps_even_if_no_two_periods_are_adjacent(report):
    labels, scores = model(600)
    columns = {"label": labels, "score": scores, "t": 1_767_225_600 + np.arange(600) % 4 * 259_200}
    page = report(columns, "--time", "t", "--every", "1d")
    assert page.get_attribute("#trend path", "d").count("M") == 4


def test_a_goal_is_never_rounded_across_or_misread(report):
    page = report({"label": [1, 0], "score": [0.5, 0.5], "w": [89_998, 10_002]}, "--weight", "w")
    assert page.inner_text("#precision") == "0.89998"
    for goal, typed, words in [
        ("min_precision", 0.9, "No threshold reaches that precision. The best is 0.89998"),
        ("min_precision", 90, "from 0 to 1"),
        ("min_recall", "101%", "from 0 to 1"),
        ("min_recall", "%", "from 0 to 1"),
        ("max_flagged", "150%", "a percentage of them"),
        ("fp_cost", "5%", "a number of 0 or more"),
        ("max_flagged", "1,500", "no commas"),
        ("max_flagged", 5, "The fewest is 100000"),
        ("fn_cost", 5, "the other cost"),
    ]:
        aim(page, **{goal: typed})
        assert words in page.inner_text("#remark")
        assert page.is_hidden("#matrix")
    page = report({"label": [1, 0], "score": [0.5, 0.5], "w": [91_236, 8_764]}, "--weight", "w")
    aim(page, min_precision=0.9124)
    assert "The best is 0.91236" in page.inner_text("#remark")


def test_crowded_scores_are_spread_out_and_can_be_zoomed(report):
    labels, scores = model(5000)
    page = report({"label": labels, "score": np.append(-999, 1 - 1e-6 / np.exp(scores[1:]))})
    bars = page.locator("#scores rect")
    heights = "bars => bars.filter(bar => bar.height.baseVal.value > 0).length"
    assert bars.evaluate_all(heights) > 60
    page.select_option("#scale", "linear")
    assert bars.evaluate_all(heights) <= 3
    page.select_option("#scale", "rank")
    chart = page.locator("#scores figure > svg")
    chart.scroll_into_view_if_needed()
    assert "-999" in chart.text_content()
    chart.drag_to(chart, source_position={"x": 250, "y": 99}, target_position={"x": 350, "y": 99})
    assert "-999" not in chart.text_content() + page.text_content("#ratios figure")
    page.locator("#scores button").click()
    assert "-999" in chart.text_content()


def test_groups_and_the_trend_show_a_logs_text_as_text(report):
    nasty = "</script><img src=x onerror=console.log(1)>$title"
    labels, scores = model(600)
    columns = {
        "label": labels,
        "score": scores,
        nasty: [nasty, "b"] * 300,
        "t": np.arange(600) * 432,
    }
    page = report(columns, "--by", nasty, "--time", "t", "--every", "1d", "--thresholds", 0.5)
    assert page.locator("#trend circle").count() == 3 * 3
    assert nasty in page.inner_text("#trend .legend")
    assert page.get_by_role("cell", name=nasty).count() == 2
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("labels", "scores"),
    [
        ([0, 0], [0.2, 0.4]),
        ([1, 0], [0.5, 0.5]),
        ([1, 0], [1.0, 1.0]),
        ([1, 0, 1], [np.inf, -np.inf, 3]),
        ([1, 0], [1e308, -1e308]),
        ([1, 0], [5e-324, 0]),
    ],
)
def test_odd_logs_still_draw(report, labels, scores):
    page = report({"label": labels, "score": scores}, "--score", "score")
    aim(page, typed="-Infinity")
    assert (page.inner_text("#tp"), page.locator("figure > svg").count()) == (str(sum(labels)), 3)


def test_a_chosen_row_shows_its_own_curve_threshold_and_matrix(report, cli):
    log = regions()
    page = report(log, "--by", "region", "--where", "t > 0")
    assert {"Score column", "score"} < set(page.locator("#facts :is(dt, dd)").all_inner_texts())
    assert "Where: t > 0" in page.inner_text("header")
    whole = shown_matrix(page)
    page.get_by_role("cell", name="r29").click()
    own = cli("threshold", "log", "--where", "region = 'r29'", "--json").json
    assert shown_matrix(page) == tuple(own[name] for name in CELLS)
    value = average_precision_score(
        *(log[name][log["region"] == "r29"] for name in ("label", "score"))
    )
    assert f"r29: AP = {value:.4f}" in page.inner_text("#curve .legend")
    page.get_by_role("button", name="Back to all rows").click()
    assert shown_matrix(page) == whole


def test_trends_follow_the_threshold_and_mark_what_is_immature(report):
    log = pd.DataFrame(regions()).assign(amount=7)
    page = report(log, "--time", "t", "--every", "1d", "--amount", "amount", "--maturity", "2d")
    assert page.locator("#trend .shade").bounding_box()["width"] > 100
    aim(page, typed=0.6)
    days = [day for _, day in log.groupby("t")][:-2]
    tp, fp, fn, tn = np.transpose([confusion(day.label, day.score, 0.6) for day in days])
    figures = {"precision": tp / (tp + fp), "recall": tp / (tp + fn), "caught": 7 * tp}
    for name, expected in (figures | {"rate": (tp + fp) / (tp + fp + fn + tn)}).items():
        page.select_option("#figure", name)
        dots = page.locator("#trend circle title").all_text_contents()
        assert [float(dot.split()[-1]) for dot in dots] == pytest.approx(expected, rel=1e-5)


def test_a_comparison_draws_both_curves_and_a_band(report):
    log = regions()
    log["better"] = log["score"] + 0.2 * log["label"]
    page = report(log, "--score", "score", "--score", "better", "--by", "region", command="compare")
    assert (page.locator(".chart path").count(), page.locator("polygon").count()) == (3, 1)
    page.get_by_role("cell", name="r7", exact=True).click()
    value = average_precision_score(
        *(log[name][log["region"] == "r7"] for name in ("label", "better"))
    )
    assert f"better: AP = {value:.4f}" in page.locator(".legend").first.inner_text()


def test_a_diagnosis_shows_its_finding(report):
    log = regions()
    log["region"] = np.where(np.isin(log["region"], ["r29", "r28", "r27"]), log["region"], "rest")
    page = report(log, "--by", "region", "--time", "t", command="diagnose")
    assert "because of region=r29" in page.inner_text("main > p:visible")
    assert page.locator(".chart").first.locator("circle").count() == 2 * 10


def test_estimates_are_shown_as_immature_with_the_commands_warnings(report):
    flags = "--time", "t", "--maturity", "3d", "--every", "1d", "--thresholds", 0.5
    page = report(regions(), *flags, "--lower-is-positive", command="estimate")
    assert "well below chance" in page.inner_text(".warning")
    page.select_option(".chart select", "Precision at 0.5, estimated")
    trend = page.locator(".chart.wide")
    assert (trend.locator("circle").count(), trend.locator(".shade").count()) == (3, 1)


def test_on_a_phone_ap_is_in_view_and_text_is_kept(report):
    labels, scores = model(600)
    texts = ["x" * 155, "上海\u3000浦东", "می\u200cشود 👩\u200d💻\xa0!"]
    page = report(
        {"label": labels, "score": scores, "g": texts * 200, "w": [2] * 600},
        "--by",
        "g",
        "--weight",
        "w",
        width=390,
    )
    box = page.locator(".scroll tbody td:nth-child(2)").first.bounding_box()
    assert box["x"] + box["width"] < 390
    assert page.locator("#curve svg text").first.bounding_box()["height"] > 10
    assert set(texts[1:]) < set(page.locator(".scroll td.text").all_text_contents())
    assert page.locator("#scores text[text-anchor=middle]").count() > 3
    assert "sum the rows' weights" in page.inner_text("#matrix")


def test_logarithmic_axes_space_powers_of_ten_evenly(browser):
    series = Series("", [0, 0.001, 0.01, 0.1], [0.5, 0.001, 0.01, 0.1], [(0, 1)] * 4)
    report = Page("", "", [], [])
    report.add_charts([Chart("", "", "", [series], is_logarithmic=True)])
    with browser.new_page() as page:
        page.set_content(report.to_html(None))
        wait_until_drawn(page)
        places = page.locator("circle").evaluate_all(
            "dots => dots.map(dot => [dot.cx.baseVal.value, dot.cy.baseVal.value])"
        )
        assert np.diff(places, 2, axis=0) == pytest.approx(np.zeros((1, 2)), abs=0.2)
        assert page.locator("svg text").all_text_contents().count("0.001") == 2


def test_large_scores_that_lie_close_together_have_ticks_that_differ(report):
    page = report({"label": [0, 1, 0, 1, 0], "score": 1_000_000.0 + np.arange(5)})
    texts = page.locator("#scores svg text").all_text_contents()
    assert texts[:5] == ["1M", "1000001", "1000002", "1000003", "1000004"]

"""What a reader who knows no statistics meets on a page: the answer, the curve and the terms."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import streampr
from streampr.render.glossary import TERMS
from streampr.render.report import points
from tests.reference import confusion
from tests.render.pages import aim, regions, shown_matrix, wait_until_drawn
from tests.samples import model

DEFINITIONS = {term.name: f"{term.name}. {term.definition}" for term in TERMS}


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize(
    ("command", "flags"),
    [("eval", []), ("threshold", ["--min-precision", 0.6]), ("check", ["--min-ap", 0.1])],
)
def test_the_answer_the_dates_and_the_curve_fill_the_first_screen(report, command, flags, width):
    page = report(regions(), "--time", "t", "--by", "region", *flags, command=command, width=width)
    parts = ("#summary", "#scope", "figure > svg", "#facts")
    summary, scope, curve, facts = (page.locator(part).first.bounding_box() for part in parts)
    assert summary["y"] < scope["y"] < curve["y"] < facts["y"]
    assert curve["y"] + curve["height"] <= 800
    assert "2026-01-01 to 2026-01-12" in page.inner_text("#scope")
    assert ("Goal: precision at least 0.6" in page.inner_text("#scope")) == (command == "threshold")


def test_each_term_shows_its_definition_under_the_mouse(report):
    page = report(regions(), "--by", "region")
    for spelling, name in [
        ("average precision", "Average precision"),
        ("AP", "Average precision"),
        ("interval", "Interval"),
        *((name, name) for name in ("Precision", "Recall", "Prevalence", "F1", "ROC AUC")),
        ("threshold", "Threshold"),
    ]:
        page.locator(f".term:text-is('{spelling}')").first.hover()
        assert page.inner_text("#definition") == DEFINITIONS[name]
        assert page.is_visible("#definition")
    page.mouse.move(1, 1)
    assert page.is_hidden("#definition")
    written = Path("report.html").read_text("utf-8")
    assert written.count("The share of all rows that are positives.") == 1


def test_the_keyboard_reaches_a_definition_and_closes_it(report):
    page = report(regions())
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    assert page.inner_text(":focus") == "threshold"
    assert page.inner_text("#definition:visible") == DEFINITIONS["Threshold"]
    page.keyboard.press("Escape")
    assert page.is_hidden("#definition")


def test_a_tap_shows_a_definition_within_the_screen(browser):
    with browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True) as page:
        page.set_content(streampr.evaluate(regions()).to_html())
        wait_until_drawn(page)
        page.tap("#goal .term:text-is('Recall')")
        assert page.inner_text("#definition:visible") == DEFINITIONS["Recall"]
        box = page.locator("#definition").bounding_box()
        assert 0 <= box["x"] <= 390 - box["width"]
        assert 0 <= box["y"] <= 800 - box["height"]
        assert page.locator("input:focus").count() == 0
        page.tap("#matrix caption")
        assert page.is_hidden("#definition")


def test_a_group_that_is_named_like_a_term_is_not_defined(report):
    labels, scores = model(600)
    page = report(
        {"label": labels, "score": scores, "flag": ["recall", "F1"] * 300}, "--by", "flag"
    )
    assert page.locator(".table .text").count() == 3
    assert page.locator(".table .text.term, .table .text .term").count() == 0


def test_a_goal_may_be_a_percentage(report):
    labels, scores = model(4000)
    page = report({"label": labels, "score": scores})
    for box, share, percentage in (("min_precision", 0.9, "90%"), ("min_recall", 0.333, "33.3 %")):
        aim(page, **{box: share})
        expected = page.inner_text("#point")
        aim(page, **{box: percentage})
        assert page.inner_text("#point:visible") == expected
    aim(page, max_flagged="0.7%")
    assert shown_matrix(page) == confusion(labels, scores, np.sort(scores)[-28])


@pytest.mark.parametrize(
    ("sign", "scale", "dtype"),
    [(1, 1, np.float64), (1, 1, np.float32), (-1, -1e6, np.float64), (1, 1e-30, np.float64)],
)
def test_a_threshold_has_the_fewest_digits_that_flag_its_rows(
    report, monkeypatch, sign, scale, dtype
):
    monkeypatch.setattr(points, "_POINTS_OF_ALL_ROWS", 1500)  # The next score is often left out.
    labels, scores = model(6000)
    scores = (scale * scores).astype(dtype)
    page = report({"label": labels, "score": scores}, *["--lower-is-positive"] * (sign < 0))
    signed = sign * scores.astype(np.float64)
    for key in ("Shift", "ArrowRight", "PageDown", "PageDown", "ArrowLeft", "PageUp"):
        page.press("#slider", key)
        shown = sign * float(page.inner_text("#threshold"))
        assert shown_matrix(page) == confusion(labels, signed, shown)
        assert not page.inner_text("#remark")
        digits = len(np.format_float_scientific(shown).partition("e")[0].replace(".", ""))
        # The digits of the lowest flagged score, cut off one sooner.
        mantissa, exponent = f"{signed[signed >= shown].min():.16e}".split("e")
        shorter = float(f"{mantissa[:digits]}e{exponent}")
        assert digits == 1 or confusion(labels, signed, shorter) != shown_matrix(page)


def test_the_page_of_a_threshold_shows_its_confusion_matrix(report, cli):
    log = regions()
    page = report(log, "--min-precision", 0.6, command="threshold")
    threshold = float(page.inner_text("section:has(#matrix) h2").split(">=")[1])
    assert shown_matrix(page) == confusion(log["label"], log["score"], threshold)
    assert f"At {threshold}," in page.inner_text("#summary")

    flags = "--by", "region", "--max-flagged", 900, "--share-budget"
    together = cli("threshold", "log", *flags, "--json").json["together"]
    tp, fp, fn, tn = shown_matrix(report(log, *flags, command="threshold"))
    assert (tp, tp + fp) == (together["tp"], together["flagged"])
    assert (tp + fn, fp + tn) == (log["label"].sum(), (~log["label"]).sum())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "region"}, "over 30 groups"),
        ({"every": "1d"}, "over 10 periods"),
        ({"by": "region", "every": "1d"}, "over 300 pairs of a group and a period"),
    ],
)
def test_the_mean_ap_says_what_it_is_taken_over(options, words):
    assert words in streampr.evaluate(regions(), time="t", **options).to_html()


def test_every_page_has_a_title(folder):
    labels, scores = model(200)
    events = [{"id": number, "score": score} for number, score in enumerate(scores.tolist())]
    events += [{"id": number, "label": int(label)} for number, label in enumerate(labels)]
    Path("events.jsonl").write_text("\n".join(map(json.dumps, events)))
    assert "<h1>events.jsonl</h1>" in streampr.evaluate("events.jsonl").to_html()

    monitor = streampr.Monitor()
    monitor.predict(np.arange(200), scores, 0)
    monitor.label(np.arange(200), labels)
    monitor.advance(86_400)
    assert re.search(r"<h1>\w", monitor.snapshot().measured().to_html())

"""The report in a real browser."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from tests.reference import confusion
from tests.samples import model

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.getenv("CI"), reason="needs Chromium on PATH"
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def report(browser, cli, folder):
    """Open the report of a table, and see that it fetches nothing and raises no error."""
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    address = (folder / "report.html").absolute().as_uri()

    def opened(columns, *flags, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        pd.DataFrame(columns).to_parquet("log")
        assert cli("eval", "log", "--report", "report.html", *flags).status == 0
        page.goto(address)
        return page

    yield opened
    page.close()
    assert (requests, errors) == ([address], [])


def test_the_slider_moves_the_confusion_matrix(report):
    labels, scores = model(50_000)
    page, seen = report({"label": labels, "score": scores}), set()
    for key in ("Shift", "ArrowRight", "PageDown", "Home", "End"):
        page.press("#slider", key)
        expected = confusion(labels, scores, float(page.inner_text("#threshold")))
        assert [page.inner_text(f"#{id}") for id in ("tp", "fp", "fn", "tn")] == [
            f"{n:,.0f}" for n in expected
        ]
        rounded_down = 10_000 * expected[0] // (expected[0] + expected[1]) / 10_000
        assert page.inner_text("#precision") == f"{rounded_down:.4f}"
        seen.add(
            (expected, page.get_attribute("#marker", "cx"), page.get_attribute("#marker", "cy"))
        )
    assert len(seen) == 5
    assert page.locator("svg").count() == 3
    assert page.is_hidden("#trend")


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
    assert page.locator("#trend circle").count() == 6
    assert nasty in page.inner_text("#trend .legend")
    assert page.get_by_role("cell", name=nasty).count() == 6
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
    page.press("#slider", "Home")
    assert (page.inner_text("#tp"), page.locator("svg").count()) == (str(sum(labels)), 3)


def regions():
    """Return 30 regions over 12 days less two. The smallest, r29, collapses after day 7."""
    labels, scores = model(30_000)
    rows = np.arange(30_000)
    region, day = np.minimum(rows % 59 // 2, 29), rows // 2500
    scores = np.where((region == 29) & (day > 7), 1 - scores, scores)
    columns = {"label": labels, "score": scores, "t": 1_767_225_600 + 86_400 * day}
    columns["region"] = np.char.add("r", region.astype(str))
    return {name: column[(day < 3) | (day > 4)] for name, column in columns.items()}


def test_the_trend_leads_with_the_group_that_fell_and_leaves_gaps(report):
    page = report(regions(), "--by", "region", "--time", "t", "--every", "1d")
    assert page.inner_text("#trend .legend").startswith("r29")
    assert "22 more are not drawn" in page.inner_text("#trend")
    assert page.locator("#trend path").first.get_attribute("d").count("M") == 2


def test_a_table_starts_with_the_worst_and_sorts_filters_and_prints_whole(report):
    page = report(regions(), "--by", "region")
    names = page.locator(".scroll tbody tr:visible td:first-child")
    assert names.first.inner_text() == "r29"
    page.get_by_role("columnheader", name="region").click()
    assert names.all_inner_texts() == [f"r{n}" for n in range(30)]
    page.emulate_media(media="print")
    assert page.locator(".scroll").evaluate("e => e.scrollHeight - e.clientHeight") == 0
    page.emulate_media(media="screen")
    page.get_by_role("searchbox").fill("R1")
    assert names.count() == 11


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
    assert "sum the rows' weights" in page.inner_text("#matrix")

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

    def opened(columns, *flags):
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
        assert page.inner_text("#precision") == f"{expected[0] / (expected[0] + expected[1]):.4f}"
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

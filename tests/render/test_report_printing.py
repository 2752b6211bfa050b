"""Every kind of report on paper."""

import io
import re

import numpy as np
import pypdf
import pytest

from tests.render.pages import regions
from tests.samples import model

GROUPS = [f"group{n}x" for n in range(200)]
DAILY = "--time", "t", "--every", "1d"
ONE = "--score", "score"
TWO_BANDS = "--auto-precision", 0.9, "--min-precision", 0.3, "--max-flagged", 50
REPORTS = {
    "eval": ("eval", *ONE),
    "groups": ("eval", *ONE, "--by", "g", "--resolution", 2),
    "periods": ("eval", *ONE, *DAILY, "--thresholds", 0.5),
    "groups by period": ("eval", *ONE, "--by", "region", *DAILY),
    "classes": ("eval", "--label", "kind", "--class-scores", "a,b,c", *DAILY),
    "threshold": ("threshold", *ONE, "--by", "g", "--time", "t", "--max-flagged", "5/1d"),
    "wide": ("threshold", *ONE, "--by", "region,kind", "--amount", "a", *TWO_BANDS),
    "calibration": ("eval", *ONE, "--by", "region", "--calibration"),
    "compare": (
        "compare",
        *ONE,
        "--score",
        "a",
        "--score",
        "b",
        "--by",
        "region",
        "--max-flagged",
        99,
    ),
    "diagnose": ("diagnose", *ONE, "--by", "third", "--time", "t"),
    "estimate": ("estimate", *ONE, *DAILY, "--maturity", "3d", "--thresholds", 0.5),
    "check": ("check", *ONE, "--by", "region", "--min-ap", 0.9),
}
# The words on each axis and in each row, as they are in the page's own text.
SHOWN = """() => [
  [...document.querySelectorAll("figure > svg")].map(svg => svg.ariaLabel.split(" against ")[1]),
  [...document.querySelectorAll(".table tbody > tr:first-child, .by-view tr")]
    .map(row => row.textContent),
]"""


def squeezed(text):
    return re.sub(r"\s", "", text)


def printed(page, paper):
    """Return the text that lies on the sheets."""
    texts = []
    for sheet in pypdf.PdfReader(io.BytesIO(page.pdf(format=paper))).pages:

        def keep(text, outer, inner, *_, size=sheet.mediabox):
            x, y = np.array(inner[4:]) @ np.reshape(outer[:4], (2, 2)) + outer[4:]
            texts.append(text * bool(0 <= x <= size.width and 0 <= y <= size.height))

        sheet.extract_text(visitor_text=keep)
    return squeezed("".join(texts))


@pytest.mark.parametrize("kind", REPORTS)
def test_every_chart_and_every_row_is_printed(report, kind):
    log = regions()
    rows = np.arange(len(log["t"]))
    log |= {name: model(len(rows), seed=seed)[1] for seed, name in enumerate("abc", 1)}
    log |= {"kind": np.array([*"abc"])[rows % 3], "g": np.array(GROUPS)[rows % 200]}
    log["third"] = np.where(np.isin(log["region"], ["r29", "r28", "r27"]), log["region"], "rest")
    command, *flags = REPORTS[kind]
    page = report(log, *flags, command=command, status=int(command == "check"))
    axes, lines = ([*map(squeezed, texts)] for texts in page.evaluate(SHOWN))
    assert axes
    assert len(lines) >= (200 if "g" in flags else 30 if "region" in flags else 0)
    for paper in ("A4", "Letter"):
        text = printed(page, paper)
        assert [line for line in lines if line not in text] == [], paper
        # An axis is named after its last tick, which no heading or sentence is.
        found = [len(re.findall(rf"[\d%K]{re.escape(axis)}", text)) for axis in axes]
        assert all(np.greater_equal(found, [*map(axes.count, axes)])), paper


def test_rows_beyond_those_on_the_screen_are_printed(report):
    labels, scores = model(2400)
    page = report(
        {"label": labels, "score": scores, "g": [f"g{n}x" for n in range(600)] * 4}, "--by", "g"
    )
    assert page.locator("tbody tr:visible td.text").count() == 500
    assert len(set(re.findall(r"g\d+x", printed(page, "A4")))) == 600
    page.get_by_role("button", name="Show 100 more").click()
    assert page.locator("tbody tr:visible td.text").count() == 600

"""What the tests of reports share: a log, and ways to read and to fill in a page."""

from decimal import Decimal

import numpy as np
import pytest

from tests.samples import model

CELLS = ("tp", "fp", "fn", "tn")


def wait_until_drawn(page):
    page.wait_for_selector("main[aria-busy=false]")


def shown_matrix(page):
    """Return the cells. An estimate is shown with three digits, and has the others as its value."""
    cells = page.locator("#matrix data").evaluate_all(
        "cells => [0, 2, 1, 3].map(n => cells[n])"
        ".map(cell => [cell.checkVisibility() ? cell.innerText : '', cell.value])"
    )
    numbers = []
    for text, value in cells:
        number = float(text.removeprefix("about ").replace(",", ""))
        if text.startswith("about ") and value:
            assert number == pytest.approx(float(value), rel=0.005)
            number = float(value)
        numbers.append(number)
    return tuple(numbers)


def assert_threshold_stands_for(page, score):
    """The threshold that is shown is the score, rounded at the last place that it has."""
    shown = Decimal(page.inner_text("#threshold")).normalize()
    looser_by = Decimal(repr(score)) - shown
    if "<=" in page.inner_text("label[for=slider]"):
        looser_by = -looser_by
    assert 0 <= looser_by < Decimal(10) ** shown.as_tuple().exponent


def aim(page, **goal):
    """Fill in the boxes of a goal, and empty the others."""
    boxes = page.locator("#goal input").evaluate_all("all => all.map(box => [box.id, box.value])")
    for box, value in boxes:
        if value or box in goal:
            page.fill(f"#{box}", str(goal.get(box, "")))


def as_flags(goal):
    return [word for name, value in goal.items() for word in (f"--{name.replace('_', '-')}", value)]


def visible_rows(page, table=0):
    """Return the cells of each row that a table shows."""
    rows = page.locator(".table").nth(table).locator("tbody tr:visible")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")


def regions():
    """Return 30 regions over 12 days less two. The smallest, r29, collapses after day 7."""
    labels, scores = model(30_000)
    rows = np.arange(30_000)
    region, day = np.minimum(rows % 59 // 2, 29), rows // 2500
    scores = np.where((region == 29) & (day > 7), 1 - scores, scores)
    columns = {"label": labels, "score": scores, "t": 1_767_225_600 + 86_400 * day}
    columns["region"] = np.char.add("r", region.astype(str))
    return {name: column[(day < 3) | (day > 4)] for name, column in columns.items()}

"""The phrases that the views make their summaries of.

A summary is for a reader who knows no statistics. So these phrases avoid the field's terms, and
have fewer digits than `figures.py` gives to the facts and tables.
"""

import math

from streampr.curves.point import OperatingPoint
from streampr.render.figures import ratio

_NAMED_PERIODS = {
    "1m": "a minute",
    "1h": "an hour",
    "1d": "a day",
    "1w": "a week",
    "1mo": "a month",
    "1y": "a year",
}
_MOST_PLACES = 17
"""Seventeen significant digits tell any two floats apart."""


def threshold_outcome(precision: float, recall: float, *, is_estimate: bool = False) -> str:
    """Say what a threshold does, without the words precision and recall.

    >>> threshold_outcome(0.92, 0.29)
    'the model catches 29 of every 100 positives, and 92 of every 100 flags are right'
    """
    if math.isnan(precision):
        return "it is not known how many flags are right"
    right = of_every_100(precision, is_estimate=is_estimate)
    if math.isnan(recall):
        return f"{right} flags are right"
    caught = of_every_100(recall, is_estimate=is_estimate)
    return f"the model catches {caught} positives, and {right} flags are right"


def flags_nothing(point: OperatingPoint) -> bool:
    return point.tp + point.fp == 0


def of_every_100(share: float, *, is_estimate: bool = False) -> str:
    """Write a share, to stand before a plural noun. Only an exact 0 or 1 becomes "no" or "all".

    >>> of_every_100(0.004), of_every_100(0.5, is_estimate=True), of_every_100(1)
    ('under 1 of every 100', 'about 50 of every 100', 'all')
    """
    if share == 0 and not is_estimate:
        return "no"
    if share == 1 and not is_estimate:
        return "all"
    if share < 0.01:
        return "under 1 of every 100"
    if share > 0.99:
        return "over 99 of every 100"
    about = "about " if is_estimate else ""
    return f"{about}{100 * share:.0f} of every 100"


def short_figure(figure: float) -> str:
    """Write a figure such as AP with two digits, or with more if it could be taken for 1.

    >>> short_figure(0.5), short_figure(0.01502), short_figure(0.9971)
    ('0.50', '0.015', '0.9971')
    """
    if 0.1 <= figure <= 0.99 or figure in (0, 1):
        return f"{figure:.2f}"
    if figure < 0.1:
        return f"{figure:.2g}"
    return ratio(figure)


def distinct_figures(first: float, second: float) -> tuple[str, str]:
    """Write two figures with the fewest decimal places that show whether they differ.

    >>> distinct_figures(0.8, 0.7996)
    ('0.8000', '0.7996')
    """
    if first == second or abs(first - second) >= 0.01:  # Two places are enough.
        return short_figure(first), short_figure(second)
    for places in range(3, _MOST_PLACES + 1):
        first_text = f"{first:.{places}f}"
        second_text = f"{second:.{places}f}"
        if first_text != second_text:
            break
    return first_text, second_text


def quantity(count: float, noun: str, plural: str = "") -> str:
    """Write a number of things. A fraction under 10, such as a mean, keeps two digits.

    >>> quantity(1, "flag"), quantity(1234.5, "flag"), quantity(0.26, "class", "classes")
    ('1 flag', '1,234 flags', '0.26 classes')
    """
    number = f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
    if number == "1":
        return f"1 {noun}"
    plural = plural or f"{noun}s"
    return f"{number} {plural}"


def per_period(period: str) -> str:
    """Return "a day" for 1d, and "every 6h" for a period that has no name."""
    return _NAMED_PERIODS.get(period, f"every {period}")

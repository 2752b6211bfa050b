"""The plain phrases that the summary of every result is made of."""

import math

from streampr.curves.point import OperatingPoint
from streampr.render.figures import ratio

_PERIODS = {"1m": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1y": "year"}


def catches(precision: float, recall: float, *, is_estimate: bool = False) -> str:
    """Say what a threshold does, without the words precision and recall.

    >>> catches(0.92, 0.29)
    'the model catches 29 of every 100 positives, and 92 of every 100 flags are right'
    """
    caught = of_every_100(recall, is_estimate=is_estimate)
    right = f"{of_every_100(precision, is_estimate=is_estimate)} flags are right"
    if math.isnan(precision):
        return "it is not known how many flags are right"
    if math.isnan(recall):
        return right
    return f"the model catches {caught} positives, and {right}"


def flags_nothing(point: OperatingPoint) -> bool:
    return point.tp + point.fp == 0


def of_every_100(share: float, *, is_estimate: bool = False) -> str:
    """Write a share, never rounding it to none or to all when it is not.

    >>> of_every_100(0.004), of_every_100(0.5, is_estimate=True), of_every_100(1)
    ('under 1 of every 100', 'about 50 of every 100', 'all')
    """
    if share in (0, 1) and not is_estimate:
        return "all" if share else "no"
    if share < 0.01:
        return "under 1 of every 100"
    if share > 0.99:
        return "over 99 of every 100"
    about = "about " if is_estimate else ""
    return f"{about}{100 * share:.0f} of every 100"


def rounded(figure: float) -> str:
    """Write an AP or the like with two digits, unless it would then be 1.

    >>> rounded(0.5), rounded(0.01502), rounded(0.9971)
    ('0.50', '0.015', '0.9971')
    """
    if 0.1 <= figure <= 0.99 or figure in (0, 1):
        return f"{figure:.2f}"
    return f"{figure:.2g}" if figure < 0.1 else ratio(figure)


def rounded_apart(first: float, second: float) -> tuple[str, str]:
    """Write two figures with the fewest decimal places that show whether they differ.

    >>> rounded_apart(0.8, 0.7996)
    ('0.8000', '0.7996')
    """
    if first == second or abs(first - second) >= 0.01:
        return rounded(first), rounded(second)
    places = next((n for n in range(3, 17) if f"{first:.{n}f}" != f"{second:.{n}f}"), 17)
    return f"{first:.{places}f}", f"{second:.{places}f}"


def counted(count: float, noun: str, plural: str = "") -> str:
    """Write a number of things. A mean under 10 keeps two digits.

    >>> counted(1, "flag"), counted(1234.5, "flag"), counted(0.26, "class", "classes")
    ('1 flag', '1,234 flags', '0.26 classes')
    """
    number = f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
    return f"{number} {noun if number == '1' else plural or noun + 's'}"


def per_period(period: str) -> str:
    """Return "a day" for 1d, and "every 6h" for a period that has no name."""
    if period not in _PERIODS:
        return f"every {period}"
    return "an hour" if period == "1h" else f"a {_PERIODS[period]}"

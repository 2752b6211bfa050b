"""The ranges that the option `bins` cuts a numeric column into. Each is a group, keyed by text."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from streampr.inputs.arrays import Array, Indices
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import among_float32

MOST_QUANTILES = 100
"""Percentiles. A larger number is far more likely to have been meant as an edge."""
_MOST_EDGES = 200
"""More ranges than anyone reads. A search tries every run of them, which grows with the square."""
_FORMS = 'Give edges, as in `bins="distance=500,1000"`, or quantiles, as in `bins="distance=5"`.'
_EVERY_NUMBER = "any number"
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?"
_FROM_A_NUMBER = re.compile(rf"({_NUMBER}) (?:or more|to under {_NUMBER})")
_FROM_THE_LOWEST = re.compile(rf"under {_NUMBER}|{_EVERY_NUMBER}")


@dataclass(frozen=True)
class Ranges:
    """How one column is cut. A value that equals an edge is in the range above the edge.

    >>> Ranges("distance", edges=(500.0, 1000.0)).keys
    ['under 500', '500 to under 1000', '1000 or more', None]
    """

    column: str
    edges: tuple[float, ...] | None = None
    """Ascending. They are None until the quantiles have been read from the rows."""
    quantiles: int | None = None
    """How many ranges of equal size were asked for, if no edges were given."""

    @property
    def keys(self) -> list[str | None]:
        """The key of each range, and last None for the rows without a value."""
        assert self.edges is not None
        ends = pairwise([-math.inf, *self.edges, math.inf])
        return [*(range_text(low, high) for low, high in ends), None]

    def places_of(self, values: Array) -> Indices:
        """Return where each float's key is among `keys`. A float32 of 0.7 equals the edge 0.7."""
        assert self.edges is not None
        edges = list(self.edges)
        if values.dtype == np.float32:
            edges = [among_float32(edge, inclusive=True) for edge in edges]
        places = np.searchsorted(edges, values, "right")
        return np.where(np.isnan(values), len(edges) + 1, places)

    def as_typed(self) -> str:
        """Return the text of the option that gives these edges, or else these quantiles."""
        if not self.edges:
            return f"{self.column}={self.quantiles}"
        ending = "," if len(self.edges) == 1 else ""  # Or the edge could be a number of quantiles.
        return f"{self.column}={','.join(map(number_text, self.edges))}{ending}"

    def to_json(self) -> dict[str, Any]:
        return {"column": self.column, "edges": list(self.edges or ()), "quantiles": self.quantiles}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Ranges":
        edges = _checked_edges(saved["column"], saved["edges"])
        return Ranges(str(saved["column"]), edges, saved.get("quantiles"))


def range_text(low: float, high: float) -> str:
    """Return the name of the numbers from `low` on that are under `high`."""
    if low == -math.inf:
        return _EVERY_NUMBER if high == math.inf else f"under {number_text(high)}"
    if high == math.inf:
        return f"{number_text(low)} or more"
    return f"{number_text(low)} to under {number_text(high)}"


def start_of_range(text: str) -> float | None:
    """Return the lowest number of the range that a text names, or None if it names no range."""
    if match := _FROM_A_NUMBER.fullmatch(text):
        return float(match[1])
    return -math.inf if _FROM_THE_LOWEST.fullmatch(text) else None


def as_ranges(given: object) -> tuple[Ranges, ...]:
    """Return the option `bins`: text, a list of such texts, or a mapping from each column.

    >>> as_ranges("distance=5") == as_ranges({"distance": 5})
    True
    >>> as_ranges(["distance=500,", "visib=0.5"]) == as_ranges({"distance": [500], "visib": [0.5]})
    True
    """
    if isinstance(given, Mapping):
        ranges = [_ranges_of(str(column), cuts) for column, cuts in given.items()]
    else:
        items = given if isinstance(given, list | tuple) else [given]
        ranges = [item if isinstance(item, Ranges) else _parsed(item) for item in items]
    if len({item.column.casefold() for item in ranges}) < len(ranges):
        raise InputError("A column is cut into ranges twice.", "Name it once in `bins=`.")
    return tuple(ranges)


def _parsed(text: object) -> Ranges:
    """Parse text such as "distance=500,1000" or "distance=5"."""
    if not isinstance(text, str) or not all(part.strip() for part in text.rpartition("=")):
        raise InputError(f"{shown(text)} does not say how to cut a column into ranges.", _FORMS)
    column, _, cuts = text.rpartition("=")
    if cuts.strip().isdecimal():
        return _ranges_of(column.strip(), int(cuts))
    return _ranges_of(column.strip(), cuts.strip().removesuffix(",").split(","))


def _ranges_of(column: str, cuts: object) -> Ranges:
    """Return a column's ranges, given a whole number of quantiles, or else their edges."""
    if not isinstance(cuts, Integral):
        is_several = isinstance(cuts, Iterable) and not isinstance(cuts, str)
        edges = _checked_edges(column, cuts if is_several else [cuts])
        if not edges:
            raise InputError(f"There are no edges for {shown(column)}.", _FORMS)
        return Ranges(column, edges)
    if not 2 <= int(cuts) <= MOST_QUANTILES:
        raise InputError(
            f"A whole number asks for so many quantiles, from 2 to {MOST_QUANTILES}, not {cuts}.",
            f'Give `bins="{column}={cuts},"` with its comma for a single edge.',
        )
    return Ranges(column, quantiles=int(cuts))


def _checked_edges(column: str, given: object) -> tuple[float, ...]:
    """Return the finite edges. An infinite one adds nothing, as the outer ranges are open."""
    try:
        edges = np.array(given, np.float64, ndmin=1)
    except (TypeError, ValueError):
        edges = np.array([np.nan])
    if edges.ndim > 1 or np.isnan(edges).any():
        raise InputError(f"The edges of {shown(column)} are not all numbers.", _FORMS)
    if len(edges) > _MOST_EDGES:
        raise InputError(f"{shown(column)} has more edges than the limit of {_MOST_EDGES:,}.")
    if (edges[1:] <= edges[:-1]).any():
        raise InputError(
            f"The edges of {shown(column)} do not ascend.",
            "Give them in order, each once, and with no commas between thousands.",
        )
    return tuple((edges[np.isfinite(edges)] + 0.0).tolist())


def number_text(number: float) -> str:
    """Write an edge with the fewest digits that read back as the same float."""
    return repr(number).removesuffix(".0")

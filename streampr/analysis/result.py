"""What the result of every question has."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streampr.accumulators.origin import Intake, Origin
from streampr.analysis.tables import Fields, Records, flattened, given, table_of
from streampr.engine.filters import time_text
from streampr.engine.scan import ScanCounts
from streampr.inputs.arrays import EXACT_INTEGERS, Array
from streampr.inputs.keys import Grouping, Key, key_text, parts_of
from streampr.options import Destination

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from streampr.render.view import View

_MASSES = {"rows", "positives", "missed_positives", "negatives", "tp", "fp", "fn", "tn"}
_NAMES = "key", "class", "score", "name", "threshold"
"""What tells the items of a list apart, in the names of `metrics`."""


@dataclass(frozen=True, kw_only=True)
class Result(ABC):
    """The answer to a question. `str()` gives the command's text, and a notebook shows it too."""

    source: str = field(default="", repr=False, compare=False)
    """The names of the logs and states."""
    origin: Origin = field(default=Origin(), repr=False, compare=False)
    """The columns and the filters that the rows were read with."""
    grouping: Grouping | None = field(default=None, repr=False, compare=False)
    """What the parts of a group's key stand for."""
    counts: ScanCounts = field(default=ScanCounts(), repr=False, compare=False)
    """The rows that were `immature`, those of a `join`, and the files `already_counted`."""
    notes: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """What was done on your behalf, such as which column was taken for the score."""
    warnings: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """Why a figure may not mean what it seems to."""

    def to_dict(self) -> dict[str, Any]:
        """Return exactly what the command prints with `--json`."""
        counts = {
            name: getattr(self.counts, name) for name in ("immature", "join", "already_counted")
        }
        filters = [_filter_of(own) for own in self.origin.intakes]
        more = counts | {"filters": filters if any(filters) else None}
        if self.counts.latest_time is not None:
            more["latest_time"] = time_text(self.counts.latest_time)
        plain: dict[str, Any] = as_json(self._keys() | given(more))
        return plain

    def to_arrow(self) -> pa.Table:
        """Return the main table, with a row for each group, class, model, requirement or change."""
        names, records = self._records()
        return table_of(names, [(key, flattened(record)) for key, record in records])

    def metrics(self) -> dict[str, float]:
        """Return every finite figure under a name such as "groups/DE/average_precision".

        MLflow, Weights & Biases and TensorBoard take such a dict.
        """
        return dict(_numbers(self.to_dict(), ()))

    def to_html(self, path: Destination | None = None) -> str:
        """Return the report, which is one page that works offline.

        Args:
            path: A file or a URI to write it to.
        """
        return self._view().page().written(path)

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the curves, and of the trends if there are any."""
        return self._view().figure()

    def __str__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()

    def _view(self) -> "View[Any]":
        from streampr.render.views import view_of  # Only what is shown needs to be drawn.

        return view_of(self)

    @abstractmethod
    def _keys(self) -> Fields:
        """Return the keys of `to_dict` that are the question's own."""

    @abstractmethod
    def _records(self) -> tuple[list[str], list[tuple[tuple[Key, ...], Fields]]]:
        """Return the names of the main table's keys, and each row's key and figures."""

    @property
    def key_names(self) -> list[str]:
        return self.grouping.names if self.grouping else []

    def _keys_of(self, groups: Mapping[Key, Any] | None, keys: Callable[[Any], Fields]) -> Fields:
        """Return the keys `grouped_by` and `groups`, which every question has in the same way."""
        if groups is None:
            return {}
        keyed = [{"key": parts_of(key)} | keys(own) for key, own in groups.items()]
        return {"grouped_by": self.key_names, "groups": keyed}

    def _by_group(self, groups: Mapping[Key, Any] | None) -> list[tuple[tuple[Key, ...], Any]]:
        """Return each group with the parts of its key or, without groups, the whole with none."""
        return [((), self)] if groups is None else [(parts_of(k), v) for k, v in groups.items()]


def as_json(value: Any, key: str = "") -> Any:
    """Return what strict JSON holds: NaN as null, infinities as text, and whole counts as ints.

    >>> as_json({"tp": 2.0, "recall": 1.0, "thresholds": (math.inf, math.nan)})
    {'tp': 2, 'recall': 1.0, 'thresholds': ['inf', None]}
    """
    if isinstance(value, float):
        if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        is_count = key in _MASSES and value.is_integer() and value < EXACT_INTEGERS
        return int(value) if is_count else float(value)
    if isinstance(value, Records):
        keys = ([key] if type(key) in (int, str) else as_json(parts_of(key)) for key in value.keys)
        names, columns = ["key", *value.columns], map(_with_nulls, value.columns.values())
        return [dict(zip(names, row, strict=False)) for row in zip(keys, *columns, strict=True)]
    if isinstance(value, dict):
        return {name: as_json(inner, name) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return value.isoformat() if isinstance(value, date) else value


def _with_nulls(column: Array) -> Any:
    cells = column.astype(object)
    cells[np.isnan(column)] = None
    return cells.tolist()


def _filter_of(intake: Intake) -> Fields:
    times = {"since": intake.start, "until": intake.end}
    return (
        ({"where": intake.where} if intake.where else {})
        | {name: time_text(at) for name, at in times.items() if math.isfinite(at)}
        | {name: intake.options[name] for name in intake.options.keys() & {"maturity"}}
    )


def _numbers(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _numbers(inner, (*path, name))
    elif isinstance(value, list) and path[-1].endswith(("interval", "_bounds")):
        for end, inner in zip(("low", "high"), value, strict=True):
            yield from _numbers(inner, (*path[:-1], f"{path[-1]}_{end}"))
    elif isinstance(value, list):
        for at, item in enumerate(each for each in value if isinstance(each, dict)):
            name = next((name for name in _NAMES if name in item), None)
            parts = [at] if name is None else item[name] if name == "key" else [item[name]]
            own = {key: inner for key, inner in item.items() if key != name}
            yield from _numbers(own, (*path, *(_safe(key_text(part)) for part in parts)))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield "/".join(path), float(value)


def _safe(text: str) -> str:
    """Return a key with the marks that MLflow allows in a name, and no other key's spelling.

    >>> _safe("2026-01-31T00:00:00+00:00"), _safe("09:30"), _safe("a/b")
    ('2026-01-31', '09_3a30', 'a_2fb')
    """
    day = re.fullmatch(r"(\d{4}-\d\d-\d\d)T00:00:00[+-]\d\d:\d\d", text)
    return day[1] if day else re.sub(r"[^\w .-]", lambda mark: f"_{ord(mark[0]):x}", text)

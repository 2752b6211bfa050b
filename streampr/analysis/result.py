"""What the result of every question has."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import pyarrow as pa

from streampr.accumulators.origin import Origin, ScanRecord
from streampr.analysis.flat_form import flattened
from streampr.analysis.groups import AnswerRow, GroupResults, Table
from streampr.analysis.json_form import as_json_object
from streampr.analysis.metrics_form import numbers_in
from streampr.analysis.result_tables import Fields, KeyedTable
from streampr.engine.filters import time_text
from streampr.engine.scan import ScanCounts
from streampr.inputs.keys import Grouping
from streampr.options import Destination
from streampr.state.node import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from streampr.render.view import View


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

    @property
    def summary(self) -> str:
        """The answer, in one or two plain sentences."""
        return self._view().summary()

    def to_dict(self) -> dict[str, Json]:
        """Return exactly what the command prints with `--json`."""
        fields = {"summary": self.summary, **self._facts()}
        if (groups := self._groups()) is not None:
            fields |= {"grouped_by": list(groups.key_names), "groups": groups}
        filters = [_filter_of(scan_record) for scan_record in self.origin.scan_records]
        latest = self.counts.latest_time
        of_the_scan = {
            "immature": self.counts.immature,
            "join": self.counts.join,
            "already_counted": self.counts.already_counted,
            "filters": filters if any(filters) else None,
            "latest_time": None if latest is None else time_text(latest),
        }
        fields |= {name: value for name, value in of_the_scan.items() if value is not None}
        return as_json_object(fields)

    def to_arrow(self) -> pa.Table:
        """Return the main table, with a row for each group, class, model, requirement or change."""
        return flattened(self._main_table())

    def metrics(self) -> dict[str, float]:
        """Return every finite figure under a name such as "groups/DE/average_precision".

        MLflow, Weights & Biases and TensorBoard take such a dict.
        """
        return dict(numbers_in(self.to_dict()))

    def to_html(self, path: Destination | None = None) -> str:
        """Return the report, which is one page that works offline.

        Args:
            path: A file or a URI to write it to.
        """
        return self._view().page().written(path)

    def to_markdown(self) -> str:
        """Return what the command prints with `--markdown`, for a pull request or a CI summary."""
        return self._view().markdown()

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the curves, and of the trends if there are any."""
        return self._view().figure()

    def __str__(self) -> str:
        return self._view().text()

    def _repr_html_(self) -> str:
        return self._view().html()

    def _view(self) -> "View[Result]":
        from streampr.render.views import view_of  # Only what is shown needs to be drawn.

        return view_of(self)

    @abstractmethod
    def _facts(self) -> Fields:
        """Return the figures of all rows, under the names that `--json` gives them."""

    def _groups(self) -> KeyedTable | None:
        """Return those of each group, if there are groups."""
        return None

    @abstractmethod
    def _main_table(self) -> KeyedTable: ...

    @property
    def key_names(self) -> list[str]:
        return self.grouping.names if self.grouping else []


class GroupedResult(AnswerRow[Table], Result):
    """A result for all rows, which may have a result of the same kind for each group."""

    groups: GroupResults[Result] | None

    @property
    def group_columns(self) -> Table | None:
        """The figures of all groups as columns, if there are groups."""
        return None if self.groups is None else cast(Table, self.groups.answers)

    def _groups(self) -> KeyedTable | None:
        return None if self.groups is None else self.groups.answers.keyed_table(self.key_names)


def _filter_of(scan_record: ScanRecord) -> Fields:
    times = {"since": scan_record.start, "until": scan_record.end}
    return (
        ({"where": scan_record.where} if scan_record.where else {})
        | {name: time_text(at) for name, at in times.items() if math.isfinite(at)}
        | {name: scan_record.options[name] for name in scan_record.options.keys() & {"maturity"}}
    )

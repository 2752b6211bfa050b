"""What the result of every question has: where its rows came from, and ways to show its figures.

A question's result subclasses `Result`, and gives its figures through `_facts`, `_groups` and
`_main_table`. The JSON, the flat table and the metrics are all made from those three. Text, HTML
and pictures come from the result's `View`, in `render/`.
"""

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
        groups = self._groups()
        if groups is not None:
            fields |= {"grouped_by": list(groups.key_names), "groups": groups}
        return as_json_object(fields | self._facts_of_scan())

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
        return self._view().page().to_html(path)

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

    def _facts_of_scan(self) -> Fields:
        """Return how the rows were read, leaving out each fact that does not apply."""
        filters = [_filter_fields(scan_record) for scan_record in self.origin.scan_records]
        latest = self.counts.latest_time
        facts = {
            "immature": self.counts.immature,
            "join": self.counts.join,
            "already_counted": self.counts.already_counted,
            "filters": filters if any(filters) else None,
            "latest_time": None if latest is None else time_text(latest),
        }
        return {name: value for name, value in facts.items() if value is not None}

    def _view(self) -> "View[Result]":
        """Return the object that knows how to show this kind of result."""
        from streampr.render.views import view_of  # Only what is shown needs to be drawn.

        return view_of(self)

    @abstractmethod
    def _facts(self) -> Fields:
        """Return the figures of all rows, under the names that `--json` gives them."""

    def _groups(self) -> KeyedTable | None:
        """Return the figures of each group, if there are groups."""
        return None

    @abstractmethod
    def _main_table(self) -> KeyedTable:
        """Return the table that `to_arrow` flattens."""

    @property
    def key_names(self) -> list[str]:
        """The name of each part of a group's key. It is empty without groups."""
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


def _filter_fields(scan_record: ScanRecord) -> Fields:
    """Return the parts of the filter that some rows were read with. It is empty without one."""
    fields: Fields = {}
    if scan_record.where:
        fields["where"] = scan_record.where
    if math.isfinite(scan_record.start):
        fields["since"] = time_text(scan_record.start)
    if math.isfinite(scan_record.end):
        fields["until"] = time_text(scan_record.end)
    if "maturity" in scan_record.options:
        fields["maturity"] = scan_record.options["maturity"]
    return fields

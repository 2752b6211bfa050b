"""A result as text, a notebook's HTML, a picture and a page. Each kind of result has a subclass."""

import math
from abc import ABC, abstractmethod
from datetime import date, datetime, tzinfo
from typing import TYPE_CHECKING, Generic, TypeVar

import click

from streampr.analysis.measurement import Measurement
from streampr.analysis.queries import QueryMean
from streampr.analysis.result import Result
from streampr.columns.periods import Periods, as_zone
from streampr.curves.curve import Curve
from streampr.engine.filters import time_text
from streampr.inputs.times import DAY
from streampr.options import Destination, as_flags_in_warning
from streampr.render.charts import Chart, wall_clock
from streampr.render.labelling import row_facts
from streampr.render.names import shortened
from streampr.render.tables import TextTable
from streampr.render.terminal import text_of
from streampr.render.wording import ALLOWS_FOR_DAYS, Facts, missed_facts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from streampr.render.report.page import Page

Shown = TypeVar("Shown", bound=Result, covariant=True)
Block = TextTable | Curve | str
"""What may follow the facts: a table, a curve to sketch, or a paragraph."""
_COLUMNS = {
    "score": "Score column",
    "class_scores": "Score columns",
    "label": "Label column",
    "weight": "Weight column",
    "amounts": "Amount column",
    "units": "Unit column",
    "maturity": "Maturity",
    "timezone": "Time zone",
}


class View(ABC, Generic[Shown]):
    def __init__(self, result: Shown) -> None:
        self.result = result

    @abstractmethod
    def summary(self) -> str:
        """Return the answer in one or two plain sentences, for a reader who knows no statistics."""

    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def blocks(self) -> list[Block]: ...

    @abstractmethod
    def charts(self) -> list[Chart]:
        """Return those of a picture."""

    def fill(self, page: "Page") -> None:
        """Add the sections of the report: by default, the picture's charts and the tables."""
        self.add_charts(page)
        self.add_tables(page)

    def add_charts(self, page: "Page") -> None:
        for chart in self.charts():
            page.add_charts([chart])

    def add_tables(self, page: "Page") -> None:
        for block in self.blocks():
            if isinstance(block, TextTable):
                page.add_table(block)

    def text(self, *, styled: bool = False) -> str:
        text = text_of(self.summary(), self._filters() + self.facts(), self.blocks())
        return text if styled else click.unstyle(text)

    # Each other medium is imported when it is used, so that a command which prints starts sooner.

    def html(self) -> str:
        from streampr.render import notebook

        facts = self._filters() + self.facts()
        return notebook.result_html(self.summary(), facts, self.blocks(), self._warnings)

    def markdown(self) -> str:
        from streampr.render.markdown import markdown_of

        facts = self._dates() + self._filters() + self.facts()
        return markdown_of(self.summary(), self._warnings, facts, self.blocks())

    def figure(self) -> "Figure":
        from matplotlib import pyplot

        from streampr.render import plot

        return plot.draw_figure(pyplot.figure(), self._heading, self.charts())

    def write_plot(self, path: Destination) -> None:
        from streampr.render import plot

        plot.write_plot(path, self._heading, self.charts())

    def page(self) -> "Page":
        from streampr.render.report.page import Page

        facts = self._columns() + self.facts()
        goal = [(name, text) for name, text in facts if name == "Goal"]  # The summary rests on it.
        scope = self._dates() + self._filters() + goal
        page = Page(self.result.source, self.summary(), facts, self._warnings, scope)
        self.fill(page)
        return page

    def counted(self, rows: int, skipped: int, curve: Curve | None = None) -> Facts:
        """Return the rows that were counted, and those that were left out or estimated."""
        skips_unlabelled = self.result.origin.values_of("unlabelled") == ["skip"]
        facts = row_facts(curve, rows, skipped, skips_unlabelled=skips_unlabelled)
        if curve is not None:
            facts += missed_facts(curve)
        if (young := self.result.counts.immature) is not None:
            facts += [("Immature", f"{young:,} more rows, left out")]
        if curve is not None and curve.allows_for_days:
            facts += ALLOWS_FOR_DAYS
        return facts

    def measured_rows(self, measured: Measurement) -> Facts:
        """Return what `counted` does and, if the rows are ranked within queries, their number."""
        figures, index = measured.own_row
        facts = self.counted(measured.rows, measured.skipped, measured.curve)
        facts = [fact for fact in facts if fact not in ALLOWS_FOR_DAYS]
        if isinstance(figures.mean, QueryMean):
            queries = f"{figures.mean.sizes[index]:,}"
            if left_out := figures.mean.without_positives[index]:
                queries += f", and {left_out:,} left out that have no positives"
            facts.append(("Queries", queries))
        return facts + ALLOWS_FOR_DAYS if measured.allows_for_days else facts

    @property
    def period(self) -> float | None:
        """The seconds of `every`, by which a trend knows that periods are missing."""
        if not (self.result.grouping and self.result.grouping.every):
            return None
        periods = Periods.of(self.result.grouping.every, self._zone)
        return periods.seconds or periods.months * 28 * DAY

    @property
    def immature(self) -> tuple[datetime, datetime] | None:
        """The stretch of time whose rows are too young to count, on the wall clock."""
        if (times := self.result.counts.immature_times) is None:
            return None
        first, last = (wall_clock(datetime.fromtimestamp(at, self._zone)) for at in times)
        return first, last

    @property
    def dates(self) -> tuple[date, date] | None:
        """Those of the first and the last row, if the rows have times."""
        times = self.result.origin.times
        if not times.is_known:
            return None
        first, last = (datetime.fromtimestamp(time, self._zone).date() for time in times)
        return first, last

    @property
    def _zone(self) -> tzinfo:
        return as_zone(next(iter(self.result.origin.values_of("timezone")), None))

    @property
    def _warnings(self) -> list[str]:
        return list(map(as_flags_in_warning, self.result.warnings))

    @property
    def _heading(self) -> str:
        facts = (f"{name.lower()}: {value}" for name, value in self._columns() + self._filters())
        return "; ".join([shortened(self.result.source, 100), *facts])

    def _dates(self) -> Facts:
        if self.dates is None:
            return []
        first, last = self.dates
        return [("Dates", str(first) if first == last else f"{first} to {last}")]

    def _columns(self) -> Facts:
        facts = []
        for name, title in _COLUMNS.items():
            values = self.result.origin.values_of(name)
            if values not in ([], ["label"]):
                facts.append((title, "; ".join(values)))
        return facts

    def _filters(self) -> Facts:
        """Return the filters that the rows were read under. A state may have several."""
        facts = []
        scan_records = self.result.origin.scan_records
        for scan_record in (
            scan_records if any(scan_record.is_filtered for scan_record in scan_records) else ()
        ):
            if scan_record.where:
                facts.append(("Where", " and ".join(_bracketed(scan_record.where))))
            times = {"Since": scan_record.start, "Until": scan_record.end}.items()
            facts += [(name, time_text(at, self._zone)) for name, at in times if math.isfinite(at)]
            if not scan_record.is_filtered:
                facts.append(("Where", "some rows were read with no filter"))
        if (latest := self.result.counts.latest_time) is not None:
            facts += [("", f"counted back from the latest time, {time_text(latest, self._zone)}")]
        return list(dict.fromkeys(facts))


def _bracketed(conditions: tuple[str, ...]) -> list[str]:
    if len(conditions) == 1:
        return list(conditions)
    return [f"({condition})" for condition in conditions]

"""The base class of the views, which say what each kind of result shows.

A subclass supplies four things: a *summary* in plain sentences, *facts* (lines with a name and a
value), *blocks* (the tables and paragraphs below the facts) and *charts*. `View` hands those to a
medium: text, HTML, Markdown, a plot or a report page. `Result` and the commands get their view
from `views.view_of`.
"""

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
from streampr.render.labelling import row_count_facts
from streampr.render.names import shortened
from streampr.render.tables import Block, TextTable
from streampr.render.terminal import text_of
from streampr.render.wording import ALLOWS_FOR_DAYS, Facts, missed_facts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from streampr.render.report.page import Page

ResultType = TypeVar("ResultType", bound=Result, covariant=True)

_TITLES_OF_OPTIONS = {
    "score": "Score column",
    "class_scores": "Score columns",
    "label": "Label column",
    "weight": "Weight column",
    "amounts": "Amount column",
    "units": "Unit column",
    "maturity": "Maturity",
    "timezone": "Time zone",
}
"""The options that a report and a plot name, as their reader has not seen the command."""
_DAYS_IN_SHORTEST_MONTH = 28
_LONGEST_SOURCE_NAME = 100
"""The characters of a log's name in the heading of a plot: about one line of the heading."""


class View(ABC, Generic[ResultType]):
    """Shows one result in every medium. Each kind of result has a subclass."""

    def __init__(self, result: ResultType) -> None:
        self.result = result

    # What a subclass supplies.

    @abstractmethod
    def summary(self) -> str:
        """Return the answer in one or two plain sentences, for a reader who knows no statistics."""

    @abstractmethod
    def facts(self) -> Facts:
        """Return the named lines that follow the summary."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Return the tables, paragraphs and curves that follow the facts."""

    @abstractmethod
    def charts(self) -> list[Chart]:
        """Return the charts of the result's plot, from top to bottom."""

    def fill_page(self, page: "Page") -> None:
        """Add the sections of the report. By default they are the charts and then the tables."""
        self.add_charts(page)
        self.add_tables(page)

    # The media. All but the terminal are imported on use, so that a command starts sooner.

    def text(self, *, styled: bool = False) -> str:
        """Return the text for a terminal. If `styled`, it has control codes for bold type."""
        text = text_of(self.summary(), self._filter_facts() + self.facts(), self.blocks())
        return text if styled else click.unstyle(text)

    def html(self) -> str:
        """Return the HTML that a notebook displays."""
        from streampr.render import notebook

        facts = self._filter_facts() + self.facts()
        return notebook.result_html(self.summary(), facts, self.blocks(), self._warnings)

    def markdown(self) -> str:
        from streampr.render.markdown import markdown_of

        facts = self._date_facts() + self._filter_facts() + self.facts()
        return markdown_of(self.summary(), self._warnings, facts, self.blocks())

    def figure(self) -> "Figure":
        """Draw the charts on a new pyplot figure, and return the figure."""
        from matplotlib import pyplot

        from streampr.render import plot

        return plot.draw_figure(pyplot.figure(), self._plot_heading, self.charts())

    def write_plot(self, path: Destination) -> None:
        from streampr.render import plot

        plot.write_plot(path, self._plot_heading, self.charts())

    def page(self) -> "Page":
        """Return the HTML report, filled in but not yet written."""
        from streampr.render.report.page import Page

        facts = self._option_facts() + self.facts()
        # The summary cannot be understood without the goal, so the goal is repeated beside it.
        goal = [(name, text) for name, text in facts if name == "Goal"]
        scope = self._date_facts() + self._filter_facts() + goal
        page = Page(self.result.source, self.summary(), facts, self._warnings, scope)
        self.fill_page(page)
        return page

    # What the subclasses share.

    def add_charts(self, page: "Page") -> None:
        """Add each of the view's charts to the page as a separate section."""
        for chart in self.charts():
            page.add_charts([chart])

    def add_tables(self, page: "Page") -> None:
        """Add the view's tables to the page, without the other kinds of block."""
        for block in self.blocks():
            if isinstance(block, TextTable):
                page.add_table(block)

    def row_facts(self, rows: int, skipped: int, curve: Curve | None = None) -> Facts:
        """Say how many rows were counted, and how many were left out.

        Given the rows' `curve`, also say how its figures and its intervals were estimated.
        """
        skips_unlabelled = self.result.origin.values_of("unlabelled") == ["skip"]
        facts = row_count_facts(curve, rows, skipped, skips_unlabelled=skips_unlabelled)
        if curve is not None:
            facts += missed_facts(curve)
        immature_rows = self.result.counts.immature
        if immature_rows is not None:
            facts.append(("Immature", f"{immature_rows:,} more rows, left out"))
        if curve is not None and curve.allows_for_days:
            facts.append(ALLOWS_FOR_DAYS)
        return facts

    def row_and_query_facts(self, measured: Measurement) -> Facts:
        """Return a measurement's `row_facts`, and the number of queries if it ranks within any."""
        figures, index = measured.answers_and_index
        facts = self.row_facts(measured.rows, measured.skipped, measured.curve)
        # The intervals shown are the measurement's, and those of a mean are not its curve's.
        facts = [fact for fact in facts if fact != ALLOWS_FOR_DAYS]
        if isinstance(figures.mean, QueryMean):
            queries = f"{figures.mean.member_counts[index]:,}"
            left_out = figures.mean.queries_without_positives[index]
            if left_out:
                queries += f", and {left_out:,} left out that have no positives"
            facts.append(("Queries", queries))
        if measured.allows_for_days:
            facts.append(ALLOWS_FOR_DAYS)
        return facts

    @property
    def period_seconds(self) -> float | None:
        """The length of the result's periods (`every=`), or None if it has no periods.

        A line over time uses the length to tell where periods are missing.
        """
        grouping = self.result.grouping
        if not (grouping and grouping.every):
            return None
        periods = Periods.of(grouping.every, self._zone)
        return periods.seconds or periods.months * _DAYS_IN_SHORTEST_MONTH * DAY

    @property
    def immature_range(self) -> tuple[datetime, datetime] | None:
        """The start and the end, on the wall clock, of the time whose rows are too young."""
        times = self.result.counts.immature_times
        if times is None:
            return None
        first, last = (datetime.fromtimestamp(seconds, self._zone) for seconds in times)
        return wall_clock(first), wall_clock(last)

    @property
    def date_range(self) -> tuple[date, date] | None:
        """The dates of the earliest and the latest row, or None if the rows have no times."""
        times = self.result.origin.times
        if not times.is_known:
            return None
        first = datetime.fromtimestamp(times.first, self._zone)
        last = datetime.fromtimestamp(times.last, self._zone)
        return first.date(), last.date()

    @property
    def _zone(self) -> tzinfo:
        """The time zone that the log was read in."""
        names = self.result.origin.values_of("timezone")
        return as_zone(names[0] if names else None)

    @property
    def _warnings(self) -> list[str]:
        """The result's warnings, with each Python argument written as its flag."""
        return [as_flags_in_warning(warning) for warning in self.result.warnings]

    @property
    def _plot_heading(self) -> str:
        """The log's name, columns and filters in one line, to stand above the charts."""
        parts = [shortened(self.result.source, _LONGEST_SOURCE_NAME)]
        for name, value in self._option_facts() + self._filter_facts():
            parts.append(f"{name.lower()}: {value}")
        return "; ".join(parts)

    def _date_facts(self) -> Facts:
        if self.date_range is None:
            return []
        first, last = self.date_range
        return [("Dates", str(first) if first == last else f"{first} to {last}")]

    def _option_facts(self) -> Facts:
        """Name the columns and settings that the log was read with."""
        facts = []
        for option, title in _TITLES_OF_OPTIONS.items():
            values = self.result.origin.values_of(option)
            if values and values != ["label"]:  # "Label column: label" would tell nothing.
                facts.append((title, "; ".join(values)))
        return facts

    def _filter_facts(self) -> Facts:
        """Name the filters that the rows were read under, each only once.

        A saved state may hold the rows of several scans, which each had different filters.
        """
        facts = []
        scans = self.result.origin.scan_records
        if any(scan.is_filtered for scan in scans):
            for scan in scans:
                if scan.where:
                    facts.append(("Where", _join_conditions(scan.where)))
                if math.isfinite(scan.start):
                    facts.append(("Since", time_text(scan.start, self._zone)))
                if math.isfinite(scan.end):
                    facts.append(("Until", time_text(scan.end, self._zone)))
                if not scan.is_filtered:
                    facts.append(("Where", "some rows were read with no filter"))
        latest = self.result.counts.latest_time
        if latest is not None:
            latest_text = time_text(latest, self._zone)
            facts.append(("", f"counted back from the latest time, {latest_text}"))
        return list(dict.fromkeys(facts))


def _join_conditions(conditions: tuple[str, ...]) -> str:
    """Join `--where` conditions with "and". Brackets keep an "or" inside its own condition."""
    if len(conditions) == 1:
        return conditions[0]
    return " and ".join(f"({condition})" for condition in conditions)

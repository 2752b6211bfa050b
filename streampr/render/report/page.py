"""Putting a report together from facts, tables and charts.

A result's `View` makes a `Page`, adds sections in the order in which they are to be read, and calls
`written`. Tables are written here as HTML. Charts are only places, which the page's scripts draw
from `Page.data`. The frame around the sections is page.html.
"""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template

import numpy as np

from streampr.analysis.json_form import as_json
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.errors import printable
from streampr.options import Destination
from streampr.render.charts import Chart, within_decades
from streampr.render.glossary import TERMS
from streampr.render.names import shortened, told_apart
from streampr.render.report.markup import escaped, tags
from streampr.render.report.tables import (
    NO_VIEW,
    PeriodRows,
    matrix_html,
    short_table_html,
    table_html,
    worst_first,
)
from streampr.render.tables import TextTable
from streampr.render.wording import Facts
from streampr.storage import replacing

_SCRIPTS = (
    "elements.js",
    "numbers.js",
    "address.js",
    "terms.js",
    "axes.js",
    "series.js",
    "charts.js",
    "curve.js",
    "choice.js",
    "points.js",
    "intervals.js",
    "figures.js",
    "scores.js",
    "goal.js",
    "slider.js",
    "trend.js",
    "curve_charts.js",
    "explorer.js",
    "tables.js",
    "page.js",
)
"""They are joined in this order into one script. page.js starts it, and so comes last."""
_UNTITLED = "streampr report"
"""For a result that was read from no log, such as a part of a monitor's snapshot."""
# In characters. Longer texts are shortened, so that they do not crowd out the figures.
_LONGEST_PAGE_TITLE = 150
_LONGEST_CHART_TITLE = 100
_LONGEST_SERIES_NAME = 60
_CURVE_DECIMALS = 5
"""The decimal places of a curve's coordinates. More would not show."""


class Page:
    """A report that is being put together.

    It opens with its summary and its warnings. The facts wait until after the charts, and come just
    before the first table or trend, or else last.
    """

    def __init__(
        self,
        title: str,
        summary: str,
        facts: Facts,
        warnings: Sequence[str],
        scope: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Begin a page without sections.

        `scope` has the few facts that say which rows, and which goal, the summary is about. Each is
        a name, which may be empty, and a text.
        """
        self._title = title or _UNTITLED
        self._summary = summary
        self._scope = scope
        self._warnings = warnings
        self._refresh_html = ""
        self._facts_html = _facts_html(facts)
        self._place_of_facts: int | None = None
        """How many sections come before the facts, once that is settled."""
        # These three lists hold HTML, and are shown in this order.
        self._after_warnings: list[str] = []
        self._overview: list[str] = []
        self._sections: list[str] = []
        self._charts: list[list[dict[str, object]]] = []
        """For each place for a chart, in the order of the page, the charts that it can show."""
        self.data: dict[str, object] = {"charts": self._charts}
        """What the page's scripts get, as JSON."""

    def add_text(self, paragraph: str) -> None:
        """Add a paragraph across the whole width."""
        self._sections.append(tags("p", [paragraph], " class=wide"))

    def add_command(self, purpose: str, lines: Sequence[str]) -> None:
        """Add lines to copy into a shell, after a sentence that says what they are for."""
        self._sections.append(_command_html(purpose, lines))

    def lead_with_command(self, purpose: str, line: str) -> None:
        """Add a command right under the warnings."""
        self._after_warnings.append(_command_html(purpose, [line]))

    def add_list(self, title: str, sentences: Sequence[str]) -> None:
        """Add a section with a list of sentences."""
        items = f"<ul class=scroll>{tags('li', sentences)}</ul>"
        self._sections.append(f"<section class=wide><h2>{escaped(title)}</h2>{items}</section>")

    def end_overview(self) -> None:
        """Make the facts and the sections so far an overview, above all that is added later.

        The overview stays as it is when the reader chooses a row. Call this at most once.
        """
        self._overview = [self._facts_html, *self._sections]
        self._facts_html = ""
        self._sections = []

    def refresh_every(self, seconds: int) -> None:
        """Have the browser load the page again at this interval."""
        self._refresh_html = f'<meta http-equiv="refresh" content="{seconds}">\n'

    def add_explorer(self, *, miss: str, comparator: str, per_period: str) -> None:
        """Add the sections that explorer.js fills in, given the words that depend on the log."""
        form = _filled_in("explorer.html", miss=miss, comparator=comparator, per_period=per_period)
        empty_matrix = _filled_in("matrix.html", caption="", tp="", fp="", fn="", tn="")
        self._sections.append(form.replace("<!-- matrix.html -->", empty_matrix))
        # The trend comes after the facts, so that it stays next to the table of its groups.
        self._add_after_facts(_asset("trend.html"))

    def add_confusion_matrix(self, title: str, cells: Mapping[str, str], caption: str) -> None:
        """Add the matrix of one threshold, whose cells are named tp, fp, fn and tn."""
        matrix = _filled_in("matrix.html", caption=caption, **cells)
        self._sections.append(f"<section><h2>{escaped(title)}</h2>{matrix}</section>")

    def add_charts(
        self, charts: Sequence[Chart], *, wide: bool = False, menu: bool = False
    ) -> None:
        """Add a place that shows one of some charts, starting with the first.

        The reader picks another from a `menu`, or else by choosing the row of a table whose view
        has that chart's number. A `wide` place takes the whole width of the page.
        """
        self._charts.append([_chart_data(chart) for chart in charts])
        select = ""
        if menu and len(charts) > 1:
            titles = told_apart([chart.title for chart in charts], _LONGEST_CHART_TITLE)
            options = tags("option", titles)
            select = f'<select aria-label="The chart to show" autocomplete=off>{options}</select>'
        classes = "chart wide" if wide else "chart"
        self._sections.append(
            f'<section class="{classes}"><h2></h2>{select}<figure></figure></section>'
        )

    def add_table(self, table: TextTable, *, worst: str = "", choosable: int = 0) -> None:
        """Add a table that the reader can sort and filter.

        Args:
            table: Its title, its cells and its notes.
            worst: The title of a figure to rank the rows by, lowest first. Its interval must be the
                next column.
            choosable: How many of the first rows, before any ranking, can be chosen. Choosing row n
                shows view n + 1, as view 0 is that of all rows.
        """
        given_places = np.arange(table.rows)
        if worst:
            table, given_places = worst_first(table, worst)
        views = np.where(given_places < choosable, given_places + 1, NO_VIEW)
        self.add_rows(table, views)

    def add_table_of_each_view(self, tables: Sequence[TextTable]) -> None:
        """Add a place for one short table, which changes with the chosen row as the charts do."""
        templates = "".join(f"<template>{short_table_html(table)}</template>" for table in tables)
        self._sections.append(f'<section class="wide by-view">{templates}</section>')

    def add_marked_table(self, table: TextTable, is_marked: Bools) -> None:
        """Add a table in which some rows stand out, and none can be chosen."""
        views = np.full(table.rows, NO_VIEW)
        self._add_after_facts(table_html(table, views, is_marked=is_marked))

    def add_matrix(self, table: TextTable, shares: Floats) -> None:
        """Add a table with one column of names, whose other cells are shaded by these shares."""
        self._add_after_facts(matrix_html(table, shares))

    def add_rows(self, table: TextTable, views: Indices, periods: PeriodRows | None = None) -> None:
        """Add a table whose rows show these views when they are chosen, and open to any periods."""
        self._add_after_facts(table_html(table, views, periods=periods))

    def _add_after_facts(self, section: str) -> None:
        """Add a section, and put the facts just before it unless they already have a place."""
        if self._place_of_facts is None:
            self._place_of_facts = len(self._sections)
        self._sections.append(section)

    def to_html(self, path: Destination | None) -> str:
        """Return the whole page as HTML, having written it if there is a path."""
        page = self._html()
        if path is not None:
            with replacing(path) as file:
                file.write(page.encode())
        return page

    def _html(self) -> str:
        """Return the page as one document, with its style, its data and its scripts in it."""
        data = json.dumps(as_json(self.data), allow_nan=False, separators=(",", ":"))
        sections = self._sections.copy()
        place_of_facts = len(sections) if self._place_of_facts is None else self._place_of_facts
        sections.insert(place_of_facts, self._facts_html)
        scope_lines = [f"{name}: {text}" if name else text for name, text in self._scope]
        return Template(_asset("page.html")).substitute(
            title=escaped(shortened(self._title, _LONGEST_PAGE_TITLE)),
            summary=escaped(self._summary),
            style=_asset("page.css"),
            warnings=tags("p", self._warnings, " class=warning") + "".join(self._after_warnings),
            refresh=self._refresh_html,
            scope=tags("p", scope_lines),
            glossary=_glossary_html(),
            overview="".join(self._overview),
            sections="\n".join(sections),
            data=data.replace("<", "\\u003c"),  # No text can then end the script element.
            script="\n".join(map(_asset, _SCRIPTS)),
        )


def _facts_html(facts: Facts) -> str:
    """Return the section that lists the figures of all rows, or nothing if there are none."""
    if not facts:
        return ""
    lines = "".join(tags("dt", [name]) + tags("dd", [text]) for name, text in facts)
    return f"<section id=facts class=wide><h2>All rows in detail</h2><dl>{lines}</dl></section>"


def _glossary_html() -> str:
    """Return the definitions, which terms.js also shows wherever the page uses a term."""
    entries = []
    for number, term in enumerate(TERMS):
        spellings = escaped(",".join([term.name, *term.other_spellings]))
        entries.append(tags("dt", [term.name], f' data-spellings="{spellings}"'))
        entries.append(tags("dd", [term.definition], f" id=term{number}"))
    return "".join(entries)


def _command_html(purpose: str, lines: Sequence[str]) -> str:
    """Return a section with a sentence, and then some lines of a shell."""
    return f'<section class="wide command">{tags("p", [purpose])}{tags("pre", lines)}</section>'


def _chart_data(chart: Chart) -> dict[str, object]:
    """Return a chart for charts.js, which reads the fields of `Chart` and `Series` by name."""
    if chart.is_logarithmic:
        chart = within_decades(chart)
    short_names = told_apart([series.name for series in chart.series], _LONGEST_SERIES_NAME)
    all_series = []
    for series, short_name in zip(chart.series, short_names, strict=True):
        # The script shows only the name, so that becomes the whole label for the legend.
        label = series._replace(name=short_name).label
        shown = series._replace(name=printable(label))
        if chart.has_curves:
            shown = shown._replace(x=_rounded(series.numbers), y=_rounded(series.y))
        all_series.append(shown._asdict())
    title = printable(shortened(chart.title, _LONGEST_CHART_TITLE))
    return chart._asdict() | {"series": all_series, "title": title}


def _rounded(coordinates: Sequence[float]) -> list[float]:
    return [round(coordinate, _CURVE_DECIMALS) for coordinate in coordinates]


def _filled_in(name: str, **texts: str) -> str:
    """Return an HTML file of this folder, with each `$key` in it replaced by its escaped text."""
    return Template(_asset(name)).substitute({key: escaped(text) for key, text in texts.items()})


def _asset(name: str) -> str:
    """Return the text of a script, a style sheet or an HTML file of this folder."""
    return files(__package__).joinpath(name).read_text("utf-8")

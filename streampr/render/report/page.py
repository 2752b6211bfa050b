"""Putting a page together from facts, tables and charts."""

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
    *("address.js", "charts.js", "terms.js", "curve.js", "points.js", "intervals.js", "figures.js"),
    *("scores.js", "goal.js", "slider.js", "trend.js", "explorer.js", "tables.js", "page.js"),
)
_UNTITLED = "streampr report"
"""For a result that was read from no log, such as a part of a monitor's snapshot."""


class Page:
    """A page opens with its summary. The facts wait until after the charts, before any table."""

    def __init__(
        self,
        title: str,
        summary: str,
        facts: Facts,
        warnings: Sequence[str],
        scope: Sequence[tuple[str, str]] = (),
    ) -> None:
        """`scope` has the few facts that say which rows, and which goal, the summary is about."""
        self._title = title or _UNTITLED
        self._summary = summary
        self._scope = scope
        self._warnings = warnings
        self._facts = _facts_html(facts)
        self._place_of_facts: int | None = None
        """How many sections come before the facts, once that is settled."""
        self._lead: list[str] = []
        """What comes right after the warnings."""
        self._overview: list[str] = []
        self._refresh = ""
        self._sections: list[str] = []
        self._charts: list[list[dict[str, object]]] = []
        self.data: dict[str, object] = {"charts": self._charts}

    def add_text(self, paragraph: str) -> None:
        self._sections.append(tags("p", [paragraph], " class=wide"))

    def add_command(self, purpose: str, lines: Sequence[str]) -> None:
        """Add lines to copy into a shell, after a sentence that says what they are for."""
        self._sections.append(_command_html(purpose, lines))

    def lead_with_command(self, purpose: str, line: str) -> None:
        """Add a command right under the warnings."""
        self._lead.append(_command_html(purpose, [line]))

    def add_list(self, title: str, sentences: Sequence[str]) -> None:
        items = f"<ul class=scroll>{tags('li', sentences)}</ul>"
        self._sections.append(f"<section class=wide><h2>{escaped(title)}</h2>{items}</section>")

    def end_overview(self) -> None:
        """Put the facts and the sections so far above the chosen row, which changes neither."""
        self._overview = [self._facts, *self._sections]
        self._facts = ""
        self._sections = []

    def refresh_every(self, seconds: int) -> None:
        self._refresh = f'<meta http-equiv="refresh" content="{seconds}">\n'

    def add_explorer(self, *, miss: str, comparator: str, per_period: str) -> None:
        """Add the sections that explorer.js fills in, given the words that depend on the log."""
        words = _filled_in("explorer.html", miss=miss, comparator=comparator, per_period=per_period)
        empty = _filled_in("matrix.html", caption="", tp="", fp="", fn="", tn="")
        self._sections.append(words.replace("<!-- matrix.html -->", empty))
        self._add_after_facts(_asset("trend.html"))  # It stays next to the table of its groups.

    def add_confusion_matrix(self, title: str, cells: Mapping[str, str], caption: str) -> None:
        """Add the matrix of one threshold, whose cells are named tp, fp, fn and tn."""
        matrix = _filled_in("matrix.html", caption=caption, **cells)
        self._sections.append(f"<section><h2>{escaped(title)}</h2>{matrix}</section>")

    def add_charts(
        self, charts: Sequence[Chart], *, wide: bool = False, menu: bool = False
    ) -> None:
        """Add a place for one chart, which the reader picks from a `menu` or by a table's row."""
        self._charts.append([_plain(chart) for chart in charts])
        choice = ""
        if menu and len(charts) > 1:
            options = tags("option", told_apart([chart.title for chart in charts], 100))
            choice = f'<select aria-label="The chart to show" autocomplete=off>{options}</select>'
        classes = "chart wide" if wide else "chart"
        self._sections.append(
            f'<section class="{classes}"><h2></h2>{choice}<figure></figure></section>'
        )

    def add_table(self, table: TextTable, *, worst: str = "", choosable: int = 0) -> None:
        """Add a table, ranked by any column `worst` and the interval that follows it.

        Choosing the n-th of the rows as they are given, up to `choosable`, shows view number n + 1.
        """
        order = np.arange(table.rows)
        if worst:
            table, order = worst_first(table, worst)
        self.add_rows(table, np.where(order < choosable, order + 1, NO_VIEW))

    def add_table_of_each_view(self, tables: Sequence[TextTable]) -> None:
        """Add a place for one short table, which changes with the chosen row as the charts do."""
        templates = "".join(f"<template>{short_table_html(table)}</template>" for table in tables)
        self._sections.append(f'<section class="wide by-view">{templates}</section>')

    def add_marked_table(self, table: TextTable, is_marked: Bools) -> None:
        """Add a table in which some rows stand out."""
        self._add_after_facts(table_html(table, np.full(table.rows, NO_VIEW), None, is_marked))

    def add_matrix(self, table: TextTable, shares: Floats) -> None:
        """Add a table with one column of names, whose other cells are shaded by these shares."""
        self._add_after_facts(matrix_html(table, shares))

    def add_rows(self, table: TextTable, views: Indices, periods: PeriodRows | None = None) -> None:
        """Add a table whose rows show these views when they are chosen, and open to any periods."""
        self._add_after_facts(table_html(table, views, periods))

    def _add_after_facts(self, section: str) -> None:
        if self._place_of_facts is None:
            self._place_of_facts = len(self._sections)
        self._sections.append(section)

    def written(self, path: Destination | None) -> str:
        """Return the page, having written it if there is a path."""
        data = json.dumps(as_json(self.data), allow_nan=False, separators=(",", ":"))
        sections = self._sections.copy()
        place = len(sections) if self._place_of_facts is None else self._place_of_facts
        sections.insert(place, self._facts)
        page = Template(_asset("page.html")).substitute(
            title=escaped(shortened(self._title, 150)),
            summary=escaped(self._summary),
            style=_asset("page.css"),
            warnings=tags("p", self._warnings, " class=warning") + "".join(self._lead),
            refresh=self._refresh,
            scope=tags("p", [f"{name}: {text}" if name else text for name, text in self._scope]),
            glossary=_glossary_html(),
            overview="".join(self._overview),
            sections="\n".join(sections),
            data=data.replace("<", "\\u003c"),  # No text can then end the element.
            script="\n".join(map(_asset, _SCRIPTS)),
        )
        if path is not None:
            with replacing(path) as file:
                file.write(page.encode())
        return page


def _facts_html(facts: Facts) -> str:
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


def _filled_in(name: str, **texts: str) -> str:
    return Template(_asset(name)).substitute({key: escaped(text) for key, text in texts.items()})


def _command_html(purpose: str, lines: Sequence[str]) -> str:
    return f'<section class="wide command">{tags("p", [purpose])}{tags("pre", lines)}</section>'


def _plain(chart: Chart) -> dict[str, object]:
    """Return a chart as charts.js takes it."""
    if chart.is_logarithmic:
        chart = within_decades(chart)
    names = told_apart([series.name for series in chart.series], 60)
    plain_series = []
    for series, name in zip(chart.series, names, strict=True):
        series = series._replace(name=printable(series._replace(name=name).label))
        if chart.has_curves:
            series = series._replace(x=_rounded(series.numbers), y=_rounded(series.y))
        plain_series.append(series._asdict())
    title = printable(shortened(chart.title, 100))
    return chart._asdict() | {"series": plain_series, "title": title}


def _rounded(shares: Sequence[float]) -> list[float]:
    return [round(share, 5) for share in shares]  # More digits would not show.


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")

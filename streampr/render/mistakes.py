"""How the result of `mistakes` is shown. It is the only view that holds rows of a log."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from streampr.analysis.log_rows import cell_text
from streampr.analysis.mistakes.result import Confusion, Mistakes, MistakesOfKind
from streampr.curves.point import Points
from streampr.inputs.keys import key_text
from streampr.render import columns, sentences
from streampr.render.charts import Chart, Series, unjoined_dots
from streampr.render.figures import comparator, mass
from streampr.render.names import shortened, told_apart
from streampr.render.report.page import Page
from streampr.render.short_thresholds import short_thresholds
from streampr.render.tables import Block, TextTable
from streampr.render.view import View
from streampr.render.wording import Facts
from streampr.sources.fields import python_values

_LONGEST_CELL = 60
"""Characters. A review or an embedding would otherwise push the other columns off the screen."""
_LONGEST_CELL_ON_A_PAGE = 2000
"""A page shows the whole of a long cell in its tooltip."""
_PAIRS_WITH_ROWS = 5
"""So many pairs of classes have their rows printed. The page, JSON and the file have them all."""
_PAIRS_DRAWN = 10
_LONGEST_TICK = 16
"""So many pairs, with names of so many characters, fit side by side under a chart."""
_MOST_COLUMNS_NAMED = 12
"""So many names fill about two lines."""
_HEADROOM = 1.05
"""A chart is a little higher than its highest dot, so that the dot is not cut off."""
_HOW_TO_SELECT = "Give a condition to --where, to see only its rows."


class _Nouns(NamedTuple):
    """The words for one kind of mistake."""

    one: str
    several: str
    of_class: str
    """The rows on which it can be made."""


_MISTAKES = (
    _Nouns("false alarm", "false alarms", "negatives"),
    _Nouns("miss", "misses", "positives"),
)
_NEW_MISTAKES = (
    _Nouns("new false alarm", "new false alarms", "negatives"),
    _Nouns("new miss", "new misses", "positives"),
)


class MistakesView(View[Mistakes]):
    def summary(self) -> str:
        result = self.result
        if result.confusions is not None:
            return self._summary_of_classes(result.confusions)
        (_, false_alarms), (_, misses) = self._kinds
        raised = _count_or_no(false_alarms.count, "false alarm")
        missed = _count_or_no(misses.count, "positive")
        what = f"raises {raised} and misses {missed}"
        answer = f"At {self._thresholds[0]}, the model {what}."
        if len(result.scores) > 1:
            earlier, later = result.scores
            answer = f"In rows that {earlier} gets right, {later} {what}."
        return f"{answer} {self._clearest_pattern()}".rstrip()

    def facts(self) -> Facts:
        result = self.result
        facts = self.row_facts(result.rows, result.skipped)
        if result.confusions is not None:
            return [*facts, ("Mistakes", _with_rate(result.count, result.rate, "rows"))]
        sign = comparator(inclusive=True, lower_is_positive=result.lower_is_positive)
        reason = ", for the best F1" if result.curves else ""
        titles = ["Earlier model", "Threshold"] if len(result.scores) > 1 else ["Threshold"]
        for title, name, threshold in zip(titles, result.scores, self._thresholds, strict=True):
            facts.append((title, f"{name} {sign} {threshold}{reason}"))
        for nouns, kind in self._kinds:
            figures = _with_rate(kind.count, kind.rate, nouns.of_class)
            if kind.count != kind.row_count:
                figures += f", from {sentences.quantity(kind.row_count, 'row')}"
            facts.append((nouns.several.capitalize(), figures))
        if result.searched:
            facts.append(("Searched", _first_names(result.searched)))
        for cause in dict.fromkeys(result.left_out.values()):
            names = [name for name, its_cause in result.left_out.items() if its_cause == cause]
            facts.append(("Not searched", f"{_first_names(names)} ({cause})"))
        return facts

    def blocks(self) -> list[Block]:
        return self._blocks(_LONGEST_CELL, _PAIRS_WITH_ROWS)

    def charts(self) -> list[Chart]:
        if self.result.confusions is not None:
            return [_pairs_chart(self.result.confusions[:_PAIRS_DRAWN], self.result.rate)]
        return [_patterns_chart(nouns, kind) for nouns, kind in self._kinds]

    def fill_page(self, page: Page) -> None:
        self.add_charts(page)
        for block in self._blocks(_LONGEST_CELL_ON_A_PAGE, most_pairs=None):
            if isinstance(block, TextTable):
                page.add_table(block)
            elif isinstance(block, str):
                page.add_text(block)

    @property
    def _kinds(self) -> list[tuple[_Nouns, MistakesOfKind]]:
        """The false alarms and the misses, each with its words. Several classes have neither."""
        all_nouns = _NEW_MISTAKES if len(self.result.scores) > 1 else _MISTAKES
        kinds = zip(all_nouns, (self.result.false_alarms, self.result.misses), strict=True)
        return [(nouns, kind) for nouns, kind in kinds if kind is not None]

    @property
    def _thresholds(self) -> list[str]:
        """Each model's threshold. One that was chosen has the fewest digits that will do."""
        thresholds = list(self.result.thresholds)
        for model, curve in enumerate(self.result.curves):
            points = Points.from_point(curve.point_at(thresholds[model]))
            thresholds[model] = short_thresholds(curve.table, points).item()
        return [repr(threshold).removesuffix(".0") for threshold in thresholds]

    def _clearest_pattern(self) -> str:
        """Name the first pattern of the kind whose first pattern holds more of its mistakes."""
        with_patterns = [(nouns, kind) for nouns, kind in self._kinds if kind.patterns]
        if not with_patterns:
            return "No pattern stands out among them." if self.result.searched else ""
        shares = [kind.patterns[0].count / kind.count for _, kind in with_patterns]
        nouns, kind = with_patterns[shares.index(max(shares))]
        pattern = kind.patterns[0]
        return (
            f"{nouns.several.capitalize()} are more common where {pattern.where}: "
            f"{_percent(pattern.rate)} of the {nouns.of_class} there, and "
            f"{_percent(pattern.rest_rate)} elsewhere."
        )

    def _summary_of_classes(self, confusions: Sequence[Confusion]) -> str:
        if not confusions:
            return "The model picks the right class for every row."
        first = confusions[0]
        return (
            f"The model picks the wrong class for {sentences.of_every_100(self.result.rate)} rows. "
            f"Most often it takes class {key_text(first.true_class)} for class "
            f"{key_text(first.predicted)}, in {_count_or_no(first.count, 'row')}."
        )

    def _blocks(self, longest_cell: int, most_pairs: int | None) -> list[Block]:
        blocks: list[Block] = []
        if confusions := self.result.confusions:
            blocks.append(_pairs_table(confusions))
            for pair in confusions[:most_pairs]:
                title = f"The most confident rows of {pair.name}"
                blocks.append(_rows_table(pair.name, title, pair.rows, longest_cell))
        for nouns, kind in self._kinds:
            if kind.patterns:
                blocks.append(_patterns_table(nouns, kind))
            elif kind.row_count and self.result.searched:
                blocks.append(f"No pattern stands out among the {nouns.several}.")
            if len(kind.rows):
                title = f"The worst {nouns.several}"
                blocks.append(_rows_table(nouns.one.capitalize(), title, kind.rows, longest_cell))
        return blocks


def _first_names(names: Sequence[str]) -> str:
    first = ", ".join(names[:_MOST_COLUMNS_NAMED])
    more = len(names) - _MOST_COLUMNS_NAMED
    return f"{first} and {more:,} more" if more > 0 else first


def _count_or_no(count: float, noun: str) -> str:
    return sentences.quantity(count, noun) if count else f"no {noun}s"


def _percent(share: float) -> str:
    """Write a share, never rounding it to none or to all when it is not.

    >>> _percent(0.1234), _percent(0.00042), _percent(0.9996), _percent(1.0)
    ('12%', '0.042%', '99.96%', '100%')
    """
    if 0.99 < share < 1:
        return f"{min(100 * share, 99.99):.4g}%"
    return "100%" if share == 1 else f"{100 * share:.2g}%"


def _with_rate(count: float, rate: float, whole: str) -> str:
    return mass(count) if math.isnan(rate) else f"{mass(count)} ({_percent(rate)} of the {whole})"


def _patterns_table(nouns: _Nouns, kind: MistakesOfKind) -> TextTable:
    patterns = kind.patterns
    figures = [
        columns.texts("Pattern", [str(number) for number in range(1, len(patterns) + 1)]),
        columns.texts("Where", [pattern.where for pattern in patterns]),
        columns.masses(nouns.several.capitalize(), [pattern.count for pattern in patterns]),
        columns.numbers("Rate", [pattern.rate for pattern in patterns], _percent),
        columns.numbers("Elsewhere", [pattern.rest_rate for pattern in patterns], _percent),
    ]
    note = f"A rate is a share of the {nouns.of_class}. {_HOW_TO_SELECT}"
    title = f"What the {nouns.several} have in common"
    return TextTable(title, figures, text_columns=2, notes=[note])


def _pairs_table(confusions: Sequence[Confusion]) -> TextTable:
    figures = [
        columns.texts("True class", [key_text(pair.true_class) for pair in confusions]),
        columns.texts("Taken for", [key_text(pair.predicted) for pair in confusions]),
        columns.masses("Rows", [pair.count for pair in confusions]),
        columns.numbers("Share of the class", [pair.rate for pair in confusions], _percent),
    ]
    return TextTable("The classes that are confused", figures, text_columns=2)


def _rows_table(name: str, title: str, rows: pa.Table, longest_cell: int) -> TextTable:
    """Return a table of some rows of the log, numbered in a column that is called `name`.

    A terminal prints no titles, so that name has to say what the rows are.
    """
    table = [columns.texts(name, [str(number) for number in range(1, len(rows) + 1)])]
    for column_name, column in zip(rows.column_names, rows.columns, strict=True):
        cells = [shortened(cell, longest_cell) for cell in _cells(column)]
        table.append(columns.texts(shortened(column_name, longest_cell), cells))
    return TextTable(title, table, text_columns=len(table))


def _cells(column: pa.ChunkedArray) -> list[str]:
    if pa.types.is_floating(column.type):
        # Arrow writes a float32 with its own few digits, and a whole float without its point.
        column = column.cast(pa.string())
    return ["" if value is None else cell_text(value) for value in python_values(column)]


def _dots(name: str, values: Sequence[float], *, is_muted: bool = False) -> Series:
    """Return a dot for each category, with no line between them."""
    return unjoined_dots(name, range(len(values)), values)._replace(is_muted=is_muted)


def _patterns_chart(nouns: _Nouns, kind: MistakesOfKind) -> Chart:
    patterns = kind.patterns
    rates = [kind.rate, *(pattern.rate for pattern in patterns)]
    series = [_dots("In those rows", rates)]
    if patterns:
        elsewhere = [math.nan, *(pattern.rest_rate for pattern in patterns)]
        series.append(_dots("Elsewhere", elsewhere, is_muted=True))
    return Chart(
        title=f"Where {nouns.several} are common",
        across="All rows, and each pattern by its number",
        up=f"Share of the {nouns.of_class}",
        series=series,
        heights=_from_zero(rates),
        categories=["All", *map(str, range(1, len(rates)))],
    )


def _pairs_chart(confusions: Sequence[Confusion], rate: float) -> Chart:
    names = [f"{key_text(pair.true_class)} > {key_text(pair.predicted)}" for pair in confusions]
    rates = [rate, *(pair.rate for pair in confusions)]
    return Chart(
        title="The commonest confusions",
        across="The true class > the class that it is taken for",
        up="Share of the true class",
        series=[_dots("Mistakes", rates)],
        heights=_from_zero(rates),
        categories=["All", *told_apart(names, _LONGEST_TICK)],
    )


def _from_zero(rates: Sequence[float]) -> tuple[float, float]:
    """Return the range of a chart's vertical axis."""
    highest = max((rate for rate in rates if rate > 0), default=1.0)
    return 0.0, _HEADROOM * highest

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
from streampr.render.charts import Chart, Series
from streampr.render.figures import comparator, mass
from streampr.render.names import shortened, told_apart
from streampr.render.report.page import Page
from streampr.render.short_thresholds import short_thresholds
from streampr.render.tables import TextTable
from streampr.render.view import Block, View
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
"""Characters of a name under a chart."""
_MOST_COLUMNS_NAMED = 12
_HOW_TO_SELECT = "Give a condition to --where, to see only its rows."


class _Words(NamedTuple):
    one: str
    several: str
    of_class: str


_MISTAKES = (
    _Words("false alarm", "false alarms", "negatives"),
    _Words("miss", "misses", "positives"),
)
_NEW_MISTAKES = (
    _Words("new false alarm", "new false alarms", "negatives"),
    _Words("new miss", "new misses", "positives"),
)


class MistakesView(View[Mistakes]):
    def summary(self) -> str:
        result = self.result
        if result.confusions is not None:
            return self._summary_of_classes(result.confusions)
        (_, false_alarms), (_, misses) = self._kinds
        raised = _counted(false_alarms.count, "false alarm")
        missed = _counted(misses.count, "positive")
        what = f"raises {raised} and misses {missed}"
        answer = f"At {self._thresholds[0]}, the model {what}."
        if len(result.scores) > 1:
            earlier, later = result.scores
            answer = f"In rows that {earlier} gets right, {later} {what}."
        return " ".join([answer, *self._clearest_pattern()])

    def facts(self) -> Facts:
        result = self.result
        facts = self.counted(result.rows, result.skipped)
        if result.confusions is not None:
            return [*facts, ("Mistakes", _with_rate(result.count, result.rate, "rows"))]
        sign = comparator(True, result.lower_is_positive)
        reason = ", for the best F1" if result.curves else ""
        titles = ["Earlier model", "Threshold"][-len(result.scores) :]
        for title, name, threshold in zip(titles, result.scores, self._thresholds, strict=True):
            facts.append((title, f"{name} {sign} {threshold}{reason}"))
        for words, kind in self._kinds:
            figures = _with_rate(kind.count, kind.rate, words.of_class)
            if kind.count != kind.row_count:
                figures += f", from {sentences.counted(kind.row_count, 'row')}"
            facts.append((words.several.capitalize(), figures))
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
        return [_patterns_chart(words, kind) for words, kind in self._kinds]

    def fill(self, page: Page) -> None:
        for chart in self.charts():
            page.add_charts([chart])
        for block in self._blocks(_LONGEST_CELL_ON_A_PAGE, None):
            if isinstance(block, TextTable):
                page.add_table(block)
            elif isinstance(block, str):
                page.add_text(block)

    @property
    def _kinds(self) -> list[tuple[_Words, MistakesOfKind]]:
        wording = _NEW_MISTAKES if len(self.result.scores) > 1 else _MISTAKES
        kinds = zip(wording, (self.result.false_alarms, self.result.misses), strict=True)
        return [(words, kind) for words, kind in kinds if kind is not None]

    @property
    def _thresholds(self) -> list[str]:
        """A chosen threshold has the fewest digits that flag the same rows."""
        thresholds = list(self.result.thresholds)
        for model, curve in enumerate(self.result.curves):
            points = Points.of(curve.point_at(thresholds[model]))
            thresholds[model] = short_thresholds(curve.table, points).item()
        return [repr(threshold).removesuffix(".0") for threshold in thresholds]

    def _clearest_pattern(self) -> list[str]:
        """Name the first pattern of the kind whose first pattern holds more of its mistakes."""
        with_patterns = [(words, kind) for words, kind in self._kinds if kind.patterns]
        if not with_patterns:
            return ["No pattern stands out among them."] if self.result.searched else []
        words, kind = max(with_patterns, key=lambda pair: pair[1].patterns[0].count / pair[1].count)
        pattern = kind.patterns[0]
        return [
            f"{words.several.capitalize()} are more common where {pattern.where}: "
            f"{_percent(pattern.rate)} of the {words.of_class} there, and "
            f"{_percent(pattern.rest_rate)} elsewhere."
        ]

    def _summary_of_classes(self, confusions: Sequence[Confusion]) -> str:
        if not confusions:
            return "The model picks the right class for every row."
        first = confusions[0]
        return (
            f"The model picks the wrong class for {sentences.of_every_100(self.result.rate)} rows. "
            f"Most often it takes class {key_text(first.true_class)} for class "
            f"{key_text(first.predicted)}, in {_counted(first.count, 'row')}."
        )

    def _blocks(self, longest_cell: int, most_pairs: int | None) -> list[Block]:
        blocks: list[Block] = []
        if confusions := self.result.confusions:
            blocks.append(_pairs_table(confusions))
            for pair in confusions[:most_pairs]:
                title = f"The most confident rows of {pair.name}"
                blocks.append(_rows_table(pair.name, title, pair.rows, longest_cell))
        for words, kind in self._kinds:
            if kind.patterns:
                blocks.append(_patterns_table(words, kind))
            elif kind.row_count and self.result.searched:
                blocks.append(f"No pattern stands out among the {words.several}.")
            if len(kind.rows):
                title = f"The worst {words.several}"
                blocks.append(_rows_table(words.one.capitalize(), title, kind.rows, longest_cell))
        return blocks


def _first_names(names: Sequence[str]) -> str:
    first, more = ", ".join(names[:_MOST_COLUMNS_NAMED]), len(names) - _MOST_COLUMNS_NAMED
    return f"{first} and {more:,} more" if more > 0 else first


def _counted(count: float, noun: str) -> str:
    return sentences.counted(count, noun) if count else f"no {noun}s"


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


def _patterns_table(words: _Words, kind: MistakesOfKind) -> TextTable:
    patterns = kind.patterns
    figures = [
        columns.texts("Pattern", [str(number) for number in range(1, len(patterns) + 1)]),
        columns.texts("Where", [pattern.where for pattern in patterns]),
        columns.masses(words.several.capitalize(), [pattern.count for pattern in patterns]),
        columns.numbers("Rate", [pattern.rate for pattern in patterns], _percent),
        columns.numbers("Elsewhere", [pattern.rest_rate for pattern in patterns], _percent),
    ]
    note = f"A rate is a share of the {words.of_class}. {_HOW_TO_SELECT}"
    return TextTable(f"What the {words.several} have in common", figures, 2, [note])


def _pairs_table(confusions: Sequence[Confusion]) -> TextTable:
    figures = [
        columns.texts("True class", [key_text(pair.true_class) for pair in confusions]),
        columns.texts("Taken for", [key_text(pair.predicted) for pair in confusions]),
        columns.masses("Rows", [pair.count for pair in confusions]),
        columns.numbers("Share of the class", [pair.rate for pair in confusions], _percent),
    ]
    return TextTable("The classes that are confused", figures, 2)


def _rows_table(name: str, title: str, rows: pa.Table, longest_cell: int) -> TextTable:
    """A terminal prints no titles, so the column that numbers the rows says what they are."""
    table = [columns.texts(name, [str(number) for number in range(1, len(rows) + 1)])]
    for column_name, column in zip(rows.column_names, rows.columns, strict=True):
        cells = [shortened(cell, longest_cell) for cell in _cells(column)]
        table.append(columns.texts(shortened(column_name, longest_cell), cells))
    return TextTable(title, table, len(table))


def _cells(column: pa.ChunkedArray) -> list[str]:
    """Arrow writes a float32 with its own few digits, and a whole float without its point."""
    values = python_values(
        column.cast(pa.string()) if pa.types.is_floating(column.type) else column
    )
    return ["" if value is None else cell_text(value) for value in values]


def _apart(name: str, values: Sequence[float], *, is_muted: bool = False) -> Series:
    """Return a dot for each category, with no line between them."""
    places = [place for place in range(len(values)) for _ in range(2)]
    heights = [height for value in values for height in (value, math.nan)]
    return Series(name, places, heights, is_muted=is_muted)


def _patterns_chart(words: _Words, kind: MistakesOfKind) -> Chart:
    patterns = kind.patterns
    rates = [kind.rate, *(pattern.rate for pattern in patterns)]
    series = [_apart("In those rows", rates)]
    if patterns:
        elsewhere = [math.nan, *(pattern.rest_rate for pattern in patterns)]
        series.append(_apart("Elsewhere", elsewhere, is_muted=True))
    return Chart(
        title=f"Where {words.several} are common",
        across="All rows, and each pattern by its number",
        up=f"Share of the {words.of_class}",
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
        series=[_apart("Mistakes", rates)],
        heights=_from_zero(rates),
        categories=["All", *told_apart(names, _LONGEST_TICK)],
    )


def _from_zero(rates: Sequence[float]) -> tuple[float, float]:
    """Leave a little room above the highest dot."""
    return 0.0, 1.05 * max((rate for rate in rates if rate > 0), default=1.0)

"""The result of `mistakes`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.json_form import as_json
from streampr.analysis.log_rows import concatenated, with_column
from streampr.analysis.metrics_form import numbers_in
from streampr.analysis.result import Result
from streampr.analysis.result_tables import Fields, KeyedTable
from streampr.curves.curve import Curve
from streampr.inputs.arrays import EXACT_INTEGERS
from streampr.inputs.keys import key_text
from streampr.inputs.labels import Label
from streampr.sources.fields import python_values
from streampr.state.node import Json

_PATTERN_COLUMNS = pa.schema(
    {
        "mistake": pa.string(),
        "where": pa.string(),
        "count": pa.float64(),
        "rate": pa.float64(),
        "rest_rate": pa.float64(),
        "row_count": pa.int64(),
    }
)
_PAIR_COLUMNS = pa.schema({"count": pa.float64(), "rate": pa.float64(), "row_count": pa.int64()})


@dataclass(frozen=True)
class Pattern:
    """Some rows in which a kind of mistake is clearly more common than in the rest of its class."""

    where: str
    """The condition that selects those rows, for `where=`."""
    count: float
    """The mistakes among them: their number, or their total weight."""
    rate: float
    """The share of mistakes among their negatives, or for misses among their positives."""
    rest_rate: float
    """That share in all other rows."""
    row_count: int
    """The number of the mistakes, whatever their weights."""


@dataclass(frozen=True)
class MistakesOfKind:
    """The false alarms, or the misses."""

    count: float
    """Their number, or their total weight. It is the `fp` or the `fn` of `evaluate`."""
    rate: float
    """Their share of the negatives, or of the positives."""
    row_count: int
    """Their number, whatever their weights."""
    rows: pa.Table = field(repr=False)
    """The worst first, with all the log's columns."""
    patterns: tuple[Pattern, ...]
    """The clearest first."""


@dataclass(frozen=True)
class Confusion:
    """The rows of one class that have their highest score for one other class."""

    true_class: Label
    predicted: Label
    count: float
    """Their number, or their total weight."""
    rate: float
    """Their share of the true class."""
    row_count: int
    """Their number, whatever their weights."""
    rows: pa.Table = field(repr=False)
    """Those with the highest scores first, with all the log's columns."""

    @property
    def name(self) -> str:
        """Such as "cat taken for dog"."""
        return f"{key_text(self.true_class)} taken for {key_text(self.predicted)}"


@dataclass(frozen=True, kw_only=True)
class Mistakes(Result):
    """The result of `mistakes`. It has `confusions` for several classes, and otherwise the rest."""

    rows: int
    """The number of rows that were judged."""
    skipped: int
    count: float
    """All the mistakes: their number, or their total weight."""
    rate: float
    """Their share of the rows."""
    false_alarms: MistakesOfKind | None = None
    misses: MistakesOfKind | None = None
    confusions: tuple[Confusion, ...] | None = None
    """The commonest pair first, and at most 100 pairs."""
    scores: tuple[str, ...] = ()
    """The column of scores, or those of an earlier model and of the one that is judged."""
    thresholds: tuple[float, ...] = ()
    """One for each of `scores`."""
    curves: tuple[Curve, ...] = field(default=(), repr=False, compare=False)
    """One for each of `scores`, if the thresholds were chosen for the best F1."""
    lower_is_positive: bool = field(default=False, repr=False)
    searched: tuple[str, ...] = ()
    """The columns in which patterns were looked for."""
    left_out: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Why some other columns were not searched."""

    @property
    def threshold(self) -> float | None:
        """That of the model that is judged. Several classes have none."""
        return self.thresholds[-1] if self.thresholds else None

    def worst_rows(self) -> pa.Table:
        """Return all the listed rows as one table, whose first column says what each mistake is."""
        if self.confusions is None:
            parts = [(name, kind.rows) for name, kind in self._kinds().items()]
        else:
            parts = [(pair.name, pair.rows) for pair in self.confusions]
        names = pa.array([name for name, rows in parts for _ in range(len(rows))], pa.string())
        if not parts or not parts[0][1].num_columns:
            return pa.table({"mistake": names})
        table = with_column(concatenated([rows for _, rows in parts]), "mistake", names)
        return table.select([table.num_columns - 1, *range(table.num_columns - 1)])

    def metrics(self) -> dict[str, float]:
        """Return the counts and the rates under names such as "misses/count", and no row."""
        figures: dict[str, Json] = {"rows": self.rows, "count": self.count, "rate": self.rate}
        figures["threshold"] = self.threshold
        for name, kind in {"false_alarms": self.false_alarms, "misses": self.misses}.items():
            if kind is not None:
                figures[name] = {"count": kind.count, "rate": kind.rate}
        figures["confusions"] = [
            {"key": [pair.true_class, pair.predicted], "count": pair.count, "rate": pair.rate}
            for pair in self.confusions or ()
        ]
        return dict(numbers_in(as_json(figures)))

    def _kinds(self) -> dict[str, MistakesOfKind]:
        kinds = {"false alarm": self.false_alarms, "miss": self.misses}
        return {name: kind for name, kind in kinds.items() if kind is not None}

    def _facts(self) -> Fields:
        facts: Fields = {"rows": self.rows, "skipped": self.skipped}
        facts |= {"count": _whole(self.count), "rate": self.rate}
        if self.false_alarms is None or self.misses is None:
            return facts | {"confusions": list(map(_fields, self.confusions or ()))}
        models = zip(self.scores, self.thresholds, strict=True)
        return facts | {
            "threshold": self.threshold,
            "models": [{"score": score, "threshold": threshold} for score, threshold in models],
            "false_alarms": _fields(self.false_alarms),
            "misses": _fields(self.misses),
            "searched": self.searched,
            "left_out": dict(self.left_out),
        }

    def _main_table(self) -> KeyedTable:
        if self.confusions is not None:
            keys = [(pair.true_class, pair.predicted) for pair in self.confusions]
            table = pa.Table.from_pylist(list(map(vars, self.confusions)), _PAIR_COLUMNS)
            return KeyedTable(["true_class", "predicted"], keys, table)
        rows = [
            {"mistake": name, **vars(pattern)}
            for name, kind in self._kinds().items()
            for pattern in kind.patterns
        ]
        return KeyedTable([], [ALL_ROWS] * len(rows), pa.Table.from_pylist(rows, _PATTERN_COLUMNS))


def _fields(part: MistakesOfKind | Confusion | Pattern) -> Fields:
    fields: Fields = vars(part) | {"count": _whole(part.count)}
    if not isinstance(part, Pattern):
        fields["rows"] = _records(part.rows)
    if isinstance(part, MistakesOfKind):
        fields["patterns"] = list(map(_fields, part.patterns))
    return fields


def _whole(count: float) -> float:
    return int(count) if float(count).is_integer() and count < EXACT_INTEGERS else count


def _records(table: pa.Table) -> list[Fields]:
    columns = [map(_plain, python_values(column)) for column in table.columns]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _plain(cell: object) -> object:
    """Return a cell of any Arrow type in the types that have a JSON form."""
    if isinstance(cell, dict):
        return {key_text(name): _plain(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return cell if cell is None or isinstance(cell, str | int | float) else key_text(cell)

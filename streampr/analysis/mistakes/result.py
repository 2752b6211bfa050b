"""The result of `mistakes`, and its forms as JSON, as a table and as metrics.

`render/mistakes.py` shows it as text and as a page.
"""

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
    """Some rows in which a kind of mistake is clearly more common than in the rest of its class.

    Each field is also a key of the JSON.
    """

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
    """The false alarms, or the misses. Each field is also a key of the JSON."""

    count: float
    """The mistakes' number, or their total weight. It is the `fp` or the `fn` of `evaluate`."""
    rate: float
    """Their share of the negatives, or of the positives."""
    row_count: int
    """Their number, whatever their weights."""
    rows: pa.Table = field(repr=False)
    """The listed rows, the worst first, with all the log's columns."""
    patterns: tuple[Pattern, ...]
    """The slices in which these mistakes are more common, the clearest first."""


@dataclass(frozen=True)
class Confusion:
    """The rows of one class that have their highest score for one other class.

    Each field is also a key of the JSON.
    """

    true_class: Label
    predicted: Label
    count: float
    """Their number, or their total weight."""
    rate: float
    """Their share of the true class."""
    row_count: int
    """Their number, whatever their weights."""
    rows: pa.Table = field(repr=False)
    """The listed rows, with the highest scores first, and with all the log's columns."""

    @property
    def name(self) -> str:
        """The name of the pair, such as "cat taken for dog"."""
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
    """The threshold of each of `scores`."""
    curves: tuple[Curve, ...] = field(default=(), repr=False, compare=False)
    """The curve of each of `scores`, if the thresholds were chosen for the best F1."""
    lower_is_positive: bool = field(default=False, repr=False)
    searched: tuple[str, ...] = ()
    """The columns in which patterns were looked for."""
    left_out: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Why some other columns were not searched."""

    @property
    def threshold(self) -> float | None:
        """The threshold of the model that is judged. Several classes have none."""
        return self.thresholds[-1] if self.thresholds else None

    def worst_rows(self) -> pa.Table:
        """Return all the listed rows as one table, whose first column says what each mistake is."""
        names = []
        tables = []
        if self.confusions is None:
            for name, kind in self._kinds().items():
                names += [name] * len(kind.rows)
                tables.append(kind.rows)
        else:
            for pair in self.confusions:
                names += [pair.name] * len(pair.rows)
                tables.append(pair.rows)
        name_column = pa.array(names, pa.string())
        if not tables or not tables[0].num_columns:  # Not even the log's columns are known.
            return pa.table({"mistake": name_column})
        table = with_column(concatenated(tables), "mistake", name_column)
        last = table.num_columns - 1
        return table.select([last, *range(last)])

    def metrics(self) -> dict[str, float]:
        """Return the counts and the rates under names such as "misses/count", and no row."""
        figures: dict[str, Json] = {
            "rows": self.rows,
            "count": self.count,
            "rate": self.rate,
            "threshold": self.threshold,
        }
        for name, kind in {"false_alarms": self.false_alarms, "misses": self.misses}.items():
            if kind is not None:
                figures[name] = {"count": kind.count, "rate": kind.rate}
        figures["confusions"] = [
            {"key": [pair.true_class, pair.predicted], "count": pair.count, "rate": pair.rate}
            for pair in self.confusions or ()
        ]
        return dict(numbers_in(as_json(figures)))

    def _kinds(self) -> dict[str, MistakesOfKind]:
        """Return the two kinds by the names that tables give them. Several classes have none."""
        kinds = {"false alarm": self.false_alarms, "miss": self.misses}
        return {name: kind for name, kind in kinds.items() if kind is not None}

    def _facts(self) -> Fields:
        facts: Fields = {
            "rows": self.rows,
            "skipped": self.skipped,
            "count": _int_if_whole(self.count),
            "rate": self.rate,
        }
        if self.false_alarms is None or self.misses is None:
            return facts | {"confusions": list(map(_json_fields, self.confusions or ()))}
        models = zip(self.scores, self.thresholds, strict=True)
        return facts | {
            "threshold": self.threshold,
            "models": [{"score": score, "threshold": threshold} for score, threshold in models],
            "false_alarms": _json_fields(self.false_alarms),
            "misses": _json_fields(self.misses),
            "searched": self.searched,
            "left_out": dict(self.left_out),
        }

    def _main_table(self) -> KeyedTable:
        if self.confusions is not None:
            keys = [(pair.true_class, pair.predicted) for pair in self.confusions]
            table = pa.Table.from_pylist(list(map(vars, self.confusions)), _PAIR_COLUMNS)
            return KeyedTable(["true_class", "predicted"], keys, table)
        rows = []
        for name, kind in self._kinds().items():
            rows += [{"mistake": name, **vars(pattern)} for pattern in kind.patterns]
        return KeyedTable([], [ALL_ROWS] * len(rows), pa.Table.from_pylist(rows, _PATTERN_COLUMNS))


def _json_fields(part: MistakesOfKind | Confusion | Pattern) -> Fields:
    """Return the fields of one part of a result, with its rows and patterns as dicts."""
    fields: Fields = vars(part) | {"count": _int_if_whole(part.count)}
    if not isinstance(part, Pattern):
        fields["rows"] = _json_rows(part.rows)
    if isinstance(part, MistakesOfKind):
        fields["patterns"] = list(map(_json_fields, part.patterns))
    return fields


def _int_if_whole(count: float) -> float:
    """Return a whole count as an int, so that JSON has 12 and not 12.0."""
    return int(count) if float(count).is_integer() and count < EXACT_INTEGERS else count


def _json_rows(table: pa.Table) -> list[Fields]:
    """Return a dict of its cells for each row of a table."""
    columns = [map(_json_cell, python_values(column)) for column in table.columns]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _json_cell(cell: object) -> object:
    """Return a cell of any Arrow type in the types that have a JSON form."""
    if cell is None or isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, dict):
        return {key_text(name): _json_cell(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_json_cell, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return key_text(cell)

"""The interface between the engine and the readers of all formats.

The engine hands a `ReadRequest` to a `Partition`, which yields `RawBatch` objects. For each such
read, the partition makes one `ReadContext` and passes it to the reader of its format. The reader
calls `context.resolve` once it knows the source's columns, and then `context.raw_batch` for each
batch of rows.

A *constant* is a column that a file does not store, and that has one value for the whole file, such
as the `day` of a folder `day=2026-01-31/`. A *bounds batch* sums up many rows in three, so that a
filter can skip those rows unread: see `ReadContext.bounds`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streampr.inputs.arrays import Indices
from streampr.inputs.batch import MISSING
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.labels import UNLABELLED_CHOICES, Verdict
from streampr.inputs.roles import (
    EVERY_COLUMN,
    LABEL,
    PREDICTED,
    SCORE,
    ColumnKind,
    Role,
    Roles,
    of_kind,
)
from streampr.sources.fields import Route, is_text, pick_inside, plain
from streampr.sources.log import Log
from streampr.sources.schema import Column, FieldPath, Schema, Step, folded, shared_schema
from streampr.sources.text.numerals import Notation
from streampr.sources.undecoded import refuse_undecoded

FieldKey = int | tuple[str, ...]
"""How a Delta or Iceberg table identifies a field of its files: by the Parquet field id, or else by
the names of the fields that lead to it."""
ReportProgress = Callable[[float], object]
"""A callback that takes the share of a partition that has been read, from 0 to 1."""
BOUNDS_ROWS = 3
"""The rows of a bounds batch: the minimum, the maximum, and a null if a null may occur."""

_NUMERIC_KINDS = ColumnKind.SCORE, ColumnKind.WEIGHT, ColumnKind.AMOUNT
_NAME_BY_POSITION = re.compile(r"\d+($|[.[])")
"""Matches the start of names such as `2`, `2.score` and `2[1]`."""


def ignore_progress(share: float) -> None:
    """Do nothing. This is the `ReportProgress` of a read that nobody watches."""


class ReadRequest(NamedTuple):
    """What a scan asks of a partition."""

    wanted: Roles
    """The name of the column to read for each role, or None to guess it by customary names."""
    report: ReportProgress = ignore_progress
    may_match: "Callable[[RawBatch], bool] | None" = None
    """Takes a bounds batch, and returns False if none of the rows that it sums up is needed."""
    ends_suffice: bool = False
    """Whether the caller needs only minima and maxima, and so accepts bounds batches for rows."""
    has_sparse_labels: bool = False
    """Whether the labels, and their times, may be absent from JSON for a long stretch."""
    may_lack: Collection[Role] = ()
    """The roles whose field may be absent from a whole JSON file."""
    has_tags: bool = False
    """Whether the labels may be lists, although there is only one column of scores."""
    names_a_class: bool = False
    """Whether the user has named the positive class, which may then not be the last in order."""


class Partition(Protocol):
    """A part of a log that one task can read: a file, or a table in memory."""

    @property
    def name(self) -> str:
        """The name of the partition in messages."""

    @property
    def log(self) -> Log:
        """The options that say how the partition is written, such as its delimiter."""

    @property
    def size(self) -> int | None:
        """The size in bytes, or None if it is unknown."""

    @property
    def can_be_read_again(self) -> bool:
        """Whether `read` may be called more than once. A pipe or a cursor gives its rows once."""

    def read(self, request: ReadRequest) -> Iterator["RawBatch"]:
        """Yield the rows in order. A batch without rows and columns stands for skipped rows."""

    def spooled(self, path: Path) -> "Partition":
        """Copy the rows to a temporary file, and return a partition that can be read again."""


class CellLocation(NamedTuple):
    """Where a value stands in its source, in the words of a message."""

    row: str
    """The source and the row, such as "games.csv, line 147"."""
    column: str


@dataclass(frozen=True)
class RawBatch:
    """Some rows of one partition, in order, with an unchecked Arrow column for each wanted role."""

    context: "ReadContext"
    columns: dict[Role, pa.Array]
    names: dict[Role, str]
    """The name that each role's column has in the source."""
    numbers: range | Indices
    """The line number or row number that each row has in the source."""
    skipped: int = 0
    """How many rows were left out of the batch, and are to be counted as skipped."""
    label_places: Mapping[str, CellLocation] = field(default_factory=dict)
    """If a join brought the labels, where each label first stands in the log of labels."""
    implied_labels: Mapping[int, Verdict] = field(default_factory=dict)
    """What the rows without a written label count as, by their code in the column of labels."""

    @property
    def rows(self) -> int:
        return len(self.numbers)

    def take(self, rows: Indices) -> "RawBatch":
        """Return a batch of the rows at these indices, which must be distinct and ascending."""
        if len(rows) == self.rows:
            return self
        if isinstance(self.numbers, range):
            numbers = rows + self.numbers.start
        else:
            numbers = self.numbers[rows]
        columns = {role: column.take(rows) for role, column in self.columns.items()}
        return replace(self, columns=columns, numbers=numbers)

    def place(self, role: Role, row: int) -> CellLocation:
        """Return where a value of this batch was written. `row` is its index in the batch."""
        row_text = f"{self.context.source}, {self.context.unit} {self.numbers[row]}"
        in_source = CellLocation(row=row_text, column=self.names[role])
        if role == LABEL and self.label_places:
            label = self.columns[role][row].as_py()
            return self.label_places.get(label, in_source)
        return in_source

    def located(self, error: RowError) -> InputError:
        """Turn an error about a row of this batch into one that names the file, line and column."""
        place = self.place(error.role, error.row)
        noun = error.role.kind.replace("_", " ")
        cause = f"{noun} {shown(error.value)} in column {shown(place.column)} {error.fault}."
        return InputError(f"{place.row}: {cause}", error.remedy)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Catch any `RowError` of the block, and raise it again with its file, line and column."""
        try:
            yield
        except RowError as error:
            if error.fault == MISSING:
                # Show the value as the source spells it, such as "NA".
                error.value = self.columns[error.role][error.row].as_py()
                error.remedy = _remedy_for_missing(error.role, error.value)
            raise self.located(error) from None


def _remedy_for_missing(role: Role, value: object) -> str:
    """Return what a user can do about a missing value, which the source spells as `value`."""
    if role.kind is not ColumnKind.LABEL:
        return 'Leave such rows out with `missing="skip"`.'
    if isinstance(value, str) and value.strip():
        if_a_class = "If it is a class, name the missing labels with `null_labels=`."
        return f"{UNLABELLED_CHOICES} {if_a_class}"
    return UNLABELLED_CHOICES


@dataclass(frozen=True)
class InheritedColumns:
    """What a file's folders, or the table that the file belongs to, say about its columns."""

    constants: Mapping[str, str | pa.Scalar | None] = field(default_factory=dict)
    """The value of each constant. A column of the same name in the file takes precedence."""
    above: Collection[str] = ()
    """The constants from folders in the path that the user typed. They are never guessed to be the
    label or the score."""
    optional: Collection[str] = ()
    """The table's columns that are null in a file that lacks them, as an older file may."""
    renamed: Mapping[FieldKey, str] | None = None
    """The table's name for each field of the file, or None if the names are the same. A field that
    is not in the mapping has been dropped from the table."""
    certain: Collection[str] = ()
    """The constants that are known to hold for every row, without a look at the file."""
    nested: Collection[FieldPath] = ()
    """The paths inside a table's structs, which are also null in a file that lacks them."""

    def path_in_table(self, route: Route) -> FieldPath:
        """Return the table's path for a value of the file. A dropped field has the name ""."""
        path: list[str | int] = []
        names_in_file: tuple[str, ...] = ()
        for step in route:
            if isinstance(step, int):
                path.append(step)
            elif self.renamed is None:
                path.append(step.name)
            else:
                names_in_file = (*names_in_file, step.name)
                field_id = (step.metadata or {}).get(b"PARQUET:field_id")
                key = int(field_id) if field_id and self._renames_by_id else names_in_file
                path.append(self.renamed.get(key, ""))
        return tuple(path)

    @cached_property
    def _renames_by_id(self) -> bool:
        return any(isinstance(key, int) for key in self.renamed or ())

    def absent_from(self, paths: Sequence[FieldPath]) -> list[str]:
        """Return the constants and optional columns that a file with these paths does not store."""
        if not self.constants and not self.optional:
            return []
        names_in_file = {folded(str(path[0])) for path in paths}
        distinct_names = dict.fromkeys([*self.constants, *self.optional])
        return [name for name in distinct_names if folded(name) not in names_in_file]

    def constant(self, name: str) -> pa.Scalar:
        """Return the value of a column that the file does not store: its constant, or else null."""
        value = self.constants.get(name)
        if isinstance(value, pa.Scalar):
            return plain(pa.repeat(value, 1))[0]
        return pa.scalar(value, pa.string())


@dataclass
class ReadContext:
    """The state of one read of one partition, which all its raw batches share.

    It knows which columns are wanted, and collects what the rows have shown so far about how the
    source is written, such as its decimal mark and its order of day and month.
    """

    source: str
    """The name of the partition in messages."""
    request: ReadRequest
    log: Log
    columns: InheritedColumns = InheritedColumns()
    partition: Partition | None = None
    """The partition that is being read, for `look_ahead` to read again."""

    def __post_init__(self) -> None:
        self.wanted = {
            role: name for role, name in self.request.wanted.items() if not role.is_optional
        }
        """The requested columns that the source must have."""
        score_lists = [role for role in of_kind(self.wanted, ColumnKind.SCORE) if role.is_many]
        has_classes = SCORE.at(0) in self.wanted or bool(score_lists)
        self.list_roles = (*score_lists, LABEL) if has_classes or self.request.has_tags else ()
        """The roles whose column may hold lists."""
        self.notation = Notation(self.log.format.decimal, self.look_ahead)
        """How the source writes numbers as text."""
        self.remarks: dict[str, str] = {}
        """Warnings for the user, by subject. A scan gives one warning on each subject."""
        self.notes: dict[str, str] = {}
        """Notes for the user, by subject. A scan gives one note on each subject."""
        self.unit = "line"
        """The word before a row's number in messages, such as "line", "row" or "record"."""
        self.block: int | None = None
        """How many characters of text to read at a time, or None for the usual number."""
        self.has_undecoded = False
        """Whether the text so far has had bytes that did not decode."""
        self.date_order = self.log.format.date_order
        """Whether dates put the day or the month first, once the user or a row has shown that."""
        self.odd_times: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By column: of the numbers that are unlikely as epoch times, how many fit each format."""
        self.names: dict[Role, str] = {}
        """The name of each role's column in the source. `resolve` sets it."""
        self.has_figures: dict[Role, bool] = {}
        """A cache for filters: whether a role's column of text holds numbers or dates."""
        self.opens_cells = True
        """Whether a name may lead on into a map, or into a list or an object in a cell of text."""
        self._constants: dict[Role, pa.Scalar] = {}
        """The value for each role whose column the file does not store."""
        self._steps_inside: dict[Role, FieldPath] = {}
        """The `Column.inside` of each role whose values lie in a map or in a cell of text."""

    @cached_property
    def has_header(self) -> bool:
        """Whether the source's first row names its columns.

        `header=False` may have been meant for another log, such as that of the labels. It is
        therefore ignored if columns are wanted from this source and none is named by position.
        """
        if self.log.format.header:
            return True
        constants = {folded(name) for name in self.columns.constants}
        wanted_names = [name or "" for name in self.wanted.values()]
        names_in_file = [name for name in wanted_names if folded(name) not in constants]
        if not names_in_file:
            return False
        return not any(_NAME_BY_POSITION.match(name) for name in names_in_file)

    def schema(self, paths: Sequence[FieldPath]) -> Schema:
        """Return the schema of a source that stores these paths, with its inherited columns."""
        return shared_schema(
            tuple(paths),
            hive_keys=tuple(self.columns.absent_from(paths)),
            only_by_name=tuple(self.columns.above),
            list_roles=self.list_roles,
            opens_cells=self.opens_cells,
        )

    def count_wanted(self, paths: Sequence[FieldPath]) -> int:
        """Return how many of the wanted roles would find a column in a source with these paths."""
        schema = self.schema(paths)
        return sum(1 for role, name in self.wanted.items() if schema.candidates(role, name))

    def resolve(
        self, paths: Sequence[FieldPath], table_paths: Sequence[FieldPath] | None = None
    ) -> dict[Role, Column]:
        """Choose the column for each role, and return the columns that the reader has to read.

        Constants are not returned, since `raw_batch` adds them.

        Args:
            paths: The columns that the source stores.
            table_paths: The same columns in the same order, as the file's table names them. Any
                further paths are fields of the table that the file lacks.
        """
        schema = self.schema(table_paths or paths)
        columns = schema.resolve(self.wanted, self.source)
        self._add_optional_columns(schema, columns)

        self.names = {role: column.name for role, column in columns.items()}
        self._steps_inside = {
            role: column.inside for role, column in columns.items() if column.inside
        }
        self._constants = {}
        to_read = {}
        for role, column in columns.items():
            if column.position >= len(paths):
                self._constants[role] = self.columns.constant(str(column.path[0]))
            else:
                path = _with_stored_names(column.path, paths[column.position])
                to_read[role] = Column(column.name, path, column.position)
        return to_read

    def _add_optional_columns(self, schema: Schema, columns: dict[Role, Column]) -> None:
        """Add to `columns` each optional column of the request that the source has."""
        for role, name in self.request.wanted.items():
            if role == EVERY_COLUMN:
                by_name = {column.name: column for column in schema.every_column()}
                for position, column in enumerate(by_name.values()):
                    columns[role.at(position)] = column
            elif role == PREDICTED.optional:
                predicted = _find_predicted_classes(schema, str(name), columns)
                if predicted is not None:
                    columns[PREDICTED] = predicted
            elif role.is_optional:
                matches = schema.candidates(role, name)
                if len(matches) == 1:
                    columns[role.required] = matches[0]

    def raw_batch(
        self, columns: dict[Role, pa.Array], numbers: Sequence[int] | Indices
    ) -> RawBatch:
        """Make a batch of the columns that a reader has read, given each row's line or row number.

        This adds the constants, picks the values that lie in maps or in cells of text, and refuses
        text that did not decode.
        """
        constants = {
            role: pa.repeat(value, len(numbers)) for role, value in self._constants.items()
        }
        row_numbers = numbers if isinstance(numbers, range) else np.array(numbers, np.intp)
        raw_batch = RawBatch(self, columns | constants, self.names, row_numbers)
        for role in self._steps_inside.keys() & raw_batch.columns.keys():
            with raw_batch.locating():
                containers = plain(raw_batch.columns[role])
                values = pick_inside(containers, self._steps_inside[role], role)
            if is_text(values) and role.kind in _NUMERIC_KINDS:
                # JSON in a cell has decimal points, whatever the decimal mark of the file is.
                with suppress(pa.ArrowInvalid):
                    values = values.cast(pa.float64())
            raw_batch.columns[role] = values
        if self.has_undecoded:
            with raw_batch.locating():
                for role, column in raw_batch.columns.items():
                    refuse_undecoded(column, role)
        return raw_batch

    def bounds(self, columns: dict[Role, pa.Array]) -> RawBatch:
        """Make a bounds batch: three rows that sum up many, from statistics and from constants.

        Each of the `columns` holds its minimum, its maximum, and then a null if a null may occur,
        or else the minimum again. A role about which nothing is known has no column.
        """
        # The bounds of a cell's text say nothing about a value inside the cell.
        usable = {role: ends for role, ends in columns.items() if role not in self._steps_inside}
        return self.raw_batch(usable, range(BOUNDS_ROWS))

    def rules_out(self, columns: dict[Role, pa.Array]) -> bool:
        """Say whether the request needs no row within these bounds, given as for `bounds`."""
        may_match = self.request.may_match
        return may_match is not None and not may_match(self.bounds(columns))

    def skip_marker(self) -> RawBatch:
        """Return the batch without rows and columns, which says that rows were skipped unread."""
        return RawBatch(self, {}, self.names, range(0))

    def look_ahead(self, role: Role) -> Iterator[pa.Array]:
        """Read the partition again from its start, and yield a role's column wherever it is text.

        A later row can thus settle a doubt, such as whether dates put the day first. Nothing is
        yielded if the partition can be read only once.
        """
        if not self.partition or not self.partition.can_be_read_again:
            return
        for raw_batch in self.partition.read(ReadRequest(self.names)):
            column = raw_batch.columns[role]
            if is_text(column):
                yield column

    def fault(self, line: int, cause: str, remedy: str = "") -> InputError:
        """Return an error that names the source and a line or row, for the caller to raise."""
        return InputError(f"{self.source}, {self.unit} {line}: {cause}", remedy)

    def refuse(self, line: int, cause: str, remedy: str = "") -> None:
        """Raise an error about a bad line after which reading could go on.

        The monitor overrides this method to leave the line out, so a caller must expect a return.
        """
        raise self.fault(line, cause, remedy)


def _with_stored_names(wanted_path: FieldPath, stored_path: FieldPath) -> FieldPath:
    """Return the wanted path with the field names that the file stores, keeping its list indices.

    The wanted path is the shorter one if it stands for a whole list.

    >>> _with_stored_names(("proba", 1), ("col-7", -1))
    ('col-7', 1)
    """
    steps: list[Step] = []
    for wanted_step, stored_step in zip(wanted_path, stored_path, strict=False):
        steps.append(stored_step if isinstance(stored_step, str) else wanted_step)
    return tuple(steps)


def _find_predicted_classes(
    schema: Schema, name: str, chosen: Mapping[Role, Column]
) -> Column | None:
    """Return the column called `name` beside the scores, as `out.label` is beside `out.score`.

    That column could hold predicted classes. Return None if there is no such column, if it has been
    `chosen` as the label or the score, or if the score names its class, as `out[spam].score` does.
    """
    parent, dot, _ = chosen[SCORE].name.rpartition(".")
    names_its_class = re.search(r"\[\D.*\]$", parent)
    if names_its_class:
        return None
    matches = schema.candidates(PREDICTED, f"{parent}{dot}{name}")
    if len(matches) != 1 or matches[0] in (chosen.get(LABEL), chosen[SCORE]):
        return None
    return matches[0]

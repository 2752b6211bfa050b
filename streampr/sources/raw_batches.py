"""What is asked of a log, and the pieces that reading it yields."""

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
from streampr.sources.fields import Route, inside, is_text, plain
from streampr.sources.log import Log
from streampr.sources.schema import Column, FieldPath, Schema, folded, shared_schema
from streampr.sources.text.numerals import Notation
from streampr.sources.undecoded import refuse_undecoded

FieldKey = int | tuple[str, ...]
"""What a table knows a field of its files by: an id, or else the names on the way to it."""
Report = Callable[[float], object]
"""Takes the share of a partition that has been read."""


class ReadRequest(NamedTuple):
    """What a scan asks of a partition."""

    wanted: Roles
    report: Report = bool
    may_match: "Callable[[RawBatch], bool] | None" = None
    """Says, from `ReadContext.bounds`, whether a part may hold a row that is needed."""
    ends_suffice: bool = False
    """Whether the `ReadContext.bounds` of a part may be given in place of its rows."""
    has_sparse_labels: bool = False
    """Whether the labels, and their times, may be absent from JSON for a long stretch."""
    may_lack: Collection[Role] = ()
    """The roles whose field may be absent from a whole file."""
    has_tags: bool = False
    """Whether the labels may be lists, although there is only one column of scores."""
    names_a_class: bool = False
    """Whether the user has named the positive class, which then need not be the one sorted last."""


class Partition(Protocol):
    """A part of a log that one task can read: a file, or a table in memory."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def log(self) -> Log: ...

    @property
    def size(self) -> int | None:
        """In bytes, if that is known."""

    @property
    def can_be_read_again(self) -> bool: ...

    def read(self, request: ReadRequest) -> Iterator["RawBatch"]:
        """Yield its rows. For a part that is skipped, yield a piece with no rows and no columns."""

    def spooled(self, path: Path) -> "Partition":
        """Copy the rows to a temporary file, and return a partition that can be read again."""


class CellLocation(NamedTuple):
    """Where a value stands, for a message."""

    row: str
    column: str


@dataclass(frozen=True)
class RawBatch:
    """Some rows of one partition, in order, with a column for each role that was asked for."""

    context: "ReadContext"
    columns: dict[Role, pa.Array]
    names: dict[Role, str]
    numbers: range | Indices
    """The line, or the row, of the source that each row is."""
    skipped: int = 0
    """Rows that were left out on the way, and are to be counted as skipped."""
    label_places: Mapping[str, CellLocation] = field(default_factory=dict)
    """Where each label first stands in a log of labels, if a join brought it from there."""
    implied_labels: Mapping[int, Verdict] = field(default_factory=dict)
    """What the rows without a written label count as, by their code in the column of labels."""

    @property
    def rows(self) -> int:
        return len(self.numbers)

    def take(self, rows: Indices) -> "RawBatch":
        """Return some of the rows, given in ascending order."""
        if len(rows) == self.rows:
            return self
        all_numbers = self.numbers
        numbers = rows + all_numbers.start if isinstance(all_numbers, range) else all_numbers[rows]
        columns = {role: column.take(rows) for role, column in self.columns.items()}
        return replace(self, columns=columns, numbers=numbers)

    def place(self, role: Role, row: int) -> CellLocation:
        where = f"{self.context.source}, {self.context.unit} {self.numbers[row]}"
        in_source = CellLocation(where, self.names[role])
        if role == LABEL and self.label_places:
            return self.label_places.get(self.columns[role][row].as_py(), in_source)
        return in_source

    def located(self, error: RowError) -> InputError:
        """Return an error about one of its rows, with the source, the place and the column."""
        where, column = self.place(error.role, error.row)
        value = f"{error.role.kind.replace('_', ' ')} {shown(error.value)}"
        return InputError(
            f"{where}: {value} in column {shown(column)} {error.fault}.", error.remedy
        )

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give any error about one of its rows the file, the line and the column."""
        try:
            yield
        except RowError as error:
            if error.fault == MISSING:
                error.value = self.columns[error.role][error.row].as_py()
                error.remedy = 'Leave such rows out with `missing="skip"`.'
                if error.role.kind is ColumnKind.LABEL:
                    error.remedy = UNLABELLED_CHOICES
                    if isinstance(error.value, str) and error.value.strip():
                        error.remedy += (
                            " If it is a class, name the missing labels with `null_labels=`."
                        )
            raise self.located(error) from None


@dataclass(frozen=True)
class InheritedColumns:
    """What a file's folders, or the table that it belongs to, say of its columns."""

    constants: Mapping[str, str | pa.Scalar | None] = field(default_factory=dict)
    """Those that its folders name, for it to use where it has none of that name."""
    above: Collection[str] = ()
    """The constants that lie in the path as it was given, and are used only when named."""
    optional: Collection[str] = ()
    """Those that a table has gained, and that are null in a file that lacks them."""
    renamed: Mapping[FieldKey, str] | None = None
    """The table's name for each field of the file, if they differ. Any other has been dropped."""
    certain: Collection[str] = ()
    """The constants that are known to hold for every row, before the file is opened."""
    nested: Collection[FieldPath] = ()
    """The paths inside a table's structs, which are also null in a file that lacks them."""

    def shown(self, steps: Route) -> FieldPath:
        """Return a path of the file's as the table names it."""
        path: list[str | int] = []
        names: tuple[str, ...] = ()
        for step in steps:
            if isinstance(step, int):
                path.append(step)
            elif self.renamed is None:
                path.append(step.name)
            else:
                names, id = (*names, step.name), (step.metadata or {}).get(b"PARQUET:field_id")
                key = int(id) if id and self.has_ids else names
                path.append(self.renamed.get(key, ""))
        return tuple(path)

    @cached_property
    def has_ids(self) -> bool:
        return any(isinstance(key, int) for key in self.renamed or ())

    def added_to(self, paths: Sequence[FieldPath]) -> list[str]:
        """Return the constant and the optional columns that a file with these paths lacks."""
        if not self.constants and not self.optional:
            return []
        in_file = {folded(str(path[0])) for path in paths}
        names = dict.fromkeys([*self.constants, *self.optional])
        return [name for name in names if folded(name) not in in_file]

    def constant(self, name: str) -> pa.Scalar:
        value = self.constants.get(name)
        is_typed = isinstance(value, pa.Scalar)
        return plain(pa.repeat(value, 1))[0] if is_typed else pa.scalar(value, pa.string())


@dataclass
class ReadContext:
    """The columns wanted from one partition, and what reading it has shown of its notation."""

    source: str
    request: ReadRequest
    log: Log
    columns: InheritedColumns = InheritedColumns()
    partition: Partition | None = None

    def __post_init__(self) -> None:
        asked = self.request.wanted
        self.wanted = {role: name for role, name in asked.items() if not role.is_optional}
        score_lists = [role for role in of_kind(self.wanted, ColumnKind.SCORE) if role.is_many]
        has_classes = SCORE.at(0) in self.wanted or bool(score_lists)
        self.list_roles = (*score_lists, LABEL) if has_classes or self.request.has_tags else ()
        """The roles whose column may hold lists."""
        self.notation = Notation(self.log.format.decimal, self.look_ahead)
        self.remarks: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        """These two hold warnings and notes by subject. A scan gives the first on each, once."""
        self.unit = "line"
        self.block: int | None = None
        """The characters of text to read at a time, if not the usual number."""
        self.has_undecoded = False
        """Whether the text so far has had bytes that did not decode."""
        self.date_order = self.log.format.date_order
        self.odd_times: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By column, how many times that are no likely epoch times fit each other format."""
        self.names: dict[Role, str] = {}
        self.has_figures: dict[Role, bool] = {}
        """Whether a column of text holds numbers or dates, once that has been asked."""
        self.opens_cells = True
        """Whether a name may lead on into a map, or into a list or an object in a cell of text."""
        self._repeated: dict[Role, pa.Scalar] = {}
        self._inside: dict[Role, Column] = {}

    @cached_property
    def has_header(self) -> bool:
        """Whether text names its columns. `header=False` may have been meant for another log."""
        if self.log.format.header:
            return True
        keys = set(map(folded, self.columns.constants))
        names = [name or "" for name in self.wanted.values() if folded(name or "") not in keys]
        by_position = any(re.match(r"\d+($|[.[])", name) for name in names)
        return bool(names) and not by_position

    def schema(self, paths: Sequence[FieldPath]) -> Schema:
        added = tuple(self.columns.added_to(paths))
        above = tuple(self.columns.above)
        return shared_schema(tuple(paths), added, above, self.list_roles, self.opens_cells)

    def resolve(
        self, paths: Sequence[FieldPath], shown: Sequence[FieldPath] | None = None
    ) -> dict[Role, Column]:
        """Settle on the columns among those that the source has, and return the ones to read.

        Where a table has other names for the paths, those are `shown`.
        """
        schema = self.schema(shown or paths)
        columns = schema.resolve(self.wanted, self.source)
        for role, name in self.request.wanted.items():
            if role == EVERY_COLUMN:
                by_name = {column.name: column for column in schema.every_column()}
                columns |= {role.at(at): column for at, column in enumerate(by_name.values())}
            elif role == PREDICTED.optional:
                columns |= _predicted_classes(schema, str(name), columns)
            elif role.is_optional and len(matches := schema.candidates(role, name)) == 1:
                columns[role.required] = matches[0]
        self.names, self._repeated, to_read = {}, {}, {}
        self._inside = {role: column for role, column in columns.items() if column.inside}
        for role, (name, path, position, _) in columns.items():
            self.names[role] = name
            if position >= len(paths):
                self._repeated[role] = self.columns.constant(str(path[0]))
            else:
                steps = zip(paths[position], path, strict=False)
                to_read[role] = Column(
                    name, tuple(a if isinstance(a, str) else b for a, b in steps), position
                )
        return to_read

    def raw_batch(
        self, columns: dict[Role, pa.Array], numbers: Sequence[int] | Indices
    ) -> RawBatch:
        repeated = {role: pa.repeat(value, len(numbers)) for role, value in self._repeated.items()}
        kept = numbers if isinstance(numbers, range) else np.array(numbers, np.intp)
        raw_batch = RawBatch(self, columns | repeated, self.names, kept)
        for role in self._inside.keys() & raw_batch.columns.keys():
            with raw_batch.locating():
                values = inside(plain(raw_batch.columns[role]), self._inside[role].inside, role)
            if is_text(values) and role.kind in (
                ColumnKind.SCORE,
                ColumnKind.WEIGHT,
                ColumnKind.AMOUNT,
            ):
                with suppress(pa.ArrowInvalid):  # Its decimal mark need not be the file's.
                    values = values.cast(pa.float64())
            raw_batch.columns[role] = values
        if self.has_undecoded:
            with raw_batch.locating():
                for role, column in raw_batch.columns.items():
                    refuse_undecoded(column, role)
        return raw_batch

    def bounds(self, columns: dict[Role, pa.Array]) -> RawBatch:
        """Return three rows that stand for many, from a file's statistics and its folders' names.

        Each column has its least value, its greatest, and a null if one may occur.
        """
        known = {role: ends for role, ends in columns.items() if role not in self._inside}
        return self.raw_batch(known, range(3))

    def rules_out(self, columns: dict[Role, pa.Array]) -> bool:
        return bool(self.request.may_match and not self.request.may_match(self.bounds(columns)))

    def nothing(self) -> RawBatch:
        return RawBatch(self, {}, self.names, range(0))

    def look_ahead(self, role: Role) -> Iterator[pa.Array]:
        """Yield all of a column of text, if that can be done, for a later row to settle a doubt."""
        if self.partition and self.partition.can_be_read_again:
            columns = (
                raw_batch.columns[role]
                for raw_batch in self.partition.read(ReadRequest(self.names))
            )
            yield from filter(is_text, columns)

    def fault(self, line: int, cause: str, remedy: str = "") -> InputError:
        return InputError(f"{self.source}, {self.unit} {line}: {cause}", remedy)

    def refuse(self, line: int, cause: str, remedy: str = "") -> None:
        """Raise about a line that could be left out. A monitor does leave it out."""
        raise self.fault(line, cause, remedy)


def _predicted_classes(
    schema: Schema, name: str, used: Mapping[Role, Column]
) -> dict[Role, Column]:
    """Return the column of this name beside the scores, as out.label is beside out.score.

    It could hold predicted classes, unless it holds the labels, or the scores are those of a class
    that is named, as in out[spam].score.
    """
    outer, dot, _ = used[SCORE].name.rpartition(".")
    if re.search(r"\[\D.*\]$", outer):
        return {}
    matches = schema.candidates(PREDICTED, f"{outer}{dot}{name}")
    if len(matches) != 1 or matches[0] in (used.get(LABEL), used[SCORE]):
        return {}
    return {PREDICTED: matches[0]}

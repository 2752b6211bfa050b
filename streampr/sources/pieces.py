"""What is asked of a log, and the pieces that reading it yields."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from streampr.inputs.errors import InputError, RowError, shown
from streampr.sources.log import Log
from streampr.sources.schema import Column, FieldPath, Schema, folded
from streampr.sources.text.numerals import Notation


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of one source, with a column for each role that was asked for."""

    request: "Request"
    columns: dict[str, pa.Array]
    names: dict[str, str]
    rows: int
    place: Callable[[int], str]
    """Where one of its rows stands in the source, such as "line 147"."""
    skipped: int = 0
    """Rows that a join has left out."""
    origin: Callable[[RowError], "tuple[Piece, int] | None"] | None = None
    """The piece and row that a value came from, if a join brought it."""

    def located(self, error: RowError) -> InputError:
        """Return an error about one of its rows, with the source, the place and the column."""
        if self.origin and (found := self.origin(error)):
            return found[0].located(RowError(error.role, found[1], *error.args[2:]))
        role, where = error.role.split("[")[0], f"{self.request.source}, {self.place(error.row)}"
        column = shown(self.names[error.role])
        cause = f"{where}: {role} {shown(error.value)} in column {column} {error.fault}."
        return InputError(cause, error.remedy)


@dataclass
class Request:
    """The columns wanted from one source, by role. A name of None asks for the customary one."""

    source: str
    wanted: Mapping[str, str | None]
    log: Log
    partition: Mapping[str, str | None] = field(default_factory=dict)
    """Columns that the file's folders name, for it to use where it has none of that name."""
    above: Collection[str] = ()
    """Those of them that lie in the path as given, and are used only when named."""

    def __post_init__(self) -> None:
        self.notation = Notation(self.log.decimal)
        self.unit = "line"
        self.date_order = self.log.date_order
        self.names: dict[str, str] = {}
        self._constants: dict[str, pa.Scalar] = {}

    def schema(self, paths: Sequence[FieldPath]) -> Schema:
        own = {folded(str(path[0])) for path in paths} if self.partition else set()
        keys = [key for key in self.partition if folded(key) not in own]
        return Schema(paths, keys, self.above)

    def resolve(self, paths: Sequence[FieldPath]) -> dict[str, Column]:
        """Settle on the columns among those that the source has, and return the ones to read."""
        columns = self.schema(paths).resolve(self.wanted, self.source)
        self.names = {role: column.name for role, column in columns.items()}
        self._constants = {
            role: pa.scalar(self.partition[str(column.path[0])], pa.string())
            for role, column in columns.items()
            if column.position >= len(paths)
        }
        return {role: column for role, column in columns.items() if role not in self._constants}

    def piece(self, columns: dict[str, pa.Array], rows: int, place: Callable[[int], str]) -> Piece:
        constants = {role: pa.repeat(value, rows) for role, value in self._constants.items()}
        return Piece(self, columns | constants, self.names, rows, place)

    def fault(self, line: int, cause: str, remedy: str = "") -> InputError:
        return InputError(f"{self.source}, {self.unit} {line}: {cause}", remedy)

    def refuse(self, line: int, cause: str, remedy: str = "") -> None:
        """Raise about a line that could be left out. A monitor does leave it out."""
        raise self.fault(line, cause, remedy)

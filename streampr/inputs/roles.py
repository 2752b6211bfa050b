"""What a column is read for: as the labels, as the second column of scores, and so on."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

Value = TypeVar("Value")


class ColumnKind(StrEnum):
    """What a column holds. The value is the word for it in messages and in states."""

    LABEL = "label"
    SCORE = "score"
    PREDICTED = "predicted class"
    """The class that a score is the confidence in."""
    WEIGHT = "weight"
    AMOUNT = "amount"
    UNIT = "unit"
    TIME = "time"
    LABEL_TIME = "label_time"
    PROBABILITY = "probability"
    """A row's chance of getting a label."""
    ID = "id"
    GROUP = "group"
    VALUE = "value"
    """A column that a filter compares."""
    COLUMN = "column"
    """A column that is only passed on, as a sample passes on every column."""
    FEATURE = "feature"
    """A column that is searched for what some rows have in common."""
    ARRIVAL = "arrival"
    """When a row's label came, in epoch seconds. The engine adds this column."""
    HAS_SCORE = "has score"
    """0 for a positive that the model never scored. The engine adds this column."""
    HAS_LABEL = "has label"
    """0 for a row of a sample that has yet to be reviewed. The engine adds this column."""


class Role(NamedTuple):
    """What one column is read for. It is a tuple, since every batch of a log is keyed by roles.

    >>> str(Role(ColumnKind.SCORE)), str(Role(ColumnKind.SCORE, 1))
    ('score', 'score[1]')
    """

    kind: ColumnKind
    position: int | None = None
    """The column's place among several of its kind, from 0."""
    is_many: bool = False
    """Whether it stands for all the columns of its kind, as a column of lists of scores does."""
    is_optional: bool = False
    """Whether a partition may lack the column. A batch that has it has the `required` role."""

    @property
    def optional(self) -> "Role":
        return self._replace(is_optional=True)

    @property
    def required(self) -> "Role":
        return self._replace(is_optional=False)

    def at(self, position: int) -> "Role":
        """Return the role of one among several columns of this kind."""
        return Role(self.kind, position)

    def __str__(self) -> str:
        return str(self.kind) if self.position is None else f"{self.kind}[{self.position}]"


Roles = Mapping[Role, str | None]
"""The name of the column for each role. None asks for the customary name."""
NO_COLUMNS: Roles = {}

LABEL = Role(ColumnKind.LABEL)
SCORE = Role(ColumnKind.SCORE)
PREDICTED = Role(ColumnKind.PREDICTED)
WEIGHT = Role(ColumnKind.WEIGHT)
AMOUNT = Role(ColumnKind.AMOUNT)
UNIT = Role(ColumnKind.UNIT)
TIME = Role(ColumnKind.TIME)
LABEL_TIME = Role(ColumnKind.LABEL_TIME)
SAMPLING_PROBABILITY = Role(ColumnKind.PROBABILITY)
ID = Role(ColumnKind.ID)
GROUP = Role(ColumnKind.GROUP)
FEATURE = Role(ColumnKind.FEATURE)
ARRIVAL = Role(ColumnKind.ARRIVAL)
HAS_SCORE = Role(ColumnKind.HAS_SCORE)
HAS_LABEL = Role(ColumnKind.HAS_LABEL)
ALL_SCORES = Role(ColumnKind.SCORE, is_many=True)
"""One column that holds a list, with a score for each class."""
EVERY_COLUMN = Role(ColumnKind.COLUMN, is_many=True, is_optional=True)
"""Asks for all columns, each under a role of the kind `COLUMN`."""


def by_role(role: Role, names: str | int | Sequence[str | int] | None) -> dict[Role, str | None]:
    """Return the column for a role. The columns of a list each get the role at their position."""
    if names is None:
        return {role: None}
    if isinstance(names, str | int):
        return {role: str(names)}
    return {role.at(position): str(name) for position, name in enumerate(names)}


def of_kind(columns: Mapping[Role, Value], *kinds: ColumnKind) -> dict[Role, Value]:
    """Return the columns whose roles are of these kinds, in their order."""
    return {role: column for role, column in columns.items() if role.kind in kinds}


def without_kind(columns: Mapping[Role, Value], *kinds: ColumnKind) -> dict[Role, Value]:
    """Return the columns whose roles are of none of these kinds, in their order."""
    return {role: column for role, column in columns.items() if role.kind not in kinds}

"""Which column a name means: despite spaces and letter case, inside nested fields, or by custom."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.roles import LABEL, ColumnKind, Role, Roles

CLASS_FIELD = "label"
"""In a list of pairs, such as a Hugging Face pipeline writes, the field that names the class."""


class OfClass(NamedTuple):
    """A step to the element of a list that has this `CLASS_FIELD`, whatever its place and case."""

    name: str


Step = str | int | OfClass
FieldPath = tuple[Step, ...]
"""The field names and list indices that lead to a value. In a schema, an index is `ANY_INDEX`."""
ANY_INDEX = -1

# "pred", "y_pred" and "prediction" are left out on purpose: they often hold hard predictions.
_CUSTOMARY = {
    ColumnKind.LABEL: "label labels ytrue y target targets truth groundtruth truelabel actual gold",
    ColumnKind.SCORE: "score scores yscore yscores prob probs proba probability yprob yproba "
    "ypredprob ypredproba predprob predproba predscore predictionscore predictedprobability "
    "logit logits",
}
_KINDS_OF_ANY_COLUMN = ColumnKind.VALUE, ColumnKind.GROUP, ColumnKind.COLUMN, ColumnKind.FEATURE
"""People filter, group and list rows by the label and the score too, so naming a column for one of
these purposes says nothing about what the column holds."""
_LIKELY = re.compile("label|target|tru(e|th)|gold|actual|score|prob|pred|logit", re.IGNORECASE)
"""In the name of a column that may well be the label or the score."""
_INDEX = re.compile(r"\[(\d{1,9})\]")
_OF_CLASS = re.compile(r"""(?P<list>.{1,200})\[["']?(?P<name>[^]['"]+)["']?\](?P<field>\.[^]]+)""")
_LISTED_CHARACTERS = 800
"""Of the columns' names in a message. That is about eight lines of a terminal."""
_LAST_STEP = re.compile(
    r"(?P<outer>.{1,200})"
    r"""(\[(?P<index>\d{1,9})\]|\[["']?(?P<key>[^]['"]+)["']?\]|\.(?P<field>[^].[]+))"""
)


class Column(NamedTuple):
    name: str
    path: FieldPath
    position: int
    """Its place among the columns offered."""
    inside: FieldPath = ()
    """The way on from there, into a map or a cell of text, of which a schema does not tell."""


class ColumnError(InputError):
    """The columns that were asked for are not all there, once each."""


def folded(text: str) -> str:
    """Return text without the spaces around it, its letter case, or its form of accents."""
    return unicodedata.normalize("NFC", text.strip().casefold())


def name_of(path: FieldPath) -> str:
    """Return a path as it is typed.

    >>> name_of(("pred", "proba", 1)), name_of(("proba", ANY_INDEX))
    ('pred.proba[1]', 'proba[i]')
    """
    return "".join(map(_step_text, path))[1:].strip()


def _step_text(step: Step) -> str:
    if isinstance(step, OfClass):
        return f"[{step.name}]"
    if isinstance(step, str):
        return f".{step}"
    return "[i]" if step == ANY_INDEX else f"[{step}]"


class Schema:
    """The columns that a file offers."""

    def __init__(
        self,
        paths: Sequence[FieldPath],
        hive_keys: Sequence[str] = (),
        unlikely: Collection[str] = (),
        list_roles: Collection[Role] = (),
        opens_cells: bool = False,
    ) -> None:
        every = [*paths, *((key,) for key in hive_keys)]
        self._columns = [Column(name_of(path), path, at) for at, path in enumerate(every)]
        keys = [column for column in self._columns[len(paths) :] if column.name not in unlikely]
        in_file = [column for column in self._columns[: len(paths)] if ANY_INDEX not in column.path]
        self._guessable = in_file, keys
        self._list_roles = list_roles
        self._opens_cells = opens_cells
        self._by_name = defaultdict(list)
        for column in self._columns:
            self._by_name[folded(column.name)].append(column)
        self._candidates: dict[tuple[Role, str | None], Sequence[Column]] = {}

    @cached_property
    def _by_bare_name(self) -> dict[str, list[Column]]:
        columns = defaultdict(list)
        for column in self._columns:
            columns[_bare(column.name) * (len(column.path) == 1)].append(column)
        return columns

    def candidates(self, role: Role, name: str | None) -> Sequence[Column]:
        """Return the columns that `name` could mean, or without one, those named for the role."""
        if (role, name) not in self._candidates:
            self._candidates[role, name] = self._values_or_lists(role, name)
        return self._candidates[role, name]

    def _values_or_lists(self, role: Role, name: str | None) -> list[Column]:
        matches = self._single_values(role, name)
        if matches or role not in self._list_roles:
            return matches
        lists = [c for c in self._columns if ANY_INDEX in c.path and ANY_INDEX not in c.path[:-1]]
        whole = Schema([column.path[:-1] for column in lists])._single_values(role, name)
        return [column._replace(position=lists[column.position].position) for column in whole]

    def every_column(self) -> list[Column]:
        """Return each single value, and each list as a whole, whatever it holds."""
        whole = []
        for column in self._columns:
            if ANY_INDEX in column.path:
                path = column.path[: column.path.index(ANY_INDEX)]
                column = column._replace(name=name_of(path), path=path)
            whole.append(column)
        return [column for column in whole if column.name]

    def _single_values(self, role: Role, name: str | None) -> list[Column]:
        if name is None:
            customary = _CUSTOMARY[role.kind].split()
            in_file, keys = (
                [c for c in some if _bare(c.path[-1]) in customary] for some in self._guessable
            )
            return in_file or keys
        matches = [c for c in self._by_name.get(folded(name), []) if ANY_INDEX not in c.path]
        if not matches and (indices := _INDEX.findall(name)):
            lists = self._by_name.get(folded(_INDEX.sub("[i]", name)), [])
            matches = [
                _element(c, indices) for c in lists if c.path.count(ANY_INDEX) == len(indices)
            ]
        if not matches and (typed := _OF_CLASS.fullmatch(name.strip())):
            matches = self._of_class(typed["list"], typed["name"], typed["field"])
        if not matches and _bare(name):  # "Anomaly Score" for anomaly_score.
            matches = self._by_bare_name.get(_bare(name), [])
        matches = [column for column in matches if column.name == name.strip()] or matches
        if matches or not (last := _LAST_STEP.fullmatch(name.strip())):
            return matches
        step = int(last["index"]) if last["index"] else last["field"] or last["key"]
        if not last["field"]:  # JSON has an object where Parquet has a map.
            fields = self._by_name.get(folded(f"{last['outer']}.{step}"), [])
            matches = [column for column in fields if ANY_INDEX not in column.path]
        if not matches and self._opens_cells:
            outer = self._single_values(role, last["outer"])
            matches = [c._replace(name=name.strip(), inside=(*c.inside, step)) for c in outer]
        return matches

    def _of_class(self, list_name: str, class_name: str, field: str) -> list[Column]:
        """Return a field of one class's element, if a list has pairs of a class and that field."""
        if folded(f"{list_name}[i].{CLASS_FIELD}") not in self._by_name:
            return []
        matches = []
        for column in self._by_name.get(folded(f"{list_name}[i]{field}"), []):
            path = tuple(OfClass(class_name) if step == ANY_INDEX else step for step in column.path)
            matches.append(Column(name_of(path), path, column.position))
        return matches

    def resolve(self, wanted: Roles, source: str) -> dict[Role, Column]:
        """Return the one column for each role, or raise an error that lists what there is."""
        columns, every = {}, {role: self.candidates(role, name) for role, name in wanted.items()}
        every = _without_named_columns(every, wanted)
        if unnamed := [role for role, name in wanted.items() if name is None and not every[role]]:
            cause = f"no column with a customary name for the {' or the '.join(map(str, unnamed))}"
            options = " and ".join(f"`{role}=`" for role in unnamed)
            remedy = f"Name {'them' if unnamed[1:] else 'one'} with {options}."
            raise ColumnError(f"{source} has {cause}. {self._offered}", remedy)
        for role, matches in every.items():
            if len(matches) != 1:
                raise self._no_single(role, wanted[role], matches, source)
            columns[role] = matches[0]
        for role, column in columns.items():
            if role.kind is ColumnKind.SCORE and column == columns.get(LABEL):
                cause = f"Column {shown(column.name)} cannot be both label and score."
                raise InputError(cause, "Name another column with `label=` or `score=`.")
        return columns

    @property
    def _offered(self) -> str:
        """List the columns. If they are too many, those like a label or a score come first."""
        names = [shown(column.name) for column in self._columns if column.name]
        if not names:
            return "It has no named columns."
        if len(", ".join(names)) <= _LISTED_CHARACTERS:
            return f"Its columns are {', '.join(names)}."
        names.sort(key=lambda name: not _LIKELY.search(name))
        ends = accumulate(len(name) + len(", ") for name in names)
        count = sum(end <= _LISTED_CHARACTERS for end in ends)
        return f"Its {len(names):,} columns include {', '.join(names[:count])}."

    def _no_single(
        self, role: Role, name: str | None, matches: Sequence[Column], source: str
    ) -> ColumnError:
        offered = self._offered
        if name is None:
            cause = f"several columns that could be the {role}: {listed(c.name for c in matches)}"
            return ColumnError(f"{source} has {cause}. {offered}", f"Name one with `{role}=`.")
        if matches:
            cause = f"{source} has {len(matches)} columns named {shown(name)}."
            return ColumnError(cause, "Rename or remove all but one.")
        if folded(f"{name}[i]") in self._by_name:
            cause = f"Column {shown(name)} in {source} holds lists."
            return ColumnError(f"{cause} Name an element, from 0, such as {shown(f'{name}[1]')}.")
        near = difflib.get_close_matches(folded(name), self._by_name, n=1)
        hint = f" Did you mean {shown(self._by_name[near[0]][0].name)}?" if near else ""
        may_be_text = role.kind is ColumnKind.VALUE and not near
        remedy = "In `where=`, text goes in single quotes." if may_be_text else ""
        return ColumnError(f"{source} has no column {shown(name)}.{hint} {offered}", remedy)


shared_schema = lru_cache(maxsize=32)(Schema)
"""Makes a `Schema` from tuples. Files with the same columns share one, and its look-ups."""


def _without_named_columns(
    candidates: dict[Role, Sequence[Column]], wanted: Roles
) -> dict[Role, Sequence[Column]]:
    """Remove the columns that the user named from the candidates of the roles without a name.

    A role keeps its candidates if none would be left, as rows may be weighted by their own score.
    """
    if None not in wanted.values():
        return candidates
    named_columns: list[Column] = []
    for role, name in wanted.items():
        if name is not None and role.kind not in _KINDS_OF_ANY_COLUMN:
            named_columns += candidates[role]

    narrowed = dict(candidates)
    for role, name in wanted.items():
        if name is None:
            unused = [column for column in candidates[role] if column not in named_columns]
            narrowed[role] = unused or candidates[role]
    return narrowed


def path_of(name: str) -> FieldPath:
    """Return the path that a name spells.

    >>> path_of("pred.proba[1]")
    ('pred', 'proba', 1)
    """
    steps = re.findall(rf"{_INDEX.pattern}|([^.[]+)", name)
    return tuple(int(index) if index else field for index, field in steps)


def _bare(step: Step) -> str:
    return re.sub(r"[\s_]|(?<=[a-z])[.-](?=[a-z])", "", folded(str(step)))


def _element(column: Column, indices: list[str]) -> Column:
    numbers = map(int, indices)
    path = tuple(next(numbers) if step == ANY_INDEX else step for step in column.path)
    return Column(name_of(path), path, column.position)

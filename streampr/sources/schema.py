"""Finds the column that a user's name means, or guesses the label and the score by their names.

Each reader describes the columns of its source as *paths*: the field names and list indices that
lead to a single value. `ReadContext.resolve` puts those paths in a `Schema` and asks it for the
column of each role. A name matches despite spaces and letter case, and may lead into structs, lists
and maps, as `pred.proba[1]` does.
"""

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
"""The field that names the class in a list such as `[{"label": "spam", "score": 0.9}, ...]`, which
is what a Hugging Face pipeline writes."""


class OfClass(NamedTuple):
    """A step of a path that picks the list element whose `CLASS_FIELD` is `name`, in any case."""

    name: str


Step = str | int | OfClass
"""One step of a path: a field's name, a list index, or a class's element of a list."""
FieldPath = tuple[Step, ...]
"""The steps that lead to a value. In the paths that a source offers, each index is `ANY_INDEX`."""
ANY_INDEX = -1
"""Stands for every element of a list. No real index is negative."""

_CUSTOMARY_NAMES = {
    ColumnKind.LABEL: "label labels ytrue y target targets truth groundtruth truelabel actual gold",
    ColumnKind.SCORE: "score scores yscore yscores prob probs proba probability yprob yproba "
    "ypredprob ypredproba predprob predproba predscore predictionscore predictedprobability "
    "logit logits",
}
"""The names by which a column is guessed, spelt as `_bare_name` spells them. "pred", "y_pred" and
"prediction" are left out on purpose: they often hold hard predictions."""
_KINDS_OF_ANY_COLUMN = ColumnKind.VALUE, ColumnKind.GROUP, ColumnKind.COLUMN, ColumnKind.FEATURE
"""People filter, group and list rows by the label and the score too, so naming a column for one of
these purposes says nothing about what the column holds."""
_LIKE_LABEL_OR_SCORE = re.compile(
    "label|target|tru(e|th)|gold|actual|score|prob|pred|logit", re.IGNORECASE
)
"""Finds the columns that a message lists first when it has no room for all."""
_MAX_LISTED_CHARACTERS = 800
"""The room that a message gives to the names of columns: about eight lines of a terminal."""
_CACHED_SCHEMAS = 32
"""The files of one log seldom have more than a few layouts, so a small cache is enough."""

_INDEX = re.compile(r"\[(\d{1,9})\]")
"""Matches the `[1]` in `proba[1]`."""
_FIELD_OF_CLASS = re.compile(
    r"""(?P<list>.{1,200})\[["']?(?P<name>[^]['"]+)["']?\](?P<field>\.[^]]+)"""
)
"""Splits `out[spam].score` into the list `out`, the name `spam` and the field `.score`."""
_LAST_STEP = re.compile(
    r"(?P<outer>.{1,200})"
    r"""(\[(?P<index>\d{1,9})\]|\[["']?(?P<key>[^]['"]+)["']?\]|\.(?P<field>[^].[]+))"""
)
"""Splits the last step off a name of the form `outer[1]`, `outer[key]` or `outer.field`."""


class Column(NamedTuple):
    """A column of a source, or a value nested in a column."""

    name: str
    """The name as a user would type it, such as `pred.proba[1]`."""
    path: FieldPath
    position: int
    """The index of the column among the paths that the `Schema` was given, then its Hive keys."""
    inside: FieldPath = ()
    """Further steps from `path` into a map or a cell of text, whose contents no schema lists."""


class ColumnError(InputError):
    """A column that was asked for is missing, or several columns could be meant."""


def folded(text: str) -> str:
    """Return text in a form for comparing names: stripped, case-folded and in Unicode's NFC."""
    return unicodedata.normalize("NFC", text.strip().casefold())


def name_of(path: FieldPath) -> str:
    """Return a path as a user would type it.

    >>> name_of(("pred", "proba", 1)), name_of(("proba", ANY_INDEX))
    ('pred.proba[1]', 'proba[i]')
    """
    with_leading_dot = "".join(map(_step_text, path))
    return with_leading_dot[1:].strip()


def _step_text(step: Step) -> str:
    if isinstance(step, OfClass):
        return f"[{step.name}]"
    if isinstance(step, str):
        return f".{step}"
    return "[i]" if step == ANY_INDEX else f"[{step}]"


def path_of(name: str) -> FieldPath:
    """Return the path that a name spells.

    >>> path_of("pred.proba[1]")
    ('pred', 'proba', 1)
    """
    steps = re.findall(rf"{_INDEX.pattern}|([^.[]+)", name)
    return tuple(int(index) if index else field for index, field in steps)


class Schema:
    """The columns that one source offers, looked up by the names that users type.

    Args:
        paths: The path of each column that the source itself holds.
        hive_keys: The names of further columns, such as the `day` of a folder `day=2026-01-31/`.
        only_by_name: The Hive keys that must not be guessed to be the label or the score.
        list_roles: The roles that may take a whole list, if no single value has the name.
        opens_cells: Whether a name may lead on into a map, or into JSON in a cell of text.
    """

    def __init__(
        self,
        paths: Sequence[FieldPath],
        hive_keys: Sequence[str] = (),
        only_by_name: Collection[str] = (),
        list_roles: Collection[Role] = (),
        opens_cells: bool = False,
    ) -> None:
        all_paths = [*paths, *((key,) for key in hive_keys)]
        self._columns = [
            Column(name_of(path), path, position) for position, path in enumerate(all_paths)
        ]
        file_columns = self._columns[: len(paths)]
        key_columns = self._columns[len(paths) :]
        self._guessable_in_file = _outside_lists(file_columns)
        self._guessable_keys = [key for key in key_columns if key.name not in only_by_name]
        self._list_roles = list_roles
        self._opens_cells = opens_cells
        self._by_folded_name: dict[str, list[Column]] = defaultdict(list)
        for column in self._columns:
            self._by_folded_name[folded(column.name)].append(column)
        self._cached_candidates: dict[tuple[Role, str | None], Sequence[Column]] = {}

    def resolve(self, wanted: Roles, source: str) -> dict[Role, Column]:
        """Return the column for each wanted role. `source` is the name of the file in messages.

        Raise a `ColumnError` unless each role has exactly one candidate.
        """
        candidates = {role: self.candidates(role, name) for role, name in wanted.items()}
        candidates = _without_named_columns(candidates, wanted)
        not_guessed = [
            role for role, name in wanted.items() if name is None and not candidates[role]
        ]
        if not_guessed:
            raise self._no_customary_name_error(not_guessed, source)

        columns = {}
        for role, matches in candidates.items():
            if len(matches) != 1:
                raise self._not_one_match_error(role, wanted[role], matches, source)
            columns[role] = matches[0]
        for role, column in columns.items():
            if role.kind is ColumnKind.SCORE and column == columns.get(LABEL):
                cause = f"Column {shown(column.name)} cannot be both label and score."
                raise InputError(cause, "Name another column with `label=` or `score=`.")
        return columns

    def candidates(self, role: Role, name: str | None) -> Sequence[Column]:
        """Return the columns that `name` could mean.

        If `name` is None, return the columns that have a customary name for the role, which must
        then be a label or a score.
        """
        if (role, name) not in self._cached_candidates:
            matches = self._find_single_values(role, name)
            if not matches and role in self._list_roles:
                matches = self._find_whole_lists(role, name)
            self._cached_candidates[role, name] = matches
        return self._cached_candidates[role, name]

    def every_column(self) -> list[Column]:
        """Return every column that has a name, with each list as a whole.

        A list of structs is returned once for each field of the struct.
        """
        columns = []
        for column in self._columns:
            if ANY_INDEX in column.path:
                list_path = column.path[: column.path.index(ANY_INDEX)]
                column = column._replace(name=name_of(list_path), path=list_path)
            if column.name:
                columns.append(column)
        return columns

    def _find_whole_lists(self, role: Role, name: str | None) -> list[Column]:
        """Return the lists of single values that `name` could mean, as `proba` means `proba[i]`."""
        elements = [
            column
            for column in self._columns
            if ANY_INDEX in column.path and ANY_INDEX not in column.path[:-1]
        ]
        schema_of_lists = Schema([element.path[:-1] for element in elements])
        matches = schema_of_lists._find_single_values(role, name)
        # The matches have their positions in `schema_of_lists`, and need those in this schema.
        return [match._replace(position=elements[match.position].position) for match in matches]

    def _find_single_values(self, role: Role, name: str | None) -> list[Column]:
        """Return the single values that `name` could mean. The strictest match wins."""
        if name is None:
            return self._find_by_customary_name(role)
        matches = (
            _outside_lists(self._named(name))
            or self._find_elements_by_index(name)
            or self._find_elements_by_class(name)
            or self._by_bare_name.get(_bare_name(name), [])
        )
        exact_matches = [column for column in matches if column.name == name.strip()]
        return exact_matches or matches or self._find_by_last_step(role, name)

    def _named(self, name: str) -> list[Column]:
        """Return the columns with this name, in any letter case. An index is written `[i]`."""
        return self._by_folded_name.get(folded(name), [])

    @cached_property
    def _by_bare_name(self) -> dict[str, list[Column]]:
        """The top-level columns by `_bare_name`, so that "Anomaly Score" finds anomaly_score."""
        columns = defaultdict(list)
        for column in self._columns:
            bare_name = _bare_name(column.name)
            if bare_name and len(column.path) == 1:
                columns[bare_name].append(column)
        return columns

    def _find_by_customary_name(self, role: Role) -> list[Column]:
        """Return the file's columns with a customary name for the role, or else such Hive keys."""
        customary_names = _CUSTOMARY_NAMES[role.kind].split()
        for columns in (self._guessable_in_file, self._guessable_keys):
            matches = [
                column for column in columns if _bare_name(column.path[-1]) in customary_names
            ]
            if matches:
                return matches
        return []

    def _find_elements_by_index(self, name: str) -> list[Column]:
        """Return the list elements that a name such as `proba[1]` could mean."""
        indices = [int(index) for index in _INDEX.findall(name)]
        if not indices:
            return []
        return [
            _with_indices(column, indices)
            for column in self._named(_INDEX.sub("[i]", name))
            if column.path.count(ANY_INDEX) == len(indices)
        ]

    def _find_elements_by_class(self, name: str) -> list[Column]:
        """Return the values that a name such as `out[spam].score` could mean.

        Such a name needs a list of structs, with a `CLASS_FIELD` beside the field that is named.
        """
        parts = _FIELD_OF_CLASS.fullmatch(name.strip())
        if not parts or not self._named(f"{parts['list']}[i].{CLASS_FIELD}"):
            return []
        class_step = OfClass(parts["name"])
        matches = []
        for column in self._named(f"{parts['list']}[i]{parts['field']}"):
            path = tuple(class_step if step == ANY_INDEX else step for step in column.path)
            matches.append(Column(name_of(path), path, column.position))
        return matches

    def _find_by_last_step(self, role: Role, name: str) -> list[Column]:
        """Return what a name could mean if its last step is a key of an object, a map or a cell.

        The schema cannot tell whether a map or a cell has the key, so the step goes in
        `Column.inside`, and is followed when the rows are read.
        """
        parts = _LAST_STEP.fullmatch(name.strip())
        if not parts:
            return []
        step: Step = parts["field"] or parts["key"]
        if parts["index"]:
            step = int(parts["index"])

        if not parts["field"]:
            # JSON has an object where Parquet has a map, so `outer[key]` may mean `outer.key`.
            fields = _outside_lists(self._named(f"{parts['outer']}.{step}"))
            if fields:
                return fields
        if not self._opens_cells:
            return []
        return [
            outer._replace(name=name.strip(), inside=(*outer.inside, step))
            for outer in self._find_single_values(role, parts["outer"])
        ]

    def _describe_columns(self) -> str:
        """Return a sentence that lists the columns, or the likeliest if there are too many."""
        names = [shown(column.name) for column in self._columns if column.name]
        if not names:
            return "It has no named columns."
        if len(", ".join(names)) <= _MAX_LISTED_CHARACTERS:
            return f"Its columns are {', '.join(names)}."
        names.sort(key=lambda name: not _LIKE_LABEL_OR_SCORE.search(name))
        ends = accumulate(len(name) + len(", ") for name in names)
        fitting = [
            name for name, end in zip(names, ends, strict=True) if end <= _MAX_LISTED_CHARACTERS
        ]
        return f"Its {len(names):,} columns include {', '.join(fitting)}."

    def _no_customary_name_error(self, roles: Sequence[Role], source: str) -> ColumnError:
        """Return the error for roles that the user did not name and that cannot be guessed."""
        cause = f"no column with a customary name for the {' or the '.join(map(str, roles))}"
        options = " and ".join(f"`{role}=`" for role in roles)
        remedy = f"Name {'them' if len(roles) > 1 else 'one'} with {options}."
        return ColumnError(f"{source} has {cause}. {self._describe_columns()}", remedy)

    def _not_one_match_error(
        self, role: Role, name: str | None, matches: Sequence[Column], source: str
    ) -> ColumnError:
        """Return the error for a role with several matches, or for a name with none."""
        all_columns = self._describe_columns()
        if name is None:
            names = listed(column.name for column in matches)
            cause = f"{source} has several columns that could be the {role}: {names}."
            return ColumnError(f"{cause} {all_columns}", f"Name one with `{role}=`.")
        if matches:
            cause = f"{source} has {len(matches)} columns named {shown(name)}."
            return ColumnError(cause, "Rename or remove all but one.")
        if self._named(f"{name}[i]"):
            cause = f"Column {shown(name)} in {source} holds lists."
            return ColumnError(f"{cause} Name an element, from 0, such as {shown(f'{name}[1]')}.")

        cause = f"{source} has no column {shown(name)}."
        similar_names = difflib.get_close_matches(folded(name), self._by_folded_name, n=1)
        if similar_names:
            similar = self._by_folded_name[similar_names[0]][0]
            return ColumnError(f"{cause} Did you mean {shown(similar.name)}? {all_columns}")
        # In a filter, an unknown name may be text that lacks its quotes.
        remedy = "In `where=`, text goes in single quotes." if role.kind is ColumnKind.VALUE else ""
        return ColumnError(f"{cause} {all_columns}", remedy)


shared_schema = lru_cache(maxsize=_CACHED_SCHEMAS)(Schema)
"""Makes a `Schema` from hashable arguments. Files with the same columns get the same object, and so
share its cached look-ups."""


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


def _outside_lists(columns: Sequence[Column]) -> list[Column]:
    """Return the columns whose paths lead through no list."""
    return [column for column in columns if ANY_INDEX not in column.path]


def _bare_name(name: Step) -> str:
    """Return a name folded, and without spaces, underscores, or dots and hyphens between letters.

    >>> _bare_name("Y_True"), _bare_name("ground-truth"), _bare_name("p-1")
    ('ytrue', 'groundtruth', 'p-1')
    """
    return re.sub(r"[\s_]|(?<=[a-z])[.-](?=[a-z])", "", folded(str(name)))


def _with_indices(column: Column, indices: list[int]) -> Column:
    """Return the column with each `ANY_INDEX` of its path replaced by the next of `indices`."""
    remaining = iter(indices)
    path = tuple(next(remaining) if step == ANY_INDEX else step for step in column.path)
    return Column(name_of(path), path, column.position)

"""The options of every call that reads a log, each declared once.

The keywords of `Log` and of the questions, their documentation and the command line's flags all
come from here. An option is a key of a `TypedDict`, whose type is annotated with an `Option`. Each
of those classes is a panel of `--help`, and its docstring is the panel's title.
"""

import inspect
import os
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, get_args, get_type_hints

ColumnName = str | int
Destination = str | os.PathLike[str]
ProgressReport = Callable[[float, int | None, int], object]
Documented = TypeVar("Documented", bound=Callable[..., object])

UnlabelledAs = Literal["negative", "skip", "estimate"]
UnmatchedAs = Literal["missed", "skip"]
OnMissing = Literal["error", "skip"]
DecimalMark = Literal[".", ","]
Quoting = Literal["double", "backslash", "none"]
DayOrMonthFirst = Literal["dmy", "mdy"]

DEFAULT_MEMORY = "1GB"
"""The room for scores: small beside a laptop's memory. A log that needs more is read twice."""
DEFAULT_MEMORY_BYTES = 1e9
"""`DEFAULT_MEMORY` as a number."""
DEFAULT_RESOLUTION = 2048
"""A histogram of this resolution usually takes under 2 MB, and bounds AP narrowly."""


class Scope(Flag):
    """Where an option counts, apart from the reading of a labelled log."""

    NONE = 0
    ORIGIN = auto()
    """A state records the option, and later nights are held to it."""
    STATE = auto()
    """The option needs none of a log's columns, and so a state can be asked with it."""
    REFERENCE = auto()
    """The reference of an estimate is read with the same value as the log."""
    SAMPLE = auto()
    """The option bears on which rows a sample draws."""


@dataclass(frozen=True)
class Option:
    """How one option is described, typed on the command line, and held by a `Log`."""

    help: str
    """The sentence that `--help` and the docstrings of the calls show."""
    metavar: str = ""
    """The word that stands for the value in `--help`, such as COLUMN."""
    default: object = None
    flag: str | None = ""
    """The flag, if it is not named for the option. None if only Python has the option."""
    repeated: Callable[[list[str]], object] | None = None
    """Makes one value of a flag that may be given several times."""
    parse: Callable[[object], object] | None = None
    """Turns a value other than None into the one form in which a `Log` holds it."""
    scope: Scope = Scope.NONE


class Declaration(NamedTuple):
    """An option's type, such as `str | None`, and the `Option` that the type is annotated with."""

    kind: object
    option: Option


def as_names(columns: object) -> tuple[str, ...]:
    """Return one column, several, or text with commas between them, as their names.

    >>> as_names("country,device"), as_names(3), as_names(["a,b", 2])
    (('country', 'device'), ('3',), ('a,b', '2'))
    """
    if isinstance(columns, str):
        return tuple(columns.split(","))
    if isinstance(columns, Iterable):
        return tuple(map(str, columns))
    return (str(columns),)


def _as_name_or_names(columns: object) -> str | tuple[str, ...]:
    """Return one column as its name, which may hold a comma, and several as a tuple of names."""
    return str(columns) if isinstance(columns, ColumnName) else as_names(columns)


def _as_conditions(where: object) -> tuple[object, ...]:
    """Return one condition, or several, as a tuple. The parser refuses any that is not text."""
    return tuple(where) if isinstance(where, list | tuple) else (where,)


class ColumnOptions(TypedDict, total=False):
    """Columns and labels"""

    label: Annotated[
        ColumnName | Sequence[ColumnName] | None,
        Option(
            "The column of true labels. It is found if its name is customary.",
            "COLUMN",
            parse=_as_name_or_names,
            scope=Scope.ORIGIN | Scope.REFERENCE,
        ),
    ]
    score: Annotated[
        ColumnName | None,
        Option(
            "The column of scores. It is found if its name is customary.",
            "COLUMN",
            parse=str,
            scope=Scope.ORIGIN | Scope.REFERENCE | Scope.SAMPLE,
        ),
    ]
    predicted: Annotated[
        ColumnName | None,
        Option(
            "The column of predicted classes, if a score is the confidence in that class.",
            "COLUMN",
            parse=str,
            scope=Scope.ORIGIN | Scope.REFERENCE | Scope.SAMPLE,
        ),
    ]
    weight: Annotated[
        ColumnName | None,
        Option(
            "The column of the rows' weights.",
            "COLUMN",
            parse=str,
            scope=Scope.ORIGIN | Scope.REFERENCE,
        ),
    ]
    amounts: Annotated[
        ColumnName | None,
        Option(
            "The column of what each row is worth, such as money.",
            "COLUMN",
            flag="--amount",
            parse=str,
            scope=Scope.ORIGIN,
        ),
    ]
    units: Annotated[
        ColumnName | None,
        Option(
            "The column that ties rows together, such as their user.",
            "COLUMN",
            flag="--unit",
            parse=str,
            scope=Scope.ORIGIN | Scope.REFERENCE,
        ),
    ]
    class_scores: Annotated[
        str | Sequence[Any] | Mapping[Any, ColumnName] | None,
        Option(
            "Each class's scores: A,B or cat=A,dog=B, or one column of lists.",
            "COLUMNS",
            scope=Scope.ORIGIN,
        ),
    ]
    multilabel: Annotated[
        bool,
        Option(
            "Read a label such as cat|dog as tags.",
            default=False,
            scope=Scope.ORIGIN | Scope.REFERENCE,
        ),
    ]
    pos_label: Annotated[
        object,
        Option(
            "The positive label, or one class to judge. All others are negative.",
            "VALUE",
            scope=Scope.STATE | Scope.REFERENCE,
        ),
    ]
    min_label: Annotated[
        float | None,
        Option(
            "Labels are grades, and this one and all above it are positive.",
            "GRADE",
            scope=Scope.STATE | Scope.REFERENCE,
        ),
    ]
    ignore_label: Annotated[
        object,
        Option("Leave out the rows with this label.", "VALUE", scope=Scope.STATE | Scope.REFERENCE),
    ]
    lower_is_positive: Annotated[
        bool,
        Option(
            "Flag low scores, as of distances or p-values.",
            default=False,
            scope=Scope.STATE | Scope.REFERENCE | Scope.SAMPLE,
        ),
    ]
    negative_rate: Annotated[
        float | None,
        Option(
            "Correct for a log that kept this share of its negatives.",
            "SHARE",
            scope=Scope.STATE | Scope.REFERENCE,
        ),
    ]


class RowOptions(TypedDict, total=False):
    """Rows and groups"""

    where: Annotated[
        str | Sequence[str] | None,
        Option(
            "Keep the rows that pass this SQL, as in country = 'DE'.",
            "EXPR",
            repeated=list,
            parse=_as_conditions,
            scope=Scope.STATE | Scope.SAMPLE,
        ),
    ]
    time: Annotated[
        ColumnName | None,
        Option(
            "The column of the rows' times. Intervals then allow for days that differ.",
            "COLUMN",
            parse=str,
            scope=Scope.ORIGIN | Scope.SAMPLE,
        ),
    ]
    since: Annotated[
        object,
        Option(
            "Keep rows from this time on. 7d keeps the last week.",
            "TIME",
            scope=Scope.STATE | Scope.SAMPLE,
        ),
    ]
    until: Annotated[
        object,
        Option(
            "Keep rows before this time. 7d drops the last week.",
            "TIME",
            scope=Scope.STATE | Scope.SAMPLE,
        ),
    ]
    timezone: Annotated[
        str | None,
        Option(
            "That of periods, and of times that name none (default UTC).",
            "ZONE",
            scope=Scope.ORIGIN | Scope.STATE | Scope.SAMPLE,
        ),
    ]
    by: Annotated[
        ColumnName | Sequence[ColumnName] | None,
        Option(
            "Group the rows by these columns.",
            "A,B",
            repeated=",".join,
            parse=as_names,
            scope=Scope.STATE | Scope.SAMPLE,
        ),
    ]
    bins: Annotated[
        str | Sequence[str] | Mapping[str, int | Sequence[float]] | None,
        Option(
            "Group by ranges: distance=500,1000 at edges, distance=5 by quantiles.",
            "COLUMN=CUTS",
            repeated=list,
            scope=Scope.STATE | Scope.SAMPLE,
        ),
    ]
    query: Annotated[
        ColumnName | None,
        Option(
            "The column of the queries, if rows are ranked within those.",
            "COLUMN",
            parse=str,
            scope=Scope.STATE,
        ),
    ]
    every: Annotated[
        str | None,
        Option(
            "Group the times by 15m, 1d, 1w, 1mo or so.", "PERIOD", scope=Scope.STATE | Scope.SAMPLE
        ),
    ]
    append: Annotated[
        bool,
        Option(
            "The new files repeat no rows that a state has counted.",
            default=False,
            scope=Scope.STATE,
        ),
    ]


class JoinOptions(TypedDict, total=False):
    """Labels that come later, or for only some rows"""

    labels: Annotated[object, Option("Take the labels from this log.", "LOG", repeated=list)]
    positives: Annotated[
        object, Option("Or this log lists the positives, and no others.", "LOG", repeated=list)
    ]
    id: Annotated[
        ColumnName | Sequence[ColumnName] | None,
        Option(
            "The columns that join the two logs. A=B pairs two names.",
            "COLUMNS",
            parse=as_names,
            scope=Scope.ORIGIN,
        ),
    ]
    by_position: Annotated[
        bool,
        Option(
            "Or the labels are in the order of the predictions.", default=False, scope=Scope.ORIGIN
        ),
    ]
    unlabelled: Annotated[
        UnlabelledAs | None,
        Option(
            "What the rows without a label are, unless the others are a fair sample.",
            scope=Scope.ORIGIN | Scope.REFERENCE,
        ),
    ]
    unmatched: Annotated[
        UnmatchedAs | None,
        Option(
            "What the positives are that match no prediction, if they are over 2%.",
            scope=Scope.ORIGIN,
        ),
    ]
    sampling_probability: Annotated[
        ColumnName | None,
        Option(
            "The column of each row's chance of getting a label. Found by this name.",
            "COLUMN",
            parse=str,
            scope=Scope.ORIGIN,
        ),
    ]
    maturity: Annotated[
        object,
        Option(
            "Leave out rows younger than this, such as 30d. It may be 0.",
            "TIME",
            scope=Scope.ORIGIN,
        ),
    ]
    as_of: Annotated[object, Option("Replay this moment (default: the logs' latest).", "TIME")]
    label_time: Annotated[
        ColumnName | None,
        Option(
            "The column of when each label came. An id's latest label wins.",
            "COLUMN",
            parse=str,
            scope=Scope.ORIGIN,
        ),
    ]


class FileOptions(TypedDict, total=False):
    """How files are written"""

    missing: Annotated[
        OnMissing,
        Option(
            "Stop at a missing value (the default), or skip its row.",
            default="error",
            scope=Scope.ORIGIN | Scope.SAMPLE,
        ),
    ]
    null_labels: Annotated[
        Sequence[str] | None,
        Option("The words for a missing label, for when None or NA is a class.", "LIST"),
    ]
    header: Annotated[
        bool,
        Option(
            "Without a header, columns are named by position, from 1.",
            default=True,
            flag="--no-header",
            scope=Scope.SAMPLE,
        ),
    ]
    delimiter: Annotated[
        str | None, Option("The separator, if it is not found rightly.", "CHAR", scope=Scope.SAMPLE)
    ]
    encoding: Annotated[
        str | None,
        Option("The encoding, if it is not Unicode, such as cp1252.", "NAME", scope=Scope.SAMPLE),
    ]
    decimal: Annotated[
        DecimalMark | None,
        Option("The decimal mark, if the numbers do not show it.", scope=Scope.SAMPLE),
    ]
    quoting: Annotated[
        Quoting | None,
        Option(
            "How a quote is written inside a value, if that is not found rightly.",
            scope=Scope.SAMPLE,
        ),
    ]
    date_order: Annotated[
        DayOrMonthFirst | None,
        Option("Whether 01/02/2026 has the day or the month first.", scope=Scope.SAMPLE),
    ]
    time_format: Annotated[
        str | None,
        Option(
            "What times that are numbers mean: seconds, days, spreadsheet or a pattern.",
            "FORMAT",
            scope=Scope.SAMPLE,
        ),
    ]
    filesystem: Annotated[
        object,
        Option(
            "A file system of pyarrow or fsspec to open the paths with.",
            flag=None,
            scope=Scope.STATE | Scope.SAMPLE,
        ),
    ]


class ResourceOptions(TypedDict, total=False):
    """Memory and speed"""

    histogram: Annotated[
        bool,
        Option(
            "Bin the scores, and give certain bounds on AP.",
            default=False,
            scope=Scope.STATE | Scope.REFERENCE,
        ),
    ]
    resolution: Annotated[
        int | None,
        Option(
            f"Bin them more finely or less (default {DEFAULT_RESOLUTION}).",
            "R",
            scope=Scope.STATE | Scope.REFERENCE,
        ),
    ]
    memory: Annotated[
        str | float | None,
        Option(
            f"The room for scores (default {DEFAULT_MEMORY}). Past it, read twice or bin.",
            "SIZE",
            default=DEFAULT_MEMORY,
            scope=Scope.STATE | Scope.REFERENCE | Scope.SAMPLE,
        ),
    ]
    threads: Annotated[
        int | None,
        Option(
            "Decode and sort on so many (default all cores).",
            "N",
            scope=Scope.STATE | Scope.REFERENCE | Scope.SAMPLE,
        ),
    ]
    client: Annotated[
        object,
        Option(
            "Share the work among this Dask cluster.",
            "ADDRESS",
            flag="--scheduler",
            scope=Scope.STATE | Scope.REFERENCE,
        ),
    ]
    progress: Annotated[
        ProgressReport | None,
        Option(
            "A function that takes the bytes read, all bytes, and the rows read.",
            flag=None,
            scope=Scope.STATE | Scope.SAMPLE,
        ),
    ]


class OutputOptions(TypedDict, total=False):
    """Files to write"""

    report: Annotated[Destination | None, Option("A page that works offline, as .html.", "FILE")]
    plot: Annotated[Destination | None, Option("A picture, as .png or .svg.", "FILE")]
    table: Annotated[Destination | None, Option("The main table, as .csv or .parquet.", "FILE")]


class LogOptions(ColumnOptions, RowOptions, JoinOptions, FileOptions, ResourceOptions):
    """What `Log` and `replay` take."""


class QuestionOptions(LogOptions, OutputOptions):
    """What `evaluate` and the other questions take."""


@cache
def declared(options: type) -> dict[str, Declaration]:
    """Return the declaration of each option in one of the classes above, by the option's name."""
    declarations = {}
    for name, annotated in get_type_hints(options, include_extras=True).items():
        kind, option = get_args(annotated)
        declarations[name] = Declaration(kind=kind, option=option)
    return declarations


LOG_OPTIONS = {name: declaration.option for name, declaration in declared(LogOptions).items()}
_FLAGS = {name: option.flag for name, option in LOG_OPTIONS.items()} | {"scores": "--score"}
"""Each argument's `Option.flag`. The `scores` of `compare` are given by repeating `--score`."""
_ARGUMENT = re.compile(r'`(?P<name>\w+)=(?:"(?P<text>.*?)"|(?P<code>[^`]*))`')
"""A Python argument in backticks, whose value is quoted text, other code, or nothing."""
_ARGUMENT_WITHOUT_VALUE = re.compile(r"(?<= )`\w+=(True)?`")


def options_in(scope: Scope) -> list[str]:
    """Return the names of the options of a log that count in a scope."""
    return [name for name, option in LOG_OPTIONS.items() if scope in option.scope]


def options_outside(scope: Scope) -> list[str]:
    """Return the names of the options of a log that do not count in a scope."""
    return [name for name, option in LOG_OPTIONS.items() if scope not in option.scope]


def choices_of(kind: object) -> tuple[str, ...]:
    """Return the words that an option of this type may be, if it is one of a few.

    >>> choices_of(OnMissing), choices_of(OnMissing | None), choices_of(int | None)
    (('error', 'skip'), ('error', 'skip'), ())
    """
    choices = []
    # The `Literal` is the type itself, or one member of a union.
    for candidate in (kind, *get_args(kind)):
        choices += [word for word in get_args(candidate) if isinstance(word, str)]
    return tuple(choices)


def flag_of(name: str) -> str:
    """Return the flag of an argument."""
    return _FLAGS.get(name) or f"--{name.replace('_', '-')}"


def as_flags(remedy: str) -> str:
    """Respell the Python arguments in a remedy as flags.

    >>> as_flags('Try `units=`, `missing="skip"` or `header=False`.')
    'Try --unit, --missing skip or --no-header.'
    """
    return _ARGUMENT.sub(_argument_as_flag, remedy)


def as_flags_in_warning(text: str) -> str:
    """Respell the Python arguments in a warning as flags, unless they have a value.

    A warning may quote a log, whose own text could look like an argument with a value.
    """
    return _ARGUMENT_WITHOUT_VALUE.sub(lambda argument: as_flags(argument.group()), text)


def _argument_as_flag(argument: re.Match[str]) -> str:
    """Return the flag for a match of `_ARGUMENT`, with its value quoted for a shell."""
    flag = flag_of(argument["name"])
    value = argument["text"] or argument["code"]
    is_switch = argument["code"] in ("True", "False")
    if is_switch or not value:
        return flag
    return f"{flag} {shlex.quote(value)}"


def with_options(options: type) -> Callable[[Documented], Documented]:
    """Spell out `**options` in a signature and a docstring, for `help` and for completion."""

    def spell_out(function: Documented) -> Documented:
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        parameters.pop()  # This is `**options`.
        help_lines = []
        for name, (_, option) in declared(options).items():
            keyword = inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=option.default
            )
            parameters.append(keyword)
            help_lines.append(f"{name}: {option.help}")
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]

        # The lines take the place of one line under "Args:", which is already indented.
        described = textwrap.indent("\n".join(help_lines), " " * 8).lstrip()
        docstring = function.__doc__ or ""
        function.__doc__ = docstring.replace("**options: Any option of `Log`.", described)
        return function

    return spell_out

"""The options of every call that reads a log, each declared once.

The keywords of `Log` and of the questions, their documentation and the command line's flags all
come from here. Each class is a panel of `--help`, whose title is its docstring.
"""

import inspect
import os
import re
import shlex
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypedDict, TypeVar, get_args, get_type_hints

ColumnName = str | int
Destination = str | os.PathLike[str]
Documented = TypeVar("Documented", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str = ""
    default: object = None
    flag: str | None = ""
    """The flag, if it is not named for the option. None if only Python has the option."""
    repeated: Callable[[list[str]], object] | None = None
    """Makes one value of a flag that may be given several times."""


class ColumnOptions(TypedDict, total=False):
    """Columns and labels"""

    label: Annotated[
        ColumnName | Sequence[ColumnName] | None,
        Option("The column of true labels. It is found if its name is customary.", "COLUMN"),
    ]
    score: Annotated[
        ColumnName | None,
        Option("The column of scores. It is found if its name is customary.", "COLUMN"),
    ]
    weight: Annotated[ColumnName | None, Option("The column of the rows' weights.", "COLUMN")]
    amounts: Annotated[
        ColumnName | None,
        Option("The column of what each row is worth, such as money.", "COLUMN", flag="--amount"),
    ]
    units: Annotated[
        ColumnName | None,
        Option("The column that ties rows together, such as their user.", "COLUMN", flag="--unit"),
    ]
    class_scores: Annotated[
        str | Sequence[ColumnName] | Mapping[Any, ColumnName] | None,
        Option("Each class's scores: A,B or cat=A,dog=B, or one column of lists.", "COLUMNS"),
    ]
    multilabel: Annotated[bool, Option("Read a label such as cat|dog as tags.", default=False)]
    pos_label: Annotated[object, Option("The positive label. All others are negative.", "VALUE")]
    ignore_label: Annotated[object, Option("Leave out the rows with this label.", "VALUE")]
    lower_is_positive: Annotated[
        bool, Option("Flag low scores, as of distances or p-values.", default=False)
    ]
    negative_rate: Annotated[
        float | None, Option("Correct for a log that kept this share of its negatives.", "SHARE")
    ]


class RowOptions(TypedDict, total=False):
    """Rows and groups"""

    where: Annotated[
        str | Sequence[str] | None,
        Option("Keep the rows that pass this SQL, as in country = 'DE'.", "EXPR", repeated=list),
    ]
    time: Annotated[ColumnName | None, Option("The column of the rows' times.", "COLUMN")]
    since: Annotated[object, Option("Keep rows from this time on. 7d keeps the last week.", "TIME")]
    until: Annotated[object, Option("Keep rows before this time. 7d drops the last week.", "TIME")]
    timezone: Annotated[
        str | None, Option("That of periods, and of times that name none (default UTC).", "ZONE")
    ]
    by: Annotated[
        ColumnName | Sequence[ColumnName] | None,
        Option("Group the rows by these columns.", "A,B", repeated=",".join),
    ]
    every: Annotated[str | None, Option("Group the times by 15m, 1d, 1w, 1mo or so.", "PERIOD")]
    append: Annotated[
        bool, Option("The new files repeat no rows that a state has counted.", default=False)
    ]


class JoinOptions(TypedDict, total=False):
    """Labels that come later, or for only some rows"""

    labels: Annotated[object, Option("Take the labels from this log.", "LOG", repeated=list)]
    positives: Annotated[
        object, Option("Or this log lists the positives, and no others.", "LOG", repeated=list)
    ]
    id: Annotated[
        ColumnName | Sequence[ColumnName] | None,
        Option("The columns that join the two logs. A=B pairs two names.", "COLUMNS"),
    ]
    by_position: Annotated[
        bool, Option("Or the labels are in the order of the predictions.", default=False)
    ]
    unlabelled: Annotated[
        Literal["negative", "skip", "estimate"] | None,
        Option("What the rows without a label are, unless the others are a fair sample."),
    ]
    unmatched: Annotated[
        Literal["missed", "skip"] | None,
        Option("What the positives are that match no prediction, if they are over 2%."),
    ]
    sampling_probability: Annotated[
        ColumnName | None,
        Option("The column of each row's chance of getting a label. Found by this name.", "COLUMN"),
    ]
    maturity: Annotated[
        object, Option("Leave out rows younger than this, such as 30d. It may be 0.", "TIME")
    ]
    as_of: Annotated[object, Option("Replay this moment (default: the logs' latest).", "TIME")]
    label_time: Annotated[
        ColumnName | None,
        Option("The column of when each label came. An id's latest label wins.", "COLUMN"),
    ]


class FileOptions(TypedDict, total=False):
    """How files are written"""

    missing: Annotated[
        Literal["error", "skip"],
        Option("Stop at a missing value (the default), or skip its row.", default="error"),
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
        ),
    ]
    delimiter: Annotated[str | None, Option("The separator, if it is not found rightly.", "CHAR")]
    encoding: Annotated[str | None, Option("The encoding, if it is not found rightly.", "NAME")]
    decimal: Annotated[
        Literal[".", ","] | None, Option("The decimal mark, if the numbers do not show it.")
    ]
    quoting: Annotated[
        Literal["double", "backslash", "none"] | None,
        Option("How a quote is written inside a value, if that is not found rightly."),
    ]
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option("Whether 01/02/2026 has the day or the month first.")
    ]
    time_format: Annotated[
        str | None,
        Option(
            "What times that are numbers mean: seconds, days, spreadsheet or a pattern.", "FORMAT"
        ),
    ]
    filesystem: Annotated[
        Any, Option("A file system of pyarrow or fsspec to open the paths with.", flag=None)
    ]


class ResourceOptions(TypedDict, total=False):
    """Memory and speed"""

    histogram: Annotated[
        bool, Option("Bin the scores, and give certain bounds on AP.", default=False)
    ]
    resolution: Annotated[int | None, Option("Bin them more finely or less (default 2048).", "R")]
    memory: Annotated[
        str | float | None,
        Option("The room for scores (default 1GB). Past it, read twice or bin.", "SIZE", "1GB"),
    ]
    threads: Annotated[int | None, Option("Decode and sort on so many (default all cores).", "N")]
    client: Annotated[
        Any, Option("Share the work among this Dask cluster.", "ADDRESS", flag="--scheduler")
    ]
    progress: Annotated[
        Callable[[float, int | None, int], object] | None,
        Option("A function that takes the bytes read, all bytes, and the rows read.", flag=None),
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
def declared(options: type) -> dict[str, tuple[Any, Option]]:
    """Return the type and the declaration of each option in one of the classes above."""
    hints = get_type_hints(options, include_extras=True)
    return {name: (hint.__origin__, hint.__metadata__[0]) for name, hint in hints.items()}


_FLAGS = {name: own.flag for name, (_, own) in declared(LogOptions).items()} | {"scores": "--score"}


def choices_of(kind: Any) -> tuple[str, ...]:
    """Return the words that an option of this type may be, if it is one of a few."""
    return tuple(
        word for each in (kind, *get_args(kind)) for word in get_args(each) if type(word) is str
    )


def flag_of(name: str) -> str:
    """Return the flag of an argument."""
    return _FLAGS.get(name) or f"--{name.replace('_', '-')}"


def as_flags(remedy: str) -> str:
    """Respell the Python arguments in a remedy as flags.

    >>> as_flags('Try `units=`, `missing="skip"` or `header=False`.')
    'Try --unit, --missing skip or --no-header.'
    """

    def respelt(argument: re.Match[str]) -> str:
        name, value = flag_of(argument[1]), argument[2] or argument[3]
        return (
            name
            if argument[3] in ("True", "False") or not value
            else f"{name} {shlex.quote(value)}"
        )

    return re.sub(r'`(\w+)=(?:"(.*?)"|([^`]*))`', respelt, remedy)


def as_flags_in_warning(text: str) -> str:
    """A warning may also quote a log, so only an argument without a value is respelt."""
    return re.sub(r"(?<= )`\w+=(True)?`", lambda argument: as_flags(argument[0]), text)


def with_options(options: type) -> Callable[[Documented], Documented]:
    """Spell out `**options` in a signature and a docstring, for `help` and for completion."""

    def decorated(function: Documented) -> Documented:
        signature, every = inspect.signature(function), declared(options)
        *own, _ = signature.parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        more = (inspect.Parameter(name, kind, default=o.default) for name, (_, o) in every.items())
        function.__signature__ = signature.replace(parameters=[*own, *more])  # type: ignore[attr-defined]
        lines = "\n".join(f"{name}: {option.help}" for name, (_, option) in every.items())
        function.__doc__ = (function.__doc__ or "").replace(
            "**options: Any option of `Log`.", textwrap.indent(lines, " " * 8).lstrip()
        )
        return function

    return decorated

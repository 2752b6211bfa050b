"""The flags of every command that reads logs."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import typer


class Missing(StrEnum):
    error = "error"
    skip = "skip"


class Unlabelled(StrEnum):
    skip = "skip"
    negative = "negative"


def label_settings(pos_label: str | None, ignore_label: str | None) -> dict[str, Any]:
    """Return the labels that flags name, as the keywords of an accumulator."""
    from streampr.columns.labels import typed

    given = {"pos_label": pos_label, "ignore_label": ignore_label}
    return {name: typed(text) for name, text in given.items() if text is not None}


def flag(name: str, metavar: str | None, help: str, panel: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


_column = functools.partial(flag, panel="Columns and labels")
_text = functools.partial(flag, panel="Text files")
_memory = functools.partial(flag, panel="Memory and speed")
_rows = functools.partial(flag, panel="Rows to read")
group_flag = functools.partial(flag, panel="Groups and classes")
_join = functools.partial(flag, panel="Labels that come later")

Json = Annotated[bool, flag("--json", None, "Print one JSON object in place of the text.")]

Confidence = Annotated[
    float, flag("--confidence", "LEVEL", "The level of confidence intervals (default 0.95).")
]


@dataclass(frozen=True)
class LogOptions:
    logs: Annotated[
        list[str],
        typer.Argument(
            metavar="LOG",
            help="Parquet, Arrow, CSV or JSON Lines files, folders, globs, state files, "
            "or - for standard input.",
            show_default=False,
        ),
    ]
    label: Annotated[
        str | None, _column("--label", "COLUMN", "The true labels. Found by name if customary.")
    ] = None
    score: Annotated[
        list[str] | None, _column("--score", "COLUMN", "The scores. Found by name if customary.")
    ] = None
    weight: Annotated[str | None, _column("--weight", "COLUMN", "The rows' weights.")] = None
    amount: Annotated[
        str | None, _column("--amount", "COLUMN", "What each row is worth, such as its money.")
    ] = None
    unit: Annotated[
        str | None, _column("--unit", "COLUMN", "Rows that hang together, such as a user's.")
    ] = None
    pos_label: Annotated[
        str | None, _column("--pos-label", "VALUE", "The positive label; all others are negative.")
    ] = None
    ignore_label: Annotated[
        str | None, _column("--ignore-label", "VALUE", "Leave out the rows with this label.")
    ] = None
    lower_is_positive: Annotated[
        bool, _column("--lower-is-positive", None, "Flag low scores, as of distances or p-values.")
    ] = False
    null_labels: Annotated[
        str | None,
        _column(
            "--null-labels", "LIST", "The words for a missing label, if None or NA is a class."
        ),
    ] = None
    negative_rate: Annotated[
        float | None,
        _column("--negative-rate", "SHARE", "Correct for a log that kept this share of negatives."),
    ] = None
    missing: Annotated[
        Missing, _column("--missing", "error|skip", "Stop at a missing value (default) or skip it.")
    ] = Missing.error
    where: Annotated[
        list[str] | None,
        _rows(
            "--where", "EXPR", "Keep the rows that pass, in SQL: \"country = 'DE' and age > 20\"."
        ),
    ] = None
    time: Annotated[str | None, _rows("--time", "COLUMN", "The rows' times.")] = None
    since: Annotated[
        str | None,
        _rows("--since", "TIME", "Keep rows from this time on. 7d keeps the last 7 days."),
    ] = None
    until: Annotated[
        str | None,
        _rows("--until", "TIME", "Keep rows before this time. 7d drops the last 7 days."),
    ] = None
    timezone: Annotated[
        str | None, _rows("--timezone", "ZONE", "Of periods, and of times that name none (UTC).")
    ] = None
    by: Annotated[
        list[str] | None, group_flag("--by", "COLUMNS", "Group by these, with commas between.")
    ] = None
    every: Annotated[
        str | None, group_flag("--every", "PERIOD", "Group --time by 15m, 1h, 1d, 1w, 1mo or so.")
    ] = None
    labels: Annotated[
        list[str] | None, _join("--labels", "LOG", "Take the labels from this. It may be repeated.")
    ] = None
    positives: Annotated[
        list[str] | None, _join("--positives", "LOG", "Or this lists the positives, and no others.")
    ] = None
    id: Annotated[
        str | None, _join("--id", "COLUMN", "What joins the two logs, or A=B for two names.")
    ] = None
    by_position: Annotated[
        bool, _join("--by-position", None, "Or the labels are in the order of the predictions.")
    ] = False
    unlabelled: Annotated[
        Unlabelled | None, _join("--unlabelled", "skip|negative", "A row without a label.")
    ] = None
    maturity: Annotated[
        str | None, _join("--maturity", "TIME", "Leave out rows younger than this, such as 30d.")
    ] = None
    as_of: Annotated[
        str | None, _join("--as-of", "TIME", "Replay this moment (default: the logs' latest).")
    ] = None
    label_time: Annotated[
        str | None, _join("--label-time", "COLUMN", "When each label came. The latest wins.")
    ] = None
    delimiter: Annotated[
        str | None, _text("--delimiter", "CHAR", "The separator, if not found rightly.")
    ] = None
    encoding: Annotated[
        str | None, _text("--encoding", "NAME", "The encoding, if not found rightly.")
    ] = None
    decimal: Annotated[
        str | None, _text("--decimal", ".|,", "The decimal mark, if the numbers don't show it.")
    ] = None
    date_order: Annotated[
        str | None, _text("--date-order", "dmy|mdy", "How to read a date such as 01/02/2026.")
    ] = None
    time_format: Annotated[
        str | None,
        _text("--time-format", "FORMAT", "Times that are numbers: seconds, spreadsheet or %Y%m."),
    ] = None
    quoting: Annotated[
        str | None, _text("--quoting", "STYLE", "Quotes inside values: double, backslash or none.")
    ] = None
    no_header: Annotated[
        bool, _text("--no-header", None, "Name columns by their position, from 1.")
    ] = False
    histogram: Annotated[
        bool, _memory("--histogram", None, "Bin the scores, and give certain bounds on AP.")
    ] = False
    resolution: Annotated[
        int | None, _memory("--resolution", "R", "Finer bins for more memory (default 2048).")
    ] = None
    memory: Annotated[
        str, _memory("--memory", "SIZE", "The room for scores (1GB). Beyond it, read twice or bin.")
    ] = "1GB"
    threads: Annotated[
        int | None, _memory("--threads", "N", "Decode and sort on so many (default all cores).")
    ] = None
    scheduler: Annotated[
        str | None, _memory("--scheduler", "ADDRESS", "Share the files among a Dask cluster.")
    ] = None


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Present the fields of a command's first argument, a `LogOptions`, as flags of its own."""
    shared = inspect.signature(LogOptions).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def flattened(**flags: Any) -> None:
        command(LogOptions(**{name: flags.pop(name) for name in shared}), **flags)

    # Help lists flags in this order, and a command's own matter most.
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    flattened.__dict__["__signature__"] = inspect.Signature(parameters)
    flattened.__annotations__ = {p.name: p.annotation for p in parameters}
    return flattened


write_flag = functools.partial(flag, panel="Files to write")
Plot = Annotated[str | None, write_flag("--plot", "FILE", "A picture, as .png or .svg.")]
Report = Annotated[
    str | None, write_flag("--report", "FILE", "An interactive page that works offline, as .html.")
]

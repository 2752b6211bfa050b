"""Where a log is, and how to read it."""

import io
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from streampr.inputs.errors import InputError, listed, redacted, shown
from streampr.storage import shown_name

_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t"}
_CHOICES = {
    "missing": ("error", "skip"),
    "decimal": (None, ".", ","),
    "quoting": (None, "double", "backslash", "none"),
    "date_order": (None, "dmy", "mdy"),
}


@dataclass(frozen=True)
class Log:
    """A log for `replay`, with whatever cannot be told from its contents.

    Args:
        path: Any source that `replay` takes.
        delimiter: The separator to try first in a text file. It is found if it is not given, and
            so are `encoding`, `decimal`, `quoting` and `date_order`.
        encoding: The encoding of a text file.
        header: Whether a text file names its columns. If not, they are named by position, from 1.
            A file whose columns are asked for by name always has a header.
        missing: Whether a row that lacks a label, score, weight or time is an "error", or is left
            out and counted ("skip").
        filesystem: A file system of pyarrow or fsspec to open the paths with.
        decimal: The decimal mark.
        quoting: How a quote is written inside a quoted value: "double", after a "backslash" as
            Spark does, or "none" where quotes are plain text.
        null_labels: The words for a missing label, in place of the usual ones, for when "None" or
            "NA" is a class.
        date_order: Whether 01/02/2026 has the day first ("dmy") or the month ("mdy").
        time_format: What times that are numbers stand for, where that is in doubt: "seconds", a
            "spreadsheet"'s date serials, or a pattern of `strptime` such as "%Y%m".
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Any
    _: KW_ONLY
    delimiter: str | None = None
    encoding: str | None = None
    header: bool = True
    missing: Literal["error", "skip"] = "error"
    filesystem: Any = None
    decimal: Literal[".", ","] | None = None
    quoting: Literal["double", "backslash", "none"] | None = None
    null_labels: Sequence[str] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    time_format: str | None = None

    def __repr__(self) -> str:
        def without_secrets(path: object) -> object:
            if isinstance(path, list | tuple):
                return list(map(without_secrets, path))
            return shown_name(path) if isinstance(path, str) else path

        settings = vars(self) | {"path": without_secrets(self.path)}
        return redacted(f"Log({', '.join(f'{key}={value!r}' for key, value in settings.items())})")

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise InputError(
                    "The delimiter must be one ASCII character, and no quote or line end, "
                    f"not {shown(delimiter)}."
                )
            object.__setattr__(self, "delimiter", delimiter)
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                choice = f"one of {listed(filter(None, choices))}, not {shown(value)}"
                raise InputError(f"The setting {name.replace('_', ' ')} must be {choice}.")
        if isinstance(self.null_labels, str):
            object.__setattr__(self, "null_labels", self.null_labels.split(","))
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no text encoding {shown(self.encoding)}.") from None

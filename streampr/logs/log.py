"""Where a log is, and how to read it."""

import io
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from streampr.inputs.errors import InputError, shown

_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t"}


@dataclass(frozen=True)
class Log:
    """A log for `replay`, with whatever cannot be told from its contents.

    `path` is a file, a folder, a glob, "-" for standard input, a list of those, or an Arrow
    stream. The `delimiter`, `encoding`, `decimal` mark and `date_order` of a text file are found
    unless given. With `header=False` its columns are named by position, from 1. `missing="skip"`
    leaves out, and counts, rows that lack a label, score, weight or time. `filesystem` is a
    `pyarrow.fs.FileSystem`.
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Any
    _: KW_ONLY
    delimiter: str | None = None
    encoding: str | None = None
    header: bool = True
    missing: Literal["error", "skip"] = "error"
    filesystem: Any = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise InputError(
                    "The delimiter must be one ASCII character, and no quote or line end, "
                    f"not {shown(delimiter)}."
                )
            object.__setattr__(self, "delimiter", delimiter)
        if self.missing not in ("error", "skip"):
            raise InputError(f'missing must be "error" or "skip", not {shown(self.missing)}.')
        if self.decimal not in (None, ".", ","):
            raise InputError(f'The decimal mark must be "." or ",", not {shown(self.decimal)}.')
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(
                f'The date order must be "dmy" or "mdy", not {shown(self.date_order)}.'
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no text encoding {shown(self.encoding)}.") from None

"""Which rows to read, and how."""

import difflib
import io
from typing import Any, Unpack, cast

from streampr.inputs.errors import InputError, listed, redacted, shown
from streampr.options import FileOptions, LogOptions, choices_of, declared, with_options
from streampr.storage import shown_name

_DECLARED = declared(LogOptions)
_DEFAULTS = {name: option.default for name, (_, option) in _DECLARED.items()}
_OF_FILES = declared(FileOptions).keys()
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t"}


@with_options(LogOptions)
class Log:
    """Some rows: where they are, how to read them, their columns, their labels and a filter.

    Every call that takes a log takes these options too, and puts them before those of a `Log`. Two
    conditions in `where` both hold. The Logs in one list may differ only in how their files are
    written.

    Args:
        path: A path, a URI, a folder, a glob, a table of Delta or Iceberg, a data frame, a dict of
            columns, a pyarrow `Dataset` or `Scanner`, an Arrow stream, a `Log`, or a list of those.
        **options: Any option of `Log`.

    >>> Log("log.csv", score="p", where="country = 'DE'")
    Log('log.csv', score='p', where="country = 'DE'")
    """

    def __init__(self, path: Any, **options: Unpack[LogOptions]) -> None:
        for name in options.keys() - _DECLARED.keys():
            near = difflib.get_close_matches(name, _DECLARED, n=1)
            raise TypeError(f"There is no option {name!r}." + f" Is it {listed(near)}?" * len(near))
        own: dict[str, Any] = {k: v for k, v in options.items() if v is not None or _DEFAULTS[k]}
        inner: dict[str, Any] = path.given if isinstance(path, Log) else _shared(path)
        if "where" in own.keys() & inner.keys():
            own["where"] = [*conditions_in(inner["where"]), *conditions_in(own["where"])]
        self.path: Any = path.path if isinstance(path, Log) else path
        self.given: dict[str, Any] = {
            k: v for k, v in (inner | _checked(own)).items() if not _is_default(k, v)
        }
        """The options that differ from their defaults."""
        self.options = cast(LogOptions, _DEFAULTS | self.given)
        self.for_labels: Any = path.for_labels if isinstance(path, Log) else {}
        """A log of labels is read with the file options that were given beside it."""
        joins = own.keys() & {"labels", "positives"}
        self.for_labels = ({} if joins else self.for_labels) | _of_files(own)

    @property
    def of_files(self) -> Any:
        """The given options that say how files are written."""
        return _of_files(self.given)

    @property
    def of_rows(self) -> dict[str, Any]:
        """The other given options."""
        return {name: value for name, value in self.given.items() if name not in _OF_FILES}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Log) and (self.path, self.given) == (other.path, other.given)

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        given = (f"{name}={_without_secrets(value)!r}" for name, value in self.given.items())
        return redacted(f"Log({', '.join([repr(_without_secrets(self.path)), *given])})")


def conditions_in(where: Any) -> list[Any]:
    return [] if where is None else list(where) if isinstance(where, list | tuple) else [where]


def _of_files(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in _OF_FILES}


def _is_default(name: str, value: object) -> bool:
    return isinstance(value, str | bool | None) and value == _DEFAULTS[name]


def _shared(paths: object) -> dict[str, Any]:
    """Return the options, other than those of files, of the Logs in a list."""
    logs = [log for log in paths if isinstance(log, Log)] if isinstance(paths, list | tuple) else []
    if len({repr(sorted(log.of_rows.items())) for log in logs}) > 1:
        remedy = "Give the columns and the filter once for all, or replay each Log and merge them."
        raise InputError("The Logs in a list differ in more than how their files look.", remedy)
    return logs[0].of_rows if logs else {}


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        if (choices := choices_of(_DECLARED[name][0])) and value not in choices:
            choice = f"one of {listed(choices)}, not {shown(value)}"
            raise InputError(f"The setting {name.replace('_', ' ')} must be {choice}.")
    if "delimiter" in options:
        options["delimiter"] = mark = _DELIMITER_NAMES.get(
            options["delimiter"], options["delimiter"]
        )
        if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
            raise InputError(
                "The delimiter must be one ASCII character, and no quote or line end, "
                f"not {shown(mark)}."
            )
    if isinstance(options.get("null_labels"), str):
        options["null_labels"] = options["null_labels"].split(",")
    try:
        io.TextIOWrapper(io.BytesIO(), options.get("encoding", "utf-8"))
    except LookupError:
        raise InputError(f"There is no text encoding {shown(options['encoding'])}.") from None
    return options


def _without_secrets(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_without_secrets, value))
    return shown_name(value) if isinstance(value, str) else value

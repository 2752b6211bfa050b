"""`Log`, which says which rows to read, and how.

It only holds options. They are declared in `options.py`, and parsed into typed values when first
read, as in `log.columns.weight`.
"""

import difflib
import io
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Self, Unpack

from streampr.inputs.errors import InputError, listed, redacted, shown
from streampr.inputs.label_sources import LabelSource, label_source
from streampr.inputs.log_options import (
    ColumnNames,
    FileFormat,
    GroupBy,
    LabelMeaning,
    Resources,
    RowFilter,
    parsed,
)
from streampr.inputs.ranges import as_ranges
from streampr.options import (
    LOG_OPTIONS,
    ColumnName,
    FileOptions,
    LogOptions,
    choices_of,
    declared,
    with_options,
)
from streampr.storage import shown_name

_FILE_OPTIONS = declared(FileOptions).keys()
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t"}


@with_options(LogOptions)
class Log:
    """Some rows: where they are, how to read them, their columns, their labels and a filter.

    Every call that takes a log takes these options too, and they override those of a `Log`. Two
    conditions in `where` both hold. The Logs in one list may differ only in how their files are
    written, and each of them keeps those options of its own, whatever the call says.

    Args:
        path: A path, a URI, a folder, a glob, a table of Delta or Iceberg, a data frame, a dict of
            columns, a list of dicts, a database cursor, a pyarrow `Dataset` or `Scanner`, an Arrow
            stream, a `Log`, or a list of those.
        **options: Any option of `Log`.

    >>> Log("log.csv", score="p", where="country = 'DE'")
    Log('log.csv', score='p', where="country = 'DE'")
    """

    def __init__(self, path: object, **options: Unpack[LogOptions]) -> None:
        self._set_options(path, options)

    @classmethod
    def of(cls, path: object, options: Mapping[str, object]) -> Self:
        """Return a log whose options are in a mapping, such as those `given` to another log."""
        log = cls.__new__(cls)
        log._set_options(path, options)
        return log

    def _set_options(self, path: object, options: Mapping[str, object]) -> None:
        """Lay the options over those of `path`, if that is a `Log` or a list of them."""
        new_options = _check_options(options)
        inherited = path.given if isinstance(path, Log) else _options_shared_by(path)
        merged = inherited | new_options
        if "where" in inherited and "where" in new_options:
            old_conditions = parsed(RowFilter, inherited).where
            new_conditions = parsed(RowFilter, new_options).where
            merged["where"] = [*old_conditions, *new_conditions]
        self.path: object = path.path if isinstance(path, Log) else path
        self.given: dict[str, object] = {
            name: value for name, value in merged.items() if not _is_default(name, value)
        }
        """The options that differ from their defaults, as they were given."""
        self.for_labels: dict[str, object] = _file_options_in(new_options)
        """A log of labels is read with the file options that were given beside it."""
        names_new_labels = "labels" in new_options or "positives" in new_options
        if isinstance(path, Log) and not names_new_labels:
            self.for_labels = path.for_labels | self.for_labels

    @property
    def options(self) -> dict[str, object]:
        """Every option by its name, as it was given or else by default."""
        return {name: option.default for name, option in LOG_OPTIONS.items()} | self.given

    @cached_property
    def columns(self) -> ColumnNames:
        return parsed(ColumnNames, self.given)

    @cached_property
    def meaning(self) -> LabelMeaning:
        return parsed(LabelMeaning, self.given)

    @cached_property
    def filter(self) -> RowFilter:
        return parsed(RowFilter, self.given)

    @cached_property
    def groups(self) -> GroupBy:
        return parsed(GroupBy, self.given)

    @cached_property
    def format(self) -> FileFormat:
        return parsed(FileFormat, self.given)

    @cached_property
    def resources(self) -> Resources:
        return parsed(Resources, self.given)

    @cached_property
    def label_source(self) -> LabelSource:
        """Where the labels come from. This raises if a join lacks some of its options."""
        return parsed(label_source, self.given)

    @property
    def of_files(self) -> dict[str, object]:
        """The given options that say how files are written."""
        return _file_options_in(self.given)

    @property
    def of_rows(self) -> dict[str, object]:
        """The given options that are not about how files are written."""
        return {name: value for name, value in self.given.items() if name not in _FILE_OPTIONS}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Log) and (self.path, self.given) == (other.path, other.given)

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        arguments = [repr(_without_secrets(self.path))]
        for name, value in self.given.items():
            arguments.append(f"{name}={_without_secrets(value)!r}")
        return redacted(f"Log({', '.join(arguments)})")


def given_among(log: Log, names: Iterable[str]) -> dict[str, object]:
    """Return those of some options that a log was given, in the order of the names."""
    return {name: log.given[name] for name in names if name in log.given}


def _file_options_in(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if name in _FILE_OPTIONS}


def _is_default(name: str, value: object) -> bool:
    return isinstance(value, str | bool | None) and value == LOG_OPTIONS[name].default


def _options_shared_by(paths: object) -> dict[str, object]:
    """Return the options, other than those of files, of the Logs in a list."""
    if not isinstance(paths, list | tuple):
        return {}
    logs = [log for log in paths if isinstance(log, Log)]
    distinct_options = {repr(sorted(log.of_rows.items())) for log in logs}
    if len(distinct_options) > 1:
        remedy = "Give the columns and the filter once for all, or replay each Log and merge them."
        raise InputError("The Logs in a list differ in more than how their files look.", remedy)
    return logs[0].of_rows if logs else {}


def _check_options(options: Mapping[str, object]) -> dict[str, object]:
    """Return the options that have a value, or raise about one that no log could be read with."""
    for name in options.keys() - LOG_OPTIONS.keys():
        near = difflib.get_close_matches(name, LOG_OPTIONS, n=1)
        hint = f" Is it {listed(near)}?" if near else ""
        raise TypeError(f"There is no option {name!r}.{hint}")
    return {
        name: _check_value(name, value)
        for name, value in options.items()
        if value is not None or LOG_OPTIONS[name].default  # None lifts the limit of memory.
    }


def _check_value(name: str, value: object) -> object:
    kind = declared(LogOptions)[name].kind
    choices = choices_of(kind)
    if choices and value not in choices:
        choice = f"one of {listed(choices)}, not {shown(value)}"
        raise InputError(f"The setting {name.replace('_', ' ')} must be {choice}.")
    if kind == ColumnName | None and isinstance(value, list | tuple):
        remedy = f"Give `{name}=` the name of one column."
        raise InputError(f"{shown(value)} is a list, and not a column's name.", remedy)
    check = _CHECKS.get(name)
    return check(value) if check else value


def _as_delimiter(given: object) -> str:
    mark = _DELIMITER_NAMES.get(given, given) if isinstance(given, str) else given
    if not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise InputError(
            "The delimiter must be one ASCII character, and no quote or line end, "
            f"not {shown(mark)}."
        )
    return mark


def _as_encoding(given: object) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), str(given))
    except LookupError:
        raise InputError(f"There is no text encoding {shown(given)}.") from None
    return str(given)


def _as_null_labels(given: object) -> object:
    return given.split(",") if isinstance(given, str) else given


_CHECKS: dict[str, Callable[[object], object]] = {
    "bins": as_ranges,
    "delimiter": _as_delimiter,
    "encoding": _as_encoding,
    "null_labels": _as_null_labels,
}
"""For the options that need it, what checks a value and returns it in its usual form."""


def _without_secrets(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_without_secrets, value))
    return shown_name(value) if isinstance(value, str) else value

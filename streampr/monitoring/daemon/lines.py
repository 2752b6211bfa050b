"""JSON Lines as events. A bad line is reported and left out, and costs no other line anything."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.ids import NO_ID, id_texts
from streampr.columns.labels import LabelReader
from streampr.columns.times import instants
from streampr.columns.values import coded, mask, numbers
from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.errors import InputError, RowError, listed, shown
from streampr.inputs.keys import as_key, combined
from streampr.inputs.labels import Coded, Verdict
from streampr.inputs.numbers import as_floats
from streampr.inputs.times import DAY_AND_MONTH
from streampr.monitoring.events import (
    LONGEST_ID,
    Bookmark,
    Events,
    as_ids,
    blank,
    group_name,
    group_names,
)
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.table import STATUS_OF
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.pieces import Cursor, Piece, Request
from streampr.sources.schema import Column, path_of
from streampr.sources.text.jsonlines import read_block

_LOSSES = {
    "late": "were older than the maturity when they came",
    "future": "are from far in the future",
    "full": "found the table of waiting ids, or of groups, full",
}


@dataclass
class _Lenient(Cursor):
    """Notes the lines that do not parse, where a log would be refused."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.notation.mark = "."
        self.faults: dict[int, InputError] = {}

    def refuse(self, line: int, cause: str, remedy: str = "") -> None:
        self.faults[line] = self.fault(line, cause)


class LineReader:
    """Feeds a monitor. `fields` names the id, the score, the label and the time."""

    def __init__(
        self,
        monitor: Monitor,
        fields: dict[str, str],
        by: list[str],
        report: Callable[[InputError], object],
    ) -> None:
        self._monitor, self._by, self._report = monitor, by, report
        self._fields = fields = fields | {f"group[{n}]": name for n, name in enumerate(by)}
        self._columns = {role: Column(name, path_of(name), 0) for role, name in fields.items()}
        self._remarks: dict[str, str] = {}
        self._labels = LabelReader(monitor.label_rule)

    def feed(
        self, block: bytes, name: str, line: int, position: dict[str, Any] | None = None
    ) -> None:
        """Take whole lines, of which the first has this number, and the place where they end."""
        events, mark = None, self._monitor.bookmark
        if block:
            cursor = _Lenient(name, Request(self._fields), Log(()))
            cursor.names, text = self._fields, block.decode(errors="replace").replace("\ufeff", "")
            faults = _Faults(read_block(line, text, self._columns, cursor))
            if faults.piece.rows:
                events, mark = self._events(faults, mark)
            self._remarks = cursor.remarks | self._remarks
            if cursor.faults or faults.first:
                self._report(faults.first or cursor.faults[min(cursor.faults)])
            bad = mark.bad_lines + len(cursor.faults) + int(faults.bad.sum())
            mark = replace(mark, lines=mark.lines + block.count(b"\n"), bad_lines=bad)
        self._monitor.take(events, replace(mark, position=position or mark.position))

    def doubts(self) -> Iterator[str]:
        """Yield what, so far, suggests a mistake in the settings or the stream."""
        monitor, rule = self._monitor, self._monitor.label_rule
        if not math.isnan(monitor.now) and not monitor.bookmark.timed:
            name = shown(self._fields["time"])
            yield f"Events have no field {name}, so their time is their arrival's."
        if self._by and not monitor.groups and monitor.recent().predictions:
            yield f"No prediction so far has the field {listed(self._by)} to group by."
        yield from self._remarks.values()
        seen = self._labels.seen
        if rule.pos_label is not None and len(seen) > 1 and rule.pos_label not in seen.values():
            yield f"Labels have come, but not yet the positive one, {shown(rule.pos_label)}."
        for reason, count in monitor.dropped.items():
            if count and reason in _LOSSES:
                yield f"Dropped as {reason}: events that {_LOSSES[reason]}."

    def _events(self, faults: "_Faults", mark: Bookmark) -> tuple[Events, Bookmark]:
        piece = faults.piece
        for role, column in piece.columns.items():
            if is_text(column) and pc.any(broken := pc.match_substring(column, "\ufffd")).as_py():
                faults.note(mask(broken), role, "has bytes that are not UTF-8")
                piece.columns[role] = pc.if_else(broken, None, column)
        ids = id_texts(piece.columns["id"])
        faults.note(mask(ids.is_null()), "id", NO_ID)
        scores, seconds = _scores(faults), _seconds(piece)
        faults.note(np.isnan(seconds) & _given(piece, "time"), "time", "is not a time")
        statuses, has_zero = self._statuses(faults, ~np.isnan(scores), mark.negative_label == 0)

        good = ~faults.bad
        scores, statuses, seconds = scores[good], statuses[good], seconds[good]
        timed = np.logical_or.accumulate(np.append(mark.timed, ~np.isnan(seconds)))
        # A label alone says nothing of whether the stream has times.
        seconds[~timed[1:] & ~np.isnan(scores)] = time.time()
        names, codes = self._groups(piece)
        events = Events(
            _padded(ids.filter(good)), scores, statuses, seconds, Coded(names, codes[good])
        )
        negative = 0 if has_zero else mark.negative_label
        return events, replace(mark, timed=bool(timed[-1]), negative_label=negative)

    def _statuses(self, faults: "_Faults", scored: Bools, had_zero: bool) -> tuple[Array, bool]:
        """Return each row's status, and whether a label has been 0 by the last of them."""
        verdicts = self._monitor.label_rule.verdicts(self._labels.coded(faults.piece))
        remedy = "Name the positive label with `pos_label=`, or this one with `ignore_label=`."
        faults.note(verdicts == Verdict.UNKNOWN, "label", "is neither 0 nor 1", remedy)
        faults.note((verdicts == Verdict.MISSING) & ~scored, "score", "is missing, as is the label")
        # Zeros always count, or one stray -1 at the start would cost every negative.
        zeros = np.append(had_zero, (verdicts == Verdict.ZERO) & ~faults.bad).cumsum() > 0
        fault = "follows 0, and labels cannot hold both 0 and -1"
        faults.note((verdicts == Verdict.MINUS_ONE) & zeros[1:], "label", fault, remedy)
        return np.array(STATUS_OF, np.int8)[verdicts], bool(zeros[-1])

    def _groups(self, piece: Piece) -> Coded:
        parts = [
            coded(piece.columns[role], role) for role in self._fields if role.startswith("group")
        ]
        if not parts:
            return group_names(None, np.empty(piece.rows))
        keys, codes = combined(parts)
        return Coded([group_name(as_key(key)) for key in keys], codes)


class _Faults:
    """The rows of a piece that have a bad value, and the error about one of them."""

    def __init__(self, piece: Piece) -> None:
        self.piece = piece
        self.bad = np.zeros(piece.rows, bool)
        self.first: InputError | None = None

    def note(self, bad: Bools, role: str, fault: str, remedy: str = "") -> None:
        if self.first is None and bad.any():
            row = int(bad.argmax())
            value = self.piece.columns[role][row].as_py()
            self.first = self.piece.located(RowError(role, row, value, fault, remedy))
        self.bad |= bad


def _padded(ids: pa.Array) -> Array:
    """Return `as_ids(ids)` without making an object of each."""
    width = pc.max(pc.binary_length(ids)).as_py()
    if not width or width > LONGEST_ID:
        return as_ids(ids.to_pylist())
    return np.frombuffer(pc.ascii_rpad(ids, width, "\0").buffers()[2], f"S{width}", len(ids))


def _scores(faults: _Faults) -> Floats:
    values = numbers(faults.piece, "score")
    if values.dtype == object:  # Some are text, or integers that float64 may not hold.
        values = np.array([_float_or_nan(value) for value in values])
    truths = pa.types.is_boolean(faults.piece.columns["score"].type)
    scores = np.full(len(values), np.nan) if truths else values.astype(np.float64)
    faults.note(np.isnan(scores) & _given(faults.piece, "score"), "score", "is not a usable number")
    return scores


def _seconds(piece: Piece) -> Floats:
    column = piece.columns["time"]
    if pa.types.is_boolean(column.type):
        return blank(piece.rows)
    if is_text(column):  # Whether the day or the month comes first would depend on other lines.
        column = pc.if_else(pc.match_substring_regex(column, DAY_AND_MONTH), None, column)
    return instants(replace(piece, columns={"time": column}), "time")


def _float_or_nan(value: Any) -> float:
    try:
        return value if type(value) is float else as_floats(np.array([value], object), "score")[0]
    except RowError:
        return np.nan


def _given(piece: Piece, role: str) -> Bools:
    return mask(piece.columns[role].is_valid())

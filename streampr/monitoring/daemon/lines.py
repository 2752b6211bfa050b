"""JSON Lines as events. A bad line is reported and left out, and costs no other line anything."""

import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.ids import NO_ID, id_texts
from streampr.columns.labelling import DEFAULT_COLUMN
from streampr.columns.labels import LabelReader
from streampr.columns.times import instants
from streampr.columns.values import as_categorical, as_mask, numbers
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.errors import InputError, RowError, listed, shown
from streampr.inputs.keys import as_key, combined
from streampr.inputs.labels import Categorical, Verdict
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import (
    GROUP,
    ID,
    LABEL,
    SAMPLING_PROBABILITY,
    SCORE,
    TIME,
    UNIT,
    ColumnKind,
    Role,
    of_kind,
)
from streampr.inputs.times import DAY_AND_MONTH
from streampr.monitoring.daemon.feeds import LineChunk
from streampr.monitoring.events import (
    LONGEST_ID,
    Events,
    ReadPosition,
    as_ids,
    blank,
    group_name,
    group_names,
)
from streampr.monitoring.index import unit_codes
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.table import STATUS_OF
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.nulls import null_where
from streampr.sources.raw_batches import RawBatch, ReadContext, ReadRequest
from streampr.sources.schema import Column, FieldPath, Schema, name_of, path_of
from streampr.sources.text.jsonlines import paths_in_records, read_block

_SAMPLE = 20
_LOSSES = {
    "late": "were older than the maturity when they came",
    "future": "are from far in the future",
    "full": "found the table of waiting ids, or of groups, full",
}


@dataclass
class _Lenient(ReadContext):
    """Notes the lines that do not parse, where a log would be refused."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.notation.mark = "."
        self.faults: dict[int, InputError] = {}

    def refuse(self, line: int, cause: str, remedy: str = "") -> None:
        self.faults[line] = self.fault(line, cause)


class Parsed(NamedTuple):
    events: Events
    numbers: Indices
    """The line of each event."""
    bad: Indices
    """The lines that are left out."""


class LineReader:
    """Feeds a monitor. `fields` names the field for each role, such as the id and the score.

    A stream is refused if its first predictions lack one of the `required` fields.
    """

    def __init__(
        self,
        monitor: Monitor,
        fields: Mapping[Role, str],
        by: list[str],
        report: Callable[[InputError], object],
        required: Sequence[Role] = (),
    ) -> None:
        self._monitor, self._by, self._report = monitor, by, report
        self._fields = {SAMPLING_PROBABILITY: DEFAULT_COLUMN}
        self._fields |= fields
        self._fields |= {GROUP.at(position): name for position, name in enumerate(by)}
        self._columns = {
            role: Column(name, path_of(name), 0) for role, name in self._fields.items()
        }
        self._unseen = dict(self._fields)
        self._required = list(required) if math.isnan(monitor.now) else []
        self._remarks: dict[str, str] = {}
        self._labels = LabelReader(monitor.label_rule)
        self._timed, self._has_zero = monitor.bookmark.timed, monitor.bookmark.negative_label == 0

    @property
    def fields(self) -> Mapping[Role, str]:
        """The name of the field for each role."""
        return self._fields

    def parse(self, block: LineChunk) -> Parsed:
        name = block.name
        text = block.data.decode(errors="replace").replace("\ufeff", "").removesuffix("\n") + "\n"
        paths = self._find_fields(text)
        context = _Lenient(name, ReadRequest(self._fields), Log(()))
        context.names = self._fields
        faults = _Faults(raw_batch := read_block(block.line, text, self._columns, context))
        events = self._events(faults) if raw_batch.rows else Events.none()
        if not np.isnan(events.scores).all():
            for absent in (self._unseen[role] for role in self._required if role in self._unseen):
                offered = f"Its fields are {listed(name_of(path) for path in paths if path)}."
                raise InputError(f"{name} has no field {shown(absent)}. {offered}")
            self._required = []
        self._remarks = context.remarks | self._remarks
        if context.faults or faults.first:
            self._report(faults.first or context.faults[min(context.faults)])
        numbers, unread = (
            np.asarray(raw_batch.numbers, np.intp),
            np.fromiter(context.faults, np.intp),
        )
        return Parsed(events, numbers[~faults.bad], np.append(unread, numbers[faults.bad]))

    def take(
        self, events: Events, lines: int, bad_lines: int, places: dict[str, ReadPosition]
    ) -> None:
        """Give the monitor events, with their numbers of lines and the places where they end."""
        mark = self._monitor.bookmark
        mark = replace(
            mark,
            position=dict(places) or None,
            lines=mark.lines + lines,
            bad_lines=mark.bad_lines + bad_lines,
            timed=self._timed,
            negative_label=0 if self._has_zero else mark.negative_label,
        )
        self._monitor.take(events if len(events.ids) else None, mark)

    def _find_fields(self, text: str) -> list[FieldPath]:
        """Settle which field each name means, as for a log, once some line has the field.

        Return the fields that were met on the way.
        """
        sample = text.split("\n", _SAMPLE)[:_SAMPLE] if self._unseen else []
        for name in self._unseen.values():  # A rare field is found by the last word of its name.
            word = [*re.findall(r"[^\W\d_]+", name.lower())[-1:], ""][0]
            for found in islice(re.finditer(rf"{word}.*", text, re.IGNORECASE), _SAMPLE):
                sample.append(text[text.rfind("\n", 0, found.start()) + 1 : found.end()])
        paths: list[FieldPath] = []
        for line in sample:
            with suppress(ValueError, RecursionError):
                paths += paths_in_records([json.loads(line, strict=False)])
        schema = Schema(paths := list(dict.fromkeys(paths)))
        for role, name in list(self._unseen.items()):
            if columns := schema.candidates(role, name):
                self._columns[role] = columns[0]
                del self._unseen[role]
        return paths

    def doubts(self) -> Iterator[str]:
        """Yield what, so far, suggests a mistake in the settings or the stream."""
        monitor, rule = self._monitor, self._monitor.label_rule
        if not math.isnan(monitor.now) and not monitor.bookmark.timed:
            name = shown(self._fields[TIME])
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

    def _events(self, faults: "_Faults") -> Events:
        raw_batch = faults.raw_batch
        for role, column in raw_batch.columns.items():
            if is_text(column) and pc.any(broken := pc.match_substring(column, "\ufffd")).as_py():
                faults.note(as_mask(broken), role, "has bytes that are not UTF-8")
                raw_batch.columns[role] = null_where(broken, column)
        ids = id_texts(raw_batch.columns[ID])
        faults.note(as_mask(ids.is_null()), ID, NO_ID)
        scores, seconds = _floats(faults, SCORE), _seconds(raw_batch)
        faults.note(np.isnan(seconds) & _given(raw_batch, TIME), TIME, "is not a time")
        statuses = self._statuses(faults, ~np.isnan(scores))
        chances = np.nan_to_num(_floats(faults, SAMPLING_PROBABILITY))
        faults.note((chances < 0) | (chances > 1), SAMPLING_PROBABILITY, "is not between 0 and 1")

        good = ~faults.bad
        scores, statuses, seconds = scores[good], statuses[good], seconds[good]
        timed = np.logical_or.accumulate(np.append(self._timed, ~np.isnan(seconds)))
        # A label alone says nothing of whether the stream has times.
        seconds[~timed[1:] & ~np.isnan(scores)] = time.time()
        self._timed, (names, codes) = bool(timed[-1]), self._groups(raw_batch)
        units = np.zeros(len(scores), np.int32)
        if UNIT in raw_batch.columns:
            units = unit_codes(
                _padded(id_texts(raw_batch.columns[UNIT]).fill_null("").filter(good))
            )
        groups = Categorical(names, codes[good])
        return Events(
            _padded(ids.filter(good)), scores, statuses, seconds, groups, units, chances[good]
        )

    def _statuses(self, faults: "_Faults", scored: Bools) -> Array:
        verdicts = self._monitor.label_rule.verdicts(self._labels.as_categories(faults.raw_batch))
        remedy = "Name the positive label with `pos_label=`, or this one with `ignore_label=`."
        faults.note(verdicts == Verdict.UNKNOWN, LABEL, "is neither 0 nor 1", remedy)
        faults.note((verdicts == Verdict.MISSING) & ~scored, SCORE, "is missing, as is the label")
        # Zeros always count, or one stray -1 at the start would cost every negative.
        zeros = np.append(self._has_zero, (verdicts == Verdict.ZERO) & ~faults.bad).cumsum() > 0
        fault = "follows 0, and labels cannot hold both 0 and -1"
        faults.note((verdicts == Verdict.MINUS_ONE) & zeros[1:], LABEL, fault, remedy)
        self._has_zero = bool(zeros[-1])
        return np.array(STATUS_OF, np.int8)[verdicts]

    def _groups(self, raw_batch: RawBatch) -> Categorical[str]:
        parts = [
            as_categorical(raw_batch.columns[role], role)
            for role in of_kind(self._fields, ColumnKind.GROUP)
        ]
        if not parts:
            return group_names(None, np.empty(raw_batch.rows))
        keys, codes = combined(
            [Categorical(list(map(as_key, part.values)), part.codes) for part in parts]
        )
        return Categorical(list(map(group_name, keys)), codes)


class _Faults:
    """The rows of a batch that have a bad value, and the error about one of them."""

    def __init__(self, raw_batch: RawBatch) -> None:
        self.raw_batch = raw_batch
        self.bad = np.zeros(raw_batch.rows, bool)
        self.first: InputError | None = None

    def note(self, bad: Bools, role: Role, fault: str, remedy: str = "") -> None:
        if self.first is None and bad.any():
            row = int(bad.argmax())
            value = self.raw_batch.columns[role][row].as_py()
            self.first = self.raw_batch.located(RowError(role, row, value, fault, remedy))
        self.bad |= bad


def _padded(ids: pa.Array) -> Array:
    """Return `as_ids(ids)` without making an object of each."""
    width = pc.max(pc.binary_length(ids)).as_py()
    if not width or width > LONGEST_ID:
        return as_ids(ids.to_pylist())
    return np.frombuffer(pc.ascii_rpad(ids, width, "\0").buffers()[2], f"S{width}", len(ids))


def _floats(faults: _Faults, role: Role) -> Floats:
    values = numbers(faults.raw_batch, role)
    if values.dtype == object:  # Some are text, or integers that float64 may not hold.
        values = np.array([_float_or_nan(value) for value in values])
    truths = pa.types.is_boolean(faults.raw_batch.columns[role].type)
    scores = np.full(len(values), np.nan) if truths else values.astype(np.float64)
    faults.note(np.isnan(scores) & _given(faults.raw_batch, role), role, "is not a usable number")
    return scores


def _seconds(raw_batch: RawBatch) -> Floats:
    column = raw_batch.columns[TIME]
    if pa.types.is_boolean(column.type):
        return blank(raw_batch.rows)
    if is_text(column):  # Whether the day or the month comes first would depend on other lines.
        column = null_where(pc.match_substring_regex(column, DAY_AND_MONTH), column)
    return instants(replace(raw_batch, columns={TIME: column}), TIME)


def _float_or_nan(value: object) -> float:
    try:
        return value if type(value) is float else as_floats(np.array([value], object), SCORE)[0]
    except RowError:
        return np.nan


def _given(raw_batch: RawBatch, role: Role) -> Bools:
    return as_mask(raw_batch.columns[role].is_valid())

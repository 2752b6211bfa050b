"""Parsing JSON Lines as a monitor's events.

`inputs.py` has a `LineReader` parse each chunk, and `service.py` has it hand the merged events to
the monitor. It uses the same parsers as a scan of a log does. But a scan stops at a bad value,
and here a bad line is counted and left out, and costs no other line anything.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
from streampr.monitoring.daemon.fields import FieldFinder
from streampr.monitoring.events import (
    LONGEST_ID,
    Events,
    ReadPosition,
    as_ids,
    group_name,
    group_names,
    nan_column,
)
from streampr.monitoring.index import unit_codes
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.table import STATUS_OF_VERDICT
from streampr.sources.fields import is_text
from streampr.sources.log import Log
from streampr.sources.nulls import null_where
from streampr.sources.raw_batches import RawBatch, ReadContext, ReadRequest
from streampr.sources.schema import FieldPath, name_of
from streampr.sources.text.jsonlines import read_block

_UNDECODED = "\ufffd"
"""The character that stands for bytes that are not UTF-8."""
_BYTE_ORDER_MARK = "\ufeff"
_DROPS_TO_WARN_OF = {
    "late": "were older than the maturity when they came",
    "future": "are from far in the future",
    "full": "found the table of waiting ids, or of groups, full",
}
"""The reasons for dropping an event that suggest a mistake, and what each says of the events."""


class ParsedLines(NamedTuple):
    """The events in some lines. A blank line is neither an event nor a bad line."""

    events: Events
    event_lines: Indices
    """The number of each event's line."""
    bad_lines: Indices
    """The numbers of the lines that are left out, in no order."""


@dataclass
class _LenientContext(ReadContext):
    """Notes the lines that do not parse, where a log would be refused."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.notation.mark = "."  # A decimal comma could be told only from other lines.
        self.error_by_line: dict[int, InputError] = {}

    def refuse(self, line: int, cause: str, remedy: str = "") -> None:
        self.error_by_line[line] = self.fault(line, cause)


class _BadRows:
    """The rows of a batch that have a bad value, and the error about the first that was noted."""

    def __init__(self, raw_batch: RawBatch) -> None:
        self._raw_batch = raw_batch
        self.mask = np.zeros(raw_batch.rows, bool)
        self.first_error: InputError | None = None

    def note(self, is_bad: Bools, role: Role, fault: str, remedy: str = "") -> None:
        """Mark rows whose value for a role is bad. `fault` ends a sentence about the value."""
        if self.first_error is None and is_bad.any():
            row = int(is_bad.argmax())
            value = self._raw_batch.columns[role][row].as_py()
            self.first_error = self._raw_batch.located(RowError(role, row, value, fault, remedy))
        self.mask |= is_bad


class LineReader:
    """Parses lines as events for one monitor, and hands them to it with a bookmark."""

    def __init__(
        self,
        monitor: Monitor,
        fields: Mapping[Role, str],
        by: list[str],
        report: Callable[[InputError], object],
        required: Sequence[Role] = (),
    ) -> None:
        """Prepare to read a stream, from where the monitor's bookmark says that it was left.

        Args:
            monitor: The monitor to feed.
            fields: The name of the field for each role, such as the id and the score.
            by: The names of the fields to group by.
            report: Called with the error about one bad line of each chunk that has any.
            required: A new stream is refused if its first predictions lack one of these fields.
        """
        self._monitor = monitor
        self._by = by
        self._report = report
        group_fields = {GROUP.at(position): name for position, name in enumerate(by)}
        self._fields = {SAMPLING_PROBABILITY: DEFAULT_COLUMN, **fields, **group_fields}
        self._field_finder = FieldFinder(self._fields)
        is_new_stream = math.isnan(monitor.now)
        self._required = list(required) if is_new_stream else []
        """The roles to check when the first predictions come. After that, it is empty."""
        self._remarks: dict[str, str] = {}
        """The parser's first warning on each subject."""
        self._label_reader = LabelReader(monitor.label_rule)
        self._has_seen_time = monitor.bookmark.timed
        self._has_seen_zero_label = monitor.bookmark.negative_label == 0

    @property
    def fields(self) -> Mapping[Role, str]:
        """The name of the field for each role."""
        return self._fields

    def parse(self, chunk: LineChunk) -> ParsedLines:
        """Return the events in a chunk, and report one of its bad lines if it has any."""
        text = chunk.data.decode(errors="replace").replace(_BYTE_ORDER_MARK, "")
        text = text.removesuffix("\n") + "\n"
        paths_met = self._field_finder.search(text)
        context = _LenientContext(chunk.name, ReadRequest(self._fields), Log(()))
        context.names = self._fields
        raw_batch = read_block(chunk.first_line, text, self._field_finder.columns, context)
        bad_rows = _BadRows(raw_batch)
        events = self._read_events(raw_batch, bad_rows) if raw_batch.rows else Events.empty()

        has_predictions = not np.isnan(events.scores).all()
        if has_predictions:
            self._check_required_fields(chunk.name, paths_met)
        self._remarks = context.remarks | self._remarks
        if bad_rows.first_error is not None:
            self._report(bad_rows.first_error)
        elif context.error_by_line:
            self._report(context.error_by_line[min(context.error_by_line)])

        row_lines = np.asarray(raw_batch.numbers, np.intp)
        unparsed_lines = np.fromiter(context.error_by_line, np.intp)
        return ParsedLines(
            events=events,
            event_lines=row_lines[~bad_rows.mask],
            bad_lines=np.append(unparsed_lines, row_lines[bad_rows.mask]),
        )

    def hand_to_monitor(
        self, events: Events, lines: int, bad_lines: int, positions: dict[str, ReadPosition]
    ) -> None:
        """Give the monitor events, with their numbers of lines and the positions where they end."""
        before = self._monitor.bookmark
        bookmark = replace(
            before,
            position=dict(positions) or None,
            lines=before.lines + lines,
            bad_lines=before.bad_lines + bad_lines,
            timed=self._has_seen_time,
            negative_label=0 if self._has_seen_zero_label else before.negative_label,
        )
        self._monitor.take(events if len(events.ids) else None, bookmark)

    def warnings(self) -> Iterator[str]:
        """Yield all that, so far, suggests a mistake in the settings or the stream."""
        monitor = self._monitor
        has_events = not math.isnan(monitor.now)
        if has_events and not monitor.bookmark.timed:
            name = shown(self._fields[TIME])
            yield f"Events have no field {name}, so their time is their arrival's."
        if self._by and not monitor.groups and monitor.recent().predictions:
            yield f"No prediction so far has the field {listed(self._by)} to group by."
        yield from self._remarks.values()

        pos_label = monitor.label_rule.pos_label
        labels_seen = self._label_reader.seen
        if pos_label is not None and len(labels_seen) > 1 and pos_label not in labels_seen.values():
            yield f"Labels have come, but not yet the positive one, {shown(pos_label)}."
        for reason, count in monitor.dropped.items():
            if count and reason in _DROPS_TO_WARN_OF:
                yield f"Dropped as {reason}: events that {_DROPS_TO_WARN_OF[reason]}."

    def _check_required_fields(self, input_name: str, paths_met: list[FieldPath]) -> None:
        """Raise if a required field has not been found. This is checked only once."""
        missing = self._field_finder.missing
        for role in self._required:
            if role in missing:
                offered = listed(name_of(path) for path in paths_met if path)
                cause = f"{input_name} has no field {shown(missing[role])}."
                raise InputError(f"{cause} Its fields are {offered}.")
        self._required = []

    def _read_events(self, raw_batch: RawBatch, bad_rows: _BadRows) -> Events:
        """Return the events of the good rows, and note the others in `bad_rows`."""
        _null_undecoded_text(raw_batch, bad_rows)
        ids = id_texts(raw_batch.columns[ID])
        bad_rows.note(as_mask(ids.is_null()), ID, NO_ID)
        scores = _read_floats(raw_batch, SCORE, bad_rows)
        times = _read_times(raw_batch, bad_rows)
        statuses = self._read_statuses(raw_batch, ~np.isnan(scores), bad_rows)
        probabilities = _read_probabilities(raw_batch, bad_rows)

        is_good = ~bad_rows.mask
        scores = scores[is_good]
        times = times[is_good]
        self._stamp_with_arrival(times, is_prediction=~np.isnan(scores))
        groups = self._read_groups(raw_batch)
        if UNIT in raw_batch.columns:
            unit_ids = id_texts(raw_batch.columns[UNIT]).fill_null("").filter(is_good)
            units = unit_codes(_as_fixed_width(unit_ids))
        else:
            units = np.zeros(len(scores), np.int32)
        return Events(
            ids=_as_fixed_width(ids.filter(is_good)),
            scores=scores,
            statuses=statuses[is_good],
            times=times,
            groups=Categorical(groups.values, groups.codes[is_good]),
            units=units,
            probabilities=probabilities[is_good],
        )

    def _stamp_with_arrival(self, times: Floats, is_prediction: Bools) -> None:
        """Give the present time, in place, to the predictions before the stream's first time.

        A label alone is not stamped: it may lack a time even in a stream that has times.
        """
        # The first element stands for all earlier chunks.
        has_seen_time = np.logical_or.accumulate(np.append(self._has_seen_time, ~np.isnan(times)))
        times[~has_seen_time[1:] & is_prediction] = time.time()
        self._has_seen_time = bool(has_seen_time[-1])

    def _read_statuses(self, raw_batch: RawBatch, has_score: Bools, bad_rows: _BadRows) -> Array:
        """Return what each row's label says, as a status of the monitor's table."""
        verdicts = self._monitor.label_rule.verdicts(self._label_reader.as_categories(raw_batch))
        remedy = "Name the positive label with `pos_label=`, or this one with `ignore_label=`."
        bad_rows.note(verdicts == Verdict.UNKNOWN, LABEL, "is neither 0 nor 1", remedy)
        has_neither = (verdicts == Verdict.MISSING) & ~has_score
        bad_rows.note(has_neither, SCORE, "is missing, as is the label")

        # A -1 after a 0 is bad, but a 0 after a -1 is not. Otherwise one stray -1 at the start
        # would cost every negative. The first element stands for all earlier chunks.
        is_zero = (verdicts == Verdict.ZERO) & ~bad_rows.mask
        has_seen_zero = np.logical_or.accumulate(np.append(self._has_seen_zero_label, is_zero))
        is_stray = (verdicts == Verdict.MINUS_ONE) & has_seen_zero[1:]
        bad_rows.note(is_stray, LABEL, "follows 0, and labels cannot hold both 0 and -1", remedy)
        self._has_seen_zero_label = bool(has_seen_zero[-1])
        return np.array(STATUS_OF_VERDICT, np.int8)[verdicts]

    def _read_groups(self, raw_batch: RawBatch) -> Categorical[str]:
        """Return the name of each row's group, which is "" if there are no groups."""
        key_columns = []
        for role in of_kind(self._fields, ColumnKind.GROUP):
            column = as_categorical(raw_batch.columns[role], role)
            key_columns.append(Categorical(list(map(as_key, column.values)), column.codes))
        if not key_columns:
            return group_names(None, np.empty(raw_batch.rows))
        keys, codes = combined(key_columns)
        return Categorical(list(map(group_name, keys)), codes)


def _null_undecoded_text(raw_batch: RawBatch, bad_rows: _BadRows) -> None:
    """Note the rows whose text had bytes that are not UTF-8, and null those values in the batch."""
    for role, column in raw_batch.columns.items():
        if not is_text(column):
            continue
        is_undecoded = pc.match_substring(column, _UNDECODED)
        if pc.any(is_undecoded).as_py():
            bad_rows.note(as_mask(is_undecoded), role, "has bytes that are not UTF-8")
            raw_batch.columns[role] = null_where(is_undecoded, column)


def _read_floats(raw_batch: RawBatch, role: Role, bad_rows: _BadRows) -> Floats:
    """Return a role's numbers, with NaN where a value is absent or bad. True and false are bad."""
    values = numbers(raw_batch, role)
    if values.dtype == object:  # Some are text, or integers that float64 may not hold.
        values = np.array([_float_or_nan(value) for value in values])
    if pa.types.is_boolean(raw_batch.columns[role].type):
        floats = np.full(len(values), np.nan)
    else:
        floats = values.astype(np.float64)
    bad_rows.note(np.isnan(floats) & _has_value(raw_batch, role), role, "is not a usable number")
    return floats


def _read_probabilities(raw_batch: RawBatch, bad_rows: _BadRows) -> Floats:
    """Return each row's probability of getting a label, which is 0 where none is given."""
    probabilities = np.nan_to_num(_read_floats(raw_batch, SAMPLING_PROBABILITY, bad_rows))
    is_out_of_range = (probabilities < 0) | (probabilities > 1)
    bad_rows.note(is_out_of_range, SAMPLING_PROBABILITY, "is not between 0 and 1")
    return probabilities


def _read_times(raw_batch: RawBatch, bad_rows: _BadRows) -> Floats:
    """Return each row's time in epoch seconds, with NaN where it is absent or bad."""
    column = raw_batch.columns[TIME]
    if pa.types.is_boolean(column.type):
        times = nan_column(raw_batch.rows)
    else:
        if is_text(column):  # Whether the day or the month comes first would depend on other lines.
            column = null_where(pc.match_substring_regex(column, DAY_AND_MONTH), column)
        times = instants(replace(raw_batch, columns={TIME: column}), TIME)
    bad_rows.note(np.isnan(times) & _has_value(raw_batch, TIME), TIME, "is not a time")
    return times


def _as_fixed_width(ids: pa.Array) -> Array:
    """Return the same as `as_ids`, but without a Python object for each id if none is too long."""
    width = pc.max(pc.binary_length(ids)).as_py()
    if not width or width > LONGEST_ID:
        return as_ids(ids.to_pylist())
    # Once all ids are padded to one width, Arrow's bytes are laid out as NumPy's are.
    _validity, _offsets, data = pc.ascii_rpad(ids, width, "\0").buffers()
    return np.frombuffer(data, f"S{width}", len(ids))


def _float_or_nan(value: object) -> float:
    """Return a value as a float, or NaN if it would be refused as a score."""
    if type(value) is float:
        return value
    try:
        return float(as_floats(np.array([value], object), SCORE)[0])
    except RowError:
        return np.nan


def _has_value(raw_batch: RawBatch, role: Role) -> Bools:
    return as_mask(raw_batch.columns[role].is_valid())

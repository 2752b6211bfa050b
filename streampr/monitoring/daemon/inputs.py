"""Opening the inputs of a monitor, and merging their events by time.

An *input* is a pipe, or one log with its rotated copies. `run_monitor` calls `Inputs.read` in a
loop. Each input holds back the events of the chunk that it read last, and has a *watermark*: the
time that it has reached. Events are passed on only up to the lowest watermark, since the slowest
input may still bring events that belong before the others'.
"""

import glob
import logging
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from streampr.accumulators.clock import machine_time
from streampr.inputs.arrays import Floats
from streampr.inputs.errors import InputError, listed
from streampr.monitoring.daemon.feeds import WAIT_SECONDS, LineChunk, PipeFeed
from streampr.monitoring.daemon.files import PACKED_MAGIC, FilesChangedError
from streampr.monitoring.daemon.lines import LineReader, ParsedLines
from streampr.monitoring.daemon.listing import matching_files
from streampr.monitoring.daemon.rotation import FileFeed
from streampr.monitoring.daemon.source import InputStatus
from streampr.monitoring.daemon.tracking import Tracker
from streampr.monitoring.events import Events, ReadPosition

STANDARD_INPUT = "-"

_PATIENCE_SECONDS = 5.0
"""The longest that the other inputs wait for an input that has nothing to read.

A longer wait would delay their figures. After a shorter one, more of its events could come late.
"""
_WAIT_PER_SECOND_GAINED = 0.5
"""The wait that an input earns for each second of event time that it gains.

It is below 1, so that an input that only keeps pace with the clock uses up its wait.
"""
_LOOK_EVERY_SECONDS = 1.0
"""How often followed patterns are matched again, as docs/reference/monitor-input.md promises."""
_STUCK_SECONDS = 60.0
"""After so long without a call of `read`, /healthz fails. Less could fail it for a slow batch."""
_logger = logging.getLogger("streampr")


class EventBatch(NamedTuple):
    """Events for the monitor, and how many lines were read for them."""

    events: Events
    lines: int
    """All lines, the bad and the blank ones included."""
    bad_lines: int


class Health(TypedDict):
    """What /healthz reports."""

    reading: bool
    inputs: int
    silent_seconds: float


class _Input:
    """A feed, and those events of its last chunk that have yet to be passed on."""

    def __init__(self, feed: PipeFeed | FileFeed) -> None:
        self.feed = feed
        self.merge_times = np.empty(0)
        """The time by which each held event is merged, ascending."""
        self._chunk: LineChunk | None = None
        """The last chunk, or None once all its lines have been passed on."""
        self._held: ParsedLines | None = None
        """What has yet to be passed on of that chunk."""
        self._lines_passed_on = 0
        """How many lines of that chunk have been passed on."""
        self._latest_time = -math.inf
        """The highest merge time so far."""
        self._awaited_until = time.monotonic() + _PATIENCE_SECONDS
        """Until when the other inputs wait for this one, by the monotonic clock."""
        self._opened_at = time.time()
        self._last_line_at: float | None = None

    @property
    def holds_lines(self) -> bool:
        """Whether lines have yet to be passed on. They may all be bad, and so hold no event."""
        return self._chunk is not None

    @property
    def is_exhausted(self) -> bool:
        return self.feed.has_ended and not self.holds_lines

    @property
    def status(self) -> InputStatus:
        return InputStatus(
            name=self.feed.name,
            opened_at=self._opened_at,
            last_line_at=self._last_line_at,
            has_ended=self.feed.has_ended,
        )

    @property
    def watermark(self) -> float:
        """The time up to which the other inputs may go on. It is infinite if they need not wait."""
        if self.holds_lines:
            return float(self.merge_times.max(initial=-math.inf))
        is_awaited = not self.feed.has_ended and time.monotonic() < self._awaited_until
        return self._latest_time if is_awaited else math.inf

    def refill(self, reader: LineReader) -> None:
        """Read and parse the next chunk, if the last has been passed on and another is there."""
        if self.holds_lines or self.feed.has_ended:
            return
        chunk = self.feed.read()
        if chunk is None:
            return
        if chunk.first_line == 1 and chunk.data.startswith(PACKED_MAGIC):
            raise InputError(f"{self.feed.name} is compressed.", "Unpack it into a pipe.")
        self._last_line_at = time.time()
        self._chunk = chunk
        self._lines_passed_on = 0
        self._held = reader.parse(chunk)
        self.merge_times = _merge_times(self._held.events.times)
        if len(self.merge_times) and self.merge_times[-1] > self._latest_time:
            self._extend_wait(seconds_gained=self.merge_times[-1] - self._latest_time)
            self._latest_time = self.merge_times[-1]

    def pass_on(self, event_count: int) -> EventBatch:
        """Give up the first held events, with all lines that come before the next held event."""
        chunk = self._chunk
        held = self._held
        assert chunk is not None
        assert held is not None
        if event_count < len(held.event_lines):
            end = int(held.event_lines[event_count]) - chunk.first_line
        else:
            end = chunk.line_count
        is_passed_on = held.bad_lines < chunk.first_line + end
        batch = EventBatch(
            events=held.events.take(slice(event_count)),
            lines=end - self._lines_passed_on,
            bad_lines=int(is_passed_on.sum()),
        )

        self._held = ParsedLines(
            events=held.events.take(slice(event_count, None)),
            event_lines=held.event_lines[event_count:],
            bad_lines=held.bad_lines[~is_passed_on],
        )
        self.merge_times = self.merge_times[event_count:]
        self._lines_passed_on = end
        if not len(self.merge_times):
            self._chunk = None
        self.feed.note_passed_on(chunk, end)
        return batch

    def _extend_wait(self, seconds_gained: float) -> None:
        """Have the other inputs wait longer for this one, which has gained some event time.

        Only an input that is catching up earns a wait. One whose clock is slow never would. The
        wait that is left, and any that is owed, are each at most `_PATIENCE_SECONDS`.
        """
        now = time.monotonic()
        earned = seconds_gained * _WAIT_PER_SECOND_GAINED
        until = max(self._awaited_until, now - _PATIENCE_SECONDS) + earned
        self._awaited_until = min(until, now + _PATIENCE_SECONDS)


def _merge_times(event_times: Floats) -> Floats:
    """Return the times by which one chunk's events are merged. They ascend, to keep the order.

    A wrong time must not hold back the events behind it, so a time counts only as far as the next
    bears it out. An event without a time, or ahead of the machine's clock, follows the one before.

    >>> _merge_times(np.array([1.0, 900.0, 3.0, math.nan, 5.0])).tolist()
    [1.0, 3.0, 3.0, 3.0, 5.0]
    """
    timed = np.flatnonzero(event_times <= machine_time())
    next_times = np.append(event_times[timed[1:]], math.inf)
    merge_times = np.full(len(event_times), -math.inf)
    merge_times[timed] = np.minimum(event_times[timed], next_times)
    return np.maximum.accumulate(merge_times)


class Inputs:
    """Standard input, a named pipe, or the files that match some patterns."""

    def __init__(
        self,
        patterns: Sequence[str],
        saved_positions: Mapping[str, ReadPosition],
        *,
        follow: bool,
        resumable: bool,
    ) -> None:
        """Open the pipe, or find the files.

        Args:
            patterns: Paths or patterns, or only `STANDARD_INPUT` or the path of a named pipe.
            saved_positions: How far each file had been read, from a checkpoint.
            follow: Whether to wait for files to grow or to appear.
            resumable: Whether a later run may go on from a checkpoint.
        """
        self._patterns = patterns
        self._follow = follow
        self._tracker = Tracker(patterns, saved_positions, follow=follow, resumable=resumable)
        self._inputs: dict[str, _Input] = {}
        """The input of each log, by its path. A pipe is under `STANDARD_INPUT`."""
        self._is_listing_stale = False
        """Whether the files have been rotated since they were last listed."""
        now = time.monotonic()
        self._next_look_at = now
        self._last_read_at = now
        self._last_batch_at = now

        pipe = _open_pipe(patterns)
        self._is_pipe = pipe is not None
        if pipe is not None:
            self._inputs[STANDARD_INPUT] = _Input(pipe)
            return
        _require_files(patterns, follow=follow)
        self._look()
        if not self._inputs and not self._is_listing_stale:
            _logger.info("Waiting for %s to appear.", listed(patterns))

    def health(self) -> Health:
        """Say whether the inputs are being read, which a silent one is too."""
        now = time.monotonic()
        input_count = len(self._inputs)
        return Health(
            reading=input_count > 0 and now - self._last_read_at < _STUCK_SECONDS,
            inputs=input_count,
            silent_seconds=round(now - self._last_batch_at, 1),
        )

    @property
    def positions(self) -> dict[str, ReadPosition]:
        """For each file, where the events that have been passed on end."""
        return self._tracker.positions

    @property
    def missing(self) -> tuple[str, ...]:
        """The paths or patterns that matched no file at the last look."""
        return self._tracker.missing

    @property
    def statuses(self) -> tuple[InputStatus, ...]:
        return tuple(input_.status for input_ in self._inputs.values())

    @property
    def paths(self) -> tuple[str, ...]:
        """The absolute paths or patterns that match files. A pipe has none."""
        if self._is_pipe:
            return ()
        matching = [pattern for pattern in self._patterns if pattern not in self.missing]
        return tuple(str(Path(pattern).absolute()) for pattern in matching)

    @property
    def are_exhausted(self) -> bool:
        """Whether every line has been passed on, and no more can come."""
        if not self._is_pipe and (self._follow or self._is_listing_stale):
            return False
        return all(input_.is_exhausted for input_ in self._inputs.values())

    def read(self, reader: LineReader) -> EventBatch | None:
        """Return the events up to the lowest watermark, by time, or None if there are none.

        If nothing is there to read, this takes about `WAIT_SECONDS`, so a caller may loop on it.
        """
        self._last_read_at = time.monotonic()
        self._refill(reader)
        if self._is_listing_stale:  # No input may run ahead of one whose file must be found again.
            return None
        batch = self._pass_on_up_to_watermark()
        if batch is not None:
            self._last_batch_at = time.monotonic()
        elif not self._is_pipe and not self.are_exhausted:  # A pipe has waited in its own read.
            time.sleep(WAIT_SECONDS)
        return batch

    def close(self) -> None:
        for input_ in self._inputs.values():
            input_.feed.close()

    def _refill(self, reader: LineReader) -> None:
        """List the files again if that is due, and have each input that holds no lines read on."""
        follows_files = self._follow and not self._is_pipe
        is_look_due = follows_files and self._last_read_at > self._next_look_at
        try:
            if is_look_due or self._is_listing_stale:
                self._look()
            for input_ in self._inputs.values():
                input_.refill(reader)
        except FilesChangedError:
            self._is_listing_stale = True

    def _pass_on_up_to_watermark(self) -> EventBatch | None:
        """Take from each input its events up to the lowest watermark, and merge them.

        Ties go by the names of the inputs, so the order is the same however they are read.
        """
        if not self._inputs:
            return None
        watermark, slowest = min((input_.watermark, name) for name, input_ in self._inputs.items())
        batches = []
        merge_times = []
        for name, input_ in sorted(self._inputs.items()):
            # The slowest input may bring more events at the watermark itself. So the inputs whose
            # names come after its name must hold back their own events at that time.
            side: Literal["left", "right"] = "right" if name <= slowest else "left"
            count = int(input_.merge_times.searchsorted(watermark, side))
            holds_no_event = not len(input_.merge_times)
            if input_.holds_lines and (count or holds_no_event):
                merge_times.append(input_.merge_times[:count])
                batches.append(input_.pass_on(count))
        if not batches:
            return None
        return EventBatch(
            events=Events.from_batches([batch.events for batch in batches], merge_times),
            lines=sum(batch.lines for batch in batches),
            bad_lines=sum(batch.bad_lines for batch in batches),
        )

    def _look(self) -> None:
        """Take on the logs that are new, and let go of those that were deleted and are read."""
        self._next_look_at = time.monotonic() + _LOOK_EVERY_SECONDS
        self._is_listing_stale = not self._tracker.look()
        feeds = self._tracker.feeds
        self._inputs = {log: self._inputs.get(log) or _Input(feed) for log, feed in feeds.items()}


def _open_pipe(patterns: Sequence[str]) -> PipeFeed | None:
    """Return the feed of standard input or of a named pipe, or None if there is neither."""
    if len(patterns) != 1:
        return None
    if patterns[0] == STANDARD_INPUT:
        return PipeFeed(os.dup(sys.stdin.fileno()), "standard input")
    path = Path(patterns[0])
    if path.exists() and not path.is_file() and not path.is_dir():
        return PipeFeed(os.open(path, os.O_RDONLY), str(path))
    return None


def _require_files(patterns: Sequence[str], *, follow: bool) -> None:
    """Raise if the first pattern is a folder, or a pattern has no file and cannot get any."""
    first = Path(patterns[0])
    if first.is_dir():
        raise InputError(f"{first} is a folder.", f"Give a pattern, as in '{first}/*.jsonl'.")
    for pattern in patterns:
        if matching_files(pattern):
            continue
        may_appear = follow and (glob.has_magic(pattern) or Path(pattern).parent.is_dir())
        if not may_appear:
            raise InputError(f"{pattern}: No such file.")

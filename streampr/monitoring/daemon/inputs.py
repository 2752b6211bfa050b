"""The inputs of a monitor, merged by the times of their events."""

import glob
import logging
import math
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from streampr.accumulators.clock import machine_time
from streampr.inputs.errors import InputError, listed
from streampr.monitoring.daemon.feeds import WAIT, Feed, LineChunk
from streampr.monitoring.daemon.files import ChangedError
from streampr.monitoring.daemon.lines import LineReader, Parsed
from streampr.monitoring.daemon.listing import matches
from streampr.monitoring.daemon.rotation import FileFeed
from streampr.monitoring.daemon.source import InputStatus
from streampr.monitoring.daemon.tracking import Tracker
from streampr.monitoring.events import Events, ReadPosition

_PATIENCE = 5.0
"""The most seconds that the others wait for an input that has nothing to read."""
_LOOK_EVERY = 1.0
_STUCK = 60.0
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_notes = logging.getLogger("streampr")


class _Input:
    """A feed, and those events of its latest block that have yet to be passed on."""

    def __init__(self, feed: Feed | FileFeed) -> None:
        self.feed = feed
        self.keys = np.empty(0)
        """The times by which those events are merged, ascending."""
        self.block: LineChunk | None = None
        self._opened_at = time.time()
        self._heard_at: float | None = None
        self._latest = -math.inf
        self._awaited_until = time.monotonic() + _PATIENCE

    def refill(self, reader: LineReader) -> None:
        if self.block or self.feed.ended or not (block := self.feed.read()):
            return
        if block.line == 1 and block.data.startswith(_COMPRESSED):
            raise InputError(f"{self.feed.name} is compressed.", "Unpack it into a pipe.")
        self.block, self._lines = block, 0
        self._heard_at = time.time()
        self._parsed: Parsed = reader.parse(block)
        # A wrong time must not hold back the events behind it, so the next time has to bear it out.
        times = self._parsed.events.times
        (timed,) = np.nonzero(times <= machine_time())
        keys = np.full(len(times), -math.inf)
        keys[timed] = np.minimum(times[timed], np.append(times[timed[1:]], math.inf))
        self.keys = np.maximum.accumulate(keys)
        if len(timed) and self.keys[-1] > self._latest:
            # Only an input that is catching up earns a wait. One whose clock is slow never would.
            now, earned = time.monotonic(), (self.keys[-1] - self._latest) / 2
            until = max(self._awaited_until, now - _PATIENCE) + earned
            self._latest, self._awaited_until = self.keys[-1], min(until, now + _PATIENCE)

    @property
    def status(self) -> InputStatus:
        return InputStatus(
            name=self.feed.name,
            opened_at=self._opened_at,
            heard_at=self._heard_at,
            has_ended=self.feed.ended,
        )

    @property
    def watermark(self) -> float:
        """The time up to which the other inputs may go on."""
        if self.block:
            return float(self.keys.max(initial=-math.inf))
        is_awaited = not self.feed.ended and time.monotonic() < self._awaited_until
        return self._latest if is_awaited else math.inf

    def taken(self, count: int) -> tuple[Events, int, int]:
        """Pass on so many events, with their numbers of lines and of bad lines."""
        assert self.block
        block, (events, numbers, bad) = self.block, self._parsed
        end = int(numbers[count]) - block.line if count < len(numbers) else block.lines
        is_passed = bad < block.line + end
        self._parsed = Parsed(events.at(slice(count, None)), numbers[count:], bad[~is_passed])
        lines, self._lines, self.keys = end - self._lines, end, self.keys[count:]
        self.block = block if len(self.keys) else None
        self.feed.passed(block, end)
        return events.at(slice(count)), lines, int(is_passed.sum())


class Health(TypedDict):
    """What /healthz reports."""

    reading: bool
    inputs: int
    silent_seconds: float


class Inputs:
    """Standard input, a named pipe, or the files that match some patterns."""

    def __init__(
        self,
        patterns: Sequence[str],
        follow: bool,
        resumable: bool,
        places: dict[str, ReadPosition],
    ) -> None:
        self._patterns, self._follow = patterns, follow
        self._tracker = Tracker(patterns, follow, resumable, places)
        self._is_stale = False
        """Whether the files have been rotated since they were last listed."""
        self._inputs: dict[str, _Input] = {}
        self._look_at = self._tried_at = self._heard_at = time.monotonic()
        first = Path(patterns[0])
        if list(patterns) == ["-"]:
            self._inputs["-"] = _Input(Feed(os.dup(sys.stdin.fileno()), "standard input"))
        elif first.is_dir():
            raise InputError(f"{first} is a folder.", f"Give a pattern, as in '{first}/*.jsonl'.")
        elif len(patterns) == 1 and first.exists() and not first.is_file():
            self._inputs["-"] = _Input(Feed(os.open(first, os.O_RDONLY), str(first)))
        else:
            for pattern in (pattern for pattern in patterns if not matches(pattern)):
                if not follow or not (glob.has_magic(pattern) or Path(pattern).parent.is_dir()):
                    raise InputError(f"{pattern}: No such file.")
            self._look()
            if not (self._inputs or self._is_stale):
                _notes.info("Waiting for %s to appear.", listed(patterns))

    def health(self) -> Health:
        """Say whether the inputs are being read, which a silent one is too."""
        now, count = time.monotonic(), len(self._inputs)
        return {
            "reading": count > 0 and now - self._tried_at < _STUCK,
            "inputs": count,
            "silent_seconds": round(now - self._heard_at, 1),
        }

    @property
    def places(self) -> dict[str, ReadPosition]:
        """For each file, where the events that have been passed on end."""
        return self._tracker.places

    @property
    def missing(self) -> tuple[str, ...]:
        """The paths or patterns that matched no file at the last look."""
        return self._tracker.missing

    @property
    def statuses(self) -> tuple[InputStatus, ...]:
        return tuple(own.status for own in self._inputs.values())

    @property
    def paths(self) -> tuple[str, ...]:
        """The absolute paths or patterns that match files. A pipe has none."""
        if "-" in self._inputs:
            return ()
        found = (pattern for pattern in self._patterns if pattern not in self.missing)
        return tuple(str(Path(pattern).absolute()) for pattern in found)

    @property
    def done(self) -> bool:
        is_over = not (self._follow or self._is_stale) or "-" in self._inputs
        return is_over and all(own.feed.ended and not own.block for own in self._inputs.values())

    def read(self, reader: LineReader) -> tuple[Events, int, int] | None:
        """Return the events that no input is behind, with their numbers of lines and of bad lines.

        Ties go by the names of the inputs, so the order is the same however they are read.
        """
        self._tried_at = time.monotonic()
        is_due = self._follow and "-" not in self._inputs and self._tried_at > self._look_at
        try:
            if is_due or self._is_stale:
                self._look()
            for own in self._inputs.values():
                own.refill(reader)
        except ChangedError:
            self._is_stale = True
        if self._is_stale:  # No input may run ahead of one whose file has to be found again.
            return None
        marks = ((own.watermark, name) for name, own in self._inputs.items())
        (watermark, slowest), keys, parts = min(marks, default=(0, "")), [], []
        for name, own in sorted(self._inputs.items()):
            count = int(own.keys.searchsorted(watermark, "right" if name <= slowest else "left"))
            if own.block and (count or not len(own.keys)):
                keys.append(own.keys[:count])
                parts.append(own.taken(count))
        if not parts:
            time.sleep(WAIT * ("-" not in self._inputs and not self.done))
            return None
        self._heard_at = time.monotonic()
        events, lines, bad = zip(*parts, strict=True)
        return Events.merged(events, keys), sum(lines), sum(bad)

    def close(self) -> None:
        for own in self._inputs.values():
            own.feed.close()

    def _look(self) -> None:
        """Take on the logs that are new, and let go of those that were deleted and are read."""
        self._look_at = time.monotonic() + _LOOK_EVERY
        self._is_stale = not self._tracker.look()
        feeds = self._tracker.feeds
        self._inputs = {log: self._inputs.get(log) or _Input(feed) for log, feed in feeds.items()}

"""A monitor as a process: reading events, moving time on when they stop, and checkpoints."""

import fcntl
import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streampr.accumulators import protocol
from streampr.accumulators.saving import load
from streampr.inputs.errors import InputError, shown
from streampr.monitoring.lines import LineReader
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.sources import Source

_WAIT = 0.1
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_notes = logging.getLogger("streampr")


class Service:
    """Call `step` until the source is done, and then `checkpoint`."""

    def __init__(
        self, monitor: Monitor, reader: LineReader, source: Source, state: Path | None, every: float
    ) -> None:
        self.bad_lines = int(monitor._source.get("bad_lines", 0))
        self.lines = int(monitor._source.get("lines", 0))
        self._monitor = monitor
        self._reader = reader
        self._source = source
        self._state = state
        self._every = every
        self._said: set[str] = set()
        self._saved_at = self._heard_at = time.monotonic()
        self._last_heard = monitor.now

    def step(self) -> None:
        """Take the lines that have come, waiting a moment for some."""
        line, block = self._source.read(_WAIT)
        if not math.isnan(self._last_heard):
            self._monitor.advance(self._time_in_silence())
        if block:
            text, before = block.decode(errors="replace").replace("\ufeff", ""), self._monitor.now
            if line == 1 and block.startswith(_COMPRESSED):
                raise InputError(f"{self._source.name} is compressed.", "Unpack it into a pipe.")
            self.bad_lines += self._reader.feed(text, self._source.name, line)
            self.lines += self._source.line - line
            for doubt in self._reader.doubts():
                if doubt not in self._said:
                    self._said.add(doubt)
                    _notes.warning("Warning: %s", doubt)
            if self._monitor.now != before:
                self._heard_at, self._last_heard = time.monotonic(), self._monitor.now
        # A file's first lines are what tells it from its successor, so they are saved at once.
        if (block and line == 1) or time.monotonic() - self._saved_at >= self._every:
            try:
                self.checkpoint()
            except (
                OSError
            ) as error:  # The last one is whole, and the disk may have room again soon.
                _notes.warning("Warning: no checkpoint was written: %s.", error.strerror)

    def checkpoint(self) -> None:
        try:
            if self._state:
                self._monitor._source = {
                    "position": self._source.position() or self._monitor._source.get("position"),
                    "by": self._reader.by,
                    "timed": self._reader.timed,
                    "lines": self.lines,
                    "bad_lines": self.bad_lines,
                }
                self._monitor.save(self._state)
        finally:
            self._saved_at = time.monotonic()

    def _time_in_silence(self) -> float:
        if not self._reader.timed:
            return time.time()
        # In whole steps, so that a short pause, which a restart would not repeat, changes nothing.
        step = self._monitor._step
        return self._last_heard + (time.monotonic() - self._heard_at) // step * step


def saved_position(monitor: Monitor) -> dict[str, Any] | None:
    """Return how far the input had been read when the monitor was saved."""
    return monitor._source.get("position")


@contextmanager
def resumed(fresh: Monitor, state: Path | None) -> Iterator[Monitor]:
    """Yield the monitor saved in `state`, or the fresh one, while no other process can use it."""
    if state is None:
        yield fresh
        return
    # The state itself is replaced at each save, so the lock is on a file beside it.
    real = state.resolve()
    lock = os.open(real.with_name(f".{real.name}.lock"), os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{state} is in use by another monitor.") from None
        yield _continued(load(state), fresh, state) if state.exists() else fresh
    finally:
        os.close(lock)


def _continued(saved: object, fresh: Monitor, state: Path) -> Monitor:
    if not isinstance(saved, Monitor):
        raise InputError(f"{state} is not the state of a monitor.", "Choose another `state=`.")
    saved._max_waiting = fresh._max_waiting
    theirs, ours = (protocol.settings(m._shape["template"]) | m._settings() for m in (saved, fresh))
    for name in [name for name in ours if name not in ("template", "cuts")]:
        if theirs.get(name) != ours[name]:
            raise InputError(
                f"{state} was saved with {name.replace('_', ' ')} {shown(theirs.get(name))}, "
                f"not {shown(ours[name])}.",
                "Give the settings that it has (durations here are seconds), or another `state=`.",
            )
    return saved

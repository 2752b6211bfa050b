"""A monitor as a process: reading events, moving time on when they stop, and checkpoints."""

import fcntl
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streampr.accumulators.saving import load
from streampr.inputs.errors import InputError
from streampr.monitoring.daemon.feeds import Feed
from streampr.monitoring.daemon.lines import LineReader
from streampr.monitoring.monitor import Monitor

_WAIT = 0.1
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_notes = logging.getLogger("streampr")


class Service:
    """Call `step` until the source is done, and then `checkpoint`."""

    def __init__(
        self, monitor: Monitor, reader: LineReader, source: Feed, state: Path | None, every: float
    ) -> None:
        self.bad_lines = int(monitor._source.get("bad_lines", 0))
        self.lines = int(monitor._source.get("lines", 0))
        self._monitor = monitor
        self._reader = reader
        self._source = source
        self._state = state
        self._every = every
        self._said: set[str] = set()
        self._saver: threading.Thread | None = None
        self._heard_at = time.monotonic()
        self._due = self._heard_at + every
        self._note_position()

    def step(self) -> None:
        """Take the lines that have come, waiting a moment for some."""
        line, block = self._source.read(_WAIT)
        if line == 1 and block.startswith(_COMPRESSED):
            raise InputError(f"{self._source.name} is compressed.", "Unpack it into a pipe.")
        with self._monitor._held():  # A checkpoint has the rows and their position together.
            self._pass_time()
            if block:
                self._take(line, block)
            self._note_position()
        if block and line == 1:  # A file's first lines are what tells it from its successor.
            self._due = 0
        if (
            self._state
            and time.monotonic() >= self._due
            and not (self._saver and self._saver.is_alive())
        ):
            self._due = time.monotonic() + self._every
            self._saver = threading.Thread(target=self._save_or_warn, args=[self._state])
            self._saver.start()

    def checkpoint(self) -> None:
        if self._saver:
            self._saver.join()
        if self._state:
            self._monitor.save(self._state)

    def _take(self, line: int, block: bytes) -> None:
        text, before = block.decode(errors="replace").replace("\ufeff", ""), self._monitor.now
        self.bad_lines += self._reader.feed(text, self._source.name, line)
        self.lines += self._source.line - line
        for doubt in self._reader.doubts():
            if doubt not in self._said:
                self._said.add(doubt)
                _notes.warning("Warning: %s", doubt)
        if self._monitor.now != before:
            self._heard_at, self._monitor._silent_until = time.monotonic(), -math.inf

    def _pass_time(self) -> None:
        monitor = self._monitor
        if math.isnan(now := monitor.now):
            return
        if not self._reader.timed:
            monitor.advance(time.time())
        else:
            # Only the recent view ages. If the feed has stalled, its backlog will still be in time.
            steps = (time.monotonic() - self._heard_at) // monitor._step
            monitor._silent_until = now + steps * monitor._step

    def _note_position(self) -> None:
        known = self._monitor._source
        position = self._source.position() or known.get("position")
        counts = {"timed": self._reader.timed, "lines": self.lines, "bad_lines": self.bad_lines}
        self._monitor._source = known | counts | {"position": position}

    def _save_or_warn(self, state: Path) -> None:
        try:
            self._monitor.save(state)
        except OSError as error:  # The last one is whole, and the disk may have room again soon.
            _notes.warning("Warning: no checkpoint was written: %s.", error.strerror)


def saved_position(monitor: Monitor) -> dict[str, Any] | None:
    """Return how far the input had been read when the monitor was saved."""
    return monitor._source.get("position")


@contextmanager
def resumed(fresh: Monitor, fields: dict[str, str], state: Path | None) -> Iterator[Monitor]:
    """Yield the monitor saved in `state`, or the fresh one, while no other process can use it."""
    by = [name for role, name in fields.items() if role.startswith("group")]
    named = {f"{role} field": name for role, name in fields.items() if not role.startswith("group")}
    fresh._source = {"fields": named | {"groups by": ",".join(by) or None}}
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
    try:
        fresh.merge(saved)  # Which takes on new thresholds and limits.
    except InputError as error:
        cause = error.cause.replace("The other monitor has", f"{state} was saved with")
        raise InputError(cause, f"{error.remedy} Or choose another `state=`.".strip()) from None
    fresh._source["position"] = saved_position(saved)
    return fresh

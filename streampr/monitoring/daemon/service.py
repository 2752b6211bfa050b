"""A monitor as a process: reading events, moving time on when they stop, and checkpoints."""

import fcntl
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from streampr.accumulators.saving import load
from streampr.curves.intervals import z_score
from streampr.inputs.errors import InputError
from streampr.inputs.times import as_duration
from streampr.monitoring.daemon.feeds import Feed
from streampr.monitoring.daemon.lines import LineReader
from streampr.monitoring.daemon.rotation import FileFeed
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.snapshot import Snapshot
from streampr.storage import is_uri, shown_name

_WAIT = 0.1
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_notes = logging.getLogger("streampr")


def run_monitor(
    monitor: Monitor,
    events: str | os.PathLike[str] = "-",
    *,
    id: str = "id",
    score: str = "score",
    label: str = "label",
    time: str = "time",
    by: str | Sequence[str] | None = None,
    follow: bool = False,
    listen: str | int | None = None,
    state: str | os.PathLike[str] | None = None,
    checkpoint_every: object = "1m",
    confidence: float = 0.95,
    until: Callable[[], bool] = lambda: False,
    on_bad_line: Callable[[InputError], object] = lambda error: _notes.warning("%s", error),
) -> Snapshot:
    """Feed a monitor JSON Lines until they end, as `streampr monitor` does, and return its figures.

    Other threads may read the monitor meanwhile.

    Args:
        monitor: The monitor to feed. To resume from `state`, it must be a new one.
        events: A file or a named pipe; by default standard input.
        id: The field that joins a label to its prediction.
        score: The field of the score.
        label: The field of the label.
        time: The field of the event's time.
        by: The field or fields to group by.
        follow: Whether to wait for the file to grow, and to reopen it when it is rotated.
        listen: A port, or "HOST:PORT", on which to serve /metrics. The default host is 127.0.0.1.
        state: A file to resume from, and to save to.
        checkpoint_every: How often to save.
        confidence: The level of the intervals.
        until: Called between batches, and ten times a second while none comes. True ends the run.
        on_bad_line: Called with the error about a line that is left out, at most once a second
            after the first ten. By default the error is logged.
    """
    for name in filter(is_uri, (os.fspath(events), os.fspath(state or ""))):
        raise InputError(f"{shown_name(name)} is a URI. A monitor follows, and locks, local files.")
    every = as_duration(checkpoint_every, "time between checkpoints")
    z_score(confidence)
    groups = [by] if isinstance(by, str) else list(by or ())
    fields = {"id": id, "score": score, "label": label, "time": time}
    named = {f"{role} field": name for role, name in fields.items()}
    named_groups = {"groups by": ",".join(groups) or None}
    monitor.take(None, replace(monitor.bookmark, fields=named | named_groups))
    saved = Path(state) if state else None
    with ExitStack() as stack:
        if saved:
            stack.enter_context(_locked(saved))
            _resume(monitor, saved)
        feed = stack.enter_context(closing(_opened(events, follow, bool(saved), monitor, until)))
        reader = LineReader(monitor, fields, groups, _throttled(on_bad_line))
        if saved and not saved.exists():  # A state that cannot be written is best found out now.
            monitor.take(None, replace(monitor.bookmark, position=feed.position() or None))
            monitor.save(saved)
        if listen is not None:
            stack.enter_context(_serving(monitor, str(listen), confidence))
        _run(monitor, feed, reader, saved, every, until)
    return monitor.snapshot(confidence=confidence)


def _run(
    monitor: Monitor,
    feed: Feed,
    reader: LineReader,
    state: Path | None,
    every: float,
    until: Callable[[], bool],
) -> None:
    heard_at = time.monotonic()
    due, saver, said = heard_at + every, None, set()
    try:
        while not feed.done and not until():
            line, block = feed.read(_WAIT)
            if line == 1 and block.startswith(_COMPRESSED):
                raise InputError(f"{feed.name} is compressed.", "Unpack it into a pipe.")
            if monitor.bookmark.timed:
                monitor.note_silence(time.monotonic() - heard_at)
            elif not math.isnan(monitor.now):
                monitor.advance(time.time())
            before = monitor.now
            reader.feed(block, feed.name, line, feed.position())
            heard_at = heard_at if monitor.now == before else time.monotonic()
            for doubt in reader.doubts() if block else ():
                if doubt not in said:
                    said.add(doubt)
                    _notes.warning("Warning: %s", doubt)
            if block and line == 1:  # A file's first lines are what tells it from its successor.
                due = 0
            if state and time.monotonic() >= due and not (saver and saver.is_alive()):
                due = time.monotonic() + every
                saver = threading.Thread(target=_save_or_warn, args=[monitor, state])
                saver.start()
    finally:
        if saver:
            saver.join()
    if state:
        monitor.save(state)


def _save_or_warn(monitor: Monitor, state: Path) -> None:
    try:
        monitor.save(state)
    except OSError as error:  # The last one is whole, and the disk may have room again soon.
        _notes.warning("Warning: no checkpoint was written: %s.", error.strerror)


def _opened(
    events: str | os.PathLike[str],
    follow: bool,
    resumable: bool,
    monitor: Monitor,
    until: Callable[[], bool],
) -> Feed:
    if events == "-":
        return Feed(os.dup(sys.stdin.fileno()), "standard input")
    if (path := Path(events)).is_dir():
        raise InputError(f"{path} is a folder, and the monitor reads one file.")
    if follow and path.parent.is_dir() and not path.exists():  # As in the middle of a rotation.
        _notes.info("Waiting for %s to appear.", path)
        while not path.exists() and not until():
            time.sleep(_WAIT)
    if path.is_file():
        return FileFeed(path, follow, resumable, monitor.bookmark.position)
    return Feed(os.open(path, os.O_RDONLY), str(path))


@contextmanager
def _locked(state: Path) -> Iterator[None]:
    """Keep other processes out. The state is replaced at each save, so the lock is beside it."""
    real = state.resolve()
    with real.with_name(f".{real.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{state} is in use by another monitor.") from None
        yield


def _resume(monitor: Monitor, state: Path) -> None:
    if not state.exists():
        return
    if not isinstance(saved := load(state), Monitor):
        raise InputError(f"{state} is not the state of a monitor.", "Choose another `state=`.")
    if monitor.waiting or not math.isnan(monitor.now):
        cause = f"The monitor has had events already, and {state} may hold the same ones."
        raise InputError(cause, "Resume with a new Monitor.")
    try:
        monitor.merge(saved)  # Which takes on new thresholds and limits.
    except InputError as error:
        cause = error.cause.replace("The other monitor has", f"{state} was saved with")
        raise InputError(cause, f"{error.remedy} Or choose another `state=`.".strip()) from None
    monitor.take(None, replace(monitor.bookmark, position=saved.bookmark.position))


def _serving(monitor: Monitor, listen: str, confidence: float) -> AbstractContextManager[None]:
    try:
        from streampr.monitoring.daemon.metrics import serving
    except ModuleNotFoundError:
        remedy = "Install it: pip install prometheus-client"
        raise InputError("Serving metrics needs the Prometheus client.", remedy) from None
    return serving(monitor, listen, confidence)


def _throttled(report: Callable[[InputError], object]) -> Callable[[InputError], None]:
    """Pass on the first ten errors, and then one a second at most."""
    due = -math.inf

    def throttled(error: InputError) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = max(due, now - 9) + 1
            report(error)

    return throttled

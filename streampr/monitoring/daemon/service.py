"""A monitor as a process: reading events, moving time on when they stop, and checkpoints."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from streampr.accumulators.saving import from_node_as, reading_state
from streampr.curves.intervals import z_score
from streampr.inputs.errors import InputError
from streampr.inputs.roles import ID, LABEL, SAMPLING_PROBABILITY, SCORE, TIME, UNIT
from streampr.inputs.times import as_duration
from streampr.monitoring.daemon.inputs import Inputs
from streampr.monitoring.daemon.lines import LineReader
from streampr.monitoring.daemon.source import Source
from streampr.monitoring.events import Events
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.snapshot import Snapshot
from streampr.state.node import MONITOR
from streampr.storage import is_uri, read_bytes, shown_name

_notes = logging.getLogger("streampr")


def run_monitor(
    monitor: Monitor,
    events: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = "-",
    *,
    id: str = "id",
    score: str = "score",
    label: str = "label",
    time: str | None = None,
    units: str | None = None,
    sampling_probability: str | None = None,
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
        events: Files or patterns such as "spool/*.jsonl", whose events are merged by their times.
            Or a named pipe; by default standard input.
        id: The field that joins a label to its prediction.
        score: The field of the score.
        label: The field of the label.
        time: The field of the event's time. By default it is "time" or, without that, the arrival.
        units: The field that ties predictions together, such as their user.
        sampling_probability: The field of a row's chance of getting a label, if not of that name.
        by: The field or fields to group by.
        follow: Whether to wait for files to grow or to appear, and to go on after a rotation.
        listen: A port, or "HOST:PORT", on which to serve the report, /metrics and /healthz. The
            default host is 127.0.0.1.
        state: A file to resume from, and to save to.
        checkpoint_every: How often to save.
        confidence: The level of the intervals.
        until: Called between batches, and ten times a second while none comes. True ends the run.
        on_bad_line: Called with the error about a line that is left out, at most once a second
            after the first ten. By default the error is logged.
    """
    require_posix()
    several = [events] if isinstance(events, str | os.PathLike) else events
    patterns = [os.fspath(each) for each in several] or ["-"]
    for name in filter(is_uri, (*patterns, os.fspath(state or ""))):
        raise InputError(f"{shown_name(name)} is a URI. A monitor follows, and locks, local files.")
    every = as_duration(checkpoint_every, "time between checkpoints")
    z_score(confidence)
    groups = [by] if isinstance(by, str) else list(by or ())
    fields = {ID: id, SCORE: score, LABEL: label, TIME: time or "time"}
    named = {f"{role} field": name for role, name in fields.items()}
    named_groups = {"groups by": ",".join(groups) or None}
    monitor.take(None, replace(monitor.bookmark, fields=named | named_groups))
    saved = Path(state) if state else None
    with ExitStack() as stack:
        if saved:
            stack.enter_context(_locked(saved))
            _resume(monitor, saved)
        places = monitor.bookmark.position or {}
        inputs = stack.enter_context(closing(Inputs(patterns, follow, bool(saved), places)))
        required = {role: name for role, name in ((TIME, time), (UNIT, units)) if name}
        fields |= {SAMPLING_PROBABILITY: sampling_probability} if sampling_probability else {}
        reader = LineReader(
            monitor, fields | required, groups, _throttled(on_bad_line), [*required]
        )
        if saved and not saved.exists():  # A state that cannot be written is best found out now.
            reader.take(Events.none(), 0, 0, inputs.places)
            monitor.save(saved)
        monitor.note_source(_source(monitor, inputs, reader))
        if listen is not None:
            stack.enter_context(_serving(monitor, str(listen), confidence, inputs))
        _run(monitor, inputs, reader, saved, every, until)
    return monitor.snapshot(confidence=confidence)


def require_posix() -> None:
    """Refuse a system on which files cannot be locked and followed, such as Windows."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        cause = "Running a monitor needs Linux, macOS or another POSIX system."
        raise InputError(cause, "On Windows, use WSL, or feed a Monitor from Python.") from None


def _run(
    monitor: Monitor,
    inputs: Inputs,
    reader: LineReader,
    state: Path | None,
    every: float,
    until: Callable[[], bool],
) -> None:
    heard_at = time.monotonic()
    due, saver, said = heard_at + every, None, set()
    try:
        while not inputs.done and not until():
            found = inputs.read(reader)
            if monitor.bookmark.timed:
                monitor.note_silence(time.monotonic() - heard_at)
            elif not math.isnan(monitor.now):
                monitor.advance(time.time())
            before = monitor.now
            reader.take(*(found or (Events.none(), 0, 0)), inputs.places)
            monitor.note_source(_source(monitor, inputs, reader))
            heard_at = heard_at if monitor.now == before else time.monotonic()
            for doubt in reader.doubts() if found else ():
                if doubt not in said:
                    said.add(doubt)
                    _notes.warning("Warning: %s", doubt)
            if state and time.monotonic() >= due and not (saver and saver.is_alive()):
                due = time.monotonic() + every
                saver = threading.Thread(target=_save_or_warn, args=[monitor, state])
                saver.start()
    finally:
        if saver:
            saver.join()
    if state:
        monitor.save(state)


def _source(monitor: Monitor, inputs: Inputs, reader: LineReader) -> Source:
    join = monitor._join
    return Source(
        paths=inputs.paths,
        inputs=inputs.statuses,
        missing=inputs.missing,
        fields=dict(reader.fields),
        has_times=monitor.bookmark.timed,
        groups_share_ids=join.labels_name_groups and join.table.has_further_slots,
    )


def _save_or_warn(monitor: Monitor, state: Path) -> None:
    try:
        monitor.save(state)
    except OSError as error:  # The last one is whole, and the disk may have room again soon.
        _notes.warning("Warning: no checkpoint was written: %s.", error.strerror)


@contextmanager
def _locked(state: Path) -> Iterator[None]:
    """Keep other processes out. The state is replaced at each save, so the lock is beside it."""
    import fcntl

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
    with reading_state(read_bytes(state), shown_name(state)) as root:
        saved = from_node_as(Monitor, root) if root.kind == MONITOR else None
    if saved is None:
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


def _serving(
    monitor: Monitor, listen: str, confidence: float, inputs: Inputs
) -> AbstractContextManager[None]:
    try:
        from streampr.monitoring.daemon.server import serving
    except ModuleNotFoundError:
        remedy = "Install it: pip install prometheus-client"
        raise InputError("Serving metrics needs the Prometheus client.", remedy) from None
    return serving(monitor, listen, confidence, inputs.health)


def _throttled(report: Callable[[InputError], object]) -> Callable[[InputError], None]:
    """Pass on the first ten errors, and then one a second at most."""
    due = -math.inf

    def throttled(error: InputError) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = max(due, now - 9) + 1
            report(error)

    return throttled

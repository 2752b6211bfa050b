"""Running a monitor as a process: reading events, moving time on when they stop, and checkpoints.

`run_monitor` is public, and is all that `streampr monitor` does besides parsing flags and showing
the result. A monitor's *bookmark* says how far its input has been read. It is handed over together
with the events, so a checkpoint never has the one without the other.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from streampr.accumulators.saving import from_node_as, reading_state
from streampr.curves.intervals import z_score
from streampr.inputs.errors import InputError
from streampr.inputs.roles import ID, LABEL, SAMPLING_PROBABILITY, SCORE, TIME, UNIT, Role
from streampr.inputs.times import as_duration
from streampr.monitoring.daemon.inputs import STANDARD_INPUT, EventBatch, Inputs
from streampr.monitoring.daemon.lines import LineReader
from streampr.monitoring.daemon.source import SourceStatus
from streampr.monitoring.events import Events
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.snapshot import Snapshot
from streampr.state.node import MONITOR
from streampr.storage import is_uri, read_bytes, shown_name

_BAD_LINES_IN_A_BURST = 10
_SECONDS_PER_BAD_LINE = 1
"""The limits on reports of bad lines, which show a mistake at once but cannot flood the log."""
_logger = logging.getLogger("streampr")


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
    on_bad_line: Callable[[InputError], object] = lambda error: _logger.warning("%s", error),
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
    patterns = _as_patterns(events)
    _refuse_uris([*patterns, os.fspath(state or "")])
    checkpoint_seconds = as_duration(checkpoint_every, "time between checkpoints")
    z_score(confidence)  # A bad level is refused now, and not when the events have ended.
    state_path = Path(state) if state else None

    group_fields = [by] if isinstance(by, str) else list(by or ())
    fields = {ID: id, SCORE: score, LABEL: label, TIME: time or "time"}
    _record_fields(monitor, fields, group_fields)
    if sampling_probability:
        fields[SAMPLING_PROBABILITY] = sampling_probability
    required_roles = []  # These fields are optional, so a misspelt name would pass unnoticed.
    if time:
        required_roles.append(TIME)
    if units:
        fields[UNIT] = units
        required_roles.append(UNIT)

    with ExitStack() as stack:
        if state_path:
            stack.enter_context(_locked(state_path))
            _resume(monitor, state_path)
        positions = monitor.bookmark.position or {}
        inputs = Inputs(patterns, positions, follow=follow, resumable=state_path is not None)
        stack.callback(inputs.close)
        reader = LineReader(monitor, fields, group_fields, _throttled(on_bad_line), required_roles)
        with ExitStack() as if_start_fails:
            if state_path and not state_path.exists():
                # A state that cannot be written is best found out now.
                _hand_over(None, inputs, reader)
                monitor.save(state_path)
                if_start_fails.callback(state_path.unlink)  # Its settings would bind the next run.
            monitor.note_source(_describe_source(monitor, inputs, reader))
            if listen is not None:
                stack.enter_context(_serving(monitor, str(listen), confidence, inputs))
            if_start_fails.pop_all()

        checkpoints = None
        if state_path:
            checkpoints = _Checkpoints(monitor, state_path, checkpoint_seconds)
        _feed_monitor(monitor, inputs, reader, checkpoints, until)
        if state_path:
            monitor.save(state_path)
    return monitor.snapshot(confidence=confidence)


def require_posix() -> None:
    """Refuse a system on which files cannot be locked and followed, such as Windows."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        cause = "Running a monitor needs Linux, macOS or another POSIX system."
        raise InputError(cause, "On Windows, use WSL, or feed a Monitor from Python.") from None


def _as_patterns(events: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[str]:
    """Return the `events` argument as a list of text. An empty list means standard input."""
    paths = [events] if isinstance(events, str | os.PathLike) else events
    return [os.fspath(path) for path in paths] or [STANDARD_INPUT]


def _refuse_uris(names: Sequence[str]) -> None:
    for name in names:
        if is_uri(name):
            cause = f"{shown_name(name)} is a URI. A monitor follows, and locks, local files."
            raise InputError(cause, "Give a local path.")


def _record_fields(monitor: Monitor, fields: Mapping[Role, str], group_fields: list[str]) -> None:
    """Put the fields' names in the bookmark, so that a checkpoint with other names is refused.

    The keys are stored in checkpoints, and the message about a difference quotes them.
    """
    names: dict[str, str | None] = {f"{role} field": name for role, name in fields.items()}
    names["groups by"] = ",".join(group_fields) or None
    monitor.take(None, replace(monitor.bookmark, fields=names))


class _Checkpoints:
    """Saves a monitor regularly, on another thread so that the reading goes on."""

    def __init__(self, monitor: Monitor, state: Path, every_seconds: float) -> None:
        self._monitor = monitor
        self._state = state
        self._every_seconds = every_seconds
        self._due_at = time.monotonic() + every_seconds
        self._thread: threading.Thread | None = None

    def begin_if_due(self) -> None:
        """Begin to save if it is time, and the last save has ended."""
        is_saving = self._thread is not None and self._thread.is_alive()
        if is_saving or time.monotonic() < self._due_at:
            return
        self._due_at = time.monotonic() + self._every_seconds
        self._thread = threading.Thread(target=self._save_or_warn)
        self._thread.start()

    def wait(self) -> None:
        """Wait for any save that is under way."""
        if self._thread is not None:
            self._thread.join()

    def _save_or_warn(self) -> None:
        try:
            self._monitor.save(self._state)
        except OSError as error:
            # The last checkpoint is whole, and the disk may have room again soon.
            _logger.warning("Warning: no checkpoint was written: %s.", error.strerror)


def _feed_monitor(
    monitor: Monitor,
    inputs: Inputs,
    reader: LineReader,
    checkpoints: _Checkpoints | None,
    until: Callable[[], bool],
) -> None:
    """Pass events to the monitor until the inputs end or `until` says so."""
    time_moved_at = time.monotonic()
    warned_of: set[str] = set()
    try:
        while not inputs.are_exhausted and not until():
            batch = inputs.read(reader)
            _let_time_pass(monitor, silent_seconds=time.monotonic() - time_moved_at)
            event_time_before = monitor.now
            _hand_over(batch, inputs, reader)
            monitor.note_source(_describe_source(monitor, inputs, reader))
            if monitor.now != event_time_before:
                time_moved_at = time.monotonic()
            if batch is not None:
                _log_new_warnings(reader, warned_of)
            if checkpoints is not None:
                checkpoints.begin_if_due()
    finally:
        if checkpoints is not None:
            checkpoints.wait()


def _let_time_pass(monitor: Monitor, silent_seconds: float) -> None:
    """Tell the monitor of the machine's clock, `silent_seconds` after an event last moved time on.

    If events bring their times, only the recent view ages. If they are stamped on arrival, the
    machine's clock is the stream's.
    """
    has_events = not math.isnan(monitor.now)
    if monitor.bookmark.timed:
        monitor.note_silence(silent_seconds)
    elif has_events:
        monitor.advance(time.time())


def _hand_over(batch: EventBatch | None, inputs: Inputs, reader: LineReader) -> None:
    """Give the monitor any events, and the positions, which a rotation changes even without any."""
    if batch is None:
        batch = EventBatch(events=Events.empty(), lines=0, bad_lines=0)
    reader.hand_to_monitor(batch.events, batch.lines, batch.bad_lines, inputs.positions)


def _log_new_warnings(reader: LineReader, warned_of: set[str]) -> None:
    """Log the reader's warnings that are not in `warned_of`, and add them to it."""
    for warning in reader.warnings():
        if warning not in warned_of:
            warned_of.add(warning)
            _logger.warning("Warning: %s", warning)


def _describe_source(monitor: Monitor, inputs: Inputs, reader: LineReader) -> SourceStatus:
    join = monitor._join
    return SourceStatus(
        paths=inputs.paths,
        inputs=inputs.statuses,
        missing=inputs.missing,
        fields=dict(reader.fields),
        has_times=monitor.bookmark.timed,
        groups_share_ids=join.labels_name_groups and join.table.has_further_slots,
    )


@contextmanager
def _locked(state: Path) -> Iterator[None]:
    """Keep other processes out. The state is replaced at each save, so the lock is beside it."""
    import fcntl

    real_path = state.resolve()
    with real_path.with_name(f".{real_path.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            remedy = "Stop that monitor, or choose another `state=`."
            raise InputError(f"{state} is in use by another monitor.", remedy) from None
        yield


def _resume(monitor: Monitor, state: Path) -> None:
    """Load a checkpoint into a new monitor, if the file exists."""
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
        monitor.merge(saved)  # The monitor keeps its own thresholds and limits, which may be new.
    except InputError as error:
        cause = error.cause.replace("The other monitor has", f"{state} was saved with")
        raise InputError(cause, f"{error.remedy} Or choose another `state=`.".strip()) from None
    # A merge drops the positions, since two monitors have read different files.
    monitor.take(None, replace(monitor.bookmark, position=saved.bookmark.position))


def _serving(
    monitor: Monitor, listen: str, confidence: float, inputs: Inputs
) -> AbstractContextManager[None]:
    """Return the server's context, or raise if the optional Prometheus client is missing."""
    try:
        from streampr.monitoring.daemon.server import serving
    except ModuleNotFoundError:
        remedy = "Install it: pip install prometheus-client"
        raise InputError("Serving metrics needs the Prometheus client.", remedy) from None
    return serving(monitor, listen, confidence, inputs.health)


def _throttled(report: Callable[[InputError], object]) -> Callable[[InputError], None]:
    """Return a function that reports a burst of errors, and then one a second at most.

    It is a token bucket: each report uses up a second, and unused seconds are saved up to a limit.
    """
    next_report_at = -math.inf

    def report_if_allowed(error: InputError) -> None:
        nonlocal next_report_at
        now = time.monotonic()
        if now < next_report_at:
            return
        with_full_bucket = now - (_BAD_LINES_IN_A_BURST - 1) * _SECONDS_PER_BAD_LINE
        next_report_at = max(next_report_at, with_full_bucket) + _SECONDS_PER_BAD_LINE
        report(error)

    return report_if_allowed

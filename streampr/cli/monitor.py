"""The command `streampr monitor`: its flags, its signals and its display on a terminal."""

import json
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import click

from streampr.cli.help import Command, Form, HelpOption
from streampr.cli.messages import INTERRUPTED, warn
from streampr.columns.labels import as_number_if_any
from streampr.inputs.errors import InputError
from streampr.inputs.thresholds import as_threshold_list
from streampr.monitoring.monitor import Monitor
from streampr.options import as_flags

_REFRESH = 1.0
"""The seconds between two drawings of the summary, which is as often as anyone reads it."""
_REST_PER_DRAWING = 10
"""A slow drawing is followed by a pause of so many times its length, to leave time for events."""
_FILES = "JSON Lines, or patterns such as 'spool/*.jsonl'; standard input by default."
_field = partial(HelpOption, heading="Fields and labels")
_time = partial(HelpOption, heading="Windows and waiting")
_alarm = partial(HelpOption, heading="Alarms")
_run = partial(HelpOption, heading="Running")
_FLAGS_OF_THE_RUN = [
    _field("--id", "FIELD", "What joins the two (default id).", default="id"),
    _field("--score", "FIELD", "The score (default score).", default="score"),
    _field("--label", "FIELD", "The label (default label).", default="label"),
    _field("--time", "FIELD", "The event's time (default time, or its arrival)."),
    _field(
        "--unit", "FIELD", "What ties predictions together, such as the user.", argument="units"
    ),
    _field("--sampling-probability", "FIELD", "A row's chance of getting a label."),
    _field("--by", "FIELDS", "Group by these, such as the model's version."),
    _run("--follow", None, "Wait for FILES to grow, appear or be rotated."),
    _run("--listen", "[HOST:]PORT", "Serve a page and /metrics, on 127.0.0.1 by default."),
    _run("--state", "FILE", "Resume from this, and save to it."),
    _run("--checkpoint-every", "TIME", "How often to save (default 1m).", default="1m"),
    HelpOption("--confidence", "LEVEL", "That of the intervals (default 0.95).", default=0.95),
]
_FLAGS_OF_THE_MONITOR = [
    HelpOption("--thresholds", "LIST", "The thresholds in live use."),
    _field("--pos-label", "VALUE", "The positive label; all others are negative."),
    _field("--ignore-label", "VALUE", "Leave out the rows with this label."),
    _time("--window", "TIME", "Its length (default 24h).", default="24h"),
    _time("--step", "TIME", "It moves by this (default 1h, or a tenth of it)."),
    _time("--maturity", "TIME", "How long a row waits for its label (default 24h).", default="24h"),
    _time("--unlabelled", "negative|skip|estimate", "What a row without one then is."),
    _time("--unmatched", "skip", "Measure even if over 2% of positives find no prediction."),
    _time("--max-waiting", "N", "Drop new ids while so many wait (default 10M).", default=10**7),
    _time("--resolution", "R", "Finer bins for more memory (default 2048).", default=2048),
    _alarm("--min-precision", "X", "When precision at a threshold is lower.", type=float),
    _alarm("--min-recall", "X", "When recall at a threshold is lower.", type=float),
    _alarm("--min-ap", "X", "When AP is lower.", type=float),
    _alarm("--max-drop", "X", "When AP has dropped by more.", type=float),
    _alarm("--baseline", "STATE", "From this, as well as from the monitor's earlier rows."),
]


def _monitor(
    paths: tuple[str, ...], form: Form, by: str | None, confidence: float, **given: Any
) -> None:
    """Follow a live model: join scores with late labels, and report or serve the result."""
    from streampr.monitoring.daemon.service import require_posix, run_monitor
    from streampr.render.monitor import as_markdown, as_text
    from streampr.render.terminal import print_text

    require_posix()  # Before the signals, some of which other systems lack too.
    settings = {str(flag.name): given.pop(str(flag.name)) for flag in _FLAGS_OF_THE_MONITOR}
    settings["thresholds"] = as_threshold_list(settings["thresholds"] or None)
    for name in ("pos_label", "ignore_label"):
        settings[name] = None if settings[name] is None else as_number_if_any(settings[name])
    model_monitor = Monitor(**settings)
    with (
        _catch_stop_signals() as stop_signals,
        _display(model_monitor, confidence, wanted=form == "text") as refresh,
    ):

        def should_stop() -> bool:
            refresh()
            return bool(stop_signals)

        snapshot = run_monitor(
            model_monitor,
            list(paths) or "-",
            by=[name.strip() for name in by.split(",")] if by else None,
            until=should_stop,
            on_bad_line=_report_bad_line,
            confidence=confidence,
            **given,
        )
    if form == "json":
        print(json.dumps(snapshot.to_dict()))
    else:
        print_text(as_markdown(snapshot) if form == "markdown" else as_text(snapshot))
    if signal.SIGINT in stop_signals:
        raise click.exceptions.Exit(INTERRUPTED)


monitor = Command(
    "monitor", _monitor, ("[FILES]...", _FILES), [*_FLAGS_OF_THE_RUN, *_FLAGS_OF_THE_MONITOR]
)


@contextmanager
def _catch_stop_signals() -> Iterator[list[int]]:
    """Yield a list that gathers the signals to stop, which wait until no event is half counted."""
    stop_signals: list[int] = []

    def record(number: int, frame: FrameType | None) -> None:
        stop_signals.append(number)

    handlers: dict[int, Callable[[int, FrameType | None], None] | signal.Handlers] = {
        signal.SIGTERM: record,
        signal.SIGINT: record,
    }
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # It is ignored under nohup.
        handlers[signal.SIGHUP] = record
    handlers[signal.SIGPIPE] = signal.SIG_IGN  # Or a scraper that hangs up would end the program.
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield stop_signals
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _report_bad_line(error: InputError) -> None:
    warn(f"{error.cause} The line is left out. {as_flags(error.remedy)}".rstrip())


@contextmanager
def _display(
    model_monitor: Monitor, confidence: float, wanted: bool
) -> Iterator[Callable[[], None]]:
    """Yield a function that redraws the summary when that is due, if there is a terminal."""
    if not (wanted and sys.stdout.isatty()):
        yield lambda: None
        return
    from rich.live import Live
    from rich.text import Text

    from streampr.render.monitor import as_text

    due = 0.0

    def refresh() -> None:
        nonlocal due
        start = time.monotonic()
        if start >= due:
            text = as_text(model_monitor.snapshot(confidence=confidence))
            live.update(Text.from_ansi(text, no_wrap=True), refresh=True)
            elapsed = time.monotonic() - start
            due = start + max(_REFRESH, _REST_PER_DRAWING * elapsed)

    with Live(auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty()) as live:
        yield refresh

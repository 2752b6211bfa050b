"""`streampr monitor`."""

import json
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, cast

import typer

from streampr.cli.flags import Json, flag
from streampr.cli.messages import warn
from streampr.columns.labels import typed
from streampr.inputs.errors import InputError
from streampr.inputs.thresholds import as_threshold_list
from streampr.monitoring.monitor import Monitor
from streampr.options import as_flags

_REFRESH = 1.0
_field = partial(flag, panel="Fields and labels")
_time = partial(flag, panel="Windows and waiting")
_alarm = partial(flag, panel="Alarms")
_run = partial(flag, panel="Running")


def monitor(
    events: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILES",
            help="JSON Lines, or patterns such as 'spool/*.jsonl'; standard input by default.",
            show_default=False,
        ),
    ] = None,
    thresholds: Annotated[
        str | None, flag("--thresholds", "LIST", "The thresholds in live use.")
    ] = None,
    confidence: Annotated[
        float, flag("--confidence", "LEVEL", "That of the intervals (default 0.95).")
    ] = 0.95,
    as_json: Json = False,
    id: Annotated[str, _field("--id", "FIELD", "What joins the two (default id).")] = "id",
    score: Annotated[str, _field("--score", "FIELD", "The score (default score).")] = "score",
    label: Annotated[str, _field("--label", "FIELD", "The label (default label).")] = "label",
    time: Annotated[
        str | None, _field("--time", "FIELD", "The event's time (default time, or its arrival).")
    ] = None,
    units: Annotated[
        str | None, _field("--unit", "FIELD", "What ties predictions together, such as the user.")
    ] = None,
    sampling_probability: Annotated[
        str | None, _field("--sampling-probability", "FIELD", "A row's chance of getting a label.")
    ] = None,
    by: Annotated[
        str | None, _field("--by", "FIELDS", "Group by these, such as the model's version.")
    ] = None,
    pos_label: Annotated[
        str | None, _field("--pos-label", "VALUE", "The positive label; all others are negative.")
    ] = None,
    ignore_label: Annotated[
        str | None, _field("--ignore-label", "VALUE", "Leave out the rows with this label.")
    ] = None,
    window: Annotated[str, _time("--window", "TIME", "Its length (default 24h).")] = "24h",
    step: Annotated[
        str | None, _time("--step", "TIME", "It moves by this (default 1h, or a tenth of it).")
    ] = None,
    maturity: Annotated[
        str, _time("--maturity", "TIME", "How long a row waits for its label (default 24h).")
    ] = "24h",
    unlabelled: Annotated[
        str, _time("--unlabelled", "skip|negative", "A row without one then (default skip).")
    ] = "skip",
    max_waiting: Annotated[
        int, _time("--max-waiting", "N", "Drop new ids while so many wait (default 10M).")
    ] = 10_000_000,
    resolution: Annotated[
        int, _time("--resolution", "R", "Finer bins for more memory (default 2048).")
    ] = 2048,
    min_precision: Annotated[
        float | None, _alarm("--min-precision", "X", "When precision at a threshold is lower.")
    ] = None,
    min_recall: Annotated[
        float | None, _alarm("--min-recall", "X", "When recall at a threshold is lower.")
    ] = None,
    min_ap: Annotated[float | None, _alarm("--min-ap", "X", "When AP is lower.")] = None,
    max_drop: Annotated[
        float | None, _alarm("--max-drop", "X", "When AP has dropped by more.")
    ] = None,
    baseline: Annotated[
        str | None, _alarm("--baseline", "STATE", "From this, and not from the first settled rows.")
    ] = None,
    follow: Annotated[
        bool, _run("--follow", None, "Wait for FILES to grow, appear or be rotated.")
    ] = False,
    listen: Annotated[
        str | None,
        _run("--listen", "[HOST:]PORT", "Serve a page and /metrics, on 127.0.0.1 by default."),
    ] = None,
    state: Annotated[
        str | None, _run("--state", "FILE", "Resume from this, and save to it.")
    ] = None,
    checkpoint_every: Annotated[
        str, _run("--checkpoint-every", "TIME", "How often to save (default 1m).")
    ] = "1m",
) -> None:
    """Follow a live model: join scores with late labels, and report or serve the result."""
    from streampr.monitoring.daemon.service import run_monitor
    from streampr.render.monitor import as_text
    from streampr.render.terminal import print_text

    watched = Monitor(
        window=window,
        step=step,
        maturity=maturity,
        thresholds=as_threshold_list(thresholds or None),
        unlabelled=cast(Any, unlabelled),
        resolution=resolution,
        max_waiting=max_waiting,
        min_precision=min_precision,
        min_recall=min_recall,
        min_ap=min_ap,
        max_drop=max_drop,
        baseline=baseline,
        pos_label=None if pos_label is None else typed(pos_label),
        ignore_label=None if ignore_label is None else typed(ignore_label),
    )
    with _signals() as stops, _display(watched, confidence, not as_json) as refresh:
        snapshot = run_monitor(
            watched,
            events or "-",
            id=id,
            score=score,
            label=label,
            time=time,
            units=units,
            sampling_probability=sampling_probability,
            by=[name.strip() for name in by.split(",")] if by else None,
            follow=follow,
            listen=listen,
            state=state,
            checkpoint_every=checkpoint_every,
            confidence=confidence,
            until=lambda: refresh() or bool(stops),
            on_bad_line=_report,
        )
    print(json.dumps(snapshot.to_dict())) if as_json else print_text(as_text(snapshot))
    if signal.SIGINT in stops:
        raise typer.Exit(130)


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Yield the signals to stop that have come. They wait until no event is half counted."""
    stops: list[int] = []
    handlers: dict[int, Any] = dict.fromkeys(
        (signal.SIGTERM, signal.SIGINT), lambda number, _: stops.append(number)
    )
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        handlers[signal.SIGHUP] = handlers[signal.SIGTERM]
    handlers[signal.SIGPIPE] = signal.SIG_IGN  # Or a scraper that hangs up would end the program.
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield stops
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _report(error: InputError) -> None:
    warn(f"{error.cause} The line is left out. {as_flags(error.remedy)}".rstrip())


@contextmanager
def _display(watched: Monitor, confidence: float, wanted: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that redraws the summary when that is due, if there is a terminal."""
    if not (wanted and sys.stdout.isatty()):
        yield lambda: None
        return
    from rich.live import Live

    from streampr.render.monitor import as_text

    due = 0.0

    def refresh() -> None:
        nonlocal due
        if (start := time.monotonic()) >= due:
            live.update(as_text(watched.snapshot(confidence=confidence)), refresh=True)
            due = start + max(_REFRESH, 10 * (time.monotonic() - start))  # A tenth of the time.

    with Live(auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty()) as live:
        yield refresh

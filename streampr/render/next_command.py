"""The command that searches a monitor's events for the cause of its alarms."""

from datetime import UTC, datetime
from typing import NamedTuple

from streampr.inputs.roles import ID, LABEL, SCORE, TIME, UNIT
from streampr.inputs.times import DAY
from streampr.monitoring.snapshot import Snapshot
from streampr.render import shell
from streampr.render.alarms import is_about_the_model

_PERIODS = (60, 300, 900, 3600, 6 * 3600, DAY, 7 * DAY)
"""The round lengths, in seconds, among which the command's `--every` is chosen."""
_MOST_PERIODS = 500
"""More periods would make the search slow, and leave few positives in each."""
_WINDOWS_BEFORE = 8
"""How many windows of rows from before the alarm the search has to compare with."""
_PLACEHOLDER = "EVENTS.jsonl"


class NextCommand(NamedTuple):
    purpose: str
    line: str


def next_command(snapshot: Snapshot) -> NextCommand | None:
    """Return the command for the alarms that stand or, without any, for the last that ended."""
    alarms = list(filter(is_about_the_model, snapshot.alarms))
    if not alarms:
        past_alarms = list(filter(is_about_the_model, snapshot.past_alarms))
        alarms = past_alarms[-1:]
    source = snapshot.source
    if not alarms or (source is not None and not source.has_times):
        return None

    paths = source.paths if source else ()
    words = [
        "streampr diagnose",
        *map(shell.quote, paths or [_PLACEHOLDER]),
        *_field_flags(snapshot),
        *_label_flags(snapshot),
        *_time_flags(snapshot, fault_began=min(alarm.since for alarm in alarms)),
    ]
    purpose = "To find the cause, run this."
    if not paths:
        purpose = (
            f"To find the cause, run this on a file of the events, in place of {_PLACEHOLDER}."
        )
    return NextCommand(f"{purpose} Give --by any other fields to search.", " ".join(words))


def _field_flags(snapshot: Snapshot) -> list[str]:
    source = snapshot.source
    fields = {ID: "id", TIME: "time"} | (source.fields if source else {})
    if source and source.groups_share_ids:
        fields[ID] = ",".join([fields[ID], *snapshot.by])
    flags = {"id": ID, "score": SCORE, "label": LABEL, "time": TIME, "unit": UNIT}
    words = [shell.flag(flag, fields[role]) for flag, role in flags.items() if role in fields]
    if snapshot.by:
        words.append(shell.flag("by", ",".join(snapshot.by)))
    return words


def _label_flags(snapshot: Snapshot) -> list[str]:
    settings = snapshot.settings
    rule = settings.template._rule
    labels = {"pos-label": rule.pos_label, "ignore-label": rule.ignore_label}
    words = [shell.flag(flag, str(label)) for flag, label in labels.items() if label is not None]
    # A diagnosis estimates no rows, and young rows have too few labels to pass for a fair sample.
    treatment = "negative" if settings.unlabelled == "negative" else "skip"
    words.append(shell.flag("unlabelled", treatment))
    # A log's first labels may be for predictions that are not in it.
    words.append(shell.flag("unmatched", "skip"))
    return words


def _time_flags(snapshot: Snapshot, fault_began: float) -> list[str]:
    settings = snapshot.settings
    since = fault_began - settings.maturity - _WINDOWS_BEFORE * settings.window
    every = _choose_period(settings.step, searched_seconds=snapshot.now - since)
    start = datetime.fromtimestamp(max(since, 0) // every * every, UTC)
    suspected = datetime.fromtimestamp(fault_began, UTC)
    return [
        shell.flag("every", shell.duration_argument(every)),
        shell.flag("since", shell.time_argument(start)),
        shell.flag("maturity", shell.duration_argument(settings.maturity)),
        "--include-immature",
        shell.flag("suspected-since", shell.time_argument(suspected)),
    ]


def _choose_period(step: float, searched_seconds: float) -> float:
    """Return a round period of about the monitor's step, or longer if there would be too many."""
    rounded_step = max((period for period in _PERIODS if period <= step), default=_PERIODS[0])
    shortest = max(rounded_step, searched_seconds / _MOST_PERIODS)
    return min((period for period in _PERIODS if period >= shortest), default=_PERIODS[-1])

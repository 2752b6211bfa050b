"""What a monitor reads, and what is amiss with its inputs."""

from streampr.inputs.times import DAY
from streampr.monitoring.daemon.source import InputStatus
from streampr.monitoring.snapshot import Snapshot
from streampr.render.wording import Facts

_MOST_LISTED = 10
"""A glob may match thousands of files, which would push the figures off the screen."""
_SECONDS_BY_UNIT = {"day": DAY, "hour": 3600, "minute": 60}


def input_facts(snapshot: Snapshot) -> Facts:
    """Return a line for each input, with the time since it last brought a line."""
    inputs = snapshot.source.inputs if snapshot.source else ()
    # Of many inputs, those that have been silent for longest matter most.
    listed = sorted(inputs, key=_silent_since)[:_MOST_LISTED]
    lines = sorted(_input_line(status, snapshot.taken_at) for status in listed)
    if len(inputs) > len(listed):
        lines.append(f"and {len(inputs) - len(listed):,} more files")
    if snapshot.source and not inputs:
        lines.append("nothing")
    return [("Reads" if index == 0 else "", line) for index, line in enumerate(lines)]


def input_warnings(snapshot: Snapshot) -> list[str]:
    """Return a sentence for each input that is missing, or has been silent for over a step."""
    source = snapshot.source
    if source is None:
        return []
    warnings = [f"An input is missing: no file matches {path}." for path in source.missing]
    silent = [
        status
        for status in sorted(source.inputs, key=_silent_since)
        if not status.has_ended
        and snapshot.taken_at - _silent_since(status) > snapshot.settings.step
    ]
    for status in silent[:_MOST_LISTED]:
        silence = _format_duration(snapshot.taken_at - _silent_since(status))
        warnings.append(f"An input is silent: {status.name} has brought no line for {silence}.")
    if len(silent) > _MOST_LISTED:
        warnings.append(f"{len(silent) - _MOST_LISTED:,} more inputs are silent.")
    return warnings


def _silent_since(status: InputStatus) -> float:
    return status.opened_at if status.last_line_at is None else status.last_line_at


def _input_line(status: InputStatus, now: float) -> str:
    if status.has_ended:
        return f"{status.name}, to its end"
    if status.last_line_at is None:
        age = _format_duration(now - status.opened_at)
        return f"{status.name}, silent since it was opened {age} ago"
    return f"{status.name}, whose last line came {_format_duration(now - status.last_line_at)} ago"


def _format_duration(seconds: float) -> str:
    """Write a length of time roughly.

    >>> _format_duration(1.2), _format_duration(90), _format_duration(200_000)
    ('1 second', '90 seconds', '2 days')
    """
    for unit, length in _SECONDS_BY_UNIT.items():
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}s"
    whole = max(int(seconds), 0)
    return "1 second" if whole == 1 else f"{whole} seconds"

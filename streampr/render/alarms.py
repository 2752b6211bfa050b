"""A monitor's alarms as sentences, which the page and the command's text share."""

from datetime import UTC, datetime

from streampr.monitoring.alarms import LABELS_STOPPED, MAX_DROP, MIN_AP, Alarm
from streampr.options import flag_of
from streampr.render.figures import ratio

_FIGURES = {MIN_AP: "AP", "min_precision": "Precision", "min_recall": "Recall"}
"""The figure that each signal sets a limit on."""


def sentence(alarm: Alarm) -> str:
    """Say what an alarm found, where, and since when."""
    where = "all rows" if alarm.group is None else f"the group {alarm.group}"
    when = f"since {moment(alarm.since)}"
    if alarm.until is not None:
        when = f"from {moment(alarm.since)} to {moment(alarm.until)}"

    if alarm.signal == LABELS_STOPPED and alarm.until is None:
        return f"Labels have stopped. The last came at {moment(alarm.since)}."
    if alarm.signal == LABELS_STOPPED:
        return f"Labels had stopped {when}."
    if not is_about_the_model(alarm):
        verb = "have come" if alarm.until is None else "came"
        slow = f"Labels {verb} more slowly than usual in {where} {when}."
        if alarm.value is None:
            return slow
        return f"{slow} Young rows had {alarm.value:.0%} of their usual number of labels."

    verb = "has been" if alarm.until is None else "was"
    outcome = "exceeded" if alarm.signal == MAX_DROP else "missed"
    breach = f"{flag_of(alarm.signal)} {verb} {outcome} in {where} {when}."
    finding = _finding(alarm)
    return f"{breach} {finding}" if finding else breach


def is_about_the_model(alarm: Alarm) -> bool:
    """Say whether an alarm is about a limit, and not about the labels."""
    return alarm.signal == MAX_DROP or alarm.signal in _FIGURES


def moment(seconds: float) -> str:
    """Write epoch seconds as a date and a time in UTC."""
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC"


def _finding(alarm: Alarm) -> str:
    """Say what the figure was when the alarm was raised, or nothing if that was not recorded."""
    if alarm.limit is None or alarm.value is None:
        return ""
    against = f"when the alarm was raised, against a limit of {alarm.limit!r}."
    if alarm.signal == MAX_DROP:
        return f"AP was {ratio(alarm.value)} lower than usual {against}"
    at_threshold = "" if alarm.threshold is None else f" at score >= {alarm.threshold!r}"
    return f"{_FIGURES[alarm.signal]}{at_threshold} was {ratio(alarm.value)} {against}"

"""An alarm, and the record of those that stand and those that have ended."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from streampr.state.node import Fields, Json

MIN_AP = "min_ap"
MAX_DROP = "max_drop"
LABELS_STOPPED = "labels_stopped"
LABELS_SLOW = "labels_slow"
MOST_PAST_ALARMS = 1000
"""As many as a monitor may have groups, so that a fault in every group can be looked up."""


@dataclass(frozen=True)
class Alarm:
    """A limit that the model is shown to miss, or labels that have stopped or slowed down."""

    group: str | None
    """None for all rows."""
    signal: str
    """The argument that set the limit, such as "min_ap"; or "labels_stopped" or "labels_slow"."""
    since: float
    """The epoch seconds from which predictions most likely fell short. It never moves later.

    If labels have stopped, it is the time of the last label."""
    threshold: float | None = None
    """For a precision or a recall."""
    limit: float | None = None
    """The limit that was given. An alarm about labels has none."""
    value: float | None = None
    """What was found when the alarm was raised: the window's figure, or the drop in AP.

    For "labels_slow", it is the labels that came early, as a share of the usual number."""
    until: float | None = None
    """The epoch seconds at which the alarm ended; None while it stands."""


class Subject(NamedTuple):
    """What an alarm is about. One alarm at most stands for a subject."""

    name: str
    """That of the group, or "" for all rows."""
    signal: str
    threshold: float | None = None

    @staticmethod
    def of(alarm: Alarm) -> "Subject":
        return Subject(alarm.group or "", alarm.signal, alarm.threshold)

    def alarm(self, since: float, limit: float | None = None, value: float | None = None) -> Alarm:
        return Alarm(self.name or None, self.signal, since, self.threshold, limit, value)


class AlarmLog:
    """The alarms that stand, and the latest `MOST_PAST_ALARMS` that have ended."""

    def __init__(self) -> None:
        self.standing: dict[Subject, Alarm] = {}
        self.past: list[Alarm] = []
        """In the order in which they ended."""

    def listed(self) -> list[Alarm]:
        """Return the alarms that stand: those of all rows, and then each group's."""
        return sorted(self.standing.values(), key=lambda alarm: alarm.group or "")

    def begin(self, alarm: Alarm) -> None:
        """Raise an alarm. If it reaches back into an ended alarm, that alarm stands again."""
        subject = Subject.of(alarm)
        for ended in [ended for ended in self.past if Subject.of(ended) == subject]:
            if ended.limit == alarm.limit and alarm.since < _end_of(ended):
                self.past.remove(ended)
                alarm = replace(ended, since=min(ended.since, alarm.since), until=None)
        self.standing[subject] = alarm

    def end(self, subject: Subject, until: float) -> None:
        self.past.append(replace(self.standing.pop(subject), until=until))
        del self.past[:-MOST_PAST_ALARMS]

    def copy(self) -> "AlarmLog":
        twin = AlarmLog()
        twin.standing = dict(self.standing)
        twin.past = list(self.past)
        return twin

    def merge(self, other: "AlarmLog") -> None:
        """Add another's alarms. Of two that stand for one subject, the earlier is kept."""
        for subject, alarm in other.standing.items():
            if subject not in self.standing or alarm.since < self.standing[subject].since:
                self.standing[subject] = alarm
        known = set(self.past)
        added = [alarm for alarm in other.past if alarm not in known]
        self.past = sorted(self.past + added, key=_end_of)[-MOST_PAST_ALARMS:]

    def stored(self) -> list[Json]:
        return [list(astuple(alarm)) for alarm in (*self.past, *self.standing.values())]

    def restore(self, counters: Fields) -> None:
        for group, signal, since, *numbers in counters["alarms"]:
            name = None if group is None else str(group)
            alarm = Alarm(name, str(signal), float(since), *_floats(numbers))
            if alarm.until is None:
                self.standing[Subject.of(alarm)] = alarm
            else:
                self.past.append(alarm)


def _end_of(alarm: Alarm) -> float:
    assert alarm.until is not None
    return alarm.until


def _floats(numbers: Iterable[float | None]) -> list[float | None]:
    return [None if number is None else float(number) for number in numbers]

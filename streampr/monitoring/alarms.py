"""An alarm, and the log of a monitor's alarms. `watch.py` decides when alarms begin and end.

An alarm *stands* from when it is raised until it ends. Its *signal* says what kind of alarm it is:
the name of the argument that set a limit, or one of two faults of the labels.
"""

from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from streampr.monitoring.events import ALL_ROWS
from streampr.state.node import Fields, Json

MIN_PRECISION = "min_precision"
MIN_RECALL = "min_recall"
MIN_AP = "min_ap"
MAX_DROP = "max_drop"
LABELS_STOPPED = "labels_stopped"
LABELS_SLOW = "labels_slow"
MOST_PAST_ALARMS = 1000
"""The number of ended alarms that are kept. It is the most groups that a monitor may have, so
that a fault in every group can be looked up."""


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
    """What an alarm is about. At most one alarm stands for each subject."""

    group: str
    """The name of the group, or `ALL_ROWS`."""
    signal: str
    threshold: float | None = None
    """The live threshold of a precision or a recall. Other signals have no threshold."""

    @staticmethod
    def from_alarm(alarm: Alarm) -> "Subject":
        """Return the subject of an alarm."""
        group = alarm.group or ALL_ROWS
        return Subject(group=group, signal=alarm.signal, threshold=alarm.threshold)

    def new_alarm(
        self, since: float, limit: float | None = None, value: float | None = None
    ) -> Alarm:
        """Return a standing alarm about this subject."""
        return Alarm(
            group=None if self.group == ALL_ROWS else self.group,
            signal=self.signal,
            since=since,
            threshold=self.threshold,
            limit=limit,
            value=value,
        )


class AlarmLog:
    """The alarms that stand, and the latest `MOST_PAST_ALARMS` that have ended."""

    def __init__(self) -> None:
        self.standing: dict[Subject, Alarm] = {}
        self.past: list[Alarm] = []
        """The alarms that have ended, in the order in which they ended."""

    def sorted_standing(self) -> list[Alarm]:
        """Return the standing alarms of all rows, followed by each group's standing alarms."""
        return sorted(self.standing.values(), key=lambda alarm: alarm.group or ALL_ROWS)

    def begin(self, alarm: Alarm) -> None:
        """Raise an alarm.

        If it starts before the end of a past alarm with the same subject and limit, the two are
        one fault. The past alarm then stands again, with the earlier of the two starts.
        """
        subject = Subject.from_alarm(alarm)
        past_of_subject = [ended for ended in self.past if Subject.from_alarm(ended) == subject]
        for ended in past_of_subject:
            if ended.limit == alarm.limit and alarm.since < _end_of(ended):
                self.past.remove(ended)
                alarm = replace(ended, since=min(ended.since, alarm.since), until=None)
        self.standing[subject] = alarm

    def end(self, subject: Subject, until: float) -> None:
        """Move a subject's standing alarm to the past alarms, with `until` as its end."""
        alarm = self.standing.pop(subject)
        self.past.append(replace(alarm, until=until))
        del self.past[:-MOST_PAST_ALARMS]

    def copy(self) -> "AlarmLog":
        """Return a log that can be changed without changing this log."""
        duplicate = AlarmLog()
        duplicate.standing = dict(self.standing)
        duplicate.past = list(self.past)
        return duplicate

    def merge(self, other: "AlarmLog") -> None:
        """Add another log's alarms. Of two that stand for one subject, the earlier is kept."""
        for subject, alarm in other.standing.items():
            if subject not in self.standing or alarm.since < self.standing[subject].since:
                self.standing[subject] = alarm
        already_listed = set(self.past)
        added = [alarm for alarm in other.past if alarm not in already_listed]
        self.past = sorted(self.past + added, key=_end_of)[-MOST_PAST_ALARMS:]

    def to_json(self) -> list[Json]:
        """Return all alarms for a checkpoint, each as a list in the order of `Alarm`'s fields."""
        alarms = [*self.past, *self.standing.values()]
        return [list(astuple(alarm)) for alarm in alarms]

    def restore(self, counters: Fields) -> None:
        """Add the alarms that a checkpoint's counters hold under "alarms"."""
        for group, signal, since, threshold, limit, value, until in counters["alarms"]:
            alarm = Alarm(
                group=None if group is None else str(group),
                signal=str(signal),
                since=float(since),
                threshold=_optional_float(threshold),
                limit=_optional_float(limit),
                value=_optional_float(value),
                until=_optional_float(until),
            )
            if alarm.until is None:
                self.standing[Subject.from_alarm(alarm)] = alarm
            else:
                self.past.append(alarm)


def _end_of(alarm: Alarm) -> float:
    """Return the time at which a past alarm ended."""
    assert alarm.until is not None
    return alarm.until


def _optional_float(number: float | None) -> float | None:
    """Return a stored number as a float, and leave None as it is."""
    return None if number is None else float(number)

"""When a monitor's labels have stopped, so that its rows wait and do not settle without them.

Labels have *stopped* when predictions go on and no label has come for much longer than usual. That
is decided at each event from the events before it, so batching and restarts do not change it. The
join asks `LabelStops` up to which time rows may settle. The alarm `labels_stopped` has a test of
its own, in `stats/delays.py`.

A *silence* is the time after one label and before the next. Once it is over, a long silence is
remembered as a *pause*. The *backlog* is the labels that a stop has held up.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.times import DAY
from streampr.monitoring.settings import MonitorSettings
from streampr.state.node import Fields, Json

_FEWEST_LABELS = 30
"""Fewer labels say nothing of how often labels come."""
_MOST_OVERDUE = 20
"""Labels have not stopped until the predictions since the last label would usually have brought
more than so many labels. A smaller number would take the gaps between rare labels for stops."""
_PAUSES_PER_STOP = 2
"""A stop is over so many times as long as the usual pause, so that a job may run somewhat late."""
_MOST_PAUSES = 64
"""Only so many pauses are kept, which bounds their share of a checkpoint."""
_PAUSE_MEMORY = 31 * DAY
"""Older pauses are not usual. A month holds several pauses of a weekly job, and a longer memory
would let old outages hide a new one."""


class Stop(NamedTuple):
    """A stretch of event time in which no row settles."""

    start: float
    end: float
    """Infinite until labels come again. It is then a little later, for their backlog to come."""


class Pause(NamedTuple):
    """A long time between two labels. Pauses sort by their ends."""

    end: float
    length: float


class LabelStops:
    """Follows the times at which labels come, and says up to which time rows may settle."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._maturity = settings.maturity
        self._window = settings.window
        self._step = settings.step
        self._shortest_stop = settings.negligible_delay
        self._stops: list[Stop] = []
        """The stops that may still bear on waiting rows, oldest first."""
        self._pauses: list[Pause] = []
        self._label_count = 0
        self._prediction_count = 0
        self._predictions_at_last_label = 0
        """The value of `_prediction_count` when the latest label came."""
        self.last_label = -math.inf
        """The event time at which the latest label came."""

    @property
    def have_stopped(self) -> bool:
        """Whether labels have stopped, and have not yet come again."""
        return bool(self._stops) and self._stops[-1].end == math.inf

    def follow(self, clock_times: Floats, is_label: Bools, is_prediction: Bools) -> None:
        """Take one or more events, given the clock's time at each event, ascending."""
        label_rows = np.flatnonzero(is_label)
        # Silence i is between label i - 1 and label i of these events. The first silence began in
        # an earlier batch, and the last silence may go on into the next batch.
        start_times = np.append(self.last_label, clock_times[label_rows])
        end_times = np.append(clock_times[label_rows], clock_times[-1:])
        first_rows = np.append(0, label_rows + 1)
        end_rows = np.append(label_rows, len(clock_times))
        # Entry i is the number of all predictions before event i, with one more entry for the end.
        predictions_before = self._prediction_count + np.append(0, is_prediction.cumsum())

        # A shorter silence is no stop, and as a pause it would not lengthen the shortest stop.
        shortest_pause = self._shortest_stop / _PAUSES_PER_STOP
        is_long = (start_times > -math.inf) & (end_times > start_times + shortest_pause)
        for silence in np.flatnonzero(is_long).tolist():
            rows = slice(first_rows[silence], end_rows[silence])
            has_events = rows.start < rows.stop
            if has_events and not self.have_stopped:
                predictions_at_start = self._predictions_at_last_label
                if silence > 0:
                    predictions_at_start = int(predictions_before[rows.start])
                self._look_for_stop(
                    silence_start=float(start_times[silence]),
                    labels_at_start=self._label_count + silence,
                    predictions_at_start=predictions_at_start,
                    prediction_times=clock_times[rows][is_prediction[rows]],
                    prediction_counts=predictions_before[1:][rows][is_prediction[rows]],
                )
            ends_with_label = silence < len(label_rows)
            if ends_with_label:
                self._end_silence(float(start_times[silence]), float(end_times[silence]))

        self._prediction_count = int(predictions_before[-1])
        if len(label_rows):
            self._label_count += len(label_rows)
            self._predictions_at_last_label = int(predictions_before[label_rows[-1] + 1])
            self.last_label = float(start_times[-1])

    def _look_for_stop(
        self,
        silence_start: float,
        labels_at_start: int,
        predictions_at_start: int,
        prediction_times: Floats,
        prediction_counts: Indices,
    ) -> None:
        """Begin a stop at the first of a silence's predictions that shows labels to be missing.

        Args:
            silence_start: The time of the last label.
            labels_at_start: The number of all labels up to then.
            predictions_at_start: The number of all predictions up to then.
            prediction_times: The clock's time at each of the silence's predictions in this batch.
            prediction_counts: The number of all predictions, up to and with each of those.
        """
        if labels_at_start < _FEWEST_LABELS or not predictions_at_start:
            return
        predictions_in_silence = prediction_counts - predictions_at_start
        overdue_labels = predictions_in_silence * labels_at_start / predictions_at_start
        if not len(prediction_times) or overdue_labels[-1] <= _MOST_OVERDUE:
            return
        usual_pause = self._usual_pause(silence_start)
        longest_silence = max(_PAUSES_PER_STOP * usual_pause, self._shortest_stop)
        is_too_long = prediction_times > silence_start + longest_silence
        shows_stop = (overdue_labels > _MOST_OVERDUE) & is_too_long
        if shows_stop.any():
            start = float(prediction_times[shows_stop.argmax()])
            self._stops.append(Stop(start=start, end=math.inf))

    def _usual_pause(self, now: float) -> float:
        """Return the second longest pause of late, so that one outage does not hide the next."""
        lengths = sorted(pause.length for pause in self._pauses if pause.end > now - _PAUSE_MEMORY)
        return lengths[-2] if len(lengths) > 1 else 0.0

    def _end_silence(self, start: float, end: float) -> None:
        """Remember a long silence as a pause, and end the stop that it has caused, if any."""
        self._pauses.append(Pause(end=end, length=end - start))
        del self._pauses[:-_MOST_PAUSES]
        if self.have_stopped:
            self._stops[-1] = self._with_end(self._stops[-1], resumed_at=end)

    def _with_end(self, stop: Stop, resumed_at: float) -> Stop:
        """Return a stop with its end. Its backlog gets as long as the stop lasted, up to a step."""
        duration = max(resumed_at - stop.start, 0)
        wait_for_backlog = min(duration, self._step)
        return Stop(start=stop.start, end=stop.start + duration + wait_for_backlog)

    def cutoffs(self, clock_times: Floats) -> Floats:
        """Return, for each time on the clock, the latest time of a row that has settled by then."""
        # Rows age by a clock that stands still during a stop, and catches up afterwards.
        ageing_times = clock_times
        for stop in self._stops:
            held_back = np.minimum(ageing_times, stop.start)
            ageing_times = np.where(clock_times < stop.end, held_back, ageing_times)
        if self._stops:
            # A row that has left the settled window has nothing more to wait for.
            ageing_times = np.maximum(ageing_times, clock_times - self._window)
        return ageing_times - self._maturity

    def cutoff(self, now: float) -> float:
        """Return the latest time of a row that has settled by now."""
        return float(self.cutoffs(np.array([now]))[0])

    def left_window_during_stop(self, times: Floats) -> Bools:
        """Return which rows, given their times, were held by a stop until they left the window."""
        has_left = np.zeros(len(times), bool)
        for stop in self._stops:
            mature_at = times + self._maturity
            has_left |= (mature_at > stop.start) & (mature_at + self._window < stop.end)
        return has_left

    def is_backlog_of_long_stop(self, arrival_times: Floats) -> Bools:
        """Return which labels are the backlog of a stop that some rows could not wait out."""
        is_backlog = np.zeros(len(arrival_times), bool)
        for stop in self._stops:
            if stop.end - stop.start > self._window:
                is_backlog |= (arrival_times >= stop.start) & (arrival_times < stop.end)
        return is_backlog

    def forget(self, cutoff: float) -> None:
        """Forget the stops that bear on no row later than `cutoff`."""
        self._stops = [stop for stop in self._stops if stop.end > cutoff]

    def copy(self) -> "LabelStops":
        """Return a copy that later events do not change."""
        duplicate = copy(self)
        duplicate._stops = list(self._stops)
        duplicate._pauses = list(self._pauses)
        return duplicate

    def merge(self, other: "LabelStops") -> None:
        """Add another monitor's labels. Only the monitor with the latest label can stay stopped."""
        earlier, later = sorted((self, other), key=lambda stops: stops.last_label)
        stops = [stop for stop in (*earlier._stops, *later._stops) if stop.end < math.inf]
        if earlier.have_stopped:
            stops.append(self._with_end(earlier._stops[-1], resumed_at=later.last_label))
        stops.sort()
        if later.have_stopped:
            stops.append(later._stops[-1])
        self._stops = stops
        self._pauses = sorted(self._pauses + other._pauses)[-_MOST_PAUSES:]
        # All predictions of `earlier` are taken to have come before the latest label.
        self._predictions_at_last_label = (
            later._predictions_at_last_label + earlier._prediction_count
        )
        self._prediction_count += other._prediction_count
        self._label_count += other._label_count
        self.last_label = later.last_label

    def to_json(self) -> dict[str, Json]:
        """Return what a checkpoint stores."""
        return {
            "stops": [[stop.start, stop.end] for stop in self._stops],
            "pauses": [[pause.end, pause.length] for pause in self._pauses],
            "labels": self._label_count,
            "predictions": self._prediction_count,
            "predictions_at_last_label": self._predictions_at_last_label,
            "last_label": self.last_label,
        }

    def restore(self, stored: Fields) -> None:
        """Read what `to_json` returned."""
        self._stops = [Stop(float(start), float(end)) for start, end in stored["stops"]]
        self._pauses = [Pause(float(end), float(length)) for end, length in stored["pauses"]]
        self._label_count = int(stored["labels"])
        self._prediction_count = int(stored["predictions"])
        self._predictions_at_last_label = int(stored["predictions_at_last_label"])
        self.last_label = float(stored["last_label"])

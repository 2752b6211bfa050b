"""When a monitor's labels have stopped, so that its rows wait and do not settle without them.

Labels have *stopped* when predictions go on and no label has come for much longer than usual. That
is decided at each event from the events before it, so batching and restarts do not change it.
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
"""Fewer say nothing of how often labels come."""
_OVERDUE = 20
"""Labels have not stopped until the predictions since the last label would have had so many."""
_PAUSES_KEPT = 64
_PAUSE_MEMORY = 31 * DAY


class Stop(NamedTuple):
    """A stretch of event time in which no row settles."""

    start: float
    end: float
    """Infinite until labels come again. It is then a little later, for their backlog to come."""


class Pause(NamedTuple):
    """The time between two labels."""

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
        self._pauses: list[Pause] = []
        self._labels = 0
        self._predictions = 0
        self._predictions_at_last_label = 0
        self.last_label = -math.inf
        """The event time at which the latest label came."""

    @property
    def have_stopped(self) -> bool:
        """Whether labels have stopped, and have not yet come again."""
        return bool(self._stops) and self._stops[-1].end == math.inf

    def follow(self, nows: Floats, is_label: Bools, is_prediction: Bools) -> None:
        """Take events, given the time that each found on the clock, ascending."""
        label_rows = np.flatnonzero(is_label)
        # Silence i is between label i - 1 and label i. The first and the last may go on.
        starts = np.append(self.last_label, nows[label_rows])
        ends = np.append(nows[label_rows], nows[-1:])
        first_rows = np.append(0, label_rows + 1)
        end_rows = np.append(label_rows, len(nows))
        predictions_before = self._predictions + np.append(0, is_prediction.cumsum())

        is_long = (starts > -math.inf) & (ends > starts + self._shortest_stop / 2)
        for silence in np.flatnonzero(is_long).tolist():
            first, end = first_rows[silence], end_rows[silence]
            earlier = predictions_before[first] if silence else self._predictions_at_last_label
            if first < end and not self.have_stopped:
                self._look_for_stop(
                    last_label=float(starts[silence]),
                    labels=self._labels + silence,
                    earlier_predictions=int(earlier),
                    nows=nows[first:end][is_prediction[first:end]],
                    predictions=predictions_before[first + 1 : end + 1][is_prediction[first:end]],
                )
            if silence < len(label_rows):
                self._end_silence(float(starts[silence]), float(ends[silence]))

        self._predictions = int(predictions_before[-1])
        if len(label_rows):
            self._labels += len(label_rows)
            self._predictions_at_last_label = int(predictions_before[label_rows[-1] + 1])
            self.last_label = float(starts[-1])

    def _look_for_stop(
        self,
        last_label: float,
        labels: int,
        earlier_predictions: int,
        nows: Floats,
        predictions: Indices,
    ) -> None:
        """Begin a stop at the first of a silence's predictions that shows labels to be missing."""
        if labels < _FEWEST_LABELS or not earlier_predictions:
            return
        overdue = (predictions - earlier_predictions) * labels / earlier_predictions
        if not len(nows) or overdue[-1] <= _OVERDUE:
            return
        longest_silence = max(2 * self._usual_pause(last_label), self._shortest_stop)
        shows_stop = (overdue > _OVERDUE) & (nows > last_label + longest_silence)
        if shows_stop.any():
            self._stops.append(Stop(start=float(nows[shows_stop.argmax()]), end=math.inf))

    def _usual_pause(self, now: float) -> float:
        """Return the second longest pause of late, so that one outage does not hide the next."""
        lengths = sorted(pause.length for pause in self._pauses if pause.end > now - _PAUSE_MEMORY)
        return lengths[-2] if len(lengths) > 1 else 0.0

    def _end_silence(self, start: float, end: float) -> None:
        self._pauses.append(Pause(end=end, length=end - start))
        del self._pauses[:-_PAUSES_KEPT]
        if self.have_stopped:
            self._stops[-1] = self._ended(self._stops[-1], resumed=end)

    def _ended(self, stop: Stop, resumed: float) -> Stop:
        """Give the backlog of labels as long to come as they had stopped, up to a step."""
        stopped_for = max(resumed - stop.start, 0)
        return Stop(start=stop.start, end=stop.start + stopped_for + min(stopped_for, self._step))

    def cutoffs(self, nows: Floats) -> Floats:
        """Return, for each moment, the latest time of a row that has settled by then."""
        held = nows
        for stop in self._stops:
            held = np.where(nows < stop.end, np.minimum(held, stop.start), held)
        if self._stops:
            # A row that has left the settled window has nothing more to wait for.
            held = np.maximum(held, nows - self._window)
        return held - self._maturity

    def cutoff(self, now: float) -> float:
        """Return the latest time of a row that has settled by now."""
        return float(self.cutoffs(np.array([now]))[0])

    def waited_in_vain(self, times: Floats) -> Bools:
        """Return which rows, given their times, left the settled window during a stop."""
        in_vain = np.zeros(len(times), bool)
        for stop in self._stops:
            matured = times + self._maturity
            in_vain |= (matured > stop.start) & (matured + self._window < stop.end)
        return in_vain

    def came_after_long_stop(self, arrivals: Floats) -> Bools:
        """Return which labels are the backlog of a stop that some rows could not wait out."""
        is_backlog = np.zeros(len(arrivals), bool)
        for stop in self._stops:
            if stop.end - stop.start > self._window:
                is_backlog |= (arrivals >= stop.start) & (arrivals < stop.end)
        return is_backlog

    def forget(self, cutoff: float) -> None:
        """Forget the stops that bear on no row later than `cutoff`."""
        self._stops = [stop for stop in self._stops if stop.end > cutoff]

    def copy(self) -> "LabelStops":
        twin = copy(self)
        twin._stops = list(self._stops)
        twin._pauses = list(self._pauses)
        return twin

    def merge(self, other: "LabelStops") -> None:
        """Add the labels of another monitor. Those that came last say whether a stop goes on."""
        earlier, later = sorted((self, other), key=lambda stops: stops.last_label)
        ended = [stop for stop in (*earlier._stops, *later._stops) if stop.end < math.inf]
        if earlier.have_stopped:
            ended.append(self._ended(earlier._stops[-1], resumed=later.last_label))
        self._stops = sorted(ended) + (later._stops[-1:] if later.have_stopped else [])
        self._pauses = sorted(self._pauses + other._pauses)[-_PAUSES_KEPT:]
        self._predictions_at_last_label = later._predictions_at_last_label + earlier._predictions
        self._predictions += other._predictions
        self._labels += other._labels
        self.last_label = later.last_label

    def stored(self) -> dict[str, Json]:
        return {
            "stops": [list(stop) for stop in self._stops],
            "pauses": [list(pause) for pause in self._pauses],
            "labels": self._labels,
            "predictions": self._predictions,
            "predictions_at_last_label": self._predictions_at_last_label,
            "last_label": self.last_label,
        }

    def restore(self, stored: Fields) -> None:
        self._stops = [Stop(float(start), float(end)) for start, end in stored["stops"]]
        self._pauses = [Pause(float(end), float(length)) for end, length in stored["pauses"]]
        self._labels = int(stored["labels"])
        self._predictions = int(stored["predictions"])
        self._predictions_at_last_label = int(stored["predictions_at_last_label"])
        self.last_label = float(stored["last_label"])

"""When the labels of a feed came, for `delays.py`.

Labels may come in *loads*, as from a nightly job. A row has then had its chance of a label only up
to the latest load, and not up to now. And a label became known at some time between its load and
the load before. A label that comes singly is a load of one, so one method serves for both kinds.
"""

import numpy as np

from streampr.inputs.arrays import Floats

_LONGEST_LOAD = 0.1
"""Labels that follow a pause within this share of its length are one load.

A larger share would join labels that came singly. A smaller share would cut a slow load in parts.
"""
_FEWEST_PER_LOAD = 3
"""Labels are taken to come singly if the loads hold fewer than this many on average."""
_CHANCE_PAUSES = 7
"""Between single labels, a wait of this many median pauses may be chance.

Where labels come at random at a steady rate, one pause in 2⁷ is longer.
"""
_QUIET = 0.01
"""A load is over once no label has come for this share of the pause before it.

A larger share would hold each load back for longer. A smaller share would count half a load.
"""
_STOPPED_PAUSES = 2
"""A feed has not stopped until its silence is this many times its longest pause so far."""
_OVERDUE = 20
"""Nor has it stopped until this many labels are missing, as a sparse feed is silent by chance."""


class Loads:
    """The loads of one feed of labels. All times are in seconds."""

    def __init__(self, arrivals: Floats) -> None:
        """Find the loads among the times at which labels came. There must be at least one."""
        self._times = np.unique(arrivals)
        """The distinct times of arrival, ascending."""
        duration = np.ptp(arrivals)
        self._labels_per_second = len(arrivals) / duration if duration else 0.0

        self._pauses = np.diff(self._times, prepend=self._times[0])
        """The silence before each of the times."""
        self._pauses[0] = self._pauses.max()  # Or the first load would pass for single labels.

        # A time belongs to the load of the earliest time whose pause is long enough to cover it.
        covered_until = np.maximum.accumulate(self._times + _LONGEST_LOAD * self._pauses)
        self._load_starts = covered_until.searchsorted(self._times)
        """For each of the times, the place of the first time of its load."""

        load_count = len(np.unique(self._load_starts))
        self.are_single = load_count > len(arrivals) / _FEWEST_PER_LOAD
        """Whether the labels come one by one, and not in loads."""
        self._chance_wait = 0.0
        """For how long after a label the feed still counts as up to date."""
        if self.are_single:
            self._chance_wait = _CHANCE_PAUSES * float(np.median(self._pauses))

    @property
    def last_arrival(self) -> float:
        """The time of the feed's latest label."""
        return float(self._times[-1])

    def previous_load_ends(self, arrivals: Floats) -> Floats:
        """Return when the load before each label's load ended, or minus infinity if none did.

        The `arrivals` must be among those that the loads were found in.
        """
        starts = self._load_starts[self._times.searchsorted(arrivals)]
        return np.where(starts > 0, self._times[starts - 1], -np.inf)

    def complete_until(self, moments: Floats) -> Floats:
        """Return, for each moment, the time up to which the feed had then brought its labels.

        Nothing is known of the feed before its first label, so there it counts as up to date.
        """
        latest = self._times.searchsorted(moments, "right") - 1
        up_to_date_until = self._times[latest] + self._chance_wait
        return np.where(latest < 0, moments, np.minimum(moments, up_to_date_until))

    def cutoff_of_whole_loads(self, now: float) -> float:
        """Return `now` or, if the last load may still be under way, the end of the load before."""
        start = self._load_starts[-1]
        is_over = now - self._times[-1] >= _QUIET * self._pauses[start]
        is_only_load = start == 0
        if is_over or is_only_load:
            return now
        return float(self._times[start - 1])

    def have_stopped(self, now: float, shortest_silence: float) -> bool:
        """Say whether the feed is silent for longer than its past explains, and than a minimum."""
        silence = now - self._times[-1]
        is_long = silence > max(_STOPPED_PAUSES * self._pauses.max(), shortest_silence)
        missing_labels = silence * self._labels_per_second
        return bool(is_long and missing_labels > _OVERDUE)

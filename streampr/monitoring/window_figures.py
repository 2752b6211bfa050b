"""The figures of the window that the limits on AP, precision and recall are about.

They are those that the monitor shows, so that an alarm agrees with its page.
"""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval
from streampr.curves.units import UnitSums
from streampr.monitoring.alarms import Subject
from streampr.monitoring.recent import Recent
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.settled import SettledRows
from streampr.stats.estimates import Estimate, Estimated

_CONFIDENCE = 0.95
"""That of the intervals that the rules speak of, whatever a reader asks for."""
_FEW_ROWS = 30
"""A figure of fewer rows is often a width under its true value by chance, so it takes two."""
_WIDTHS_AT_BEST = 1.5
"""The interval of a high precision is short above it, so one width would be too few."""


class ShownFigures(Protocol):
    """The figures that a monitor shows."""

    @property
    def settled(self) -> SettledRows: ...

    @property
    def why_incomplete(self) -> str | None: ...

    @property
    def unit_sums(self) -> UnitSums | None: ...

    def estimated(self, names: list[str], confidence: float) -> list[Estimated]: ...

    def recent(self, name: str, confidence: float) -> Recent: ...


class WindowFigures:
    """The figures of a page that the limits are about. Each is worked out when it is asked for."""

    def __init__(self, page: ShownFigures, settings: MonitorSettings) -> None:
        self._page = page
        self._settings = settings
        self._curves: dict[str, Curve] = {}
        self._estimated: dict[str, Estimated] = {}

    @property
    def has_all_labels(self) -> bool:
        """False if labels are known to be missing, which is no fault of the model."""
        return self._page.why_incomplete is None

    def can_measure(self, subject: Subject) -> bool:
        """Say whether the labels allow the figure to be known. Recall needs no negative label."""
        is_recall = subject.signal == "min_recall"
        return self.has_all_labels and (is_recall or not self._page.settled.lacks_negatives)

    @property
    def is_selected(self) -> bool:
        """Whether the model chooses which rows get labels."""
        return self._page.settled.is_selected and not self._page.settled.lacks_negatives

    def settled(self, subject: Subject) -> float:
        """Return the figure of the settled window, or NaN."""
        if not self.can_measure(subject):
            return math.nan
        curve = self._curve(subject.name)
        if subject.threshold is None:
            return curve.average_precision
        point = curve.point_at(subject.threshold)
        if subject.signal == "min_recall":
            return point.recall
        return point.precision if point.tp + point.fp else math.nan

    def is_far_under(self, subject: Subject) -> bool:
        """Say whether the settled figure is under its limit by more than its interval's width."""
        shortfall = self._settings.limits[subject.signal] - self.settled(subject)
        if not shortfall > 0:
            return False
        (low, high), rows = self._interval_and_rows(subject)
        widths = 1 if rows >= _FEW_ROWS else 2
        return bool(shortfall > widths * (high - low))

    def is_out_of_reach(self, subject: Subject, burst_size: float) -> bool:
        """Say whether the recent precision is far under its limit, whatever labels may come."""
        if subject.signal != "min_precision":
            return False
        point = self._page.recent(subject.name, _CONFIDENCE).points[self._place_of(subject)]
        if point.tp is None or point.fp is None:
            return False
        _, at_best = point.precision_range
        width = 2 * (point.precision_upper_limit - at_best) * math.sqrt(burst_size)
        has_enough = point.tp + point.fp + point.pending >= _FEW_ROWS * burst_size
        shortfall = self._settings.limits[subject.signal] - at_best
        if not (has_enough and shortfall > _WIDTHS_AT_BEST * width):
            return False
        if not self._curve(subject.name).allows_for_days:
            return True
        # The settled window is as long as the recent one, and shows how far such windows scatter.
        (low, high), _ = self._interval_and_rows(subject)
        return not shortfall <= high - low

    def lowest(self, subjects: list[Subject]) -> list[float]:
        """Return each subject's settled figure if that is under the limit, or else its lowest one.

        It is NaN if the page has none.
        """
        limits = self._settings.limits
        settled = {subject: self.settled(subject) for subject in subjects}
        unclear = [
            subject
            for subject in subjects
            if self.can_measure(subject) and not settled[subject] < limits[subject.signal]
        ]
        if names := sorted({subject.name for subject in unclear} - self._estimated.keys()):
            self._estimated.update(
                zip(names, self._page.estimated(names, _CONFIDENCE), strict=True)
            )
        for subject in unclear:
            settled[subject] = float(np.fmin.reduce([settled[subject], *self._recent(subject)]))
        return [settled[subject] for subject in subjects]

    def _recent(self, subject: Subject) -> list[float]:
        """Return the figures of the window that ends now."""
        estimated = self._estimated[subject.name]
        from_scores = self._of_estimate(estimated.from_scores, subject)
        from_labels = self._of_estimate(estimated.from_early_labels, subject)
        if not math.isnan(from_labels) or subject.threshold is None:
            return [from_scores, from_labels]
        # Until the delays are known, the counts so far stand in for the estimate from labels.
        point = self._page.recent(subject.name, _CONFIDENCE).points[self._place_of(subject)]
        if subject.signal == "min_precision":
            return [from_scores, point.precision_range[1]]
        if self.is_selected or point.tp is None or point.fn is None:
            return [from_scores]
        return [from_scores, point.tp / (point.tp + point.fn or math.nan)]

    def _of_estimate(self, estimate: Estimate | None, subject: Subject) -> float:
        if estimate is None:
            return math.nan
        if subject.threshold is None:
            return estimate.average_precision
        point = estimate.points[self._place_of(subject)]
        return point.recall if subject.signal == "min_recall" else point.precision

    def _place_of(self, subject: Subject) -> int:
        return int(np.argmax(self._settings.thresholds == subject.threshold))

    def _interval_and_rows(self, subject: Subject) -> tuple[Interval, float]:
        """Return the settled figure's interval, and the rows that the figure is a mean over."""
        curve = self._curve(subject.name)
        if subject.threshold is None:
            return curve.average_precision_interval(_CONFIDENCE), curve.positives
        point = curve.point_at(subject.threshold)
        if subject.signal == "min_recall":
            return curve.recall_interval(point, _CONFIDENCE), curve.positives
        return curve.precision_interval(point, _CONFIDENCE), point.tp + point.fp

    def _curve(self, name: str) -> Curve:
        if name not in self._curves:
            curve = self._page.settled.of(name).curve()
            self._curves[name] = replace(curve, unit_sums=self._page.unit_sums)
        return self._curves[name]

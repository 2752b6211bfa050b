"""The figures of the windows that the limits on AP, precision and recall are about.

`Watch` holds each subject to these figures before it raises or ends an alarm. They are the figures
that the monitor shows to its user, so that an alarm agrees with the monitor's page. They cost far
more than the counts of `limits.py`, so each is computed only when it is asked for.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from streampr.curves.curve import Curve
from streampr.curves.units import UnitSums
from streampr.monitoring.alarms import MIN_PRECISION, MIN_RECALL, Subject
from streampr.monitoring.recent import Recent, RecentPoint, share_or_nan
from streampr.monitoring.settings import MonitorSettings
from streampr.monitoring.settled import SettledRows
from streampr.stats.estimates import Estimate, Estimated

_CONFIDENCE = 0.95
"""The level of the intervals that the alarms' rules speak of, whatever level a reader asks for."""
_FEW_ROWS = 30
"""A figure of fewer rows is often an interval's width under its true value by chance."""
_WIDTHS_FOR_FEW_ROWS = 2
"""So a settled figure of few rows must be under its limit by so many widths, and not by one."""
_WIDTHS_AT_BEST = 1.5
"""The best case of a recent precision must be under its limit by so many widths. The interval of
a high precision is short above it, so one width would be too few."""


class ShownFigures(Protocol):
    """The figures that a monitor shows. `ViewFigures` in `views.py` provides and describes them."""

    @property
    def settled(self) -> SettledRows: ...

    @property
    def why_incomplete(self) -> str | None: ...

    @property
    def unit_sums(self) -> UnitSums | None: ...

    def estimated(self, names: list[str], confidence: float) -> list[Estimated]: ...

    def recent(self, name: str, confidence: float) -> Recent: ...


class _Uncertainty(NamedTuple):
    """How uncertain a settled figure is."""

    width: float
    """The width of its confidence interval."""
    rows: float
    """The rows that it is a mean over: the flagged rows for precision, and otherwise positives."""


class WindowFigures:
    """The settled and recent figures of each subject, at one time."""

    def __init__(self, shown: ShownFigures, settings: MonitorSettings) -> None:
        self._shown = shown
        self._settings = settings
        self._curve_by_group: dict[str, Curve] = {}
        self._estimated_by_group: dict[str, Estimated] = {}

    @property
    def has_all_labels(self) -> bool:
        """False if labels are known to be missing, which is no fault of the model."""
        return self._shown.why_incomplete is None

    @property
    def labels_are_selected(self) -> bool:
        """Whether the rows that get labels are chosen, as by the model, and are no fair sample."""
        settled = self._shown.settled
        return settled.is_selected and not settled.lacks_negatives

    def is_far_under(self, subject: Subject) -> bool:
        """Say whether the settled figure is under its limit by more than its interval's width."""
        shortfall = self._settings.limits[subject.signal] - self._settled_figure(subject)
        if math.isnan(shortfall) or shortfall <= 0:
            return False
        uncertainty = self._settled_uncertainty(subject)
        widths = 1 if uncertainty.rows >= _FEW_ROWS else _WIDTHS_FOR_FEW_ROWS
        return bool(shortfall > widths * uncertainty.width)

    def is_far_under_at_best(self, subject: Subject, burst_size: float) -> bool:
        """Say whether the recent precision is far under its limit, whatever labels may come."""
        if subject.signal != MIN_PRECISION:
            return False
        point = self._recent_point(subject)
        if point.tp is None or point.fp is None:
            return False
        _, at_best = point.precision_range
        shortfall = self._settings.limits[subject.signal] - at_best
        # Only the upper half of the interval is at hand, and it takes the rows as independent.
        width = 2 * (point.precision_upper_limit - at_best) * math.sqrt(burst_size)
        has_enough_rows = point.tp + point.fp + point.pending >= _FEW_ROWS * burst_size
        if not (has_enough_rows and shortfall > _WIDTHS_AT_BEST * width):
            return False
        if not self._settled_curve(subject.group).allows_for_days:
            return True
        # The settled window is as long as the recent window, and shows how far windows scatter.
        settled_width = self._settled_uncertainty(subject).width
        return math.isnan(settled_width) or shortfall > settled_width

    def deciding_figures(self, subjects: list[Subject]) -> list[float]:
        """Return the figure of each subject that is to be compared with its limit.

        That is the settled figure if it is under the limit, and otherwise the lowest of the settled
        and the recent figures. It is NaN if the monitor shows no figure.
        """
        limits = self._settings.limits
        figures = {subject: self._settled_figure(subject) for subject in subjects}
        needing_recent = []
        for subject in subjects:
            is_under = figures[subject] < limits[subject.signal]
            if self._can_measure(subject) and not is_under:
                needing_recent.append(subject)

        self._estimate_groups({subject.group for subject in needing_recent})
        for subject in needing_recent:
            candidates = [figures[subject], *self._recent_figures(subject)]
            figures[subject] = float(np.fmin.reduce(candidates))  # It passes over NaN.
        return [figures[subject] for subject in subjects]

    def _can_measure(self, subject: Subject) -> bool:
        """Say whether the labels allow the figure to be known. Recall needs no negative label."""
        if not self.has_all_labels:
            return False
        return subject.signal == MIN_RECALL or not self._shown.settled.lacks_negatives

    def _settled_figure(self, subject: Subject) -> float:
        """Return the subject's figure in the settled window, or NaN."""
        if not self._can_measure(subject):
            return math.nan
        curve = self._settled_curve(subject.group)
        if subject.threshold is None:
            return curve.average_precision
        point = curve.point_at(subject.threshold)
        if subject.signal == MIN_RECALL:
            return point.recall
        flagged = point.tp + point.fp
        return point.precision if flagged else math.nan

    def _settled_uncertainty(self, subject: Subject) -> _Uncertainty:
        """Return how uncertain the subject's settled figure is."""
        curve = self._settled_curve(subject.group)
        if subject.threshold is None:
            low, high = curve.average_precision_interval(_CONFIDENCE)
            return _Uncertainty(width=high - low, rows=curve.positives)
        point = curve.point_at(subject.threshold)
        if subject.signal == MIN_RECALL:
            low, high = curve.recall_interval(point, _CONFIDENCE)
            return _Uncertainty(width=high - low, rows=curve.positives)
        low, high = curve.precision_interval(point, _CONFIDENCE)
        return _Uncertainty(width=high - low, rows=point.tp + point.fp)

    def _settled_curve(self, name: str) -> Curve:
        """Return the curve of a group's settled window, whose intervals allow for units."""
        if name not in self._curve_by_group:
            curve = self._shown.settled.rows_of(name).curve()
            self._curve_by_group[name] = replace(curve, unit_sums=self._shown.unit_sums)
        return self._curve_by_group[name]

    def _estimate_groups(self, names: set[str]) -> None:
        """Estimate, in one call, the recent windows of those groups that have no estimate yet."""
        new_names = sorted(names - self._estimated_by_group.keys())
        if new_names:
            estimates = self._shown.estimated(new_names, _CONFIDENCE)
            self._estimated_by_group.update(zip(new_names, estimates, strict=True))

    def _recent_figures(self, subject: Subject) -> list[float]:
        """Return the subject's figures in the window that ends now, of which any may be NaN.

        `_estimate_groups` must have been called for the subject's group.
        """
        estimated = self._estimated_by_group[subject.group]
        from_scores = self._figure_in(estimated.from_scores, subject)
        from_labels = self._figure_in(estimated.from_early_labels, subject)
        if not math.isnan(from_labels) or subject.threshold is None:
            return [from_scores, from_labels]

        # Until the delays are known, the counts so far stand in for the estimate from labels.
        point = self._recent_point(subject)
        if subject.signal == MIN_PRECISION:
            _, at_best = point.precision_range
            return [from_scores, at_best]
        if self.labels_are_selected or point.tp is None or point.fn is None:
            return [from_scores]
        recall_so_far = share_or_nan(point.tp, point.tp + point.fn)
        return [from_scores, recall_so_far]

    def _figure_in(self, estimate: Estimate | None, subject: Subject) -> float:
        """Return the subject's figure in an estimate, or NaN without an estimate."""
        if estimate is None:
            return math.nan
        if subject.threshold is None:
            return estimate.average_precision
        point = estimate.points[self._threshold_place(subject)]
        return point.recall if subject.signal == MIN_RECALL else point.precision

    def _recent_point(self, subject: Subject) -> RecentPoint:
        """Return the counts so far at the subject's threshold, in the window that ends now."""
        recent = self._shown.recent(subject.group, _CONFIDENCE)
        return recent.points[self._threshold_place(subject)]

    def _threshold_place(self, subject: Subject) -> int:
        """Return the place of the subject's threshold among the live thresholds."""
        return int(np.argmax(self._settings.thresholds == subject.threshold))

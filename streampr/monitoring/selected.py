"""Alarms for a model that chooses which rows get labels.

Early labels are then no fair sample of a row's chances, so the settled window is judged instead.
"""

import math
from collections.abc import Iterator

from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.monitoring.settings import MonitorSettings

_LEVEL = 0.95


def below_limits(
    settings: MonitorSettings, curve: Curve, baseline: Curve | None, risk: float
) -> Iterator[tuple[str, float | None]]:
    """Yield each signal, with its threshold, that is missed beyond a one-sided `risk`."""
    stretch = z_score(1 - 2 * risk) / z_score(_LEVEL)
    for signal, threshold in settings.signals:
        limit, more = settings.limits[signal], 0.0
        if threshold is None:
            value, (_, high) = curve.average_precision, curve.average_precision_interval(_LEVEL)
        elif signal == "min_precision":
            point = curve.point_at(threshold)
            value, (_, high) = point.precision, curve.precision_interval(point, _LEVEL)
        else:
            point = curve.point_at(threshold)
            value, (_, high) = point.recall, curve.recall_interval(point, _LEVEL)
        if signal == "max_drop":
            if baseline is None:
                continue
            limit = baseline.average_precision - limit
            more = baseline.average_precision - baseline.average_precision_interval(_LEVEL)[0]
        if value + math.hypot(_stretched(value, high, stretch) - value, stretch * more) < limit:
            yield signal, threshold


def _stretched(value: float, high: float, times: float) -> float:
    """Return an upper limit so many times as far away: as odds, where that is nearer."""
    linear = value + times * (high - value)
    if not 0 < value <= high < 1:
        return linear
    odds = value / (1 - value)
    odds *= (high / (1 - high) / odds) ** times
    return min(linear, odds / (1 + odds))

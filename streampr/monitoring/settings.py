"""A monitor's arguments, once `Monitor` has checked them. Every part of the monitor reads them."""

from dataclasses import dataclass

from streampr.accumulators.buffered import Buffered
from streampr.inputs.arrays import Floats
from streampr.monitoring.alarms import MAX_DROP, MIN_PRECISION, MIN_RECALL
from streampr.state.node import Json

_SIGNALS_AT_THRESHOLDS = MIN_PRECISION, MIN_RECALL
_NEGLIGIBLE_PARTS_OF_MATURITY = 10
"""A delay of one part in so many of the maturity takes too little from a row's wait to matter.
With more parts, the ordinary lag of a feed would more often pass for missing labels."""


@dataclass(frozen=True)
class MonitorSettings:
    """The arguments of `Monitor`, with durations in seconds. Snapshots pickle these fields."""

    window: float
    step: float
    maturity: float
    unlabelled: str | None
    thresholds: Floats
    """The live thresholds, distinct and ascending."""
    max_waiting: int
    limits: dict[str, float]
    """Each limit that was given, by the name of its argument, which is called a *signal*."""
    template: Buffered
    """The empty accumulator for the settled rows."""
    unmatched: str | None = None

    @property
    def window_limits(self) -> dict[str, float]:
        """The limits on the window's AP, precision and recall, which are all but `max_drop`."""
        return {signal: limit for signal, limit in self.limits.items() if signal != MAX_DROP}

    @property
    def signals(self) -> list[tuple[str, float | None]]:
        """What is watched in each group: pairs of a signal and its threshold, which may be None."""
        signals: list[tuple[str, float | None]] = []
        for signal in self.limits:
            if signal in _SIGNALS_AT_THRESHOLDS:
                signals += [(signal, threshold) for threshold in self.thresholds.tolist()]
            else:
                signals.append((signal, None))
        return signals

    @property
    def negligible_delay(self) -> float:
        """The seconds by which a feed may be behind without its events counting as missing."""
        return min(self.step, self.maturity / _NEGLIGIBLE_PARTS_OF_MATURITY)

    @property
    def required_to_merge(self) -> dict[str, object]:
        """The settings that two monitors must have in common to merge, by name."""
        # These two hold the live thresholds, which may differ.
        template_settings = {
            name: value
            for name, value in self.template._settings.items()
            if name not in ("cuts", "thresholds")
        }
        return {
            "kind": type(self.template).__name__,
            **template_settings,
            **self._durations,
            # The other choices keep the same rows, and differ only in how those rows are read.
            "unlabelled": "negative" if self.unlabelled == "negative" else None,
        }

    @property
    def arguments(self) -> dict[str, Json]:
        """The arguments that build the monitor again, apart from the template and the baseline."""
        return {
            **self._durations,
            "unlabelled": self.unlabelled,
            "unmatched": self.unmatched,
            **self.limits,
            "thresholds": self.thresholds.tolist(),
            "max_waiting": self.max_waiting,
        }

    @property
    def _durations(self) -> dict[str, float]:
        """The three durations, by the names of their arguments."""
        return {"window": self.window, "step": self.step, "maturity": self.maturity}

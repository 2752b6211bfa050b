"""A monitor's arguments, once checked."""

from dataclasses import dataclass

from streampr.accumulators.buffered import Buffered
from streampr.inputs.arrays import Floats
from streampr.state.node import Json

_OF_POINTS = "min_precision", "min_recall"


@dataclass(frozen=True)
class MonitorSettings:
    """Durations are seconds."""

    window: float
    step: float
    maturity: float
    unlabelled: str | None
    thresholds: Floats
    max_waiting: int
    limits: dict[str, float]
    """By the name of their argument, which is called a *signal*."""
    template: Buffered
    unmatched: str | None = None

    @property
    def signals(self) -> list[tuple[str, float | None]]:
        """What is watched in each group, with its threshold if it has one."""
        signals: list[tuple[str, float | None]] = []
        for name in self.limits:
            thresholds = self.thresholds.tolist() if name in _OF_POINTS else [None]
            signals += [(name, threshold) for threshold in thresholds]
        return signals

    @property
    def shortest_delay(self) -> float:
        """A feed that is behind by less takes too little from a row's wait to matter."""
        return min(self.step, self.maturity / 10)

    @property
    def meaning(self) -> dict[str, object]:
        """What two monitors must have in common to merge."""
        settings = dict(self.template._settings)
        return {
            "kind": type(self.template).__name__,
            **{name: settings[name] for name in settings if name not in ("cuts", "thresholds")},
            **self._durations,
            # The other choices keep the same rows, and differ only in how those are read.
            "unlabelled": "negative" if self.unlabelled == "negative" else None,
        }

    @property
    def arguments(self) -> dict[str, Json]:
        """The arguments that build the monitor again, apart from the template."""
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
        return {"window": self.window, "step": self.step, "maturity": self.maturity}

"""A monitor's arguments, once checked."""

from dataclasses import dataclass
from typing import Any

from streampr.accumulators.buffered import Buffered
from streampr.inputs.arrays import Floats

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

    @property
    def signals(self) -> list[tuple[str, float | None]]:
        """What is watched in each group, with its threshold if it has one."""
        live: list[Any] = self.thresholds.tolist()
        return [
            (name, at) for name in self.limits for at in (live if name in _OF_POINTS else [None])
        ]

    @property
    def meaning(self) -> dict[str, Any]:
        """What two monitors must have in common to merge."""
        own = {"kind": type(self.template).__name__} | self.template.settings
        meaning = {k: v for k, v in own.items() if k not in ("cuts", "thresholds")} | self._times
        # The other choices keep the same rows, and differ only in how those are read.
        return meaning | {"unlabelled": "negative" if self.unlabelled == "negative" else None}

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that build the monitor again, apart from the template."""
        sizes = {"thresholds": self.thresholds.tolist(), "max_waiting": self.max_waiting}
        return self._times | {"unlabelled": self.unlabelled} | self.limits | sizes

    @property
    def _times(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("window", "step", "maturity")}

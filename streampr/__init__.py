"""Streaming precision-recall curves: exact and fast, or bounded in memory with a known error."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampr.accumulators.binned import GridPR, HistogramPR
from streampr.accumulators.classes import MulticlassPR, MultilabelPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.saving import load
from streampr.accumulators.windowed import WindowedPR
from streampr.analysis.gate import CheckResult, check
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError
from streampr.monitoring.alarms import Alarm
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.recent import Recent, RecentPoint
from streampr.monitoring.snapshot import Snapshot
from streampr.sources.log import Log
from streampr.stats.estimates import Estimate, Estimated, EstimatedPoint

if TYPE_CHECKING:
    from streampr.analysis.comparison import Comparison, compare
    from streampr.analysis.diagnosis.changes import Change
    from streampr.analysis.diagnosis.diagnose import Diagnosis, diagnose
    from streampr.analysis.diagnosis.weak import WeakSlice
    from streampr.analysis.estimation import Estimates, estimate
    from streampr.engine.replay import replay
    from streampr.monitoring.daemon.service import run_monitor

# What reads logs is imported when first used, so that a training loop loads no pyarrow.
_LAZY = {
    "Comparison": "analysis.comparison",
    "compare": "analysis.comparison",
    "Change": "analysis.diagnosis.changes",
    "Diagnosis": "analysis.diagnosis.diagnose",
    "diagnose": "analysis.diagnosis.diagnose",
    "WeakSlice": "analysis.diagnosis.weak",
    "Estimates": "analysis.estimation",
    "estimate": "analysis.estimation",
    "replay": "engine.replay",
    "run_monitor": "monitoring.daemon.service",
}

__all__ = [
    "Alarm",
    "Change",
    "CheckResult",
    "Comparison",
    "Curve",
    "Diagnosis",
    "Estimate",
    "Estimated",
    "EstimatedPoint",
    "Estimates",
    "ExactPR",
    "GridPR",
    "GroupedPR",
    "HistogramPR",
    "InputError",
    "Log",
    "Monitor",
    "MulticlassPR",
    "MultilabelPR",
    "OperatingPoint",
    "Recent",
    "RecentPoint",
    "RollingPR",
    "Snapshot",
    "WeakSlice",
    "WindowedPR",
    "check",
    "compare",
    "diagnose",
    "estimate",
    "load",
    "replay",
    "run_monitor",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


if not TYPE_CHECKING:  # Or a type checker would take any name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'streampr' has no attribute {name!r}")
        return getattr(import_module(f"streampr.{_LAZY[name]}"), name)

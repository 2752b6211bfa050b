"""Streaming precision-recall curves: exact and fast, or bounded in memory with a known error."""

from streampr.accumulators.binned import GridPR, HistogramPR
from streampr.accumulators.classes import MulticlassPR, MultilabelPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.saving import load
from streampr.accumulators.windowed import WindowedPR
from streampr.analysis.comparison import Comparison, compare
from streampr.analysis.gate import CheckResult, check
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint
from streampr.engine.replay import replay
from streampr.inputs.errors import InputError
from streampr.monitoring.monitor import Monitor
from streampr.monitoring.recent import Recent, RecentPoint
from streampr.sources.log import Log

__all__ = [
    "CheckResult",
    "Comparison",
    "Curve",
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
    "WindowedPR",
    "check",
    "compare",
    "load",
    "replay",
]

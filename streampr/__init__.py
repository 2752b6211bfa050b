"""Streaming precision-recall curves: exact and fast, or bounded in memory with a known error."""

from streampr.accumulators.binned import GridPR, HistogramPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.saving import load
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError
from streampr.logs.log import Log
from streampr.logs.replay import replay

__all__ = [
    "Curve",
    "ExactPR",
    "GridPR",
    "HistogramPR",
    "InputError",
    "Log",
    "OperatingPoint",
    "RollingPR",
    "load",
    "replay",
]

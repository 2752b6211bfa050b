"""Streaming precision-recall curves: exact and fast, or bounded in memory with a known error."""

from importlib import import_module
from typing import TYPE_CHECKING

from streampr.accumulators.binned import GridPR, HistogramPR
from streampr.accumulators.classes import MulticlassPR, MultilabelPR
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.rolling import RollingPR
from streampr.accumulators.windowed import WindowedPR
from streampr.curves.curve import Curve
from streampr.curves.point import OperatingPoint
from streampr.inputs.errors import InputError
from streampr.loading import load
from streampr.sources.log import Log

if TYPE_CHECKING:
    from streampr.analysis.budget_use import BudgetUse
    from streampr.analysis.calibration import Calibration, CalibrationBand
    from streampr.analysis.choice import GroupTotals, ThresholdChoice
    from streampr.analysis.comparison import compare
    from streampr.analysis.confusion import ConfusedPair
    from streampr.analysis.diagnosis.changes import Change
    from streampr.analysis.diagnosis.diagnose import Diagnosis, diagnose
    from streampr.analysis.diagnosis.weak import WeakSlice
    from streampr.analysis.differences import Challenger, ComparedModel, Comparison
    from streampr.analysis.estimated import Estimates
    from streampr.analysis.estimation import estimate
    from streampr.analysis.evaluated import Evaluation
    from streampr.analysis.evaluation import evaluate
    from streampr.analysis.gate import check
    from streampr.analysis.judgement import CheckResult
    from streampr.analysis.measurement import Measurement
    from streampr.analysis.mistakes.question import mistakes
    from streampr.analysis.mistakes.result import Confusion, Mistakes, MistakesOfKind, Pattern
    from streampr.analysis.points import MeasuredPoint, ScoreBand
    from streampr.analysis.prevalence import PrevalenceLimits
    from streampr.analysis.ranked import RankingEvaluation, TopK
    from streampr.analysis.result import Result
    from streampr.analysis.sampling.sample import sample
    from streampr.analysis.threshold import choose_threshold
    from streampr.decisions.decision import Decision
    from streampr.engine.replay import replay
    from streampr.monitoring.alarms import Alarm
    from streampr.monitoring.daemon.service import run_monitor
    from streampr.monitoring.monitor import Monitor
    from streampr.monitoring.recent import Recent, RecentPoint
    from streampr.monitoring.snapshot import Snapshot
    from streampr.stats.estimates import Estimate, Estimated, EstimatedPoint

# These are imported when first used: a training loop loads no pyarrow, and `eval` no monitor.
_MODULES = {
    "analysis.budget_use": ["BudgetUse"],
    "analysis.calibration": ["Calibration", "CalibrationBand"],
    "analysis.choice": ["GroupTotals", "ThresholdChoice"],
    "analysis.comparison": ["compare"],
    "analysis.confusion": ["ConfusedPair"],
    "analysis.diagnosis.changes": ["Change"],
    "analysis.diagnosis.diagnose": ["Diagnosis", "diagnose"],
    "analysis.diagnosis.weak": ["WeakSlice"],
    "analysis.differences": ["Challenger", "ComparedModel", "Comparison"],
    "analysis.estimated": ["Estimates"],
    "analysis.estimation": ["estimate"],
    "analysis.evaluated": ["Evaluation"],
    "analysis.evaluation": ["evaluate"],
    "analysis.gate": ["check"],
    "analysis.judgement": ["CheckResult"],
    "analysis.measurement": ["Measurement"],
    "analysis.mistakes.question": ["mistakes"],
    "analysis.mistakes.result": ["Confusion", "Mistakes", "MistakesOfKind", "Pattern"],
    "analysis.points": ["MeasuredPoint", "ScoreBand"],
    "analysis.prevalence": ["PrevalenceLimits"],
    "analysis.ranked": ["RankingEvaluation", "TopK"],
    "analysis.result": ["Result"],
    "analysis.sampling.sample": ["sample"],
    "analysis.threshold": ["choose_threshold"],
    "decisions.decision": ["Decision"],
    "engine.replay": ["replay"],
    "monitoring.alarms": ["Alarm"],
    "monitoring.daemon.service": ["run_monitor"],
    "monitoring.monitor": ["Monitor"],
    "monitoring.recent": ["Recent", "RecentPoint"],
    "monitoring.snapshot": ["Snapshot"],
    "stats.estimates": ["Estimate", "Estimated", "EstimatedPoint"],
}
_LAZY = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [
    "Alarm",
    "BudgetUse",
    "Calibration",
    "CalibrationBand",
    "Challenger",
    "Change",
    "CheckResult",
    "ComparedModel",
    "Comparison",
    "ConfusedPair",
    "Confusion",
    "Curve",
    "Decision",
    "Diagnosis",
    "Estimate",
    "Estimated",
    "EstimatedPoint",
    "Estimates",
    "Evaluation",
    "ExactPR",
    "GridPR",
    "GroupTotals",
    "GroupedPR",
    "HistogramPR",
    "InputError",
    "Log",
    "MeasuredPoint",
    "Measurement",
    "Mistakes",
    "MistakesOfKind",
    "Monitor",
    "MulticlassPR",
    "MultilabelPR",
    "OperatingPoint",
    "Pattern",
    "PrevalenceLimits",
    "RankingEvaluation",
    "Recent",
    "RecentPoint",
    "Result",
    "RollingPR",
    "ScoreBand",
    "Snapshot",
    "ThresholdChoice",
    "TopK",
    "WeakSlice",
    "WindowedPR",
    "check",
    "choose_threshold",
    "compare",
    "diagnose",
    "estimate",
    "evaluate",
    "load",
    "mistakes",
    "replay",
    "run_monitor",
    "sample",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


if not TYPE_CHECKING:  # Or a type checker would take any name for one of these.

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'streampr' has no attribute {name!r}")
        return getattr(import_module(f"streampr.{_LAZY[name]}"), name)

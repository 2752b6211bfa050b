"""Which view shows which result. Only that view is imported, and so only its question."""

from importlib import import_module
from typing import Any

from streampr.analysis.result import Result
from streampr.render.view import View

_VIEWS = {
    "Evaluation": ("evaluation", "EvaluationView"),
    "ThresholdChoice": ("threshold", "ThresholdView"),
    "CheckResult": ("gate", "CheckView"),
    "Comparison": ("comparison", "ComparisonView"),
    "Estimates": ("estimation", "EstimatesView"),
    "Diagnosis": ("diagnosis", "DiagnosisView"),
}


def view_of(result: Result) -> View[Any]:
    module, name = _VIEWS[type(result).__name__]
    view: View[Any] = getattr(import_module(f"streampr.render.{module}"), name)(result)
    return view

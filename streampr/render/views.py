"""Which view shows which result. Only that view is imported, and so only its question."""

from importlib import import_module

from streampr.analysis.result import Result
from streampr.render.view import View

_VIEWS = {
    "Evaluation": ("evaluation", "EvaluationView"),
    "RankingEvaluation": ("ranking", "RankingView"),
    "ThresholdChoice": ("threshold", "ThresholdView"),
    "CheckResult": ("gate", "CheckView"),
    "Comparison": ("comparison", "ComparisonView"),
    "Estimates": ("estimation", "EstimatesView"),
    "Diagnosis": ("diagnosis", "DiagnosisView"),
    "Mistakes": ("mistakes", "MistakesView"),
}


def view_of(result: Result) -> View[Result]:
    module, name = _VIEWS[type(result).__name__]
    view: View[Result] = getattr(import_module(f"streampr.render.{module}"), name)(result)
    return view

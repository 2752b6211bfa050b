"""Finds the view that shows a result, for `Result` and for the commands.

A view imports the code of its question. So the views are listed here by name, and a command
imports only the view that it needs.
"""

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
"""For the name of each class of result, the module in this folder and the class of its view."""


def view_of(result: Result) -> View[Result]:
    module_name, class_name = _VIEWS[type(result).__name__]
    module = import_module(f"streampr.render.{module_name}")
    view_class: type[View[Result]] = getattr(module, class_name)
    return view_class(result)

"""Which view shows which result."""

from typing import Any

from streampr.analysis.comparison import Comparison
from streampr.analysis.diagnosis.diagnose import Diagnosis
from streampr.analysis.estimation import Estimates
from streampr.analysis.evaluation import Evaluation
from streampr.analysis.gate import CheckResult
from streampr.analysis.result import Result
from streampr.analysis.threshold import ThresholdChoice
from streampr.render.comparison import ComparisonView
from streampr.render.decisions import CheckView, ThresholdView
from streampr.render.diagnosis import DiagnosisView
from streampr.render.estimation import EstimatesView
from streampr.render.evaluation import EvaluationView
from streampr.render.view import View

_VIEWS: dict[type, type[View[Any]]] = {
    Evaluation: EvaluationView,
    ThresholdChoice: ThresholdView,
    CheckResult: CheckView,
    Comparison: ComparisonView,
    Estimates: EstimatesView,
    Diagnosis: DiagnosisView,
}


def view_of(result: Result) -> View[Any]:
    return _VIEWS[type(result)](result)

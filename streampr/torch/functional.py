"""The metrics as functions of one batch, under the names of `torchmetrics.functional`.

A function takes `preds` and `target`, and then the arguments of the class of its name. It also
takes `weight=`. The result is on the device of `preds`, and ranks are never merged.

>>> binary_average_precision(torch.tensor([2.2, 0.4, -0.8]), torch.tensor([1, 0, 1]))
tensor(0.8333)
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from streampr.torch import points, tasks
from streampr.torch import roc as rocs
from streampr.torch.bases import Task, TaskDispatcher, TaskMetric, Thresholds
from streampr.torch.metric import MetricValue

_START_OF_WORD = re.compile("(?<=[a-z])(?=[A-Z])")
"""Matches between the words of a name such as BinaryAUROC."""


def _function_of(make_metric: Callable[..., TaskMetric]) -> Callable[..., MetricValue]:
    """Return the function for a metric's class, with its name in snake case and its arguments."""

    def function(
        preds: Tensor,
        target: Tensor,
        *args: object,
        weight: Tensor | float | None = None,
        **kwargs: object,
    ) -> MetricValue:
        device = preds.device if isinstance(preds, Tensor) else torch.device("cpu")
        with device:  # A metric begins on the default device, which may be another.
            metric = make_metric(*args, **kwargs, sync_on_compute=False).to(device)
        metric.update(preds, target, weight)
        return metric.compute()

    class_name = make_metric.__name__
    function.__name__ = _START_OF_WORD.sub("_", class_name).lower()
    function.__qualname__ = function.__name__
    function.__doc__ = f"Return what `{class_name}` computes from this one batch."
    # `help` then shows the class's arguments in place of *args and **kwargs.
    parameters = inspect.signature(function).parameters
    batch_parameters = [parameters["preds"], parameters["target"]]
    class_parameters = inspect.signature(make_metric).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([*batch_parameters, *class_parameters])
    return function


def _with_average(dispatcher: type[TaskDispatcher]) -> Callable[..., TaskMetric]:
    """Return a constructor like that of a whole curve's class, but which also takes `average`.

    In torchmetrics the functions of whole curves have that argument, and the classes do not.
    """

    def build(
        task: Task,
        thresholds: Thresholds = None,
        num_classes: int | None = None,
        num_labels: int | None = None,
        average: str | None = None,
        ignore_index: int | None = None,
        validate_args: bool = True,
        **kwargs: Any,
    ) -> TaskMetric:
        return dispatcher._build_for_task(locals())

    build.__name__ = dispatcher.__name__
    return build


average_precision = _function_of(tasks.AveragePrecision)
binary_average_precision = _function_of(tasks.BinaryAveragePrecision)
multiclass_average_precision = _function_of(tasks.MulticlassAveragePrecision)
multilabel_average_precision = _function_of(tasks.MultilabelAveragePrecision)

auroc = _function_of(tasks.AUROC)
binary_auroc = _function_of(tasks.BinaryAUROC)
multiclass_auroc = _function_of(tasks.MulticlassAUROC)
multilabel_auroc = _function_of(tasks.MultilabelAUROC)

best_f1 = _function_of(tasks.BestF1)
binary_best_f1 = _function_of(tasks.BinaryBestF1)
multiclass_best_f1 = _function_of(tasks.MulticlassBestF1)
multilabel_best_f1 = _function_of(tasks.MultilabelBestF1)

precision_recall_curve = _function_of(_with_average(points.PrecisionRecallCurve))
binary_precision_recall_curve = _function_of(points.BinaryPrecisionRecallCurve)
multiclass_precision_recall_curve = _function_of(points.MulticlassPrecisionRecallCurve)
multilabel_precision_recall_curve = _function_of(points.MultilabelPrecisionRecallCurve)

recall_at_fixed_precision = _function_of(points.RecallAtFixedPrecision)
binary_recall_at_fixed_precision = _function_of(points.BinaryRecallAtFixedPrecision)
multiclass_recall_at_fixed_precision = _function_of(points.MulticlassRecallAtFixedPrecision)
multilabel_recall_at_fixed_precision = _function_of(points.MultilabelRecallAtFixedPrecision)

precision_at_fixed_recall = _function_of(points.PrecisionAtFixedRecall)
binary_precision_at_fixed_recall = _function_of(points.BinaryPrecisionAtFixedRecall)
multiclass_precision_at_fixed_recall = _function_of(points.MulticlassPrecisionAtFixedRecall)
multilabel_precision_at_fixed_recall = _function_of(points.MultilabelPrecisionAtFixedRecall)

roc = _function_of(_with_average(rocs.ROC))
binary_roc = _function_of(rocs.BinaryROC)
multiclass_roc = _function_of(rocs.MulticlassROC)
multilabel_roc = _function_of(rocs.MultilabelROC)

specificity_at_sensitivity = _function_of(rocs.SpecificityAtSensitivity)
binary_specificity_at_sensitivity = _function_of(rocs.BinarySpecificityAtSensitivity)
multiclass_specificity_at_sensitivity = _function_of(rocs.MulticlassSpecificityAtSensitivity)
multilabel_specificity_at_sensitivity = _function_of(rocs.MultilabelSpecificityAtSensitivity)

sensitivity_at_specificity = _function_of(rocs.SensitivityAtSpecificity)
binary_sensitivity_at_specificity = _function_of(rocs.BinarySensitivityAtSpecificity)
multiclass_sensitivity_at_specificity = _function_of(rocs.MulticlassSensitivityAtSpecificity)
multilabel_sensitivity_at_specificity = _function_of(rocs.MultilabelSensitivityAtSpecificity)

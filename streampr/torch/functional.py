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
from streampr.torch.bases import ForTask, Task, TaskMetric, Thresholds
from streampr.torch.metric import Value


def _function(kind: Callable[..., TaskMetric]) -> Callable[..., Value]:
    def function(
        preds: Tensor,
        target: Tensor,
        *args: object,
        weight: Tensor | float | None = None,
        **kwargs: object,
    ) -> Value:
        device = preds.device if isinstance(preds, Tensor) else torch.device("cpu")
        with device:  # A metric begins on the default device, which may be another.
            metric = kind(*args, **kwargs, sync_on_compute=False).to(device)
        metric.update(preds, target, weight)
        return metric.compute()

    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return what `{kind.__name__}` computes from this one batch."
    batch = [*inspect.signature(function).parameters.values()][:2]
    settings = inspect.signature(kind).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([*batch, *settings])
    return function


def _with_average(kind: type[ForTask]) -> Callable[..., TaskMetric]:
    """The functions of whole curves have `average` among their arguments, unlike the classes."""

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
        return kind._build(locals())

    build.__name__ = kind.__name__
    return build


average_precision = _function(tasks.AveragePrecision)
binary_average_precision = _function(tasks.BinaryAveragePrecision)
multiclass_average_precision = _function(tasks.MulticlassAveragePrecision)
multilabel_average_precision = _function(tasks.MultilabelAveragePrecision)

auroc = _function(tasks.AUROC)
binary_auroc = _function(tasks.BinaryAUROC)
multiclass_auroc = _function(tasks.MulticlassAUROC)
multilabel_auroc = _function(tasks.MultilabelAUROC)

best_f1 = _function(tasks.BestF1)
binary_best_f1 = _function(tasks.BinaryBestF1)
multiclass_best_f1 = _function(tasks.MulticlassBestF1)
multilabel_best_f1 = _function(tasks.MultilabelBestF1)

precision_recall_curve = _function(_with_average(points.PrecisionRecallCurve))
binary_precision_recall_curve = _function(points.BinaryPrecisionRecallCurve)
multiclass_precision_recall_curve = _function(points.MulticlassPrecisionRecallCurve)
multilabel_precision_recall_curve = _function(points.MultilabelPrecisionRecallCurve)

recall_at_fixed_precision = _function(points.RecallAtFixedPrecision)
binary_recall_at_fixed_precision = _function(points.BinaryRecallAtFixedPrecision)
multiclass_recall_at_fixed_precision = _function(points.MulticlassRecallAtFixedPrecision)
multilabel_recall_at_fixed_precision = _function(points.MultilabelRecallAtFixedPrecision)

precision_at_fixed_recall = _function(points.PrecisionAtFixedRecall)
binary_precision_at_fixed_recall = _function(points.BinaryPrecisionAtFixedRecall)
multiclass_precision_at_fixed_recall = _function(points.MulticlassPrecisionAtFixedRecall)
multilabel_precision_at_fixed_recall = _function(points.MultilabelPrecisionAtFixedRecall)

roc = _function(_with_average(rocs.ROC))
binary_roc = _function(rocs.BinaryROC)
multiclass_roc = _function(rocs.MulticlassROC)
multilabel_roc = _function(rocs.MultilabelROC)

specificity_at_sensitivity = _function(rocs.SpecificityAtSensitivity)
binary_specificity_at_sensitivity = _function(rocs.BinarySpecificityAtSensitivity)
multiclass_specificity_at_sensitivity = _function(rocs.MulticlassSpecificityAtSensitivity)
multilabel_specificity_at_sensitivity = _function(rocs.MultilabelSpecificityAtSensitivity)

sensitivity_at_specificity = _function(rocs.SensitivityAtSpecificity)
binary_sensitivity_at_specificity = _function(rocs.BinarySensitivityAtSpecificity)
multiclass_sensitivity_at_specificity = _function(rocs.MulticlassSensitivityAtSpecificity)
multilabel_sensitivity_at_specificity = _function(rocs.MultilabelSensitivityAtSpecificity)

"""Precision-recall metrics for PyTorch, in place of torchmetrics' classes of the same names."""

try:
    import torchmetrics  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('streampr.torch needs the extra "torch": pip install torch torchmetrics')
    raise

from torchmetrics import MetricCollection

from streampr.torch.points import (
    BinaryPrecisionAtFixedRecall,
    BinaryPrecisionRecallCurve,
    BinaryRecallAtFixedPrecision,
    MulticlassPrecisionAtFixedRecall,
    MulticlassPrecisionRecallCurve,
    MulticlassRecallAtFixedPrecision,
    MultilabelPrecisionAtFixedRecall,
    MultilabelPrecisionRecallCurve,
    MultilabelRecallAtFixedPrecision,
    PrecisionAtFixedRecall,
    PrecisionRecallCurve,
    RecallAtFixedPrecision,
)
from streampr.torch.tasks import (
    AUROC,
    AveragePrecision,
    BinaryAUROC,
    BinaryAveragePrecision,
    MulticlassAUROC,
    MulticlassAveragePrecision,
    MultilabelAUROC,
    MultilabelAveragePrecision,
)
from streampr.torch.tensorboard import add_pr_curve

__all__ = [
    "AUROC",
    "AveragePrecision",
    "BinaryAUROC",
    "BinaryAveragePrecision",
    "BinaryPrecisionAtFixedRecall",
    "BinaryPrecisionRecallCurve",
    "BinaryRecallAtFixedPrecision",
    "MetricCollection",
    "MulticlassAUROC",
    "MulticlassAveragePrecision",
    "MulticlassPrecisionAtFixedRecall",
    "MulticlassPrecisionRecallCurve",
    "MulticlassRecallAtFixedPrecision",
    "MultilabelAUROC",
    "MultilabelAveragePrecision",
    "MultilabelPrecisionAtFixedRecall",
    "MultilabelPrecisionRecallCurve",
    "MultilabelRecallAtFixedPrecision",
    "PrecisionAtFixedRecall",
    "PrecisionRecallCurve",
    "RecallAtFixedPrecision",
    "add_pr_curve",
]

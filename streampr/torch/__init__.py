"""Precision-recall metrics for PyTorch, in place of torchmetrics' classes of the same names."""

try:
    import torchmetrics  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('streampr.torch needs the extra "torch": pip install torch torchmetrics')
    raise

from torchmetrics import MetricCollection

from streampr.torch import functional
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
from streampr.torch.roc import (
    ROC,
    BinaryROC,
    BinarySensitivityAtSpecificity,
    BinarySpecificityAtSensitivity,
    MulticlassROC,
    MulticlassSensitivityAtSpecificity,
    MulticlassSpecificityAtSensitivity,
    MultilabelROC,
    MultilabelSensitivityAtSpecificity,
    MultilabelSpecificityAtSensitivity,
    SensitivityAtSpecificity,
    SpecificityAtSensitivity,
)
from streampr.torch.tasks import (
    AUROC,
    AveragePrecision,
    BestF1,
    BinaryAUROC,
    BinaryAveragePrecision,
    BinaryBestF1,
    MulticlassAUROC,
    MulticlassAveragePrecision,
    MulticlassBestF1,
    MultilabelAUROC,
    MultilabelAveragePrecision,
    MultilabelBestF1,
)
from streampr.torch.tensorboard import add_pr_curve

__all__ = [
    "AUROC",
    "ROC",
    "AveragePrecision",
    "BestF1",
    "BinaryAUROC",
    "BinaryAveragePrecision",
    "BinaryBestF1",
    "BinaryPrecisionAtFixedRecall",
    "BinaryPrecisionRecallCurve",
    "BinaryROC",
    "BinaryRecallAtFixedPrecision",
    "BinarySensitivityAtSpecificity",
    "BinarySpecificityAtSensitivity",
    "MetricCollection",
    "MulticlassAUROC",
    "MulticlassAveragePrecision",
    "MulticlassBestF1",
    "MulticlassPrecisionAtFixedRecall",
    "MulticlassPrecisionRecallCurve",
    "MulticlassROC",
    "MulticlassRecallAtFixedPrecision",
    "MulticlassSensitivityAtSpecificity",
    "MulticlassSpecificityAtSensitivity",
    "MultilabelAUROC",
    "MultilabelAveragePrecision",
    "MultilabelBestF1",
    "MultilabelPrecisionAtFixedRecall",
    "MultilabelPrecisionRecallCurve",
    "MultilabelROC",
    "MultilabelRecallAtFixedPrecision",
    "MultilabelSensitivityAtSpecificity",
    "MultilabelSpecificityAtSensitivity",
    "PrecisionAtFixedRecall",
    "PrecisionRecallCurve",
    "RecallAtFixedPrecision",
    "SensitivityAtSpecificity",
    "SpecificityAtSensitivity",
    "add_pr_curve",
    "functional",
]

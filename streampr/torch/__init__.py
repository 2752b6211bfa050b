"""Average precision for PyTorch, in place of torchmetrics' classes of the same names."""

try:
    import torchmetrics  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('streampr.torch needs the extra "torch": pip install torch torchmetrics')
    raise

from streampr.torch.tasks import (
    BinaryAveragePrecision,
    MulticlassAveragePrecision,
    MultilabelAveragePrecision,
)
from streampr.torch.tensorboard import add_pr_curve

__all__ = [
    "BinaryAveragePrecision",
    "MulticlassAveragePrecision",
    "MultilabelAveragePrecision",
    "add_pr_curve",
]

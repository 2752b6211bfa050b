"""Whether the scores of several classes are logits, which need a softmax before they are ranked.

The rule is that of torchmetrics: they are logits if one of them lies outside [0, 1]. Here it is
applied once for an epoch, since a batch of logits may lie inside that range by chance.
"""

from collections.abc import Iterable
from typing import Literal

import torch

from streampr.inputs.batch import SUM_TOLERANCE
from streampr.inputs.errors import InputError
from streampr.torch.rows import Rows

Scale = Literal["logits", "probabilities", "raw"]
"""Logits get a softmax. The other two are used as they are, and only "raw" may leave [0, 1]."""

REMEDY = "Give `softmax=True` if all the scores are logits, or `softmax=False` if none are."


def scale_of(rows: Rows, ignored: object) -> Scale | None:
    """Return what the labelled rows show themselves to be, or None if they could be either."""
    labels = rows.labels.to(rows.scores.device, torch.float32)
    labelled = ~labels.isnan()
    if isinstance(ignored, int | float):
        labelled &= labels != ignored
    if (labelled & ((rows.scores < 0) | (rows.scores > 1)).any(1)).any():
        return "logits"
    sums = rows.scores.sum(1, dtype=torch.float32)[labelled]
    return "probabilities" if len(sums) and ((sums - 1).abs() < SUM_TOLERANCE).all() else None


def normalized(rows: Rows, scale: Scale | None, ignored: object) -> Rows:
    """Return the rows with the scores that are to be ranked."""
    if scale == "logits":
        dtype = torch.promote_types(rows.scores.dtype, torch.float32)
        return rows._replace(scores=rows.scores.softmax(1, dtype))
    if scale == "probabilities" and scale_of(rows, ignored) == "logits":
        raise InputError(
            "It holds logits, and earlier batches were taken as probabilities.", REMEDY
        )
    return rows


def agreed(scales: Iterable[Scale | None]) -> Scale | None:
    """Return the first scale that is known, or raise if the scores cannot be pooled."""
    known = [scale for scale in scales if scale is not None]
    if {"logits", "probabilities"} <= {*known}:
        cause = "Some ranks or states hold logits, and others were taken as probabilities."
        raise InputError(cause, REMEDY)
    return known[0] if known else None

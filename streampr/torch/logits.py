"""Whether the scores of several classes are logits, which need a softmax before they are ranked.

The rule is that of torchmetrics: they are logits if one of them lies outside [0, 1]. Here a `Store`
applies it once for an epoch, since a batch of logits may lie inside that range by chance. What the
scores are taken for is their *scale*.
"""

from collections.abc import Iterable
from typing import Literal

import torch

from streampr.inputs.batch import SUM_TOLERANCE
from streampr.inputs.errors import InputError
from streampr.torch.rows import Rows

Scale = Literal["logits", "probabilities", "raw"]
"""Logits get a softmax. The other two are used as they are, and only "raw" may leave [0, 1].

Binary and multilabel scores are always "raw", and so are those of a metric with `softmax=False`.
"""

_REMEDY = "Give `softmax=True` if all the scores are logits, or `softmax=False` if none are."


def scale_of(rows: Rows, ignore_label: object) -> Scale | None:
    """Return the scale that a batch's labelled rows show, or None if they could have either.

    They are logits if a score lies outside [0, 1], and probabilities if every row sums to 1.
    """
    scores = rows.scores  # The axes are (row, class).
    labels = rows.labels.to(scores.device, torch.float32)
    is_labelled = ~labels.isnan()
    if isinstance(ignore_label, int | float):
        is_labelled &= labels != ignore_label

    leaves_unit_interval = ((scores < 0) | (scores > 1)).any(dim=1)
    if (is_labelled & leaves_unit_interval).any():
        return "logits"
    sums = scores.sum(dim=1, dtype=torch.float32)[is_labelled]
    if len(sums) and ((sums - 1).abs() < SUM_TOLERANCE).all():
        return "probabilities"
    return None


def apply_scale(rows: Rows, scale: Scale | None, ignore_label: object) -> Rows:
    """Return the rows with the scores that are to be ranked, or raise if they belie the scale."""
    if scale == "logits":
        dtype = torch.promote_types(rows.scores.dtype, torch.float32)  # Half floats would tie.
        return rows._replace(scores=rows.scores.softmax(dim=1, dtype=dtype))
    if scale == "probabilities" and scale_of(rows, ignore_label) == "logits":
        cause = "It holds logits, and earlier batches were taken as probabilities."
        raise InputError(cause, _REMEDY)
    return rows


def common_scale(scales: Iterable[Scale | None]) -> Scale | None:
    """Return the first scale that is known, or raise if the scores cannot be pooled."""
    known = [scale for scale in scales if scale is not None]
    if "logits" in known and "probabilities" in known:
        cause = "Some ranks or states hold logits, and others were taken as probabilities."
        raise InputError(cause, _REMEDY)
    return known[0] if known else None

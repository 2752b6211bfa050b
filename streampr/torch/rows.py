"""Batches that wait, unchecked, on the device that they came on. Nothing here waits for it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from streampr.inputs.arrays import as_array
from streampr.inputs.errors import InputError

MOST_SCORES = 1 << 22
MOST_BATCHES = 1 << 12  # A tensor takes at least 512 bytes of a GPU, however small it is.


class Rows(NamedTuple):
    """Tensors whose first axis is the rows. A second one is the classes."""

    labels: Tensor
    scores: Tensor
    weights: Tensor | None

    @staticmethod
    def joined(batches: Sequence["Rows"]) -> "Rows":
        if len(batches) == 1:
            return batches[0]
        labels, scores, weights = zip(*batches, strict=True)
        return Rows(
            torch.cat(labels), torch.cat(scores), None if weights[0] is None else torch.cat(weights)
        )


class Waiting:
    """Copies of batches, by their numbers."""

    def __init__(self) -> None:
        # Only batches of the same types are joined, as torch would round int64 to float32.
        self._by_types: dict[object, dict[int, Rows]] = {}
        self._scores = self._batches = 0

    @property
    def is_full(self) -> bool:
        return self._scores >= MOST_SCORES or self._batches >= MOST_BATCHES

    def append(self, number: int, rows: Rows) -> None:
        labels, scores, weights = rows
        types = tuple(column is not None and (column.dtype, column.device) for column in rows)
        copy = Rows(labels.clone(), scores.clone(), None if weights is None else weights.clone())
        self._by_types.setdefault(types, {})[number] = copy
        self._scores += scores.numel()
        self._batches += 1

    def drain(self) -> Iterator[dict[int, Rows]]:
        """Yield sets of batches that can be joined, forgetting each once it has been dealt with."""
        for types, batches in list(self._by_types.items()):
            yield batches
            del self._by_types[types]
        self._scores = self._batches = 0


def as_tensor(values: object, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach() if values.requires_grad else values
    array = as_array(values, name)  # torch itself would round Python's floats to float32.
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {name} must be a tensor, or numbers without nulls.")
    return torch.from_numpy(array.copy())


def as_weights(weight: object, rows: Tensor) -> Tensor | None:
    """Return a flat column from one weight for each element of `rows`, or from one for all."""
    if weight is None:
        return None
    weights = as_tensor(weight, "weights")
    if weights.numel() == 1:
        return weights.reshape(1).expand(rows.numel())
    if weights.squeeze().shape != rows.squeeze().shape:
        shapes = f"{tuple(weights.shape)}, and the rows {tuple(rows.shape)}"
        raise InputError(
            f"The weights have shape {shapes}.", "Give one for each row, or one for all."
        )
    return weights.flatten()

"""Batches that wait, unchecked, on the device that they came on. Nothing here waits for it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from streampr.inputs.arrays import as_array
from streampr.inputs.errors import InputError
from streampr.inputs.shapes import is_one_for_each

MOST_SCORES = 1 << 22
MOST_BATCHES = 1 << 12  # A tensor takes at least 512 bytes of a GPU, however small it is.


class Rows(NamedTuple):
    """Tensors whose first axis is the rows. A second one is the classes."""

    labels: Tensor
    scores: Tensor
    weights: Tensor | None
    shape: tuple[int, ...] = ()
    """What the first axis was flattened from, if it was."""

    @property
    def samples(self) -> int:
        """The length of the batch as it was given. A sample, such as an image, may be many rows."""
        return self.shape[0] if self.shape else len(self.scores)

    def without_last_sample(self) -> "Rows":
        kept = slice(len(self.scores) // self.samples * (self.samples - 1))
        weights = None if self.weights is None else self.weights[kept]
        shape = (self.samples - 1, *self.shape[1:])
        return Rows(self.labels[kept], self.scores[kept], weights, shape)

    @staticmethod
    def joined(batches: Sequence["Rows"]) -> "Rows":
        if len(batches) == 1:
            return batches[0]
        labels, scores, weights, _ = zip(*batches, strict=True)
        joined = None if weights[0] is None else torch.cat(weights)
        inner, *others = {batch.shape[1:] for batch in batches}
        shape = () if others else (sum(batch.samples for batch in batches), *inner)
        return Rows(torch.cat(labels), torch.cat(scores), joined, shape)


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
        labels, scores, weights, shape = rows
        weighing = weights is not None and (weights.dtype, weights.device, weights.ndim)
        types = labels.dtype, labels.device, scores.dtype, scores.device, weighing
        weights = None if weights is None else weights.clone()
        copy = Rows(labels.clone(), scores.clone(), weights, shape)
        self._by_types.setdefault(types, {})[number] = copy
        self._scores += scores.numel()
        self._batches += 1

    def since(self, first: int) -> list[Rows]:
        """Return the batches that have this number or a later one, in order."""
        groups = self._by_types.values()
        later = {at: rows for batches in groups for at, rows in batches.items() if at >= first}
        return [later[number] for number in sorted(later)]

    def discard(self, number: int) -> None:
        for batches in self._by_types.values():
            batches.pop(number, None)

    def copy(self) -> "Waiting":
        """Return another buffer of the same tensors, which never change."""
        twin = Waiting()
        twin._by_types = {types: dict(batches) for types, batches in self._by_types.items()}
        twin._scores, twin._batches = self._scores, self._batches
        return twin

    def drain(self) -> Iterator[dict[int, Rows]]:
        """Yield sets of batches that can be joined, forgetting each once it has been dealt with."""
        for types, batches in list(self._by_types.items()):
            if batches:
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


def as_scores(preds: object) -> Tensor:
    scores = as_tensor(preds, "scores")
    if not scores.is_floating_point():
        raise InputError(
            f"The scores are of type {scores.dtype}, as predicted classes are, and must be floats.",
            "Give probabilities or logits before the labels. If these are scores, use .double().",
        )
    return scores


def as_weights(weight: object, rows: Tensor) -> Tensor | None:
    """Return a flat column from a weight for each element of `rows`, for each image, or for all."""
    if weight is None:
        return None
    weights = as_tensor(weight, "weights")
    if weights.numel() == 1:
        return weights.reshape(1).expand(rows.numel())
    if is_one_for_each(weights, rows):
        return weights.flatten().repeat_interleave(rows[0].numel())
    if weights.squeeze().shape != rows.squeeze().shape:
        shapes = f"{tuple(weights.shape)}, and the rows {tuple(rows.shape)}"
        remedy = "Give one for each row, one for each image in the shape (N, 1), or one for all."
        raise InputError(f"The weights have shape {shapes}.", remedy)
    return weights.flatten()

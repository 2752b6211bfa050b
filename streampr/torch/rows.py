"""A batch as tensors of rows, and the buffer in which batches wait, unchecked, on their device.

`bases.py` turns the arguments of `update` into `Rows`, and a `Store` keeps them in a `Waiting`.
Nothing here reads a tensor's values, since that would make the host wait for a GPU.

Users' pickles name `Rows` and `Waiting` in this module, and hold their fields and attributes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from streampr.inputs.arrays import as_array
from streampr.inputs.errors import InputError
from streampr.inputs.shapes import is_one_for_each

MOST_SCORES = 1 << 22
"""The buffer is full at so many scores, which take 48 MB as float32 with int64 labels.

A smaller buffer would make `update` wait for the device more often.
"""
MOST_BATCHES = 1 << 12
"""It is also full at so many batches, as even a tiny tensor takes 512 bytes of a GPU."""

_NUMERIC_KINDS = "biuf"
"""NumPy's codes for bools, signed and unsigned integers, and floats."""


class Rows(NamedTuple):
    """Tensors with the axes (row,), or (row, class) where there is a value for each class."""

    labels: Tensor
    scores: Tensor
    weights: Tensor | None
    shape: tuple[int, ...] = ()
    """The shape that the rows were flattened from, such as (image, height, width), if any."""

    @property
    def samples(self) -> int:
        """The length of the batch as it was given. A sample, such as an image, may be many rows."""
        return self.shape[0] if self.shape else len(self.scores)

    def without_last_sample(self) -> "Rows":
        rows_per_sample = len(self.scores) // self.samples
        kept_samples = self.samples - 1
        kept = slice(rows_per_sample * kept_samples)
        return Rows(
            labels=self.labels[kept],
            scores=self.scores[kept],
            weights=None if self.weights is None else self.weights[kept],
            shape=(kept_samples, *self.shape[1:]),
        )

    @staticmethod
    def from_batches(batches: Sequence["Rows"]) -> "Rows":
        """Join batches of the same types. They keep a shape if all their samples have the same."""
        if len(batches) == 1:
            return batches[0]
        labels, scores, weights, shapes = zip(*batches, strict=True)
        sample_shapes = {shape[1:] for shape in shapes}
        joined_shape: tuple[int, ...] = ()
        if len(sample_shapes) == 1:
            joined_shape = (sum(batch.samples for batch in batches), *sample_shapes.pop())
        return Rows(
            labels=torch.cat(labels),
            scores=torch.cat(scores),
            weights=None if weights[0] is None else torch.cat(weights),
            shape=joined_shape,
        )


class Waiting:
    """Copies of the batches that have yet to be counted, each under its number in the epoch."""

    def __init__(self) -> None:
        self._by_types: dict[object, dict[int, Rows]] = {}
        """The batches by the types and devices of their tensors, and then by number.

        Only batches of the same types are joined, as torch would round int64 to float32.
        """
        self._scores = 0
        """How many scores have been appended since the buffer was drained."""
        self._batches = 0
        """How many batches have been appended since then."""

    @property
    def is_full(self) -> bool:
        return self._scores >= MOST_SCORES or self._batches >= MOST_BATCHES

    def append(self, number: int, rows: Rows) -> None:
        """Keep a copy of a batch, since the caller may write to its tensors again."""
        labels, scores, weights, shape = rows
        weight_type: object = False
        if weights is not None:
            weight_type = weights.dtype, weights.device, weights.ndim
            weights = weights.clone()
        types = labels.dtype, labels.device, scores.dtype, scores.device, weight_type
        copy = Rows(labels.clone(), scores.clone(), weights, shape)
        self._by_types.setdefault(types, {})[number] = copy
        self._scores += scores.numel()
        self._batches += 1

    def since(self, first_number: int) -> list[Rows]:
        """Return the batches that have this number or a later one, in order."""
        later = {}
        for batches in self._by_types.values():
            for number, rows in batches.items():
                if number >= first_number:
                    later[number] = rows
        return [later[number] for number in sorted(later)]

    def discard(self, number: int) -> None:
        """Forget a batch, if it is still waiting."""
        for batches in self._by_types.values():
            batches.pop(number, None)

    def copy(self) -> "Waiting":
        """Return another buffer of the same tensors, which never change."""
        copy = Waiting()
        copy._by_types = {types: dict(batches) for types, batches in self._by_types.items()}
        copy._scores = self._scores
        copy._batches = self._batches
        return copy

    def drain(self) -> Iterator[dict[int, Rows]]:
        """Yield each set of batches that can be joined, by number, and empty the buffer.

        A set is forgotten only when the next is asked for. So if the caller is interrupted, the
        batches that it has not removed from the set go on waiting.
        """
        for types, batches in list(self._by_types.items()):
            if batches:
                yield batches
            del self._by_types[types]
        self._scores = 0
        self._batches = 0


def as_tensor(values: object, name: str) -> Tensor:
    """Return a tensor without a gradient. `name` is what an error calls the values."""
    if isinstance(values, Tensor):
        return values.detach() if values.requires_grad else values
    array = as_array(values, name)  # torch itself would round Python's floats to float32.
    if array.dtype.kind not in _NUMERIC_KINDS:
        raise InputError(f"The {name} must be a tensor, or numbers without nulls.")
    return torch.from_numpy(array.copy())


def as_scores(preds: object) -> Tensor:
    """Return the scores as a tensor, or raise if they are not floats."""
    scores = as_tensor(preds, "scores")
    if not scores.is_floating_point():
        raise InputError(
            f"The scores are of type {scores.dtype}, as predicted classes are, and must be floats.",
            "Give probabilities or logits before the labels. If these are scores, use .double().",
        )
    return scores


def as_weights(weight: object, like: Tensor) -> Tensor | None:
    """Return a flat weight for each row, from a weight for each row, for each sample, or for all.

    `like` has one element for each row, in the shape of the batch. Only its shape is used.
    """
    if weight is None:
        return None
    weights = as_tensor(weight, "weights")
    if weights.numel() == 1:
        return weights.reshape(1).expand(like.numel())
    if is_one_for_each(weights, like):
        rows_per_sample = like[0].numel()
        return weights.flatten().repeat_interleave(rows_per_sample)
    if weights.squeeze().shape != like.squeeze().shape:
        raise InputError(
            f"The weights have shape {tuple(weights.shape)}, and the rows {tuple(like.shape)}.",
            "Give one for each row, one for each image in the shape (N, 1), or one for all.",
        )
    return weights.flatten()

"""Fitting the shape of labels, weights or keys to the shape of the scores."""

import math
from typing import Protocol, Self, TypeVar

import numpy as np

from streampr.inputs.arrays import Array, as_array
from streampr.inputs.errors import InputError

TWO_COLUMNS = (
    "Of two columns of probabilities, give scores[:, 1]. "
    "Of two columns of logits, give scores[:, 1] - scores[:, 0]."
)


class Shaped(Protocol):
    """An array or a tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def ndim(self) -> int: ...

    def __len__(self) -> int: ...

    def squeeze(self) -> "Shaped": ...

    def reshape(self, length: int, /) -> Self: ...


AnyShaped = TypeVar("AnyShaped", bound=Shaped)


def aligned(values: AnyShaped, name: str, scores: Shaped) -> AnyShaped:
    """Return an array or a tensor flat, if it has the scores' shape apart from axes of length 1."""
    if values.shape != scores.shape and values.squeeze().shape != scores.squeeze().shape:
        has_two_columns = name == "labels" and tuple(scores.shape) == (math.prod(values.shape), 2)
        remedy = TWO_COLUMNS if has_two_columns else "Give one for each score."
        if name != "labels" and scores.ndim > 1:
            remedy += f" For one along the first axis, give the shape ({len(scores)}, 1)."
        raise InputError(
            f"The {name} have shape {tuple(values.shape)} "
            f"but the scores have shape {tuple(scores.shape)}.",
            remedy,
        )
    return values.reshape(-1)


def is_one_for_each(values: Shaped, scores: Shaped) -> bool:
    """Say whether an array or a tensor has the shape (n, 1, ...), for scores of shape (n, ...)."""
    return bool(
        values.ndim > 1
        and scores.ndim > 1
        and math.prod(values.shape) == len(values) == len(scores) > 0
    )


def per_row(values: object, name: str, scores: Array) -> Array:
    """Return a flat column from a value for each score, for each image or query, or for all."""
    array = as_array(values, name)
    if array.size == 1:
        return np.broadcast_to(array.reshape(1), scores.size)
    if is_one_for_each(array, scores):
        return array.reshape(-1).repeat(scores.size // len(array))
    return aligned(array, name, scores)

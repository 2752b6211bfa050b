"""The kernels in NumPy. These are the specification of the compiled ones, and their fallback.

Arrays are flat and contiguous. Scores are float32 or float64, alike within a call, and never NaN.
"""

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices


def split(positive: Bools, values: Array, ones: Array, zeros: Array) -> None:
    """Put the values of the positives in `ones`, and the others in `zeros`, in their order."""
    values.compress(positive, out=ones)
    values.compress(~positive, out=zeros)


def sort(scores: Array, weights: Floats | None = None) -> None:
    """Sort in place, with -0.0 made 0.0. Weights follow their scores, in any order within a tie."""
    if weights is None:
        scores.sort()
    else:
        order = scores.argsort()
        scores[:], weights[:] = scores[order], weights[order]
    zero = scores.dtype.type(0)
    scores[scores.searchsorted(zero) : scores.searchsorted(zero, "right")] = zero


def merge(first: Array, second: Array, out: Array) -> None:
    """Put two ascending arrays in one."""
    np.concatenate([first, second], out=out).sort()


def rank(scores: Array, keys: Array, with_ties: bool, out: Indices) -> None:
    """Count the ascending scores that are below each ascending key, or also equal to it."""
    out[:] = scores.searchsorted(keys, "right" if with_ties else "left")


def count_in_bins(
    low: Floats, high: Floats, positive: Bools, scores: Array, counts: Floats, rest: Indices
) -> int:
    """Add rows to the `counts` of ascending bins, which has a row for positives and one below it.

    Return how many are in no bin, and put their places at the start of `rest`.
    """
    bins = low.searchsorted(scores, "right") - 1
    inside = (bins >= 0) & (scores <= high[bins])
    cells = bins[inside] + len(low) * ~positive[inside]
    counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    (missed,) = np.nonzero(~inside)
    rest[: len(missed)] = missed
    return len(missed)

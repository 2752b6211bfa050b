"""The kernels in NumPy. These are the specification of the compiled ones, and their fallback.

Arrays are flat and contiguous. Scores are float32 or float64, alike within a call, and never NaN.
"""

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats, Indices


def split(positive: Bools, values: Array, ones: Array, zeros: Array) -> None:
    """Put the values of the positives in `ones`, and the others in `zeros`, in their order."""
    values.compress(positive, out=ones)
    values.compress(~positive, out=zeros)


def deal(codes: Array, places: Indices, values: Array, out: Array) -> None:
    """Scatter values by their uint32 codes, as the second step of a counting sort does.

    `places` has the next free index in `out` for each code, and moves on as values are put there.
    """
    order = codes.argsort(kind="stable")
    sizes = np.bincount(codes, minlength=len(places))
    starts_when_sorted = sizes.cumsum() - sizes
    destinations = np.repeat(places - starts_when_sorted, sizes) + np.arange(len(codes))
    out[destinations] = values[order]
    places += sizes


def count_cells(codes: Array, positive: Bools, cells: Array, sizes: Indices) -> None:
    """Number each row's cell, and add it to `sizes`. The negatives' cells follow the positives'.

    Codes and cells are uint32, and `sizes` has two entries for each code.
    """
    code_count = np.uint32(len(sizes) // 2)
    np.add(codes, np.where(positive, np.uint32(0), code_count), out=cells)
    sizes += np.bincount(cells, minlength=len(sizes))


def deal_runs(edges: Indices, places: Indices, values: Array, out: Array) -> None:
    """Put the values between each two edges, which begin with 0, at one of the places."""
    shifts = np.repeat(places - edges[:-1], np.diff(edges))
    out[np.arange(len(values)) + shifts] = values


def append(labels: Array, scores: Array, positive: Bools, out: Array, start: int) -> int:
    """Copy a plain batch to `start`, and return its number of positives; for any other, return -1.

    A batch is plain if it fits, its labels are 0 and 1, and its scores are of the type of `out`
    and not NaN. These two arrays are the user's, and may be of any shape and type.
    """
    end = start + scores.size
    if not (labels.shape == scores.shape == (scores.size,) and end <= len(out)):
        return -1
    if scores.dtype != out.dtype or labels.dtype.kind not in "biuf" or np.isnan(scores).any():
        return -1
    positive[start:end] = labels == 1
    out[start:end] = scores
    positives = int(np.count_nonzero(positive[start:end]))
    return positives if positives == np.count_nonzero(labels) else -1


def sort(scores: Array, weights: Floats | None = None) -> None:
    """Sort in place, with -0.0 made 0.0. Weights follow their scores, in any order within a tie."""
    if weights is None:
        scores.sort()
    else:
        order = scores.argsort()
        scores[:] = scores[order]
        weights[:] = weights[order]
    zero = scores.dtype.type(0)
    scores[scores.searchsorted(zero) : scores.searchsorted(zero, "right")] = zero


def merge(first: Array, second: Array, out: Array) -> None:
    """Put two ascending arrays in one."""
    np.concatenate([first, second], out=out).sort()


def rank(scores: Array, keys: Array, with_ties: bool, out: Indices) -> None:
    """Count the ascending scores that are below each ascending key, or also equal to it."""
    out[:] = scores.searchsorted(keys, "right" if with_ties else "left")


def rank_in_segments(
    scores: Array, edges: Indices, keys: Array, key_edges: Indices, with_ties: bool, out: Indices
) -> None:
    """As `rank`, for the scores and the keys between each two of their edges, which begin at 0."""
    key_counts = np.diff(key_edges)
    starts = edges[:-1].repeat(key_counts)
    ends = edges[1:].repeat(key_counts)
    longest_segment = int(np.diff(edges).max(initial=0))

    # A binary search for all keys at once. Each takes a step if the last score in it is below.
    out[:] = starts
    for bit in reversed(range(longest_segment.bit_length())):
        step = 1 << bit
        last_in_step = scores.take(out + step - 1, mode="clip")
        is_below = last_in_step <= keys if with_ties else last_in_step < keys
        out += step * (is_below & (out + step <= ends))
    out -= starts


def sum_from_top(mass: Floats, entries: Indices, out: Floats) -> None:
    """Sum the mass from the last down to each of some ascending entries."""
    sum_of_last = np.append(0.0, mass[::-1].cumsum())  # At n, the sum of the last n entries.
    out[:] = sum_of_last[len(mass) - entries]


def sum_in_segments(values: Floats, edges: Indices) -> None:
    """Replace the values between each two edges, which begin at 0, by their running sums."""
    for part in np.split(values, edges[1:-1]):
        part.cumsum(out=part)


def count_in_bins(
    low: Array, high: Array, positive: Bools, scores: Array, counts: Floats, rest: Indices
) -> int:
    """Add rows to the `counts` of ascending bins, which has a row for positives and one below it.

    Return how many are in no bin, and put their places at the start of `rest`.
    """
    bins = low.searchsorted(scores, "right") - 1
    inside = (bins >= 0) & (scores <= high[bins])
    cells = bins[inside] + np.where(positive[inside], 0, len(low))
    counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    outside = np.flatnonzero(~inside)
    rest[: len(outside)] = outside
    return len(outside)


def add_to_cells(
    grid: Floats,
    below: Indices,
    scores: Array,
    low: Floats,
    high: Floats,
    sums: Floats,
    mass: Floats | None = None,
) -> None:
    """Add rows to the two cells of each value of a grid: the one below it, and the one on it.

    `below` says how many of the grid's values are below each score, which is never all of them.
    """
    is_on_grid = grid[below] == scores
    cells = 2 * below + np.where(is_on_grid, 1, 0)
    np.minimum.at(low, cells, scores.astype(np.float64))
    np.maximum.at(high, cells, scores.astype(np.float64))
    np.add.at(sums, cells, 1.0 if mass is None else mass)

"""What is computed for all segments at once equals what NumPy gives for each on its own."""

import numpy as np
import pytest

from streampr.curves.gathering import Gathering, order_within, sort_segments
from streampr.curves.segments import Segments

SIZES = [[], [0], [5], [2000], [0, 3, 0, 0, 1, 200, 0], [1500, 0, 3000]]
pytestmark = pytest.mark.parametrize("sizes", SIZES, ids=str)


def segmented(sizes, dtype=float, seed=0):
    """Return values that tie, their segments, and each segment's values."""
    values = np.random.default_rng(seed).normal(size=sum(sizes)).round(1).astype(dtype)
    parts = np.split(values, np.cumsum(sizes, dtype=int))[:-1]
    return values, Segments.from_sizes(np.array(sizes, int)), parts


def joined(parts):
    return [value for part in parts for value in part]


def test_sums_have_the_bits_of_each_segments_own(sizes):
    values, segments, parts = segmented(sizes)
    assert segments.sum(values).tolist() == [part.sum() for part in parts]
    assert segments.prefix_sums(values).tolist() == joined(part.cumsum() for part in parts)
    from_the_end = (part[::-1].cumsum()[::-1] for part in parts)
    assert segments.suffix_sums(values).tolist() == joined(from_the_end)


def test_nothing_reaches_into_the_next_segment(sizes):
    values, segments, parts = segmented(sizes)
    assert segments.following(values).tolist() == joined([*part, 0][1:] for part in parts)
    assert segments.max(values).tolist() == [max(part, default=-np.inf) for part in parts]
    assert segments.count(values > 1).tolist() == [sum(part > 1) for part in parts]
    places = [
        np.flatnonzero(part > 1) + start for part, start in zip(parts, segments.starts, strict=True)
    ]
    assert segments.first_where(values > 1).tolist() == [min(hits, default=-1) for hits in places]
    assert segments.last_where(values > 1).tolist() == [max(hits, default=-1) for hits in places]


@pytest.mark.parametrize("side", ["left", "right"])
def test_float64_keys_are_found_among_float32_scores(sizes, side):
    scores, segments, parts = segmented(sizes, np.float32)
    keys, key_segments, key_parts = segmented(sizes[::-1], seed=1)
    expected = [
        start + np.sort(part).astype(float).searchsorted(np.sort(of_keys), side)
        for start, part, of_keys in zip(segments.starts, parts, key_parts, strict=True)
    ]
    sort_segments(scores, segments)
    ascending = keys[order_within(keys, key_segments)]
    assert segments.search(scores, ascending, key_segments, side).tolist() == joined(expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, float])
def test_gathering_keeps_the_order_of_the_sources(sizes, dtype):
    values, segments, parts = segmented(sizes)
    values, parts = np.abs(values).astype(dtype), [np.abs(part).astype(dtype) for part in parts]
    targets = np.arange(len(sizes)) % 2
    gathering = Gathering.from_targets([segments, segments], [targets, 1 - targets], 2)
    even, odd = joined(parts[0::2]), joined(parts[1::2])
    assert gathering.gather([values, values]).tolist() == even + odd + odd + even
    assert gathering.segments.sizes.tolist() == [len(values)] * 2

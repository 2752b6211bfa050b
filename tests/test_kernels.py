"""Each compiled kernel gives what its twin in NumPy does."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampr.kernels import plain

native = pytest.importorskip("streampr.kernels.native")
ODD = [0.0, -0.0, np.inf, -np.inf, 1e-45, -1e-45, 1.0, -999.0, 3e38]
SHAPES = [
    lambda rng, n: rng.random(n),
    lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-30, 30, n),
    lambda rng, n: 1 - rng.integers(50, size=n) * 2.0**-24,
    lambda rng, n: 1 + 2.0 ** -rng.integers(53, size=n),
    lambda rng, n: np.where(rng.random(n) < 0.3, rng.choice(ODD, n), rng.normal(size=n)),
    lambda rng, n: np.full(n, 0.5),
]


@st.composite
def scores(draw):
    """Draw two arrays of one type and shape, whose sizes reach every branch, and a generator."""
    rng, shape = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from(SHAPES))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    sizes = st.integers(0, 60) | st.sampled_from([500, 5000, 70_000])
    return shape(rng, draw(sizes)).astype(dtype), shape(rng, draw(sizes)).astype(dtype), rng


def both(name, *arguments):
    """Return, for each twin, its result and its arguments as it left them."""
    for module in (plain, native):
        own = [np.copy(each) if isinstance(each, np.ndarray) else each for each in arguments]
        yield getattr(module, name)(*own), *own


@given(scores())
def test_split(drawn):
    values, _, rng = drawn
    positive = rng.random(len(values)) < rng.choice([0, 0.01, 0.5, 1])
    twins = both(
        "split",
        positive,
        values,
        0 * positive[positive].astype(values.dtype),
        np.ones_like(values[~positive]),
    )
    expected, found = ([each.tobytes() for each in twin[3:]] for twin in twins)
    assert found == expected


@given(scores(), st.sampled_from([bool, np.float32, np.float64]), st.integers(1, 300))
def test_deal(drawn, dtype, groups):
    values, _, rng = drawn
    values = values > 0.5 if dtype is bool else values.astype(dtype)
    codes = rng.integers(groups, size=len(values), dtype=np.uint32)
    starts = np.searchsorted(np.sort(codes), np.arange(groups))
    for _, _, ends, _, out in both("deal", codes, starts, values, np.zeros_like(values)):
        assert out.tobytes() == values[codes.argsort(kind="stable")].tobytes()
        assert np.array_equal(ends - starts, np.bincount(codes, minlength=groups))


@given(scores(), st.integers(1, 300))
def test_count_cells(drawn, groups):
    values, _, rng = drawn
    codes, positive = rng.integers(groups, size=len(values), dtype=np.uint32), values > 0.5
    sizes, expected = np.ones(2 * groups, np.intp), np.where(positive, codes, codes + groups)
    for *_, cells, counted in both("count_cells", codes, positive, 0 * codes, sizes):
        assert np.array_equal(cells, expected)
        assert np.array_equal(counted, 1 + np.bincount(expected, minlength=2 * groups))


def edges_in(values, segments, rng):
    return np.sort(np.append([0, len(values)], rng.integers(len(values) + 1, size=segments - 1)))


@given(scores(), st.integers(1, 50))
def test_deal_runs(drawn, runs):
    values, _, rng = drawn
    edges = edges_in(values, runs, rng)
    for *_, out in both("deal_runs", edges, len(values) - edges[1:], values, np.zeros_like(values)):
        assert out.tobytes() == np.concatenate(np.split(values, edges[1:-1])[::-1]).tobytes()


@given(scores(), st.integers(1, 50), st.booleans())
def test_rank_in_segments(drawn, segments, with_ties):
    *columns, rng = drawn
    edges = [edges_in(own, segments, rng) for own in columns]
    values, keys = (
        list(map(np.sort, np.split(c, e[1:-1]))) for c, e in zip(columns, edges, strict=True)
    )
    side = "right" if with_ties else "left"
    expected = np.concatenate([a.searchsorted(b, side) for a, b in zip(values, keys, strict=True)])
    arguments = np.concatenate(values), edges[0], np.concatenate(keys), edges[1], with_ties
    for *_, out in both("rank_in_segments", *arguments, 0 * expected):
        assert np.array_equal(out, expected)


@given(scores(), st.integers(1, 50))
def test_sum_in_segments(drawn, segments):
    values, _, rng = drawn
    values, edges = rng.random(len(values)), edges_in(values, segments, rng)
    expected = np.concatenate([part.cumsum() for part in np.split(values, edges[1:-1])])
    for _, sums, _ in both("sum_in_segments", values, edges):
        assert np.array_equal(sums, expected)


@pytest.mark.parametrize("edges", [[0, 2, 5], [1, 2, 4], [0, 5, 4], [0, 4], []])
def test_edges_that_do_not_part_the_values_are_refused(edges):
    values, edges, good = np.zeros(4), np.array(edges, np.intp), np.array([0, 2, 4])
    with pytest.raises(ValueError, match="do not fit"):
        native.deal_runs(edges, good[:2], values, values.copy())
    with pytest.raises(ValueError, match="do not fit"):
        native.rank_in_segments(values, edges, values, good, True, np.zeros(4, np.intp))


@given(
    scores(),
    st.sampled_from("?bBhiIqQfd"),
    st.sampled_from([None, "label", "score", "room", "type", "length", "shape"]),
    st.integers(0, 3),
)
def test_append(drawn, dtype, fault, start):
    values, _, rng = drawn
    values = np.append(values, values.dtype.type(1))
    labels, room = (rng.random(len(values)) < 0.3).astype(dtype), start + len(values)
    out = np.zeros(room - (fault == "room"), np.float16 if fault == "type" else values.dtype)
    labels[-1] += labels.dtype.type(2 * (fault == "label"))
    values[rng.integers(len(values))] = np.nan if fault == "score" else 0.25
    labels = {"length": labels[1:], "shape": labels[:, None]}.get(fault, labels)
    expected, found = both("append", labels, values, np.zeros(room, bool), out, start)
    assert found[0] == expected[0]
    assert (found[0] < 0) == bool(fault and (fault, dtype) != ("label", "?"))
    if found[0] >= 0:
        assert all(np.array_equal(a, b) for a, b in zip(found[3:5], expected[3:5], strict=True))


@pytest.mark.parametrize("odd", [np.zeros(4)[::2], np.zeros(2, ">f8"), np.zeros(2, "M8[s]")])
def test_append_leaves_odd_arrays_to_the_general_check(odd):
    for batch in ((odd, np.zeros(2)), (np.zeros(2), odd)):
        assert native.append(*batch, np.zeros(2, bool), np.zeros(2), 0) == -1


@given(scores())
def test_sum_from_top(drawn):
    values, other, rng = drawn
    entries = np.sort(rng.integers(len(values) + 1, size=len(other)))
    expected, found = both("sum_from_top", rng.random(len(values)), entries, np.ones(len(other)))
    assert np.array_equal(found[3], expected[3])


@given(scores(), st.booleans())
def test_add_to_cells(drawn, weighted):
    values, cuts, rng = drawn
    grid = np.unique(np.concatenate([cuts, values[::7], [np.inf]]))
    cells = np.outer([np.inf, -np.inf, 1], np.ones(2 * len(grid)))
    mass = [rng.random(len(values))] * weighted
    expected, found = both("add_to_cells", grid, grid.searchsorted(values), values, *cells, *mass)
    assert np.array_equal(found[4:7], expected[4:7])


@given(scores())
def test_sort(drawn):
    values = drawn[0]
    expected, found = (twin[1].tobytes() for twin in both("sort", values))
    assert found == expected
    for _, ascending, weights in both("sort", values, np.arange(len(values), dtype=float)):
        assert ascending.tobytes() == expected
        assert np.array_equal(values[weights.astype(int)], ascending)
        assert len(np.unique(weights)) == len(values)


@given(scores())
def test_merge(drawn):
    first, second = map(np.sort, drawn[:2])
    expected, found = both("merge", first, second, np.zeros_like(np.append(first, second)))
    assert np.array_equal(found[3], expected[3])


@given(scores(), st.booleans())
def test_rank(drawn, with_ties):
    values, keys = map(np.sort, drawn[:2])
    expected, found = both("rank", values, keys, with_ties, np.zeros(len(keys), np.intp))
    assert np.array_equal(found[4], expected[4])


@given(scores())
def test_count_in_bins(drawn):
    values, edges, rng = drawn
    edges = np.unique(np.append(edges, [0.25, 0.5]).astype(values.dtype)) + 0.0
    high = edges[1::2]
    low = np.where(rng.random(len(high)) < 0.3, high, edges[::2][: len(high)])
    outputs = np.ones((2, len(low))), np.zeros(len(values), np.intp)
    twins = both("count_in_bins", low, high, rng.random(len(values)) < 0.3, values, *outputs)
    expected, found = ((twin[5].tolist(), twin[6][: twin[0]].tolist()) for twin in twins)
    assert found == expected


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("split", (np.ones(2, bool), np.ones(2), np.ones(1), np.ones(1))),
        ("deal", (np.ones(2, np.uint32), np.zeros(1, np.intp), np.ones(2), np.ones(2))),
        ("deal", (np.zeros(2, np.uint32), np.ones(1, np.intp), np.ones(2), np.ones(2))),
        ("sum_from_top", (np.ones(2), np.array([1, 0]), np.ones(2))),
        ("sum_from_top", (np.ones(2), np.array([3]), np.ones(1))),
        ("add_to_cells", (np.ones(1), np.ones(1, np.intp), np.ones(1), *np.ones((3, 2)))),
        ("sort", (np.ones(2), np.ones(1))),
        ("sort", (np.ones(2, np.float16),)),
        ("merge", (np.ones(2), np.ones(2, np.float32), np.ones(3))),
        ("rank", (np.ones(2), np.ones(2), True, np.ones(1, np.intp))),
        (
            "count_in_bins",
            (*np.ones((2, 1)), np.ones(2, bool), *np.ones((2, 2)), np.ones(1, np.intp)),
        ),
    ],
)
def test_arrays_that_do_not_fit_are_refused(name, arguments):
    with pytest.raises(ValueError, match="do not fit"):
        getattr(native, name)(*arguments)


@pytest.mark.parametrize(("setting", "words"), [("", "compiled"), ("numpy", "NumPy")])
def test_the_version_says_which_kernels_are_in_use(setting, words):
    command = [sys.executable, "-m", "streampr", "--version"]
    printed = subprocess.check_output(command, env=os.environ | {"STREAMPR_KERNELS": setting})
    assert f"({words} kernels)" in printed.decode()

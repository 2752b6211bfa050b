"""However tables are gathered or thinned, a slice's sum is that of the rows that it names."""

from itertools import combinations, product

import numpy as np
import pytest

from streampr.analysis.diagnosis.features import Feature
from streampr.analysis.diagnosis.slices import Slices
from streampr.analysis.diagnosis.tables import add_by_slice

RANGES = np.array([[1.0, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]])
SPANS = np.array([[0, 1], [0, 2], [1, 2], [2, 3]])
COLUMNS = [
    Feature("a", list(range(2))),
    Feature("x", list(range(4)), np.array([0.5]), SPANS),
    Feature("b", list(range(3))),
    Feature("c", list(range(40))),
    Feature("d", list(range(4))),
]


@pytest.mark.parametrize("rows", [0, 5, 300, 5000])
@pytest.mark.parametrize(("depth", "share"), [(1, 1), (2, 1), (2, 0.1), (3, 0.3)])
def test_sums_are_those_of_each_slices_own_rows(rows, depth, share):
    rng = np.random.default_rng(rows)
    # No row has the last code of "d".
    codes = [rng.integers(size, size=rows, dtype=np.uint8) for size in (2, 3, 3, 40, 3)]
    bins, values = rng.integers(2, size=rows, dtype=np.uint8), rng.random(rows)
    members = [np.eye(len(column.levels)) if column.cuts is None else RANGES for column in COLUMNS]
    parts = [
        list(zip(table, levels, strict=True))
        for size in range(depth + 1)
        for table in combinations(range(len(COLUMNS)), size)
        for levels in product(*(range(len(members[at])) for at in table))
    ]
    numbers = np.flatnonzero(rng.random(len(parts)) < share)
    totals = np.zeros((2, len(numbers), 2))
    add_by_slice(totals, Slices(COLUMNS, depth), numbers, codes, bins, [None, values])
    for number, sums in zip(numbers, totals.swapaxes(0, 1), strict=True):
        inside = np.prod(
            [np.ones(rows), *(members[at][k, codes[at]] for at, k in parts[number])], 0
        )
        expected = np.array([inside, inside * values]) @ np.eye(2)[bins]
        assert sums == pytest.approx(expected)

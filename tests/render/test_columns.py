import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np
from rich.cells import cell_len

from streampr.render import columns
from streampr.render.tables import keyed_table
from streampr.render.terminal import text_of


def rounded_outwards(low, high, places):
    unit = Decimal(10) ** -places
    low = Decimal(repr(low)).quantize(unit, ROUND_FLOOR)
    high = Decimal(repr(high)).quantize(unit, ROUND_CEILING)
    return f"[{low:f}, {high:f}]"


def test_intervals_are_rounded_outwards_as_decimals_are():
    rng = np.random.default_rng(0)
    lows = rng.uniform(-1, 1, 3000) * 10.0 ** rng.integers(-6, 1, 3000)
    highs = lows + 10.0 ** rng.uniform(-10, 0, 3000)
    lows[::2] = np.floor(lows[::2] * 1e4) / 1e4
    highs[::3] = np.ceil(highs[::3] * 1e4) / 1e4
    ends = list(zip(lows.tolist(), highs.tolist(), strict=True))
    for (low, high), cell in zip(ends, columns.intervals("", ends).cells(), strict=True):
        places = len(cell.rpartition(".")[2]) - 1
        assert cell == rounded_outwards(low, high, places)
        assert places == 8 or 10.0**-places <= (high - low) / 2 * 1.00001
        assert places >= 4


def test_undefined_figures_and_rows_without_a_figure_differ():
    applies = np.array([True, True, False])
    ratios = columns.ratios("", [0.5, math.nan, 0.5]).only_where(applies, "none")
    assert ratios.cells() == ["0.5000", "n/a", "none"]
    ends = [(0.0, 0.0), (math.nan, 1.0), (0.0, 1.0)]
    assert columns.intervals("", ends).only_where(applies).cells() == [
        "[0.0000, 0.0000]",
        "n/a",
        "",
    ]


def test_wide_characters_and_control_codes_keep_the_columns_in_line():
    keys = ["東京", "e\u0301", "\x1b[31m", None]
    table = keyed_table("", ["city"], keys, [columns.counts("Rows", [1, 20, 3000, 4])])
    _, *lines = text_of("", [("", "")], [table]).splitlines()[4:]
    assert set(map(cell_len, lines)) == {len("(missing)  3,000")}
    assert lines[2].startswith(r"\x1b[31m")

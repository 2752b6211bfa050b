"""The files in `format-2/` were written from the rows here, by `write`. Neither may change."""

from pathlib import Path

import numpy as np
import pytest

import streampr

FROZEN = Path(__file__).with_name("format-2")
# Half of the 100 flagged rows have a label, and a fiftieth of the 5,000 others.
N = np.arange(5100)
CHANCES = np.where(N < 100, 0.5, 0.02)
DRAWN = np.where(N < 100, N % 2 == 0, N % 50 == 0)
TRUTH = (N < 60) | (N == 100) | (N == 150)
LOG = {
    "score": np.where(N < 100, 0.75, 0.25),
    "label": np.where(DRAWN, TRUTH, np.nan),
    "sampling_probability": np.where(DRAWN, CHANCES, np.nan),
    "shop": N // 50 % 2,
}


def write(folder):
    streampr.replay(LOG).save(folder / "exact.state")
    streampr.replay(LOG, histogram=True, by="shop").save(folder / "grouped.state")
    monitor = streampr.Monitor(window=100, step=10, maturity=50, thresholds=[0.5], min_ap=0.1)
    times = N % 100 // 4 * 2
    monitor.predict(N, LOG["score"], times, units=N, sampling_probability=CHANCES * DRAWN)
    monitor.label(N[DRAWN], TRUTH[DRAWN])
    monitor.advance(60)  # Some rows have settled, and the others wait.
    monitor.save(folder / "monitor.state")


@pytest.mark.parametrize("name", ["exact", "grouped", "monitor"])
@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_state_with_unlabelled_rows_opens_whole(tmp_path, name, is_frozen):
    write(tmp_path)
    state = streampr.load((FROZEN if is_frozen else tmp_path) / f"{name}.state")
    if name == "monitor":
        state.advance(99)
    point = (state.settled() if name == "monitor" else state.curve()).at(0.5)
    assert (point.tp, point.fp, point.fn, point.tn) == pytest.approx((60, 40, 100, 4900))

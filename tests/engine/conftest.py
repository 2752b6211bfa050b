import numpy as np
import pandas as pd
import pytest

from streampr.engine import reducers
from streampr.sources import arrow, parquet
from streampr.sources.text import blocks as text
from tests.samples import model


@pytest.fixture
def small_raw_batches(monkeypatch):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 700)
    monkeypatch.setattr(parquet, "_MOST_AHEAD", 3000)
    monkeypatch.setattr(text, "BLOCK", 20_000)
    monkeypatch.setattr(reducers, "CHUNK_SCORES", 2000)


@pytest.fixture
def frame():
    """40,000 rows with ties, of which 2% are positive and a few are labelled 9."""
    labels, scores = model(40_000, 0.02)
    rng = np.random.default_rng(1)
    columns = {
        "label": np.where(rng.random(40_000) < 0.01, 9, labels),
        "score": scores.round(5),
        "weight": rng.integers(0, 4, 40_000) / 2,
        "group": rng.choice(["a", "b", "c"], 40_000),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def logs(frame, folder):
    """That frame's rows not labelled 9, in a folder of files of every format."""
    rows = frame[frame.label != 9]
    (folder / "logs").mkdir()
    rows[:9000].to_parquet("logs/0.parquet", row_group_size=500)
    rows[9000:15_000].to_parquet("logs/1.parquet")
    rows[15_000:24_000].to_csv("logs/3.csv.gz")
    rows[24_000:33_000].to_json("logs/4.jsonl", orient="records", lines=True)
    rows[33_000:].to_feather("logs/5.arrow")
    return rows

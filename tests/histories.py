"""Days of a log, and a nightly job on them, in the working directory."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import evaluate, load
from tests.samples import model

START = pd.Timestamp("2026-01-01")


def day(number, rows=400, decimals=None):
    """Return the rows of one day, counted from `START`. Each day has ids and scores of its own."""
    labels, scores = model(rows, seed=number)
    return pd.DataFrame(
        {
            "id": number * rows + np.arange(rows),
            "label": 1 * labels,
            "score": scores if decimals is None else scores.round(decimals),
            "t": START + pd.to_timedelta(number + np.arange(rows) / rows, "D").round("s"),
            "g": np.where(np.arange(rows) % 3, "a", "b"),
        }
    )


def write(path, *days):
    """Write some days as one file, in Parquet or CSV as its name says."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = pd.concat(days)
    if str(path).endswith("parquet"):
        rows.to_parquet(path)
    else:
        rows.to_csv(path, index=False)


def night(*logs, **options):
    """Add logs to the history in the file "state", or begin it, and return the result."""
    history = ["state"] if Path("state").exists() else []
    return evaluate([*history, *logs], save="state", **options)


def assert_holds(result, *days):
    """Assert that a night's result and the saved state have exactly the rows of these days."""
    rows = pd.concat(days)
    assert result.rows == load("state").rows == len(rows)
    assert result.average_precision == pytest.approx(
        average_precision_score(rows.label, rows.score)
    )

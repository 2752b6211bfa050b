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
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = pd.concat(days)
    rows.to_parquet(path) if str(path).endswith("parquet") else rows.to_csv(path, index=False)


def night(*logs, **options):
    return evaluate([*["state"] * Path("state").exists(), *logs], save="state", **options)


def assert_holds(result, *days):
    rows = pd.concat(days)
    assert result.rows == load("state").rows == len(rows)
    assert result.average_precision == pytest.approx(
        average_precision_score(rows.label, rows.score)
    )

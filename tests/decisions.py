"""A log with three models, and what the tests of decisions work out by hand on it."""

import numpy as np
import pandas as pd

DAYS = 10


def three_models(rows=20_000, seed=0, separations=(2, 2.6, 2)):
    """Return a log whose shops differ in prevalence. The scores are normal within each class."""
    rng = np.random.default_rng(seed)
    shops = rng.choice(4, rows, p=[0.45, 0.3, 0.24, 0.01])
    labels, shared = (
        rng.random(rows) < np.array([0.01, 0.05, 0.15, 0.05])[shops],
        rng.normal(size=rows),
    )
    scores = (0.8 * shared + 0.6 * rng.normal(size=rows) + own * labels for own in separations)
    return pd.DataFrame(
        dict(zip(("old", "new", "same"), scores, strict=True))
        | {
            "label": labels,
            "shop": np.array(list("abcd"))[shops],
            "amount": rng.lognormal(3, 1, rows).round(),
            "time": pd.Timestamp("2026-01-01")
            + pd.to_timedelta(np.arange(rows) * DAYS / rows, "D"),
        }
    )


def within_a_week(log):
    """Return the same rows on half as many days, so that intervals take them as independent."""
    start = log.time.min()
    return log.assign(time=start + (log.time - start) / 2)


def top(log, column, rows):
    """Say which rows are among so many with the highest scores."""
    return log[column].rank(ascending=False) <= rows


def reviewed(log, below=0.1, seed=100):
    """Return the log with labels for the old model's top rows, and for a share of the others."""
    seen = np.random.default_rng(seed).random(len(log)) < np.where(log.old > 1.5, 1, below)
    return log.assign(label=log.label.astype(float).where(seen))

"""Random combinations of options give scikit-learn's figures down every route that rows take."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from streampr import evaluate
from tests.samples import model

pytestmark = pytest.mark.filterwarnings(
    "ignore:(Predictions without|Few negatives|In \\d+ of the groups|An exact state would)"
)
ROWS, DAY, START = 6000, 86_400, 1_767_225_600
CHOICES = {
    "weight": ["weight"],
    "amounts": ["amount"],
    "units": ["user"],
    "by": ["country", "country,device", "shop"],
    "every": ["1d", "2d"],
    "where": ["device = 'ios'", "amount > 20"],
    "until": [START + 4 * DAY],
    "negative_rate": [0.5],
    "lower_is_positive": [True],
    "thresholds": [[0.25, 0.5]],
    "labels": ["positives", "joined", "gaps"],
}


def random_log(rng):
    labels, scores = model(ROWS, 0.1, seed=rng)
    columns = {
        "id": np.arange(ROWS),
        "label": labels.astype(int),
        "score": scores.round(rng.choice([2, 6])),
        "weight": rng.integers(0, 4, ROWS) / 2,
        "amount": rng.integers(1, 100, ROWS),
        "user": rng.integers(2000, size=ROWS),
        "country": rng.choice(["DE", "FR", "US"], ROWS),
        "device": rng.choice(["ios", "web"], ROWS),
        "shop": rng.integers(40, size=ROWS),
        "time": START + rng.integers(6 * DAY, size=ROWS),
        "is_labelled": rng.random(ROWS) < 0.7,
    }
    return pd.DataFrame(columns)


def random_options(rng):
    names = [name for name in CHOICES if rng.random() < 0.4]
    return {name: CHOICES[name][rng.integers(len(CHOICES[name]))] for name in names}


def as_given(log, options):
    """Return the log and the options as a user would have them, with the labels where they are."""
    options = options | {"time": "time"}
    where_labels_are = options.pop("labels", None)
    if where_labels_are == "gaps":
        return log.assign(label=log.label.where(log.is_labelled)), options | {"unlabelled": "skip"}
    if where_labels_are == "joined":
        options |= {"labels": log.loc[log.is_labelled, ["id", "label"]], "id": "id"}
    elif where_labels_are == "positives":
        options |= {"positives": log.loc[log.label == 1, ["id"]], "id": "id", "maturity": 0}
    return log.drop(columns="label") if where_labels_are else log, options


def as_counted(log, options):
    """Return the rows that count, with their masses and the key of their group."""
    if options.get("labels") in ("joined", "gaps"):
        log = log[log.is_labelled]
    if "where" in options:
        log = log.query(options["where"].replace(" = ", " == "))
    log = log[log.time < options.get("until", np.inf)]
    mass = log.weight if "weight" in options else 1.0
    mass = mass * np.where(log.label == 1, 1, 1 / options.get("negative_rate", 1))
    parts = [log[name] for name in options["by"].split(",")] if "by" in options else []
    if "every" in options:
        parts.append(log.time // (int(options["every"][0]) * DAY))
    return log.assign(mass=mass), parts


def assert_figures(result, rows, options):
    sign = -1 if "lower_is_positive" in options else 1
    positives = rows.mass * rows.label
    assert result.rows == len(rows)
    assert result.positives == pytest.approx(positives.sum())
    if positives.any():
        expected = average_precision_score(rows.label, sign * rows.score, sample_weight=rows.mass)
        low, high = result.average_precision_bounds
        assert low - 1e-9 <= expected <= high + 1e-9
    for point, threshold in zip(result.points, options.get("thresholds", ()), strict=True):
        flagged = sign * rows.score >= sign * threshold
        assert point.tp == pytest.approx(positives[flagged].sum())
        assert point.fp == pytest.approx((rows.mass - positives)[flagged].sum())
        if "amounts" in options:
            assert point.amount_caught == pytest.approx((positives * rows.amount)[flagged].sum())


def written(log):
    Path("logs").mkdir()
    log[:2000].to_parquet("logs/0.parquet", row_group_size=700)
    log[2000:4000].to_csv("logs/1.csv.gz", index=False)
    log[4000:].to_json("logs/2.jsonl", orient="records", lines=True)
    return Path("logs").absolute()


@pytest.mark.parametrize("seed", range(24))
def test_every_route_gives_the_figures_of_scikit_learn(folder, client, seed):
    rng = np.random.default_rng(seed)
    whole, chosen = random_log(rng), random_options(rng)
    log, options = as_given(whole, chosen)
    logs = written(log)
    halves = [log[:3000], log[3000:]]
    routes = {
        "files": lambda: evaluate(logs, **options, save="state"),
        "a state": lambda: evaluate("state", thresholds=options.get("thresholds")),
        "pandas": lambda: evaluate(log, **options),
        "Polars, in two frames": lambda: evaluate(list(map(pl.from_pandas, halves)), **options),
        "a histogram": lambda: evaluate(logs, **options, resolution=64),
        "little memory": lambda: evaluate(logs, **options, memory="60kB"),
        "one thread": lambda: evaluate(logs, **options, threads=1),
        "Dask": lambda: evaluate(logs, **options, client=client),
    }
    rows, parts = as_counted(whole, chosen)
    groups = [group for _, group in rows.groupby(parts)] if parts else []
    for name, route in routes.items():
        print(name, chosen)  # Shown if it fails.
        result = route()
        assert_figures(result, rows, chosen)
        assert result.exact or name in ("a histogram", "little memory")
        counted = [group for group in (result.groups or {}).values() if group.rows]
        assert len(counted) == len(groups)
        for index in rng.permutation(len(groups))[:5]:
            assert_figures(counted[index], groups[index], chosen)

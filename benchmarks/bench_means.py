"""How often the 95% intervals of a macro AP and of a mean AP over queries hold the truth.

The truth is scikit-learn's figure for a whole log, and each trial draws some of its rows, queries
or days. Give the number of trials as an argument.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from flights import flights, flights_in_classes
from scipy.special import softmax
from sklearn.metrics import average_precision_score

import streampr

MODELS = ["tree", "score"]
DAYS = 28


def print_coverage(title, trials):
    """Take, for each trial, the truth and the interval of a mean and of a difference."""
    cells = []
    for figure in np.array(trials, float).transpose(1, 2, 0):
        truth, low, high = figure[:, ~np.isnan(figure[1])]
        if len(truth):
            held = np.mean((low <= truth) & (truth <= high))
            cells.append(f"{held:5.0%} (width {np.mean(high - low):.3f})")
        else:
            cells.append(" no interval")
    print(f"  {title:44} mean {cells[0]}   difference {cells[1]}", flush=True)


def random_rows(count):
    return lambda rng, times: rng.integers(len(times), size=count)


def random_days(rng, times):
    days = times.astype("datetime64[D]")
    return np.flatnonzero(np.isin(days, rng.choice(np.unique(days), DAYS, replace=False)))


def made_up_classes(classes, separation, is_multilabel=False, rows=200_000):
    """The k-th class is as common as 1 / k. The second model sees a little more than the first."""
    rng = np.random.default_rng(1)
    shares = 1 / np.arange(1, classes + 1)
    labels = rng.choice(classes, rows, p=shares / shares.sum())
    is_true = labels[:, None] == np.arange(classes)
    if is_multilabel:
        is_true |= np.roll(is_true, 1, axis=1) & (rng.random((rows, 1)) < 0.7)
    shared = rng.normal(is_true * separation * rng.lognormal(0, 0.3, (rows, 1))) + np.log(shares)
    old = softmax(shared + rng.normal(0, 0.5, shared.shape), axis=1)
    new = softmax(shared + rng.normal(0, 0.3, shared.shape), axis=1)
    return np.zeros(rows, "datetime64[s]"), is_true if is_multilabel else labels, old, new


def classes(name, log, draws, trials):
    times, labels, *models = log
    count = models[0].shape[1]
    is_true = labels if labels.ndim == 2 else labels[:, None] == np.arange(count)
    old, new = (average_precision_score(is_true, scores, average=None) for scores in models)
    rng = np.random.default_rng(0)
    for title, draw in draws.items():
        options = {"time": "time"} if draw is random_days else {}
        found = []
        for _ in range(trials):
            rows = draw(rng, times)
            sample = {"time": times[rows], "label": labels[rows].astype(int)}
            sample |= {"old": models[0][rows], "new": models[1][rows]}
            result = streampr.compare(sample, class_scores=["old", "new"], **options)
            is_met = is_true[rows].any(axis=0)
            mean = new[is_met].mean(), *result.models["new"].average_precision_interval
            difference = (new - old)[is_met].mean(), *result.difference_interval
            found.append([mean, difference])
        print_coverage(f"{name}, {title}", found)


def made_up_queries(separation, queries=5000, retrieved=20):
    """Some queries are hard and others easy. Each has at least one relevant row."""
    rng = np.random.default_rng(1)
    query = np.arange(queries).repeat(retrieved)
    label = (rng.random(len(query)) < 0.05) | (np.arange(len(query)) % retrieved == 0)
    shared = rng.normal(label * separation * rng.lognormal(0, 0.5, queries)[query])
    tree = shared + rng.normal(0, 0.5, len(query))
    score = shared + rng.normal(0, 0.3, len(query))
    time = np.zeros(len(query), "datetime64[s]")
    return pd.DataFrame(
        {"query": query, "time": time, "label": label, "tree": tree, "score": score}
    )


def flights_as_queries():
    """A query asks which of the flights that leave one airport in one hour will be late."""
    log = flights()
    log = log.assign(query=log.groupby(["origin", log.time.dt.floor("h")]).ngroup())
    return log[log.groupby("query").label.transform("any")]


def rankings(name, log, draws, trials):
    rows_by_query = list(log.groupby("query").indices.values())
    times = log.time.to_numpy()[[rows[0] for rows in rows_by_query]]
    labels, models = log.label.to_numpy(), log[MODELS].to_numpy().T
    old, new = (
        np.mean([average_precision_score(labels[rows], scores[rows]) for rows in rows_by_query])
        for scores in models
    )
    rng = np.random.default_rng(0)
    for title, draw in draws.items():
        options = {"time": "time"} if draw is random_days else {}
        found = []
        for _ in range(trials):
            drawn = [rows_by_query[query] for query in draw(rng, times)]
            queries = np.arange(len(drawn)).repeat(list(map(len, drawn)))
            sample = log.iloc[np.concatenate(drawn)].assign(query=queries)
            result = streampr.compare(sample, scores=MODELS, query="query", **options)
            mean = new, *result.models["score"].average_precision_interval
            found.append([mean, (new - old, *result.difference_interval)])
        print_coverage(f"{name}, {title}", found)


def main(trials):
    by_days = {f"{DAYS} days": random_days}
    by_rows = {f"{count:,} rows": random_rows(count) for count in (300, 3000)}
    print("Macro AP")
    classes("Flights by delay", flights_in_classes("delay"), by_rows | by_days, trials)
    classes("Flights by airline", flights_in_classes("carrier"), by_rows | by_days, trials)
    classes("3 classes", made_up_classes(3, 1.5), by_rows, trials)
    classes("10 classes, nearly perfect", made_up_classes(10, 6), by_rows, trials)
    classes("10 labels", made_up_classes(10, 2, is_multilabel=True), by_rows, trials)
    classes("50 classes", made_up_classes(50, 3), by_rows, trials)

    by_queries = {f"{count} queries": random_rows(count) for count in (10, 50, 500)}
    print("Mean AP over queries")
    rankings("Flights", flights_as_queries(), by_queries | by_days, trials)
    rankings("A weak ranker", made_up_queries(0.5), by_queries, trials)
    rankings("A nearly perfect ranker", made_up_queries(6), by_queries, trials)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)

"""`mistakes` beside decoding the same columns, its memory, and how often it shows a false pattern.

Decoding is Arrow's reading of every batch of the file, on as many threads as `mistakes` has. A time
is the best of a few turns, without start-up. Name parts to run only those: time, memory or false.
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import in_a_process, print_ratio, print_versions, race

import streampr

SIZES = 1_000_000, 10_000_000
WIDTHS = {"narrow": 1, "wide": 5}
"""So many times five columns stand beside the label and the score."""
ROW_GROUP = 500_000
THRESHOLD = 0.7
TRIALS = 400
COUNTRIES = pa.array([f"country {number}" for number in range(30)])


def flights():
    from flights import flights  # Here, or its libraries would count in the peak memory.

    return flights()


def features(rng, rows, suffix=""):
    """Return a column of each usual kind."""
    seconds = 1_767_225_600 + rng.integers(90 * 86_400, size=rows)
    columns = {
        "country": COUNTRIES.take(rng.zipf(1.5, rows) % len(COUNTRIES)),
        "amount": rng.lognormal(3, 1, rows).round(2),
        "store": rng.integers(300, size=rows),
        "signal": rng.normal(size=rows).astype(np.float32),
        "time": pa.array(seconds.astype("M8[s]")),
    }
    return {name + suffix: column for name, column in columns.items()}


def scores_of(rng, labels, noise=0.0):
    return 1 / (1 + np.exp(1 - 2 * labels - rng.normal(size=len(labels)) - noise))


def row_group(rng, width, has_patterns):
    columns = {}
    for copy in range(width):
        columns |= features(rng, ROW_GROUP, f"_{copy}" * (copy > 0))
    labels = rng.random(ROW_GROUP) < 0.05
    is_odd = columns["country"].to_numpy(zero_copy_only=False) == "country 3"
    shifts = 1.0 * is_odd - 1.0 * (columns["amount"] > 100)
    scores = scores_of(rng, labels, shifts * has_patterns)
    return pa.table({"label": labels.astype(np.int64), "score": scores, **columns})


def write(path, rows, width, has_patterns=True):
    rng = np.random.default_rng(0)
    first = row_group(rng, width, has_patterns)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for _ in range(rows // ROW_GROUP - 1):
            writer.write_table(row_group(rng, width, has_patterns))
    return path


def decode(path):
    return sum(map(len, pq.ParquetFile(path).iter_batches(ROW_GROUP)))


def listed(path, threshold):
    result = streampr.mistakes(path, threshold=threshold)
    return result.rows, len(result.false_alarms.patterns + result.misses.patterns)


def time_against_decoding(name, path, threshold):
    contenders = {
        "decode": partial(decode, path),
        "with a threshold": partial(listed, path, threshold),
        "at the best F1": partial(listed, path, None),
    }
    times, results = race(contenders, rounds=3)
    print(f"\n{name}: {results['decode']:,} rows decode in {times['decode']:.2f} s")
    for way in list(contenders)[1:]:
        rows, patterns = results[way]
        assert rows == results["decode"]
        what = f"  {way}, {times[way]:.2f} s, {patterns} patterns"
        print_ratio(what, times[way] / times["decode"], at_most=3)


def times(folder):
    for rows in SIZES:
        for name, width in WIDTHS.items():
            path = write(folder / "log.parquet", rows, width)
            time_against_decoding(f"A {name} log of {2 + 5 * width} columns", path, THRESHOLD)
    year = pa.Table.from_pandas(flights().drop(columns="id"))
    for copies in (1, 40):
        pq.write_table(pa.concat_tables([year] * copies), folder / "flights.parquet")
        time_against_decoding(f"The flights, {copies} times over", folder / "flights.parquet", 0.25)


def memory(folder):
    print("\nPeak memory of a narrow log, where `memory` is 1GB")
    for rows in (4_000_000, 40_000_000):
        path = write(folder / "log.parquet", rows, 1)
        given, chosen = (in_a_process(listed, path, at)[1] for at in (THRESHOLD, None))
        print(f"  {rows:12,} rows: {given:5.0f} MB with a threshold, {chosen:5.0f} MB without")


def log_without_patterns(rng, rows, prevalence):
    labels = rng.random(rows) < prevalence
    return {"label": labels, "score": scores_of(rng, labels), **features(rng, rows)}


def independent(rng, rows, prevalence):
    return log_without_patterns(rng, rows, prevalence), {}


def weighted(rng, spread):
    """The weights differ between rows, and with the amount and the country."""
    log = log_without_patterns(rng, 10_000, 0.1)
    is_large = log["country"].to_numpy(zero_copy_only=False) == "country 1"
    weights = rng.lognormal(0, spread, 10_000) * np.sqrt(log["amount"]) * (1 + 9 * is_large)
    return log | {"weight": weights}, {"weight": "weight"}


def clustered(rng, users, declared=True):
    """A user has one country and one store, and scores that run high or low. Some are busier."""
    activity = rng.lognormal(size=users)
    user = rng.choice(users, 10_000, p=activity / activity.sum())
    log = log_without_patterns(rng, 10_000, 0.1)
    log["score"] = scores_of(rng, log["label"], rng.normal(size=users)[user])
    of_users = features(rng, users)
    log |= {name: of_users[name].take(user) for name in ("country", "store", "signal")}
    return (log | {"user": user}, {"units": "user"}) if declared else (log, {})


def shuffled_flights(rng):
    """Each class's scores are shuffled, and so are its mistakes."""
    log = flights().drop(columns="tree")
    scores = log.score.to_numpy().copy()
    for rows in log.groupby("label").indices.values():
        scores[rows] = rng.permutation(scores[rows])
    return log.assign(score=scores), {"threshold": 0.25}


def false_patterns(trials):
    cases = {
        "300 rows": partial(independent, rows=300, prevalence=0.3),
        "10,000 rows": partial(independent, rows=10_000, prevalence=0.1),
        "200,000 rows, 0.5% positive": partial(independent, rows=200_000, prevalence=0.005),
        "weights": partial(weighted, spread=0.5),
        "weights with a heavy tail": partial(weighted, spread=2),
        "40 users": partial(clustered, users=40),
        "1,000 users": partial(clustered, users=1000),
        "1,000 users, without --unit": partial(clustered, users=1000, declared=False),
        "the flights, shuffled": shuffled_flights,
    }
    print(f"\nRuns that show a pattern where there is none, of {trials} (at most 5%)")
    rng = np.random.default_rng(1)
    for name, make in cases.items():
        shown = 0
        for _ in range(trials):
            log, options = make(rng)
            result = streampr.mistakes(log, **options)
            shown += bool(result.false_alarms.patterns or result.misses.patterns)
        print(f"  {name:34} {shown / trials:6.1%}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = sys.argv[1:] or ["time", "memory", "false"]
    print_versions("numpy", "pyarrow")
    with tempfile.TemporaryDirectory() as temporary:
        if "time" in parts:
            times(Path(temporary))
        if "memory" in parts:
            memory(Path(temporary))
    if "false" in parts:
        false_patterns(TRIALS)

"""Every question by very many groups, beside the plainest call on the same groups."""

import ast
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars_peers
import pyarrow as pa
import pyarrow.parquet
from measure import in_a_process, predictions, print_ratio, print_times, print_versions, race
from processes import race_processes

import streampr

ROWS, GROUPS, YEAR = 1_000_000, 20_000, 365 * 86_400
DUCKDB = """
import sys, duckdb
print(duckdb.sql(f'''
    WITH ranked AS (
        SELECT shop, label, weight, sum(label * weight) OVER w / sum(weight) OVER w AS share
        FROM '{sys.argv[1]}' WINDOW w AS (PARTITION BY shop ORDER BY score DESC)
    )
    SELECT shop, sum(share * weight) / sum(weight) AS ap FROM ranked WHERE label = 1
    GROUP BY shop ORDER BY shop
''').fetchall())
"""
YOUNG = {"time": "time", "maturity": "60d"}
QUESTIONS = {
    "plain": (streampr.evaluate, {}, None),
    "three thresholds": (streampr.evaluate, {"thresholds": [0.5, 0.7, 0.9]}, 4),
    "weights": (streampr.evaluate, {"weight": "weight"}, 4),
    "amounts, at a threshold": (streampr.evaluate, {"amounts": "amount", "thresholds": 0.7}, 4),
    "calibration": (streampr.evaluate, {"calibration": True}, 4),
    "units": (streampr.evaluate, {"units": "user"}, 10),
    "choose_threshold": (streampr.choose_threshold, {"min_precision": 0.5}, 10),
    "check": (streampr.check, {"min_ap": 0.2, "confidence": 0.95}, 10),
    "compare": (streampr.compare, {"scores": ["score", "challenger"]}, 10),
    "estimate": (streampr.estimate, YOUNG, 10),
    "estimate, early labels": (streampr.estimate, YOUNG | {"label_time": "reported"}, 10),
}
WITH_MEMORY = "plain", "units", "choose_threshold", "check", "compare", "estimate, early labels"


def log_of(kind):
    rng = np.random.default_rng(2)
    labels, scores = predictions(ROWS, 0.08)
    shares = rng.lognormal(size=GROUPS) if kind == "uneven" else np.ones(GROUPS)
    columns = {
        "label": labels.view("i1"),
        "score": scores,
        "challenger": (scores + rng.random(ROWS)).astype("f4") / 2,
        "shop": rng.choice(GROUPS, ROWS, p=shares / shares.sum()),
        "weight": rng.lognormal(size=ROWS),
        "amount": rng.lognormal(3, size=ROWS),
        "user": rng.integers(ROWS // 10, size=ROWS),
        "time": 1.7e9 + np.sort(rng.random(ROWS)) * YEAR,
    }
    delays = rng.exponential(5 * 86_400, ROWS)
    columns["reported"] = pa.array(columns["time"] + delays, mask=~labels)
    return pa.table(columns)


def ask(log, name):
    """Figures are computed when they are first read, so the main table is read as well."""
    question, arguments, _ = QUESTIONS[name]
    return question(log, by="shop", **arguments).to_arrow().num_rows


def ask_of_a_new_log(name):
    return ask(log_of("even"), name)


def by_groups(kind):
    log = log_of(kind)
    times, _ = race({name: partial(ask, log, name) for name in QUESTIONS})
    print_times(f"1M rows in 20,000 groups of {kind} size", times)
    for name, (_, _, target) in list(QUESTIONS.items())[1:]:
        print_ratio(f"  {name}", times[name] / times["plain"], at_most=target)


def with_unlabelled_rows():
    """The interval of each estimate is a simulation, so it is timed apart from the figures."""
    log = log_of("even")
    chances = np.where(log["score"].to_numpy() > 0.5, 0.9, 0.3)
    lacks_label = np.random.default_rng(3).random(ROWS) > chances
    labels = pa.array(log["label"].to_numpy(), mask=lacks_label)
    reviewed = log.set_column(0, "label", labels).append_column("chance", pa.array(chances))

    def mean_ap(log, **options):
        return streampr.evaluate(log, by="shop", **options).mean_average_precision

    def with_intervals():
        return streampr.evaluate(reviewed, by="shop", unlabelled="estimate").to_arrow()

    jobs = {
        "plain": partial(mean_ap, log),
        "estimated": partial(mean_ap, reviewed, unlabelled="estimate"),
        "by probabilities": partial(mean_ap, reviewed, sampling_probability="chance"),
    }
    times, _ = race(jobs, 3)
    times |= race({"estimated, with intervals": with_intervals}, 1)[0]
    print_times("The same groups, where labels depend on the score", times)


def by_the_hour(folder):
    hourly = partial(streampr.evaluate, log_of("even"), time="time", every="1h")
    jobs = {
        "plain": hourly,
        "a report": partial(hourly, report=folder / "year.html"),
        "a saved histogram": partial(hourly, histogram=True, save=folder / "year.state"),
    }
    times, _ = race(jobs)
    print_times("A year by the hour", times)
    for name in list(jobs)[1:]:
        print_ratio(f"  {name}", times[name] / times["plain"], at_most=10)


def write(path):
    pa.parquet.write_table(log_of("even"), path)


def beside_the_peers(path):
    print("\nThe weighted AP of each group, as whole processes")
    command = ["-m", "streampr", "eval", path, "--by", "shop", "--weight", "weight"]
    peers = {
        "DuckDB": ["-c", DUCKDB, path],
        "polarbearings": [polars_peers.SCRIPT, "polarbearings", path, "shop", "weight"],
    }
    runs = race_processes(peers | {"eval --by --weight": command}, 5)
    theirs = dict(ast.literal_eval(runs["DuckDB"].output))
    ours = streampr.evaluate(path, by="shop", weight="weight").mean_average_precision
    assert abs(ours - np.mean(list(theirs.values()))) < 1e-9
    assert abs(ours - float(runs["polarbearings"].output)) < 1e-9
    ratio = runs["eval --by --weight"].seconds / min(runs[peer].seconds for peer in peers)
    print_ratio("  eval --by --weight", ratio, at_most=1)


def refusing_periods():
    labels, scores = predictions(2 * ROWS, 0.1)
    log = pa.table({"label": labels, "score": scores, "time": 1.6e9 + 60.0 * np.arange(2 * ROWS)})

    def refused():
        try:
            streampr.evaluate(log, time="time", every="1m")
        except streampr.InputError as error:
            return str(error)

    times, results = race({"2M periods": refused}, 3)
    assert "1,000,000" in results["2M periods"]
    print_times("Refusing too many periods (at most 2 s)", times)


def main(folder):
    print_versions("numpy", "pyarrow", "duckdb", "polars", "polarbearings")
    in_a_process(write, folder / "log.parquet")
    beside_the_peers(folder / "log.parquet")
    print("\nPeak memory (under 500 MB), with the log's own 57 MB")
    for name in WITH_MEMORY:
        print(f"  {name:34} {in_a_process(ask_of_a_new_log, name)[1]:9.0f} MB")
    for kind in ("even", "uneven"):
        by_groups(kind)
    with_unlabelled_rows()
    by_the_hour(folder)
    refusing_periods()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

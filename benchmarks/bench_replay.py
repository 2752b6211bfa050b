"""Replaying logs, beside decoding them, DuckDB and Polars' metric libraries.

Each runs in a process of its own.
A time is the best of a few turns, without start-up unless it is said to be of a whole process.
The logs take 3 GB of temporary disk.
"""

import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars_peers
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measure import in_a_process, predictions, print_ratio, print_versions, race
from processes import race_processes

import streampr

MILLION = 1_000_000
DECODE = """
import sys, pyarrow.parquet
for _ in pyarrow.parquet.ParquetFile(sys.argv[1]).iter_batches(10**6, columns=["label", "score"]):
    pass
"""
READ_TABLE = """
import sys, pyarrow.parquet
pyarrow.parquet.read_table(sys.argv[1], columns=["label", "score"])
"""
QUERY = """
    WITH points AS (
        SELECT score, sum(label * {w}) AS p, sum({w}) AS n FROM '{path}' GROUP BY score
    ), running AS (
        SELECT p, sum(p) OVER w AS tp, sum(n) OVER w AS flagged FROM points
        WINDOW w AS (ORDER BY score DESC ROWS UNBOUNDED PRECEDING)
    )
    SELECT sum(p * tp / flagged) / sum(p) FROM running
"""


def write(path, millions, prevalence=0.01, dtype=np.float32, weights=False):
    """Write a log with pyarrow's defaults, in row groups of a million."""
    with ExitStack() as stack:
        for seed in range(millions):
            labels, scores = predictions(MILLION, prevalence, dtype, seed)
            columns, rng = (
                {"label": labels.view("i1"), "score": scores},
                np.random.default_rng([seed, 1]),
            )
            columns |= {"weight": rng.lognormal(size=MILLION)} if weights else {}
            table = pa.table(columns)
            if not seed:
                kind = pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter
                writer = stack.enter_context(kind(path, table.schema))
            writer.write(table)
    return path


def decode(path, weight=None):
    columns = ["label", "score", *filter(None, [weight])]
    if path.suffix == ".csv":
        batches = pa.csv.open_csv(
            path, convert_options=pa.csv.ConvertOptions(include_columns=columns)
        )
    else:
        batches = pa.parquet.ParquetFile(path).iter_batches(MILLION, columns=columns)
    return sum(map(len, batches))


def duckdb(path, weight=None):
    import duckdb

    return duckdb.sql(QUERY.format(path=path, w=weight or 1)).fetchall()[0][0]


def exact(path, **options):
    low, high = streampr.replay(path, **options).curve().average_precision_bounds
    assert low == high
    return low


def binned(path, **options):
    return streampr.replay(path, into=streampr.HistogramPR(), **options).curve().average_precision


def timed(work, rounds):
    times, results = race({work: work}, rounds)
    return times[work], results[work]


def run(name, work, path, rounds=3, **options):
    (seconds, result), peak = in_a_process(timed, partial(work, path, **options), rounds)
    print(f"  {name:24} {seconds:7.2f} s {peak:6.0f} MB", flush=True)
    return seconds, peak, result


def fastest_peer(path, weight=None):
    """Time each peer. Return the least of their times, and the AP that they agree on."""
    least_seconds, _, expected = run("DuckDB", duckdb, path, weight=weight)
    for library in polars_peers.libraries(is_weighted=weight is not None):
        work = polars_peers.average_precision_of_log
        seconds, _, result = run(library, work, path, library=library, weight=weight)
        assert abs(result - expected) < 1e-6
        least_seconds = min(least_seconds, seconds)
    return least_seconds, expected


def beside_the_peers(title, path, **options):
    print(f"\n{title}")
    bare, _, _ = run("pyarrow, decoding alone", decode, path, **options)
    theirs, expected = fastest_peer(path, **options)
    ours, held, value = run("exact", exact, path, memory=None, **options)
    rough, peak, _ = run("histogram", binned, path, **options)
    assert abs(value - expected) < 1e-9
    print(f"  Against decoding: exact {ours / bare:.1f}x, histogram {rough / bare:.1f}x")
    print_ratio("  The fastest peer, against exact", theirs / ours, at_least=8)
    print_ratio("  Histogram's memory, against 300 MB", peak / 300, at_most=1)
    return ours, held


def whole_processes(path):
    """Time the command beside scripts that only decode."""
    print("\nThe same as whole processes")
    command = ["-m", "streampr", "eval", "--json", path]
    contenders = {
        "decoding batch by batch": ["-c", DECODE, path],
        "read_table": ["-c", READ_TABLE, path],
        "exact": command,
        "histogram": [*command, "--histogram"],
    }
    runs = race_processes(contenders, 5)
    for (name, target), peer in product({"exact": 1.4, "histogram": 1.3}.items(), list(runs)[:2]):
        print_ratio(f"  {name}, against {peer}", runs[name][0] / runs[peer][0], at_most=target)


def main(folder):
    print_versions("numpy", "pyarrow", "duckdb", "polars", "polars-ds", "polarbearings")
    log = write(folder / "log.parquet", 50)
    plain, _ = beside_the_peers("50M rows of Parquet, float32, 1% positives", log)
    run("exact, one thread", exact, log, threads=1)
    whole_processes(log)
    beside_the_peers("With float64 scores", write(log, 50, dtype=np.float64))
    weighted, held = beside_the_peers("With weights", write(log, 50, weights=True), weight="weight")
    print_ratio("  Against no weights", weighted / plain, at_most=2.5)
    print_ratio("  Against 1 GB", held / 1000, at_most=1)
    beside_the_peers("With 50% positives", write(log, 50, 0.5))

    print("\n500M rows of Parquet, float32, 1% positives")
    write(log, 500)
    once, peak, _ = run("histogram", binned, log, 2)
    print_ratio("  Against 300 MB", peak / 300, at_most=1)
    twice, peak, _ = run("exact, in two passes", exact, log, 2)
    print_ratio("  Against 1.5 GB", peak / 1500, at_most=1)
    print_ratio("  Against the histogram", twice / once, at_most=2.5)
    log.unlink()

    print("\n50M rows of CSV")
    log = write(folder / "log.csv", 50)
    bare, _, _ = run("pyarrow, decoding alone", decode, log)
    fastest_peer(log)
    for work in (exact, binned):
        print_ratio("  Against decoding", run(work.__name__, work, log)[0] / bare, at_most=1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

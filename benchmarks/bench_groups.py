"""Logs of many groups, as whole processes: beside DuckDB's window query, and beside no groups."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from measure import predictions, print_ratio, print_times, print_versions, race_processes

ROWS, QUERIES = 20_000_000, 200_000
DUCKDB = """
import sys, duckdb
print(duckdb.sql(f'''
    WITH ranked AS (
        SELECT query, label, sum(label) OVER w / count(*) OVER w AS share FROM '{sys.argv[1]}'
        WINDOW w AS (PARTITION BY query ORDER BY score DESC)
    )
    SELECT avg(ap) FROM (SELECT avg(share) AS ap FROM ranked WHERE label = 1 GROUP BY query)
''').fetchall()[0][0])
"""
REPLAY = """
import sys, streampr
print(streampr.replay(sys.argv[1], by="query").mean_average_precision())
"""
EVAL = [sys.executable, "-m", "streampr", "eval"]


def write(path, queries, prevalence):
    labels, scores = predictions(len(queries), prevalence)
    table = pa.table({"query": queries, "label": labels.view("i1"), "score": scores})
    pa.parquet.write_table(table, path)
    return path


def beside_duckdb(title, log):
    times, printed = race_processes(
        {
            "DuckDB": [sys.executable, "-c", DUCKDB, log],
            "replay and its mean AP": [sys.executable, "-c", REPLAY, log],
            "eval --by": [*EVAL, log, "--by", "query"],
            "eval --by --json": [*EVAL, log, "--by", "query", "--json"],
        },
        rounds=3,
    )
    expected = float(printed["DuckDB"].split()[-1])
    assert abs(float(printed["replay and its mean AP"]) - expected) < 1e-9
    assert abs(json.loads(printed["eval --by --json"])["mean_average_precision"] - expected) < 1e-9
    print_times(title, times)
    for name, target in zip(list(times)[1:], (1, 2, 2), strict=True):
        print_ratio(f"  {name}", times[name] / times["DuckDB"], at_most=target)


def main(log):
    print_versions("numpy", "pyarrow", "duckdb")
    rng, queries = np.random.default_rng(1), np.arange(ROWS) // (ROWS // QUERIES)
    beside_duckdb("200,000 queries in 20M rows, one after another", write(log, queries, 0.05))
    queries = rng.permutation(queries)
    beside_duckdb("The same, shuffled", write(log, queries, 0.05))
    names = pa.array([f"query-{number}" for number in range(QUERIES)])
    beside_duckdb("The same, with text for keys", write(log, names.take(queries), 0.05))

    write(log, rng.integers(1000, size=50_000_000), 0.01)
    plain = [*EVAL, log, "--json"]
    times, _ = race_processes({"no groups": plain, "1,000 groups": [*plain, "--by", "query"]})
    print_times("eval of 50M rows", times)
    print_ratio("  1,000 groups", times["1,000 groups"] / times["no groups"], at_most=1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name) / "log.parquet")

"""Logs of many groups, as whole processes: beside DuckDB and Polars, and beside no groups."""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars_peers
import pyarrow as pa
import pyarrow.parquet
from measure import in_a_process, predictions, print_ratio, print_versions
from processes import race_processes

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
EVAL = ["-m", "streampr", "eval"]


def write(path, kind):
    rng, queries, prevalence = np.random.default_rng(1), np.arange(ROWS) // (ROWS // QUERIES), 0.05
    if kind == "1,000 groups":
        queries, prevalence = rng.integers(1000, size=50_000_000), 0.01
    elif kind != "one after another":
        queries = rng.permutation(queries)
    if kind == "shuffled, as text":
        queries = pa.array([f"query-{number}" for number in range(QUERIES)]).take(queries)
    labels, scores = predictions(len(queries), prevalence)
    table = pa.table({"query": queries, "label": labels.view("i1"), "score": scores})
    pa.parquet.write_table(table, path)


def beside_the_peers(title, log):
    print(title)
    peers = {"DuckDB": ["-c", DUCKDB, log]}
    for library in polars_peers.libraries():
        peers[library] = [polars_peers.SCRIPT, library, log, "query"]
    runs = race_processes(
        {
            **peers,
            "replay and its mean AP": ["-c", REPLAY, log],
            "eval --by": [*EVAL, log, "--by", "query"],
            "eval --by --json": [*EVAL, log, "--by", "query", "--json"],
        },
        rounds=2,
    )
    theirs = min((runs.pop(peer) for peer in peers), key=lambda run: run.seconds)
    expected, printed = float(theirs.output.split()[-1]), [own.output for own in runs.values()]
    assert abs(float(printed[0]) - expected) < 1e-9
    assert abs(json.loads(printed[2])["mean_average_precision"] - expected) < 1e-9
    for (name, own), target in zip(runs.items(), (1, 2, 2), strict=True):
        print_ratio(f"  {name}", own.seconds / theirs.seconds, at_most=target)


def main(log):
    print_versions("numpy", "pyarrow", "duckdb", "polars", "polars-ds", "polarbearings")
    for kind in ("one after another", "shuffled", "shuffled, as text"):
        in_a_process(write, log, kind)
        beside_the_peers(f"200,000 queries in 20M rows, {kind}", log)

    in_a_process(write, log, "1,000 groups")
    plain = [*EVAL, log, "--json"]
    print("eval of 50M rows")
    runs = race_processes({"no groups": plain, "1,000 groups": [*plain, "--by", "query"]}, 5)
    print_ratio("  1,000 groups", runs["1,000 groups"][0] / runs["no groups"][0], at_most=1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name) / "log.parquet")

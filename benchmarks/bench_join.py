"""`eval` of 20M predictions with labels in another log, beside DuckDB's join handed to streampr.

Both are whole processes. DuckDB only joins, and does not count repeated or unmatched ids.
The logs take 1 GB of temporary disk.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measure import in_a_process, predictions, print_ratio, print_versions
from processes import race_processes

ROWS = 20_000_000
DUCKDB = """
import sys, duckdb, streampr
duckdb.sql("SET enable_progress_bar = false")
print(streampr.replay(duckdb.sql(sys.argv[1])).curve().average_precision)
"""
QUERIES = {
    "labels": "SELECT score, label FROM '{scores}' JOIN '{other}' USING (id)",
    "positives": """
        SELECT score, p.id IS NOT NULL AS label FROM '{scores}' LEFT JOIN '{other}' p USING (id)
    """,
}
TITLES = {"labels": "20M labels in another order", "positives": "a log of 200,000 positives"}


def write(folder, kind):
    labels, scores = predictions(ROWS, 0.01)
    rng = np.random.default_rng(0)
    ids = pa.array(rng.permutation(ROWS) * 7919 + 10**15)
    if kind == "text":
        ids = pc.binary_join_element_wise("txn", ids.cast(pa.string()), "-")
    shuffled = pa.table({"id": ids, "label": labels.view("i1")}).take(rng.permutation(ROWS))
    pq.write_table(pa.table({"id": ids, "score": scores}), folder / "scores.parquet")
    pq.write_table(shuffled, folder / "labels.parquet")
    pq.write_table(pa.table({"id": ids.filter(labels)}), folder / "positives.parquet")


def race(folder, flag):
    scores, other = folder / "scores.parquet", folder / f"{flag}.parquet"
    contenders = {
        "DuckDB, then streampr": ("-c", DUCKDB, QUERIES[flag].format(scores=scores, other=other)),
        "streampr": ("-m", "streampr", "eval", scores, f"--{flag}", other, "--id", "id", "--json"),
    }
    theirs, ours = race_processes(contenders, rounds=2).values()
    assert abs(json.loads(ours.output)["average_precision"] - float(theirs.output)) < 1e-12
    target = 2 if flag == "labels" else 1.5
    print_ratio("  Against DuckDB", ours.seconds / theirs.seconds, at_most=target)
    print_ratio("  Against 1 GB", ours.megabytes / 1000, at_most=1)


if __name__ == "__main__":
    print_versions("numpy", "pyarrow", "duckdb")
    for kind in ("numbers", "text"):
        with tempfile.TemporaryDirectory() as name:
            in_a_process(write, Path(name), kind)
            for flag, title in TITLES.items():
                print(f"\nIds that are {kind}, and {title}")
                race(Path(name), flag)

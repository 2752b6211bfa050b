"""20M predictions against 200,000 positives, beside DuckDB's join handed to streampr."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from bench_replay import run
from measure import predictions, print_ratio, print_versions

import streampr

ROWS = 20_000_000


def ours(folder):
    pr = streampr.replay(folder / "scores.parquet", positives=folder / "fraud.parquet", id="id")
    return pr.curve().average_precision


def theirs(folder):
    import duckdb

    joined = duckdb.sql(f"""
        SELECT score, f.id IS NOT NULL AS label
        FROM '{folder}/scores.parquet' LEFT JOIN '{folder}/fraud.parquet' f USING (id)
    """)
    return streampr.replay(joined).curve().average_precision


if __name__ == "__main__":
    print_versions("numpy", "pyarrow", "duckdb")
    labels, scores = predictions(ROWS, 0.01)
    numbers = pa.array(np.random.default_rng(0).permutation(ROWS) * 7919 + 10**15)
    texts = pc.binary_join_element_wise("txn", numbers.cast(pa.string()), "-")
    for title, ids in {"Ids that are numbers": numbers, "Ids that are text": texts}.items():
        print(f"\n{title}")
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            pq.write_table(pa.table({"id": ids, "score": scores}), folder / "scores.parquet")
            pq.write_table(pa.table({"id": ids.filter(labels)}), folder / "fraud.parquet")
            other, _, expected = run("DuckDB, then streampr", theirs, folder)
            seconds, peak, value = run("streampr", ours, folder)
        assert abs(value - expected) < 1e-12
        print_ratio("  Against DuckDB", seconds / other, at_most=1.5)
        print_ratio("  Against 1 GB", peak / 1000, at_most=1)

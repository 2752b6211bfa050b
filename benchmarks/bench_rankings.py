"""The means over 200,000 queries as whole processes, beside DuckDB's window query."""

import ast
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from measure import in_a_process, predictions, print_ratio, print_versions
from processes import race_processes

QUERIES, RETRIEVED = 200_000, 100
MISSED_SHARE = 0.3
EVAL = ["-m", "streampr", "eval"]
JOIN = ["--id", "query,doc", "--unlabelled", "negative", "--unmatched", "missed"]
DUCKDB = """
import sys, duckdb
run, labels, ks = sys.argv[1], sys.argv[2], [5, 10] if sys.argv[3] else []
rows = f"SELECT * FROM '{run}'"
relevant = "SELECT query, count(*) AS relevant FROM hits GROUP BY query"
if labels:
    rows = f"SELECT query, score, label FROM '{run}' LEFT JOIN '{labels}' USING (query, doc)"
    relevant = f"SELECT query, sum(label) AS relevant FROM '{labels}' GROUP BY query"
sums = ["sum(share)"] + [
    figure
    for k in ks
    for figure in (f"count(*) FILTER (rank <= {k})", f"sum(share) FILTER (rank <= {k})")
]
print(duckdb.sql(f'''
    WITH hits AS MATERIALIZED (
        SELECT query, count(*) OVER w AS rank, sum(label) OVER w / count(*) OVER w AS share
        FROM ({rows}) WINDOW w AS (PARTITION BY query ORDER BY score DESC) QUALIFY label = 1
    ), by_query AS (
        SELECT query, {", ".join(f"{figure} AS s{n}" for n, figure in enumerate(sums))}
        FROM hits GROUP BY query
    )
    SELECT {", ".join(f"avg(coalesce(s{n}, 0) / relevant)" for n in range(len(sums)))}
    FROM ({relevant}) LEFT JOIN by_query USING (query) WHERE relevant > 0
''').fetchall()[0])
"""


def write(folder, kind):
    """Write a run with its labels, and the relevant documents, of which the run lacks some."""
    rng = np.random.default_rng(1)
    queries = np.arange(QUERIES).repeat(RETRIEVED)
    docs = np.tile(np.arange(RETRIEVED) * 1000, QUERIES) + rng.integers(1000, size=len(queries))
    labels, scores = predictions(len(queries), 0.05)
    missed = np.flatnonzero(rng.random(len(queries)) < 0.05 * MISSED_SHARE)
    relevant = {
        "query": np.append(queries[labels], queries[missed]),
        "doc": np.append(docs[labels], docs[missed] + 1000 * RETRIEVED),
    }
    relevant["label"] = np.ones(len(relevant["doc"]), "i1")
    run = {"query": queries, "doc": docs, "label": labels.view("i1"), "score": scores}
    for name, columns in (("labelled", run), ("relevant", relevant)):
        if "as text" in kind:
            columns["query"] = pa.array([f"query-{n}" for n in range(QUERIES)]).take(
                columns["query"]
            )
        table = pa.table(columns)
        if "shuffled" in kind:
            table = table.take(rng.permutation(len(table)))
        pa.parquet.write_table(table, folder / f"{name}.parquet")
        if columns is run:
            pa.parquet.write_table(table.drop_columns("label"), folder / "run.parquet")


def beside_duckdb(title, run, labels, with_k):
    flags = ["--query", "query", "--json", *(["--at-k", "5,10"] if with_k else [])]
    if labels:
        flags += ["--labels", labels, *JOIN]
    print(title)
    theirs = ["-c", DUCKDB, run, labels, "k" if with_k else ""]
    runs = race_processes({"DuckDB": theirs, "eval --query": [*EVAL, run, *flags]}, rounds=2)
    expected = ast.literal_eval(runs["DuckDB"].output.splitlines()[-1])
    result = json.loads(runs["eval --query"].output)
    found = [result["mean_average_precision"]]
    for top in result.get("at_k", []):
        found += [top["recall"], top["average_precision"]]
    assert np.allclose(found, expected, atol=1e-6)  # A few scores are tied at rank k.
    print_ratio("  eval --query", runs["eval --query"].seconds / runs["DuckDB"].seconds, at_most=1)


def main(folder):
    print_versions("numpy", "pyarrow", "duckdb")
    for kind in ("one after another", "shuffled, and named as text"):
        in_a_process(write, folder, kind)
        print(f"\n{QUERIES:,} queries of {RETRIEVED} rows, {kind}")
        beside_duckdb("The mean AP", folder / "labelled.parquet", "", with_k=False)
        beside_duckdb("With --at-k", folder / "labelled.parquet", "", with_k=True)
        joined = folder / "run.parquet", folder / "relevant.parquet"
        beside_duckdb("With --at-k and --unmatched missed", *joined, with_k=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

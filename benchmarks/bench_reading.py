"""Evaluating logs of text, beside DuckDB and Polars' metric libraries.

Each runs in a process of its own. A time is the best of a few turns, without start-up. The logs
take 1 GB of temporary disk.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from bench_replay import fastest_peer, run
from measure import predictions, print_ratio, print_versions

import streampr

FILES = 10_000
JSON_ROWS = 4_000_000
COUNTRIES = "DE", "FR", "JP", "US", "BR"


def records(rows):
    """Yield the rows of a log that has other columns beside its labels and scores."""
    labels, scores = predictions(rows, 0.05, np.float64)
    for row, (label, score) in enumerate(zip(labels.tolist(), scores.tolist(), strict=True)):
        country = COUNTRIES[row % len(COUNTRIES)]
        yield {"request": row, "country": country, "label": int(label), "score": round(score, 6)}


def write_csv_files(folder, rows_in_a_file):
    folder.mkdir()
    rows = records(FILES * rows_in_a_file)
    for number in range(FILES):
        file_rows = [next(rows) for _ in range(rows_in_a_file)]
        header = ",".join(file_rows[0])
        lines = [",".join(map(str, row.values())) for row in file_rows]
        (folder / f"{number:05}.csv").write_text("\n".join([header, *lines, ""]))
    return folder / "*.csv"


def write_json_lines(path):
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records(JSON_ROWS))
    return path


def evaluate(path):
    return streampr.evaluate(path, label="label", score="score").average_precision


def beside_the_peers(title, path, target):
    print(f"\n{title}")
    peer_seconds, expected = fastest_peer(path)
    seconds, _, average_precision = run("streampr", evaluate, path)
    assert abs(average_precision - expected) < 1e-9
    print_ratio("  Against the fastest peer", seconds / peer_seconds, at_most=target)


def main(folder):
    print_versions("numpy", "pyarrow", "duckdb", "polars", "polars-ds", "polarbearings")
    for rows in (100, 1000):
        files = write_csv_files(folder / str(rows), rows)
        beside_the_peers(f"{FILES:,} CSV files of {rows:,} rows", files, target=2)
    log = write_json_lines(folder / "log.jsonl")
    beside_the_peers(f"{JSON_ROWS:,} rows of JSON Lines", log, target=1.4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

"""The AP of a log by Polars' metric libraries, polars-ds and polarbearings.

As a script, it prints the mean AP of a log's groups, for timing as a whole process:

    python benchmarks/polars_peers.py LIBRARY LOG GROUP_COLUMN [WEIGHT_COLUMN]
"""

import sys
from pathlib import Path

SCRIPT = __file__


def libraries(is_weighted=False):
    """Return the libraries that can do a job. polars-ds takes no weights."""
    return ["polarbearings"] if is_weighted else ["polars-ds", "polarbearings"]


def average_precision(library, weight=None):
    """Return the library's expression for AP.

    Each library is imported only when it is used, so that it adds nothing to another's time or
    memory. polars-ds takes only float64 scores, and computes ROC AUC in the same call.
    """
    if library == "polars-ds":
        import polars
        import polars_ds

        scores = polars.col("score").cast(polars.Float64)
        return polars_ds.query_binary_metrics("label", scores).struct.field("avg_precision")

    import polarbearings

    return polarbearings.average_precision("label", "score", weight=weight)


def scan(path):
    import polars

    readers = {
        ".parquet": polars.scan_parquet,
        ".csv": polars.scan_csv,
        ".jsonl": polars.scan_ndjson,
    }
    return readers[Path(path).suffix](path)


def average_precision_of_log(path, library, weight=None):
    return scan(path).select(average_precision(library, weight)).collect().item()


def mean_average_precision(library, path, by, weight=None):
    """Return the mean over the groups that have a positive."""
    import polars

    rows = scan(path)
    if library == "polars-ds":  # It fails on a group without positives.
        rows = rows.filter(polars.max("label").over(by) == 1)
    return rows.group_by(by).agg(ap=average_precision(library, weight)).collect()["ap"].mean()


if __name__ == "__main__":
    print(mean_average_precision(*sys.argv[1:]))

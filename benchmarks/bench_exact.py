"""Exact AP of 10M rows in memory, beside every exact peer. Each may use all cores."""

import os
import subprocess
import sys
from pathlib import Path

import chdb
import numpy as np
import polars
import polars_peers
import pyarrow as pa
import rapidstats.metrics
import scors
import sklearn.metrics
import torch
from measure import predictions, print_ratio, print_versions, race
from torcheval.metrics.functional import binary_auprc
from torchmetrics.functional.classification import binary_average_precision

import streampr

ALONE = """
import sys, streampr
from measure import predictions, race
rows = predictions(10_000_000, float(sys.argv[1]))
def work():
    pr = streampr.ExactPR()
    pr.update(*rows)
    return pr.curve().average_precision
print(race({"": work})[0][""])
"""


def seconds_alone(prevalence, without=""):
    """Time streampr in a process where NumPy is told not to use some features of the CPU."""
    settings = {
        "cwd": Path(__file__).parent,
        "env": os.environ | {"NPY_DISABLE_CPU_FEATURES": without},
    }
    return float(
        subprocess.check_output([sys.executable, "-c", ALONE, str(prevalence)], **settings)
    )


def clickhouse(rows):
    query = "SELECT arrayAUCPR(groupArray(score), groupArray(label)) FROM Python(rows)"
    return float(str(chdb.query(query, "CSV")))


def in_polars(library, labels, scores, weights):
    """Return a call that gives the AP of a frame which is made before the clock starts."""
    if library == "polars-ds":
        scores = scores.astype(np.float64)
    frame = polars.DataFrame({"label": labels.view("i1"), "score": scores, "weight": weights})
    expression = polars_peers.average_precision(library, None if weights is None else "weight")
    return lambda: frame.select(expression).item()


def contenders(labels, scores, weights):
    """Give each library its own kind of array, made before the clock starts."""
    preds, target = torch.from_numpy(scores), torch.from_numpy(labels).long()

    def ours():
        pr = streampr.ExactPR()
        pr.update(labels, scores, weights=weights)
        return pr.curve().average_precision

    weighing = {
        "streampr": ours,
        "scikit-learn": lambda: sklearn.metrics.average_precision_score(
            labels, scores, sample_weight=weights
        ),
        "rapidstats": lambda: rapidstats.metrics.average_precision(
            labels, scores, sample_weight=weights
        ),
        "scors": lambda: scors.average_precision(labels, scores, weights=weights),
    }
    table = pa.table({"label": labels.view(np.uint8), "score": scores})
    others = {
        "torchmetrics": lambda: binary_average_precision(preds, target, validate_args=False),
        "torcheval": lambda: binary_auprc(preds, target),
        "ClickHouse": lambda: clickhouse(table),
    }
    in_frames = {
        library: in_polars(library, labels, scores, weights)
        for library in polars_peers.libraries(is_weighted=weights is not None)
    }
    return weighing | in_frames | (others if weights is None else {})


print_versions("numpy", "scikit-learn", "torch", "torchmetrics", "torcheval", "rapidstats")
print_versions("scors", "chdb", "polars", "polars-ds", "polarbearings")
ROWS = 10_000_000
WEIGHTS = np.random.default_rng(1).lognormal(size=ROWS).astype(np.float32)
for title, prevalence, dtype, weights, target in (
    ("float32, 1% positives", 0.01, np.float32, None, 15),
    ("float32, 50% positives", 0.5, np.float32, None, 8),
    ("float64, 1% positives", 0.01, np.float64, None, 5),
    ("weights, 1% positives", 0.01, np.float32, WEIGHTS, 5),
):
    times, results = race(contenders(*predictions(ROWS, prevalence, dtype), weights), rounds=3)
    print(f"\n{title}")
    for name, seconds in times.items():
        error = float(results[name]) - results["scikit-learn"]
        print(f"  {name:13} {seconds:6.3f} s   AP off scikit-learn's by {error:8.1e}")
    assert abs(results["streampr"] - results["scikit-learn"]) < (1e-12 if weights is None else 1e-6)
    ours = times.pop("streampr")
    print_ratio("  Against the fastest peer", min(times.values()) / ours, target)

print("\nWithout NumPy's vector sorts, against with them")
for prevalence in (0.01, 0.5):
    turns = [[seconds_alone(prevalence, off) for off in ("", "X86_V3 X86_V4")] for _ in range(3)]
    usual, plain = np.min(turns, axis=0)
    print_ratio(f"  {prevalence:.0%} positives", plain / usual, at_most=1.5)

"""What is promised of labels that the model chose, by simulation against a known truth.

python benchmarks/bench_selected.py [coverage | error | speed] [runs]
"""

import itertools
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from selected_labels import (
    as_seen,
    holdout,
    intervals,
    population,
    reviews,
    sampled,
    true_figures,
    uniform,
)

import streampr

SETTINGS = list(itertools.product((0.002, 0.005, 0.02), (0.0, 0.2)))
DESIGNS = {"reviews": reviews, "holdout": holdout, "sample": sampled}


def coverage(runs, rows=500_000):
    """Half the reviews and holdouts have no probabilities. A gate passes on a lower limit."""
    for prevalence, blind in SETTINGS:
        rng = np.random.default_rng([round(prevalence * 1000), round(blind * 10)])
        covered, passed, unknown = Counter(), Counter(), Counter()
        for run in range(runs):
            if run % 10 == 0:
                truth = true_figures(log := population(rng, rows, prevalence, blind))
            for design, draw in DESIGNS.items():
                recorded = design == "sample" or run % 2 == 0
                seen = as_seen(log, draw(rng, log), recorded=recorded, unlabelled="estimate")
                for name, ends in intervals(seen).items():
                    low, high = ends or (np.nan, np.nan)
                    unknown[design] += np.isnan(low) and name == "AP"
                    covered[design, name] += not (low > truth[name] or high < truth[name])
                    passed[design, name] += low > truth[name]
        for design in DESIGNS:
            shares = ", ".join(f"{name} {covered[design, name] / runs:.0%}" for name in truth)
            worst = max(passed[design, name] for name in ("AP", "precision", "recall")) / runs
            print(
                f"{prevalence:.1%} positive, blind {blind:.0%}, {design}: {shares}; "
                f"false passes {worst:.1%}; unknown {unknown[design] / runs:.0%}",
                flush=True,
            )


def error(runs, rows=2_000_000):
    draws = {
        "uniform": uniform,
        "sample": sampled,
        "judge": partial(sampled, second_opinion="judge"),
    }
    for blind in (0.0, 0.2):
        rng = np.random.default_rng(1)
        truth, errors = true_figures(log := population(rng, rows, 0.005, blind))["AP"], {}
        for name, draw in draws.items():
            seen = (
                as_seen(
                    log,
                    draw(rng, log),
                    recorded=name != "uniform",
                    unlabelled="skip" if name == "uniform" else None,
                )
                for _ in range(runs)
            )
            found = np.array([streampr.replay(own).curve().average_precision for own in seen])
            errors[name] = np.sqrt(np.nanmean((found - truth) ** 2))
        cells = (
            f"{name} {own:.3f} ({own / errors['uniform']:.2f}x)" for name, own in errors.items()
        )
        print(f"rms error of AP, blind {blind:.0%}: {', '.join(cells)}", flush=True)


def speed(runs, rows=50_000_000):
    rng, step = np.random.default_rng(0), 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "items.parquet")
        schema = pa.schema({"id": pa.int64(), "label": pa.bool_(), "score": pa.float64()})
        with pq.ParquetWriter(path, schema) as writer:
            for start in range(0, rows, step):
                log = population(rng, step, 0.005, 0.0)
                columns = np.arange(start, start + step), log["truth"], log["score"]
                writer.write_table(pa.table(list(columns), schema=schema))
        commands = {"eval": ["--json"], "sample": ["--rows", "1500", "-o", f"{folder}/out.csv"]}
        for name, flags in commands.items():
            seconds, peak = min(_timed([name, str(path), *flags]) for _ in range(min(runs, 3)))
            print(f"{name}: {seconds:.2f} s, {peak:,.0f} MB")


def _timed(arguments):
    """Return a command's seconds and its peak memory, as a small parent process sees it."""
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", code, sys.executable, "-m", "streampr", *arguments]
    start = time.perf_counter()
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, int(printed.split()[-1]) / 1024


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {each.__name__: each for each in (coverage, error, speed)}
    for part in sys.argv[1:2] or parts:
        parts[part](int(sys.argv[2]) if sys.argv[2:] else 100)

"""Sampling by many groups, beside evaluating by them, and how soon too many groups are refused.

Each job runs in a process of its own. A time is the best of a few turns, without start-up.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from measure import in_a_process, predictions, print_ratio, print_versions, race

import streampr

ROWS = 1_000_000
GROUPS = 20_000


def write(path, keys):
    labels, scores = predictions(len(keys), 0.1)
    pa.parquet.write_table(pa.table({"label": labels, "score": scores, "group": keys}), path)
    return path


def evaluate(path):
    return streampr.evaluate(path, by="group").rows


def sample(path, rows):
    """Return the number of the log's rows that a sample stands for."""
    drawn = streampr.sample(path, by="group", rows=rows, seed=0)
    return (1 / drawn["sampling_probability"].to_numpy()).sum()


def refusal(path):
    try:
        streampr.sample(path, by="group")
    except streampr.InputError as error:
        return error.cause
    raise AssertionError("The sample was not refused.")


def timed(work):
    times, results = race({work: work}, rounds=3)
    return times[work], results[work]


def run(name, work, *arguments):
    (seconds, result), peak = in_a_process(timed, partial(work, *arguments))
    print(f"  {name:34} {seconds:7.2f} s {peak:6.0f} MB", flush=True)
    return seconds, peak, result


def main(log):
    print_versions("numpy", "pyarrow")
    rng = np.random.default_rng(1)
    print(f"\n{ROWS:,} rows in {GROUPS:,} groups")
    write(log, rng.integers(GROUPS, size=ROWS))
    baseline, _, _ = run("evaluate", evaluate, log)
    for rows in (100_000, 400_000):
        seconds, peak, stood_for = run(f"sample of {rows:,} rows", sample, log, rows)
        assert abs(stood_for - ROWS) < 1e-3
        print_ratio("  Against evaluate", seconds / baseline, at_most=10)
        print_ratio("  Against 500 MB", peak / 500, at_most=1)

    for groups, cause in ((1_200_000, "than the limit"), (900_000, "cannot be spread")):
        print(f"\nRefusing 1,000 rows from {groups:,} groups")
        ids = rng.permutation(groups)
        for name, keys in (("numbers", ids), ("text", np.char.add("user", ids.astype(str)))):
            seconds, _, message = run(f"with {name} as keys", refusal, write(log, keys))
            assert cause in message
            print_ratio("  Against 2 s", seconds / 2, at_most=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name, "log.parquet"))

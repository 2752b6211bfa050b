"""A night's job on a state that has counted 10,000 files, against its new file and the listing."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streampr
from streampr.sources.partitions import find_partitions

FILES, ROWS, NEW_ROWS = 10_000, 1000, 2_000_000


def write(path, rows, seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < 0.02
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"label": labels, "score": rng.normal(2.0 * labels)}), path)


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    logs, state = Path(folder, "logs"), Path(folder, "history.state")
    for number in range(FILES):
        write(logs / f"day={number // 24}/{number}.parquet", ROWS, number)
    first = seconds(streampr.evaluate, logs, histogram=True, save=state)
    times = []
    for night in range(3):
        write(new := logs / f"day={FILES + night}/0.parquet", NEW_ROWS, FILES + night)
        whole = seconds(streampr.evaluate, [state, logs], save=state)
        alone = seconds(streampr.evaluate, new, histogram=True)
        times.append((whole, alone, seconds(find_partitions, logs)))
    whole, alone, listing = np.min(times, axis=0)
    size = state.stat().st_size / 1e6
    print(f"Counting {FILES:,} files: {first:.1f} s. The state has {size:.1f} MB.")
    print(f"A night: {whole:.2f} s. Its file alone: {alone:.2f} s. The listing: {listing:.2f} s.")
    print(f"That is {whole / (alone + listing):.2f} times the two together.")

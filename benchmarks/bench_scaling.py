"""`streampr eval` on a log and on one ten times as long: time and memory must grow no faster."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROWS = 2_000_000


def write(path, rows):
    import polars
    from measure import predictions

    labels, scores = predictions(rows, 0.01)
    frame = polars.DataFrame({"id": range(rows), "label": labels.view("i1"), "score": scores})
    getattr(frame, f"write_{path.suffix[1:]}")(path)


def evaluate(path, rows, flags):
    """Return the seconds and the peak megabytes that the command takes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "streampr", "eval", path, "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert json.load(process.stdout)["rows"] == rows
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - start, usage.ru_maxrss / 1024


if __name__ == "__main__":
    print(f"{'':22} {f'{ROWS:,} rows':>17} {f'{10 * ROWS:,} rows':>17}   growth")
    for kind in ("parquet", "csv", "ndjson"):
        with tempfile.TemporaryDirectory() as folder:
            logs = {rows: Path(folder, f"{rows}.{kind}") for rows in (ROWS, 10 * ROWS)}
            # Written elsewhere, since a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1) as pool:
                list(pool.map(write, logs.values(), logs))
            for flags in ([], ["--histogram"]):
                small, large = (evaluate(path, rows, flags) for rows, path in logs.items())
                cells = [f"{seconds:7.1f} s {size:4.0f} MB" for seconds, size in (small, large)]
                growth = f"{large[0] / small[0]:.1f}x time, {large[1] / small[1]:.1f}x memory"
                print(f"{' '.join([kind, *flags]):22}", *cells, " ", growth)

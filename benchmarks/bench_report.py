"""How long the report of a million rows in 200 groups takes to open, beside that of a small log."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from measure import predictions, print_ratio, print_times, race
from playwright.sync_api import sync_playwright


def written(folder, rows, groups):
    labels, scores = predictions(rows, 0.05, np.float64)
    log, report = folder / "log.parquet", folder / f"{rows}.html"
    table = pa.table({"label": labels, "score": scores, "group": np.arange(rows) % groups})
    pa.parquet.write_table(table, log)
    command = [sys.executable, "-m", "streampr", "eval", log, "--by", "group", "--report", report]
    subprocess.run(command, check=True, capture_output=True)
    print(f"{rows:,} rows in {groups} groups: {report.stat().st_size / 1e6:.1f} MB")
    return report


def opened(browser, report):
    with browser.new_page() as page:
        page.goto(report.as_uri())
        page.wait_for_selector("main[aria-busy=false]")


with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    reports = {"large": written(Path(name), 10**6, 200), "small": written(Path(name), 1000, 2)}
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    times, _ = race({size: partial(opened, chromium, path) for size, path in reports.items()}, 3)
print_times("Until every chart is drawn, in Chromium", times)
print_ratio("  Against 3 s", times["large"] / 3, at_most=1)

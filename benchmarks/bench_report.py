"""How long reports of a million rows in many groups take to open, beside that of a small log."""

import os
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

BY = "--by", "group"
DAILY = *BY, "--time", "time", "--every", "1d"
JOBS = {
    "1,000 rows in 2 groups": (1000, 2, "eval", *BY),
    "200 groups": (10**6, 200, "eval", *BY),
    "200 groups by 60 days": (10**6, 200, "eval", *DAILY),
    "The same, of threshold": (10**6, 200, "threshold", *DAILY),
}


def written(report, rows, groups, command, *flags):
    labels, scores = predictions(rows, 0.05, np.float64)
    times = 1_767_225_600 + np.linspace(0, 60 * 86_400, rows, endpoint=False)
    columns = {"label": labels, "score": scores, "group": np.arange(rows) % groups, "time": times}
    pa.parquet.write_table(pa.table(columns), log := report.with_name("log.parquet"))
    arguments = [
        sys.executable,
        "-m",
        "streampr",
        command,
        log,
        *flags,
        "--json",
        "--report",
        report,
    ]
    subprocess.run(arguments, check=True, capture_output=True)
    return report


def opened(browser, report):
    """Return the CPU time of the page's process, once the first frame with every chart is out."""
    with browser.new_page() as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        page.goto(report.as_uri())
        page.wait_for_selector("main[aria-busy=false]")
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        metrics = session.send("Performance.getMetrics")["metrics"]
    return next(each["value"] for each in metrics if each["name"] == "ProcessTime")


with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    reports, writing = {}, {}
    for number, (name, job) in enumerate(JOBS.items()):
        before = os.times().children_user
        reports[name] = written(Path(folder, f"{number}.html"), *job)
        writing[name] = os.times().children_user - before
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    times, used = race({name: partial(opened, chromium, path) for name, path in reports.items()}, 3)
    print_times("Size", {name: path.stat().st_size for name, path in reports.items()}, "MB", 1e-6)
print_times("CPU time of the command", writing)
print_times("CPU time of the page", used)
print_times("Until every chart is drawn, in Chromium", times)
print_ratio("  The slowest against 3 s", max(times.values()) / 3, at_most=1)

"""What the benchmarks share: their data, their clock and their report."""

import math
import multiprocessing
import platform
import re
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np


def predictions(rows, prevalence, dtype=np.float32, seed=0):
    """Return the labels and probabilities of a middling classifier."""
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < prevalence
    return labels, (1 / (1 + np.exp(-rng.normal(size=rows) - 1.5 * labels))).astype(dtype)


def race(contenders, rounds=5):
    """Return each one's best time and its result. They take turns, so drift hits all alike."""
    times, results = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, work in contenders.items():
            start = time.perf_counter()
            results[name] = work()
            times[name].append(time.perf_counter() - start)
    return {name: min(taken) for name, taken in times.items()}, results


def in_a_process(work, *arguments):
    """Return what a function returns in a fresh process, and that process's peak megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def _with_peak(work, *arguments):
    result = work(*arguments)
    # getrusage would count the parent's peak too.
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return result, int(kilobytes) * 1024 / 1e6


def print_versions(*packages):
    print(f"Python {platform.python_version()},", ", ".join(f"{p} {version(p)}" for p in packages))


def print_times(title, times, unit="s", scale=1):
    print(f"\n{title}")
    for name, seconds in times.items():
        print(f"  {name:34} {seconds * scale:9.2f} {unit}")


def print_ratio(what, ratio, at_least=0, at_most=math.inf):
    target = f"at least {at_least}" if at_least else f"at most {at_most}"
    print(
        f"{what}: {ratio:.2f}x ({target}x: {'met' if at_least <= ratio <= at_most else 'MISSED'})"
    )

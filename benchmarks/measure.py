"""What the benchmarks share: their data, their clock and their report."""

import platform
import time
from importlib.metadata import version

import numpy as np


def predictions(rows, prevalence, dtype=np.float32):
    """Return the labels and probabilities of a middling classifier."""
    rng = np.random.default_rng(0)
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


def print_versions(*packages):
    print(f"Python {platform.python_version()},", ", ".join(f"{p} {version(p)}" for p in packages))


def print_ratio(what, ratio, target):
    print(f"{what}: {ratio:.1f}x (target {target}x: {'met' if ratio >= target else 'MISSED'})")

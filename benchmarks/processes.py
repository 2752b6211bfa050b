"""Timing whole processes, as a user would: with start-up, and with Python's bytecode cached."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak. It is at least that of the calling process, which has to stay small."""
    output: str


def race_processes(contenders, rounds):
    """Run Python with each one's arguments in turns. Return the best times, and the worst peak."""
    with tempfile.TemporaryDirectory() as cache:
        cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        turns = [[_run(words, cached) for words in contenders.values()] for _ in range(rounds + 1)]
    best = {}
    for name, *runs in zip(contenders, *turns[1:], strict=True):  # The first fills the cache.
        seconds, cpu_seconds, megabytes, outputs = zip(*runs, strict=True)
        own = best[name] = Run(min(seconds), min(cpu_seconds), max(megabytes), outputs[0])
        print(f"  {name:28} {own[0]:6.3f} s, {own[1]:6.3f} s of CPU, {own[2]:5.0f} MB", flush=True)
    return best


def _run(words, environment):
    start, command = time.perf_counter(), [sys.executable, *words]
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment
        ) as process:
            output = process.stdout.read()
            _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        errors.seek(0)
        assert status == 0, errors.read()
    return Run(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, output)

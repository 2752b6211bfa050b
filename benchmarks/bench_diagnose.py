"""How often `diagnose` is right, on 2M rows with four columns and on wide logs, and what it costs.

Name a part to run it alone, as in `bench_diagnose.py wide_cost`.
"""

import json
import resource
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from measure import in_a_process, print_ratio, print_times, race
from traffic_model import DAY, SLICES, START, traffic

import streampr

PAIR = {"country": "DE", "device": "ios"}
COLUMNS = list(SLICES)


def changes(seed, **fault):
    log = traffic(seed, 2_000_000, 60, since=40, **fault)
    return streampr.diagnose(log, by=COLUMNS, time="time").changes


def is_first(found, where):
    on_time = found and abs(found[0].start.timestamp() - START - 40 * DAY) <= DAY
    return bool(on_time) and (found[0].kind, found[0].where) == ("ranking", where)


def accuracy():
    cases = [
        ("Healthy, with any change", 100, {}, bool),
        (
            "Rarer positives, blamed on ranking",
            40,
            {"rarer": 0.6},
            lambda found: "ranking" in {c.kind for c in found},
        ),
        (
            "One pair broken, first and within a day",
            60,
            {"broken": PAIR},
            partial(is_first, where=PAIR),
        ),
        (
            "Harder, reported as everywhere",
            40,
            {"harder": 0.08},
            lambda found: [c.where for c in found] == [{}],
        ),
    ]
    for name, trials, fault, judge in cases:
        count = sum(judge(changes(seed, **fault)) for seed in range(trials))
        print(f"{name}: {count} of {trials}", flush=True)
    print("Targets: at most 5% for the first two, and at least 90% for the others.")


def weak_with_units(trials=100):
    """Units keep to one merchant and one channel. Only the device "pos" is harder."""
    for name, units in {"Bursts of five": {"burst": 5}, "10,000 users": {"users": 10_000}}.items():
        false = found = 0
        for seed in range(trials):
            log = pd.DataFrame(traffic(seed, 150_000, 60, **units))
            log = log.assign(merchant=log.user % 30, channel=log.user // 30 % 3)
            search = partial(streampr.diagnose, by=COLUMNS, units="user")
            false += bool(search(log[log.device != "pos"]).weak)
            if seed < trials // 5:
                lowered = log.score.where((log.country != "US") | ~log.label, log.score / 10)
                found += {"country": "US"} in [
                    w.where for w in search(log.assign(score=lowered)).weak
                ]
        print(f"{name}: a false weak slice in {false} of {trials} (target: at most 5%),", end="")
        print(f" and a true one found in {found} of {trials // 5}", flush=True)


def beside_pysubgroup(trials=5):
    """Only the device "pos" is harder. Japan has a tenth of its positives, and is no harder."""
    if not find_spec("pysubgroup"):  # It pins NumPy 1, so the group of benchmarks cannot list it.
        print("\nTo compare: pip install statsmodels && pip install --no-deps pysubgroup")
        return
    import pysubgroup

    print("\nThe first weak slice, of streampr and of pysubgroup's PRAUCQF")
    for seed in range(trials):
        log = pd.DataFrame(traffic(seed, 300_000, 60))[["country", "device", "label", "score"]]
        log = log[(log.country != "JP") | ~log.label | (np.arange(len(log)) % 10 == 0)]
        log = log.astype({"country": object, "device": object, "label": int}).reset_index(drop=True)
        task = pysubgroup.SubgroupDiscoveryTask(
            log,
            pysubgroup.SoftClassifierTarget("label", "score"),
            pysubgroup.create_selectors(log, ignore=["label", "score"]),
            qf=pysubgroup.PRAUCQF("label", 1, subgroup_size_weight=0.3),
            result_set_size=1,
            depth=2,
        )
        ours = [each.where for each in streampr.diagnose(log, by=["country", "device"]).weak[:1]]
        print(" ", ours, pysubgroup.SimpleDFS().execute(task).to_descriptions()[0][1])


def first_finding(path):
    return streampr.diagnose(path, by=COLUMNS, time="time").changes[0].where


def cost():
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(25):
            log = traffic(seed, 2_000_000, 60, since=40, broken=PAIR)
            table = pa.table({name: log[name] for name in [*COLUMNS, "time", "label", "score"]})
            pq.write_table(table, first := Path(folder, f"{seed}.parquet"))
        program, by = (
            [sys.executable, "-m", "streampr"],
            [first, "--by", ",".join(COLUMNS), "--json"],
        )
        commands = {"eval": ["eval", *by], "diagnose": ["diagnose", *by, "--time", "time"]}
        times, _ = race(
            {k: partial(subprocess.check_output, program + v) for k, v in commands.items()}, 3
        )
        print_times("2M rows, whole processes", times)
        print_ratio("  Against eval --by", times["diagnose"] / times["eval"], at_most=1)
        for rows, path in (("2M", first), ("10M", f"{folder}/[0-4].parquet"), ("50M", folder)):
            seconds, found = race({rows: partial(in_a_process, first_finding, path)}, 1)
            print(
                f"  {rows} rows: {seconds[rows]:.1f} s, {found[rows][1]:.0f} MB, {found[rows][0]}"
            )


WIDE = {
    "365 days, columns of 16, 3, 100 and 200 values": (365, [16, 3, 100, 200]),
    "60 days, two columns of 100 values": (60, [100, 100]),
    "60 days, 30 columns of 6 values": (60, [6] * 30),
}


def wide_log(days, sizes, prevalence, skew, seed=0, broken=(0,), damage=1.5, rows=330_000):
    """Return a table with columns of text, whose values are as common as their rank ** -skew.

    For the last third of the days, positives lose `damage` where the `broken` columns are "v1".
    """
    rng = np.random.default_rng(seed)
    times, label = np.sort(rng.integers(days * DAY, size=rows)), rng.random(rows) < prevalence
    columns, inside = {}, times >= days * 2 // 3 * DAY
    for at, size in enumerate(sizes):
        chances = np.arange(1, size + 1) ** -float(skew)
        codes = rng.choice(size, rows, p=chances / chances.sum())
        columns[f"c{at}"] = pa.array([f"v{code}" for code in range(size)]).take(codes)
        if at in broken:
            inside &= codes == 1
    evidence = rng.normal(size=rows) + label * (2.5 - damage * inside)
    score = 1 / (1 + np.exp(3 - np.log(prevalence) - 2.5 * evidence))
    return pa.table({"time": START + times, "label": label, "score": score} | columns)


def wide_accuracy(trials=10):
    """With 5% positives and skewed values."""
    for name, (days, sizes) in WIDE.items():
        print(f"\n{name}")
        for broken, damage in ((), 0), ((0,), 1.5), ((0, 1), 2.5):
            where, counts = {f"c{at}": "v1" for at in broken}, np.zeros(2, int)
            for seed in range(trials):
                log = wide_log(days, sizes, 0.05, 1, seed, broken, damage)
                found = streampr.diagnose(log, by=log.column_names[3:], time="time")
                if broken:
                    is_right = [(c.kind, c.where) for c in found.changes[:1]] == [
                        ("ranking", where)
                    ]
                    counts += is_right, len(found.changes) > 1
                else:
                    counts += bool(found.changes), bool(found.weak)
            words = (f"{where} is first", "has company") if broken else ("A change", "a weak slice")
            print(f"  {words[0]} in {counts[0]} of {trials}, {words[1]} in {counts[1]}", flush=True)


def peak_of(arguments):
    """Run a command as the only child of this process, and return its peak megabytes."""
    subprocess.check_output(arguments)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def wide_cost():
    """Searches of many slices, with the default memory, against plain `eval` of the same file."""
    for (name, (days, sizes)), (prevalence, skew) in product(WIDE.items(), [(0.01, 0), (0.2, 1)]):
        with tempfile.TemporaryDirectory() as folder:
            log, path = wide_log(days, sizes, prevalence, skew), Path(folder, "log.parquet")
            pq.write_table(log, path)
            program, by = [sys.executable, "-m", "streampr"], ",".join(log.column_names[3:])
            flags = [path, "--json", "--label", "label", "--score", "score"]
            commands = {
                "eval": [*program, "eval", *flags],
                "diagnose": [*program, "diagnose", *flags, "--by", by, "--time", "time"],
            }
            times, printed = race(
                {k: partial(subprocess.check_output, v) for k, v in commands.items()}, 3
            )
            peak, _ = in_a_process(peak_of, commands["diagnose"])
        values, result = "skewed" if skew else "even", json.loads(printed["diagnose"])
        print_times(f"{name}: {len(log):,} rows, {prevalence:.0%} positives, {values}", times)
        found = [change["where"] for change in result["changes"]]
        print(f"  {peak:.0f} MB at the peak, {result['slices']:,} slices, changes in {found}")
        print_ratio("  Against eval", times["diagnose"] / times["eval"], at_most=10)


if __name__ == "__main__":
    parts = accuracy, weak_with_units, beside_pysubgroup, cost, wide_accuracy, wide_cost
    for part in [globals()[name] for name in sys.argv[1:]] or parts:
        part()

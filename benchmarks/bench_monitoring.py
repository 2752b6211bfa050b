"""The monitor beside the least that any could cost, and `RollingPR` beside River."""

import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from functools import partial
from pathlib import Path

import numpy as np
from measure import in_a_process, predictions, print_ratio, print_times, print_versions, race

import streampr
from streampr.monitoring.daemon.server import serving
from streampr.prometheus import MonitorCollector

START = 1.7e9


def ids_from(first, count):
    return [
        str(uuid.UUID(int=n * 0x9E3779B97F4A7C15F39CC061 % 2**128))
        for n in range(first, first + count)
    ]


def from_a_pipe(rows=1_000_000):
    labels, scores = (column.tolist() for column in predictions(rows, 0.01, np.float64))
    ids, lag = ids_from(0, rows), 5000
    with tempfile.NamedTemporaryFile("w") as file:
        for row in range(rows):
            print(
                json.dumps({"id": ids[row], "score": scores[row], "time": START + row / 10}),
                file=file,
            )
            if row >= lag:
                print(
                    json.dumps({"id": ids[row - lag], "label": int(labels[row - lag])}), file=file
                )
        file.flush()

        def piped(*arguments):
            with subprocess.Popen(["cat", file.name], stdout=subprocess.PIPE) as cat:
                return subprocess.check_output([sys.executable, *arguments], stdin=cat.stdout)

        flags = ["--maturity", "1h", "--thresholds", "0.9", "--json"]
        bare = "import json, sys\nfor line in sys.stdin: json.loads(line)"
        contenders = {
            "streampr monitor": partial(piped, "-m", "streampr", "monitor", *flags),
            "json.loads": partial(piped, "-c", bare),
        }
        times, results = race(contenders, rounds=3)
    assert json.loads(results["streampr monitor"])["lines"] == 2 * rows - lag
    print_times("2M events from a pipe, start-up included", times)
    print_ratio("  Against a bare loop", times["streampr monitor"] / times["json.loads"], at_most=2)


def in_batches(rows=2_000_000, size=10_000):
    labels, scores = predictions(rows, 0.01)
    parts = [(ids_from(at, size), slice(at, at + size)) for at in range(0, rows, size)]
    times = START + np.arange(rows) / 100
    monitor = None

    def into_a_dict():
        table = {}
        for ids, part in parts:
            table.update(zip(ids, range(part.start, part.stop), strict=True))
        return table

    def predict():
        nonlocal monitor
        monitor = streampr.Monitor(thresholds=[0.9])
        for ids, part in parts:
            monitor.predict(ids, scores[part], times[part])
        return monitor

    def label():
        for ids, part in parts:
            monitor.label(ids, labels[part])

    taken, _ = race({"dict": into_a_dict, "predict": predict, "label": label}, rounds=3)
    print_times("2M UUIDs in batches of 10,000", taken)
    for call in ("predict", "label"):
        print_ratio(f"  {call}", taken[call] / taken["dict"], at_most=4)


def one_by_one(rows=100_000):
    events = list(zip(ids_from(0, rows), (START + np.arange(rows) / 100).tolist(), strict=True))

    def feed():
        monitor = streampr.Monitor(thresholds=[0.9], min_recall=0.5)
        for name, at in events:
            monitor.predict(name, 0.5, at)
            monitor.label(name, 0)
        return monitor.waiting

    taken = race({"one": feed}, rounds=3)[0]["one"] / (2 * rows)
    print(f"\nOne event in a call takes {1e6 * taken:.1f} µs (target: under 10)")


def stall(rows=1_500_000):
    monitor, waits = holding(rows), []
    with tempfile.TemporaryDirectory() as folder:
        saver = threading.Thread(target=lambda: [monitor.save(Path(folder, "s")) for _ in range(3)])
        before = time.perf_counter()
        saver.start()
        while saver.is_alive():
            monitor.predict(f"new {len(waits)}", 0.5, monitor.now)
            time.sleep(0.001)
            waits.append(time.perf_counter() - before)
            before += waits[-1]
    print(
        f"With 1.5M ids, a checkpoint stalls a caller {1e3 * max(waits):.0f} ms (target: under 50)"
    )


def holding(rows, size=10_000):
    """Return a monitor where so many UUIDs wait, after as many again have come and gone."""
    monitor, (labels, scores) = streampr.Monitor(thresholds=[0.9]), predictions(size, 0.01)
    # Each day has 2,500 labels, however many rows it has. If they stopped, no row would settle.
    labelled = 2500 * size // rows
    for at in range(0, 2 * rows, size):
        ids = ids_from(at, size)
        monitor.predict(ids, scores, START + at * 86400 / rows)
        monitor.label(ids[:labelled], labels[:labelled])
    assert monitor.waiting <= rows + size
    assert monitor.recent().pending > 0.9 * rows
    return monitor


def scrape(rows):
    collector = MonitorCollector(holding(rows))
    return race({rows: lambda: list(collector.collect())}, rounds=20)[0][rows]


def many_groups(groups=1000, hours=24, size=10_000):
    """Scrape over HTTP while events go on."""
    monitor = streampr.Monitor(
        maturity="12h", thresholds=[0.5], min_recall=0.1, unlabelled="negative"
    )
    labels, scores = predictions(size, 0.05)
    for hour in range(hours):
        ids = np.arange(size) + hour * size
        monitor.predict(ids, scores, START + 3600 * hour, groups=ids % groups)
        monitor.label(ids[labels == 1], 1)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    local, scrapes, waits = urllib.request.build_opener(urllib.request.ProxyHandler({})), [], []

    def scrape_often():
        for _ in range(10):
            before = time.perf_counter()
            with local.open(f"http://127.0.0.1:{port}/metrics") as response:
                assert response.read().count(b"streampr_recent_predictions{") == groups + 1
            scrapes.append(time.perf_counter() - before)
            time.sleep(1)

    began = time.perf_counter()
    with serving(monitor, str(port), 0.95, dict):
        local.open(f"http://127.0.0.1:{port}/metrics").close()
        fresh, scraper = time.perf_counter() - began, threading.Thread(target=scrape_often)
        scraper.start()
        while scraper.is_alive():
            before = time.perf_counter()
            monitor.predict([f"new {len(waits)}"], [0.5], monitor.now, groups=[0])
            waits.append(time.perf_counter() - before)
            time.sleep(0.01)
    print(f"\nWith {groups:,} groups, a scrape takes up to {max(scrapes):.2f} s")
    print(f"  Its first figures take {fresh:.1f} s, and an event waits up to {max(waits):.2f} s")


def checkpoint(rows):
    monitor = holding(rows)
    with tempfile.TemporaryDirectory() as folder:
        return race({rows: lambda: monitor.save(Path(folder, "state"))}, rounds=1)[0][rows]


def run_windows(count, size=10_000):
    monitor = streampr.Monitor(window="4h", maturity="4h", thresholds=[0.9])
    rng = np.random.default_rng(0)
    for hour in range(4 * count):
        ids = ids_from(hour * size, size)
        monitor.predict(ids, rng.random(size), START + 3600 * hour, groups=f"v{hour // 8}")
        monitor.label(ids[::2], rng.random(size // 2) < 0.1)
        monitor.settled()


def memory():
    (small, _), (large, peak) = (in_a_process(scrape, rows) for rows in (50_000, 5_000_000))
    print(f"\n5M pending UUIDs: a peak of {peak:.0f} MB")
    print_ratio("  Against 1 GB", peak / 1000, at_most=1)
    print(f"  A scrape takes {1e3 * large:.1f} ms, and with 50,000 pending {1e3 * small:.1f} ms")
    print(
        "  A checkpoint takes {:.1f} s, and a peak of {:.0f} MB".format(
            *in_a_process(checkpoint, 5_000_000)
        )
    )
    early, late = (in_a_process(run_windows, count)[1] for count in (10, 100))
    print(f"Peak memory over 10 windows is {early:.0f} MB, and over 100 windows {late:.0f} MB")


def rolling():
    from river.metrics import RollingPRAUC

    labels, scores = predictions(1_020_000, 0.1, np.float64)
    events = list(zip(labels[-5000:].tolist(), scores[-5000:].tolist(), strict=True))

    def each_event(metric, read):
        for label, score in events:
            metric.update(label, score)
            value = read()
        return value

    small, large, river = (
        streampr.RollingPR(10_000),
        streampr.RollingPR(10**6),
        RollingPRAUC(10_000),
    )
    for pr in (small, large):
        pr.update(labels[:-5000], scores[:-5000])
    for event in zip(labels[-15_000:-5000].tolist(), scores[-15_000:-5000].tolist(), strict=True):
        river.update(*event)
    contenders = {
        "AP, RollingPR": partial(each_event, small, lambda: small.curve().average_precision),
        "AP, River": partial(each_event, river, river.get),
        "at(), 10,000": partial(each_event, small, lambda: small.at(0.9)),
        "at(), 1M": partial(each_event, large, lambda: large.at(0.9)),
    }
    times, _ = race(contenders, rounds=3)
    print_times("An event and a read, at a window of 10,000 unless said", times, "µs", 1e6 / 5000)
    print_ratio("  Against River", times["AP, River"] / times["AP, RollingPR"], at_least=2)
    print_ratio("  At a window of 1M", times["at(), 1M"] / times["at(), 10,000"], at_most=3)


if __name__ == "__main__":
    print_versions("numpy", "pyarrow", "river")
    parts = memory, from_a_pipe, in_batches, one_by_one, stall, many_groups, rolling
    for part in [globals()[name] for name in sys.argv[1:]] or parts:
        part()

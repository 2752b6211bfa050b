"""On a real Dask cluster of two worker processes, on loopback."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import cloudpickle
import fsspec
import pandas as pd
import pytest
from distributed import Client, Future
from pyarrow import fs
from sklearn.metrics import average_precision_score

from streampr import GridPR, HistogramPR, InputError, Log, diagnose, estimate, replay
from streampr.engine import dask
from tests import histories
from tests.engine.test_memory import assert_exact_where_recall_rises
from tests.reference import assert_is_sklearn_curve, bin_lows
from tests.traffic import DAY, START, scored, traffic


def test_a_cluster_gives_the_result_of_one_machine(client, logs):
    pr = replay("logs", weight="weight", by="group", client=client)
    for key, rows in logs.groupby("group"):
        assert_is_sklearn_curve(pr[key].curve(), rows.label, rows.score, rows.weight)
    assert replay(Log(Path("logs").absolute(), filesystem=fsspec.filesystem("file"))).rows == len(
        logs
    )
    into = HistogramPR(2)
    log = Log("logs", filesystem=fs.SubTreeFileSystem(str(Path.cwd()), fs.LocalFileSystem()))
    assert replay(log, into=into, client=client) is into
    assert into.curve().thresholds.tolist() == bin_lows(logs.score, 2)


@pytest.mark.parametrize("by", [None, "group"])
def test_two_passes_on_a_cluster(client, logs, by):
    pr = replay("logs", by=by, memory="150kB", client=client)
    assert (type(pr["a"] if by else pr), pr.rows) == (GridPR, len(logs))
    assert_exact_where_recall_rises(pr.curve(), logs)
    if by:
        assert_exact_where_recall_rises(pr["b"].curve(), logs[logs.group == "b"])


def test_an_estimate_by_groups_on_a_cluster_is_that_of_one_machine(client, tmp_path):
    rows = traffic(30_000, prevalence=0.2)
    rows["shop"] = rows.id % 7 + rows.day // 10  # So each file meets its groups in another order.
    for part in range(4):
        rows[rows.day // 15 == part].to_parquet(tmp_path / f"{part}.parquet")
    times = {"time": "time", "label_time": "label_time", "as_of": START + 60 * DAY}
    arguments = times | {"maturity": "20d", "by": "shop", "thresholds": [0.5]}
    shared = estimate(tmp_path, **arguments, client=client)
    assert shared.groups[7].from_early_labels.average_precision > 0
    assert shared.metrics() == pytest.approx(estimate(rows, **arguments).metrics())


def test_the_command_takes_a_schedulers_address(client, logs, cli):
    flags = "eval", "logs", "--json", "--scheduler", client.scheduler.address
    expected = average_precision_score(logs.label, logs.score)
    assert cli(*flags).json["average_precision"] == pytest.approx(expected, abs=1e-12)
    binned = cli(*flags, "--memory", "150kB", "--save", "state")
    low, high = binned.json["average_precision_bounds"]
    assert low < expected < high
    assert "Going on as a histogram" in binned.err


def test_a_fault_on_a_worker_names_its_file_and_line(client, logs, folder):
    (folder / "logs/6.csv").write_text("label,score\n1,0.5\n1,high\n")
    with pytest.raises(InputError, match=r"6\.csv, line 3"):
        replay("logs", client=client)
    (folder / "logs/6.csv").write_text("label,score\n")
    with pytest.warns(UserWarning, match=r"no rows in .*6\.csv"):
        assert replay("logs", client=client).rows == len(logs)
    with pytest.raises(InputError, match="not a file"):
        replay(logs, client=client)


def test_work_that_is_cancelled_gives_a_message(client, logs, monkeypatch):
    submit = client.submit

    def cancelled(work, *arguments, **options):
        future = submit(work, *arguments, **options)
        if isinstance(arguments[0], Future):
            future.cancel()
        return future

    monkeypatch.setattr(client, "submit", cancelled)
    with pytest.raises(InputError, match="cancelled"):
        replay("logs/0.parquet", client=client)


def test_a_worker_killed_in_the_middle_costs_no_row_and_doubles_none(client, logs, monkeypatch):
    folder = Path.cwd()

    def deadly(*arguments):
        """Count, and die once with the result in hand, holding that of an earlier task."""
        from streampr.engine.job import run_task

        result, own = run_task(*arguments), folder / f"worked-{os.getpid()}"
        if own.exists() and not list(folder.glob("killed-*")):
            own.rename(folder / f"killed-{os.getpid()}")
            os.kill(os.getpid(), signal.SIGKILL)
        own.touch()
        return result

    monkeypatch.setattr(dask, "run_task", deadly)
    monkeypatch.setattr(dask, "pickle", cloudpickle)
    pr = replay("logs", client=client)
    assert list(folder.glob("killed-*"))
    assert_is_sklearn_curve(pr.curve(), logs.label, logs.score)


def test_a_large_parquet_file_is_shared_among_tasks(client, logs, monkeypatch):
    monkeypatch.setattr(dask, "_SMALLEST_SPLIT", 1000)
    rows, tasks = logs[:9000], []
    monkeypatch.setattr(dask, "pairwise", lambda edges: tasks.extend(edges[1:]) or pairwise(edges))
    pr = replay("logs/0.parquet", client=client, where="\"group\" <> 'a'")
    assert len(tasks) == 8
    rows = rows[rows.group != "a"]
    assert_is_sklearn_curve(pr.curve(), rows.label, rows.score)
    logs.assign(label=[0] * 30_000 + [7] * (len(logs) - 30_000)).to_parquet(
        "bad", row_group_size=30_000
    )
    with pytest.raises(InputError, match="bad, row 30001: label 7"):
        replay("bad", client=client)


@pytest.mark.parametrize("repeats", [0, 5])
def test_comparisons_and_joins_run_on_a_cluster(client, logs, cli, repeats):
    rows = logs.assign(id=range(len(logs)), old=logs.score.round(1))
    pd.concat([rows[:20_000], rows[-5:][:repeats]]).drop(columns="label").to_parquet("1.parquet")
    rows[20_000:].drop(columns="label").to_csv("2.csv")
    rows[["id", "label"]].to_parquet("labels")
    flags = (
        "compare",
        "?.*",
        "--labels",
        "labels",
        "--id",
        "id",
        "--score",
        "old",
        "--score",
        "score",
        "--json",
    )
    result = cli(*flags, "--scheduler", client.scheduler.address)
    a, b = (average_precision_score(rows.label, rows[name]) for name in ("old", "score"))
    assert (result.json["difference"], result.json["skipped"]) == (pytest.approx(b - a), repeats)
    assert result.json["difference_interval"] == pytest.approx(
        cli(*flags).json["difference_interval"]
    )
    assert ("runs on this machine" in result.err) == bool(repeats)


def test_only_the_workers_need_streampr(logs, cli, folder):
    without = "import sys; sys.modules['streampr'] = None; "
    run = "from distributed.cli.dask_{} import main; main()".format
    with ExitStack() as stack:

        def start(code, *flags):
            flags = *flags, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
            command = [sys.executable, "-c", code, *flags, "--scheduler-file", "scheduler.json"]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start(without + run("scheduler"), "--port", "0")
        worker = start(without + run("worker"), "--no-nanny")
        with Client(scheduler_file="scheduler.json", timeout=60, set_as_default=False) as client:
            result = cli("eval", "logs", "--scheduler", client.scheduler.address)
            assert (result.status, "on every worker" in result.err) == (2, True)
            worker.kill()
            start(run("worker"), "--no-nanny")
            assert replay("logs", client=client).rows == len(logs)


def test_a_cluster_diagnoses_and_keeps_units_and_amounts(client, folder):
    log = traffic(rows=90_000, days=30)
    log = scored(log, 1.5 * ((log.day >= 20) & (log.country == "DE")))
    Path("days").mkdir()
    for part in range(3):
        log[log.id % 3 == part].to_parquet(f"days/{part}.parquet")
    [change] = diagnose("days", by=["country", "device"], time="time", client=client).changes
    assert (change.where, change.start.day) == ({"country": "DE"}, 21)
    here, there = (
        replay("days", units="id", amounts="day", client=c).curve() for c in (None, client)
    )
    assert there.average_precision_interval() == here.average_precision_interval()
    assert there.at(0.5).amount_caught == log.day[(log.score >= 0.5) & (log.label == 1)].sum()


@pytest.mark.parametrize("unmatched", ["missed", "skip"])
def test_a_cluster_keeps_a_history_of_a_join(client, folder, unmatched):
    options = {"positives": "positives.csv", "id": "id", "unmatched": unmatched, "client": client}
    days = [histories.day(number) for number in range(2)]
    for number, rows in enumerate(days):
        histories.write("today.csv", rows[10:].drop(columns="label"))
        histories.write("positives.csv", rows[rows.label == 1].drop(columns="label"))
        result = histories.night("today.csv", time="t", maturity=0, **options)
        counted = [rows if unmatched == "missed" else rows[10:] for rows in days[: number + 1]]
        assert result.positives == sum(rows.label.sum() for rows in counted)
    again = days[0][100:]
    histories.write("today.csv", again.drop(columns="label"))
    histories.write("positives.csv", again[again.label == 1].drop(columns="label"))
    with pytest.raises(InputError, match="Their times overlap"):
        histories.night("today.csv", time="t", maturity=0, **options)

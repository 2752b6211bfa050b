"""On a real Dask cluster of two worker processes, on loopback."""

import os
import signal
from pathlib import Path

import cloudpickle
import fsspec
import pytest
from distributed import Client, Future, LocalCluster
from pyarrow import fs
from sklearn.metrics import average_precision_score

from streampr import GridPR, HistogramPR, InputError, Log, replay
from streampr.engine import dask
from tests.engine.test_memory import assert_exact_where_recall_rises
from tests.reference import assert_is_sklearn_curve, bin_lows


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        LocalCluster(2, threads_per_worker=1, host="127.0.0.1", **quiet) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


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

import gzip
import threading
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest

from streampr import HistogramPR, InputError, Log, RollingPR, replay, threads
from streampr.sources import reading
from tests.reference import assert_is_sklearn_curve, bin_lows

pytestmark = pytest.mark.usefixtures("small_raw_batches")


@pytest.fixture(params=[1, 2, 7])
def count(request):
    return request.param


@pytest.mark.parametrize("small_file", [0, 1 << 24])
def test_the_result_does_not_depend_on_the_threads(logs, count, small_file, monkeypatch):
    monkeypatch.setattr(reading, "_SMALL_FILE", small_file)
    monkeypatch.setattr("streampr.ExactPR._buffer_rows", 100)
    weighted = replay("logs", weight="weight", threads=count)
    assert_is_sklearn_curve(weighted.curve(), logs.label, logs.score, logs.weight)
    grouped = replay("logs", by="group", threads=count)
    for key, rows in logs.groupby("group"):
        assert_is_sklearn_curve(grouped[key].curve(), rows.label, rows.score)
    latest = replay("logs", into=RollingPR(20_000), threads=count)
    assert_is_sklearn_curve(latest.curve(), logs.label[-20_000:], logs.score[-20_000:])


def test_bins_do_not_depend_on_the_threads(logs, count, monkeypatch):
    monkeypatch.setattr(HistogramPR, "_buffer_rows", 100)
    curve = replay("logs", into=HistogramPR(2), threads=count).curve()
    assert curve.thresholds.tolist() == bin_lows(logs.score, 2)
    assert curve.tp.tolist() == [logs.label[logs.score >= t].sum() for t in curve.thresholds]


def test_the_first_fault_is_the_one_reported(frame, folder, count):
    good = frame.assign(label=0)[:5000]
    good.to_csv("1.csv")
    good.assign(label=[0] * 4998 + [7, 0]).to_csv("2.csv")
    (folder / "3.csv").write_bytes(b"\x1f\x8b truncated")
    before = threading.active_count()
    with pytest.raises(InputError, match=r"2\.csv, line 5000: label 7"):
        replay("*.csv", threads=count)
    assert threading.active_count() == before


def test_work_runs_on_as_many_threads_as_allowed_and_only_so_far_ahead(count):
    together, taken = threading.Barrier(count), []

    def work(item):
        together.wait(30)
        return item, threading.get_ident(), threads.allowed()

    with threads.using(count):
        items = (taken.append(item) or item for item in range(4 * count))
        results = [(*result, len(taken) - result[0]) for result in threads.ahead(work, items)]
    order, names, nested, lead = zip(*results, strict=True)
    assert (order, len(set(names)), set(nested)) == (tuple(range(4 * count)), count, {1})
    assert max(lead) <= count + 1


def test_a_number_of_threads_that_is_none_is_refused(cli, logs):
    assert "number of threads" in cli("eval", "logs", "--threads", 0).err


@pytest.mark.parametrize("filesystem", [None, fsspec.filesystem("file")])
def test_parquet_behind_a_python_file_is_read_by_one_thread(frame, folder, filesystem, monkeypatch):
    """That is a compressed one's temporary copy, or a file of fsspec's."""
    rows, readers, opened = frame[frame.label != 9], set(), pq.ParquetFile
    data = rows.to_parquet(row_group_size=100)
    (folder / "log").write_bytes(data if filesystem else gzip.compress(data))
    monkeypatch.setattr(
        pq, "ParquetFile", lambda *a, **k: readers.add(threading.get_ident()) or opened(*a, **k)
    )
    pr = replay(Log(Path("log").absolute(), filesystem=filesystem), threads=7)
    assert_is_sklearn_curve(pr.curve(), rows.label, rows.score)
    assert len(readers) == 1

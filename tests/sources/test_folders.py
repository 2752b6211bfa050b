"""Which files of a folder count: sinks, tables that are refused, repeats and keys."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow.dataset as ds
import pytest

from streampr import InputError, Log, replay
from streampr.sources.partitions import find_partitions


def write(name, rows=2, **more):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame({"label": [1] * rows, "score": [0.5] * rows, **more})
    writers = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".arrow": frame.to_feather}
    writers.get(path.suffix, lambda path: frame.to_json(path, orient="records", lines=True))(path)
    return path


@pytest.fixture
def sink(folder):
    """A sink of 1 + 2 + 4 committed rows, whose logs of the first batches have been compacted."""
    root = folder / "model=a b"
    files = [write(root / f"day={n}/part-{n}.csv", 2**n) for n in range(3)]
    write(root / "day=1/part-failed.csv", 100)
    (root / "_spark_metadata").mkdir()
    for name, own in {"8": files[:1], "9.compact": files[:2], "10": files[2:]}.items():
        lines = (json.dumps({"path": path.absolute().as_uri(), "action": "add"}) for path in own)
        (root / "_spark_metadata" / name).write_text("\n".join(["v1", *lines]))
    (root / "_spark_metadata/.11.tmp").write_text("v1")
    return root


def test_only_the_committed_files_of_a_sink_count(sink):
    assert {day: pr.rows for day, pr in replay(sink, by="day").items()} == {0: 1, 1: 2, 2: 4}
    assert replay(sink / "day=1").rows == replay(sink.glob("day=1/*")).rows == 2
    assert replay("*/*/part-*").rows == 7
    assert replay(shutil.move(sink, "moved"), where="day > 0").rows == 6


@pytest.mark.parametrize(
    ("lost", "message"),
    [("_spark_metadata/9.compact", "batch 0 is missing"), ("day=0/part-0.csv", "is missing")],
)
def test_a_sink_that_has_lost_a_part_is_refused(sink, lost, message):
    (sink / lost).unlink()
    for source in (sink, sink / "*/*.csv"):
        with pytest.raises(InputError, match=message):
            replay(source)


@pytest.mark.parametrize("source", ["t", ".", "t/eu", "t/*/*/*.parquet", "{file}"])
def test_a_hudi_table_is_refused_by_name(folder, source):
    file = write("t/eu/paris/5f1c-0_0-21-28_20260131093000123.parquet")
    (folder / "t/.hoodie").mkdir()
    with pytest.raises(InputError, match="The Hudi table t cannot be read"):
        replay(source.format(file=file))


def test_a_folder_called_metadata_makes_no_table(folder):
    write("t/data/a.csv"), write("t/metadata/1.metadata.json")
    assert replay("t").rows == 4


def test_a_folder_above_that_may_not_be_read_is_no_obstacle(folder, monkeypatch):
    store, root = fsspec.filesystem("file", skip_instance_cache=True), str(folder.absolute())
    file = write("data/own/a.csv")

    def info(path, info=store.info):
        if path == f"{root}/metadata":
            raise PermissionError("Access Denied")
        return info(path)

    monkeypatch.setattr(store, "info", info)
    assert replay(Log(str(file), filesystem=store)).rows == 2


def test_a_file_that_is_named_twice_counts_once(folder):
    file = write("logs/a.parquet")
    write("logs/b.parquet", 3)
    (folder / "link").symlink_to(file)
    assert replay(["logs", file, "link", Log("*/a.*"), file.absolute().as_uri()]).rows == 5
    assert replay([ds.dataset("logs"), ds.dataset(file)]).rows == 5
    with pytest.raises(InputError, match="more than once"):
        replay([ds.dataset("logs"), file])


def test_a_file_knows_its_size_and_when_it_was_modified(folder):
    status = write("logs/a.parquet").stat()
    for [file] in map(find_partitions, ["logs", "logs/a.parquet", ds.dataset("logs")]):
        assert (file.size, file.modified, file.table) == (status.st_size, status.st_mtime_ns, None)


@pytest.mark.parametrize("kind", ["parquet", "csv", "arrow", "jsonl"])
def test_a_folders_key_does_not_hide_a_finer_column_of_its_name(folder, kind):
    write(f"t/date=2026-01-30/a.{kind}").write_text("A file that is not needed may be anything.")
    times = [datetime(2026, 1, 31, hour).isoformat() for hour in (1, 13, 14)]
    write(f"t/date=2026-01-31/a.{kind}", 3, date=times)
    write(f"t/date=2026-02-01/a.{kind}")
    assert replay("t", time="date", since="2026-01-31T12:00").rows == 4


def test_partitions_are_listed_in_the_order_of_their_numbers(folder):
    for hour in ("10", "08", "00", "9", "other", "8.5"):
        write(f"t/hour={hour}/a.csv")
    assert list(replay("t", by="hour")) == ["00", "08", "8.5", 9, 10, "other"]


def test_the_markers_that_emr_leaves_beside_folders_are_passed_over(folder):
    write("logs/day=1/a.parquet")
    (folder / "logs/day=1_$folder$").touch()
    for source in ("logs", "logs/day=*", Path("logs").glob("*")):
        assert replay(source).rows == 2


def test_a_name_that_has_a_hash_sign_is_first_taken_as_it_is(folder):
    write("a.csv")
    assert replay(write("a.csv#2", 3)).rows == 3
    with pytest.raises(InputError, match=r'a\.csv is not a SQLite file .* no part "3"'):
        replay("a.csv#3")
    with pytest.raises(InputError, match=r"b\.db#t does not exist"):
        replay("b.db#t")

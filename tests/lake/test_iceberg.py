import gzip
import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from streampr import InputError, replay
from streampr.sources.partitions import find_partitions
from tests.lake.conftest import needs
from tests.reference import assert_is_sklearn_curve
from tests.samples import model

sql, manifest = needs("pyiceberg.catalog.sql"), needs("pyiceberg.manifest")


@pytest.fixture
def rows():
    labels, scores = model(600)
    frame = pd.DataFrame({"label": labels * 1, "score": scores, "n": np.arange(600)})
    frame["country"] = np.array(["DE", "a b/%", None])[frame.n % 3]
    return frame.assign(t=pd.date_range("2026-03-01", periods=600, freq="5min", unit="us"))


@pytest.fixture
def catalog(folder):
    here = folder.absolute().as_posix()
    with sql.SqlCatalog("test", uri=f"sqlite:///{here}/catalog", warehouse=f"file://{here}") as own:
        own.create_namespace("lake")
        yield own


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


@pytest.fixture
def live(rows, catalog):
    """The live rows of a table that was overwritten, renamed, widened and deleted from."""
    old = rows[:400].rename(columns={"score": "p"}).assign(score=-rows.score)
    table = catalog.create_table("lake.t", arrow(old).schema)
    with table.update_spec() as spec:
        spec.add_identity("country").add_field("t", "day")
    table.append(arrow(old.assign(p=old.score)))
    table.overwrite(arrow(old))
    with table.update_schema() as schema:
        schema.delete_column("score")
    with table.update_schema() as schema:
        schema.rename_column("p", "score")
        schema.add_column("model", needs("pyiceberg.types").StringType())
    table.append(arrow(rows[400:].assign(model="v2")))
    table.delete("n < 100")
    return rows[100:]


@pytest.mark.parametrize(
    "source",
    [
        "lake/t",
        "lake",
        "lake/t/data",
        "lake/t/**/*.parquet",
        "lake/t/data/country=*",
        lambda: Path("lake/t/data").rglob("*.parquet"),
        lambda: max(Path("lake/t/metadata").glob("*.json")),
        lambda: shutil.move("lake/t", "moved"),
    ],
)
def test_only_live_rows_count_however_the_files_are_named(live, source):
    pr = replay(source() if callable(source) else source, by="country")
    assert list(pr) == ["DE", "a b/%", None]
    assert_is_sklearn_curve(pr.curve(), live.label, live.score)


def test_a_partition_a_late_column_and_an_object_store(live, bucket, folder):
    german = (live.country == "DE").sum()
    assert replay("lake/t/data/country=DE").rows == german
    assert replay("lake/t", where="model is null").rows == 300
    bucket.upload(folder / "lake")
    assert replay(bucket.uri("lake/t"), where="country = 'DE'").rows == german
    assert replay(bucket.uri("lake/t/data/country=DE/*/*")).rows == german


def write_deletion_vector(positions, path):
    """Write a Puffin file of one vector, as version 3 of Iceberg lays one out."""
    bitmap = needs("pyroaring").BitMap(positions["pos"].to_pylist()).serialize()
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<QI", 1, 0) + bitmap
    blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    entry |= {"offset": 4, "length": len(blob)}
    entry["properties"] = {"referenced-data-file": positions["file_path"][0].as_py()}
    footer = json.dumps({"blobs": [entry]}).encode()
    sizes = struct.pack("<II", len(footer), 0)
    Path(path).write_bytes(b"PFA1" + blob + b"PFA1" + footer + sizes + b"PFA1")


DELETES = {"PARQUET": pq.write_table, "ORC": orc.write_table, "PUFFIN": write_deletion_vector}


@pytest.mark.parametrize("kind", DELETES)
def test_rows_that_a_file_of_positions_deletes_are_left_out(rows, catalog, kind):
    table = catalog.create_table("lake.t", arrow(rows).schema)
    table.append(arrow(rows))
    [task], path = table.scan().plan_files(), Path("lake/t/data/deletes").absolute()
    positions = pa.table({"file_path": [task.file.file_path] * 3, "pos": [0, 5, 599]})
    DELETES[kind](positions, str(path))
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=path.as_uri(),
        file_format=manifest.FileFormat[kind],
        partition=task.file.partition,
        record_count=3,
        file_size_in_bytes=path.stat().st_size,
    )
    deletes.spec_id = 0
    [before] = find_partitions("lake/t")
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)  # PyIceberg has no call of its own that writes one.
    live = rows.drop([0, 5, 599])
    assert_is_sklearn_curve(replay("lake/t").curve(), live.label, live.score)
    [after] = find_partitions("lake/t")
    assert (after.table, after.modified) == (str(path.parents[1]), before.modified)
    assert before.deletions is None is not after.deletions


def test_files_that_were_added_from_elsewhere_follow_a_rename(rows, catalog):
    own = arrow(rows.rename(columns={"score": "p"}))
    pq.write_table(own[:500], "outside.parquet")
    table = catalog.create_table("lake.t", own.schema)
    table.add_files([Path("outside.parquet").absolute().as_uri()])
    table.append(own[500:])
    with table.update_schema() as schema:
        schema.rename_column("p", "score")
    assert_is_sklearn_curve(replay("lake/t").curve(), rows.label, rows.score)
    with pytest.raises(InputError, match="keeps some of its files elsewhere"):
        replay("lake/t/data")


def test_a_table_that_was_made_again_needs_its_metadata_file_named(live, rows, catalog):
    catalog.drop_table("lake.t")
    table = catalog.create_table("lake.t", arrow(rows).schema)
    table.append(arrow(rows[:7]))
    with pytest.raises(InputError, match=r"could be any of .* the metadata file"):
        replay("lake/t")
    assert replay(table.metadata_location).rows == 7


def test_without_pyiceberg_a_table_is_refused(live, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiceberg.catalog.noop", None)
    with pytest.raises(InputError, match=r"Iceberg table lake/t .*pip install pyiceberg"):
        replay("lake/t/data")


def overwritten(catalog, rows, **folders):
    """Return a table whose first rows were replaced by `rows`, and which writes to some folders."""
    here = Path.cwd().as_uri()
    paths = {f"write.{kind}.path": f"{here}/{folder}" for kind, folder in folders.items()}
    table = catalog.create_table("lake.t", arrow(rows).schema, properties=paths)
    table.append(arrow(rows.assign(score=-rows.score)))
    table.overwrite(arrow(rows))
    return table


@pytest.mark.parametrize(
    ("folders", "sources"),
    [
        ({"data": "lake/t/a/b"}, ["lake/t/a/b", "lake/t/a/*/*.parquet"]),
        ({"data": "lake/files"}, ["lake/t"]),
        ({"metadata": "lake/t/versions"}, ["lake/t", "lake/t/versions"]),
        ({"metadata": "lake/records/metadata"}, ["lake/records"]),
        ({"data": "lake/files", "metadata": "lake/versions"}, ["lake/versions"]),
    ],
)
def test_a_table_may_write_to_any_folders(rows, catalog, folders, sources):
    table = overwritten(catalog, rows, **folders)
    for source in ["lake", table.metadata_location, *sources]:
        assert_is_sklearn_curve(replay(source).curve(), rows.label, rows.score)


def test_other_folders_inside_a_root_move_with_the_table(rows, catalog, bucket, folder):
    overwritten(catalog, rows, data="lake/t/files", metadata="lake/t/a/versions")
    bucket.upload(folder / "lake")
    for source in (shutil.move("lake/t", "moved"), bucket.uri("lake/t")):
        assert_is_sklearn_curve(replay(source).curve(), rows.label, rows.score)


def test_another_log_in_a_tables_folder_of_data_still_counts(rows, catalog):
    overwritten(catalog, rows, data="lake")
    rows[:5].to_parquet("lake/other.parquet")
    assert replay("lake").rows == len(rows) + 5


@pytest.mark.parametrize(
    ("later", "source"),
    [("lake/t/versions", "lake/t/data"), ("lake/t/a/b", "lake/t"), ("lake/versions", "lake")],
)
def test_metadata_is_followed_to_a_later_folder(rows, catalog, later, source):
    table = overwritten(catalog, rows)
    with table.transaction() as change:
        change.set_properties({"write.metadata.path": Path(later).absolute().as_uri()})
    table.overwrite(arrow(rows[:7]))
    assert replay(source).rows == 7


def test_data_files_without_their_table_are_not_taken_for_live(rows, catalog):
    overwritten(catalog, rows, data="files")
    with pytest.raises(InputError, match=r"in files are named as an Iceberg table's .* one by one"):
        replay("files")
    with pytest.warns(UserWarning, match="may include deleted rows"):
        assert replay(next(Path("files").iterdir())).rows == len(rows)


@pytest.mark.parametrize("suffix", [".metadata.json.gz", ".gz.metadata.json"])
def test_metadata_may_be_gzipped(rows, catalog, suffix):
    overwritten(catalog, rows)
    for path in sorted(Path("lake/t/metadata").glob("*.json")):
        packed = path.with_name(path.name.replace(".metadata.json", suffix))
        packed.write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    for source in ("lake/t", "lake/t/data", packed):
        assert_is_sklearn_curve(replay(source).curve(), rows.label, rows.score)


def test_a_field_that_a_struct_has_gained_is_null_in_older_files(rows, catalog):
    old = arrow(rows[:400].assign(request=[{"size": 1, "model": "dropped"}] * 400))
    table = catalog.create_table("lake.t", old.schema)
    table.append(old)
    with table.update_schema() as schema:
        schema.delete_column("request.model")
    with table.update_schema() as schema:
        schema.add_column(("request", "model"), needs("pyiceberg.types").StringType())
    table.append(arrow(rows[400:].assign(request=[{"size": 1, "model": "v2"}] * 200)))
    groups = replay("lake/t", by="request.model")
    assert {key: pr.rows for key, pr in groups.items()} == {"v2": 200, None: 400}

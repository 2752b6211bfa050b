import json
import shutil
import struct
import sys
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from sklearn.metrics import average_precision_score

from streampr import InputError, Log, replay
from tests.lake.conftest import needs
from tests.reference import assert_is_sklearn_curve
from tests.samples import model

deltalake = needs("deltalake")
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


@pytest.fixture
def rows():
    labels, scores = model(900)
    frame = pd.DataFrame({"label": labels * 1, "score": scores, "n": np.arange(900)})
    frame["country"] = np.array(["DE", "a b/%", None])[frame.n % 3]
    return frame.assign(t=pd.date_range("2026-03-01", periods=900, freq="h", tz="UTC", unit="us"))


@pytest.fixture
def live(rows, folder):
    """The live rows of a table that was overwritten, checkpointed, widened and deleted from."""
    for scale in (-1, 1):
        part = rows[:600].assign(score=scale * rows.score)
        deltalake.write_deltalake("lake/t", part, mode="overwrite", partition_by=["country"])
    deltalake.DeltaTable("lake/t").create_checkpoint()
    more = rows[600:].assign(model="v2").reset_index(drop=True)
    deltalake.write_deltalake("lake/t", more, mode="append", schema_mode="merge")
    deltalake.DeltaTable("lake/t").delete("n < 100")
    return rows[100:]


@pytest.mark.parametrize(
    "source",
    [
        "lake/t",
        "lake",
        "lake/*/*/*.parquet",
        "lake/t/country=*",
        lambda: Path("lake/t").glob("c*/*"),
        lambda: deltalake.DeltaTable("lake/t").to_pyarrow_dataset(),
    ],
)
def test_only_live_rows_count_however_the_files_are_named(live, source):
    pr = replay(source() if callable(source) else source, by="country")
    assert list(pr) == ["DE", "a b/%", None]
    assert_is_sklearn_curve(pr.curve(), live.label, live.score)


def test_a_table_is_known_behind_a_link_and_through_any_file_system(live, folder):
    (folder / "link").symlink_to("lake/t/country=DE")
    subtree = fs.SubTreeFileSystem(str(Path("lake/t").absolute()), fs.LocalFileSystem())
    relative = Log("lake/t/country=DE/*.parquet", filesystem=fsspec.filesystem("file"))
    for source in ("link", Log("country=DE", filesystem=subtree), relative):
        assert replay(source).rows == (live.country == "DE").sum()
    assert replay(Log("lake/t", filesystem=fsspec.filesystem("file"))).rows == len(live)


def test_one_partition_and_a_column_that_older_files_lack(live):
    assert replay("lake/t/country=DE").rows == (live.country == "DE").sum()
    assert replay("lake/t", where="model = 'v2'").rows == 300
    assert replay("lake/t", where="model is null").rows == 500


def test_eval_on_a_filtered_table_in_an_object_store(live, bucket, folder, cli):
    bucket.upload(folder / "lake")
    flags = "--where", "country = 'DE' and n <> 801", "--time", "t", "--since", "7d", "--json"
    result = cli("eval", bucket.uri("lake/t"), *flags)
    kept = live[(live.country == "DE") & (live.n != 801) & (live.n >= 899 - 7 * 24)]
    expected = average_precision_score(kept.label, kept.score)
    assert (result.json["rows"], result.json["average_precision"]) == (
        len(kept),
        pytest.approx(expected),
    )
    assert f"version 3 of the Delta table s3://{bucket.name}/lake/t." in result.err
    assert replay(bucket.uri("lake/t/country=DE/*.parquet")).rows == (live.country == "DE").sum()


def test_columns_that_are_stored_under_other_names(rows, folder):
    rows["pred"] = [{"p": [0.0, score]} for score in rows.score]
    mapping = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake("t", rows, partition_by=["country"], configuration=mapping)
    own = rows[rows.country == "DE"]
    for score in (None, "pred.p[1]"):
        pr = replay("t", score=score, where="country = 'DE'")
        assert_is_sklearn_curve(pr.curve(), own.label, own.score)


def mark_as_deleted(table, deleted, folder="", version=1):
    """Commit a deletion vector for a folder's only file, as the Delta protocol lays one out."""
    bitmap = struct.pack(f"<IIHHI{len(deleted)}H", 12346, 1, 0, len(deleted) - 1, 16, *deleted)
    vector, name = struct.pack("<IQI", 1681511377, 1, 0) + bitmap, uuid.UUID(int=version)
    framed = struct.pack(">BI", 1, len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    (table / f"deletion_vector_{name}.bin").write_bytes(framed)
    words = struct.unpack(">4I", name.bytes)
    spelt = "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    actions = map(json.loads, (table / f"_delta_log/{0:020}.json").read_text().splitlines())
    [add] = [
        action["add"]
        for action in actions
        if folder in action.get("add", {}).get("path", "") and "add" in action
    ]
    sizes = {"offset": 1, "sizeInBytes": len(vector), "cardinality": len(deleted)}
    marked = add | {"deletionVector": {"storageType": "u", "pathOrInlineDv": spelt, **sizes}}
    commit = [{"remove": {"path": add["path"], "dataChange": True}}, {"add": marked}]
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, commit)))


def test_rows_that_a_deletion_vector_marks_are_left_out(rows, folder, bucket):
    deltalake.write_deltalake("t", rows, configuration={"delta.enableDeletionVectors": "true"})
    mark_as_deleted(folder / "t", [0, 5, 899])
    bucket.upload(folder / "t")
    live = rows.drop([0, 5, 899])
    for source in ("t", bucket.uri("t")):
        assert_is_sklearn_curve(replay(source).curve(), live.label, live.score)
    assert replay("t", time="t", since="1h").rows == 2


def edit_first_commit(table, edit):
    log = Path(table, f"_delta_log/{0:020}.json")
    actions = list(map(json.loads, log.read_text().splitlines()))
    for add in (action["add"] for action in actions if "add" in action):
        edit(add)
    log.write_text("\n".join(map(json.dumps, actions)))


def test_files_of_one_name_keep_their_own_deletion_vectors(rows, folder, bucket):
    def renamed(add):
        path = Path("t", unquote(add["path"]))
        path.rename(path.with_name("part-0.parquet"))
        add["path"] = add["path"].replace(path.name, "part-0.parquet")

    rows, settings = rows.dropna(), {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake("t", rows, partition_by=["country"], configuration=settings)
    edit_first_commit("t", renamed)
    mark_as_deleted(folder / "t", [0], "country=DE")
    mark_as_deleted(folder / "t", [1, 2], "country=a", version=2)
    bucket.upload(folder / "t")
    live = rows.drop([0, 4, 7])
    for source in ("t", bucket.uri("t")):
        assert_is_sklearn_curve(replay(source).curve(), live.label, live.score)


def test_columns_that_are_known_by_their_ids(rows, folder):
    deltalake.write_deltalake("t", rows, configuration={"delta.columnMapping.mode": "id"})
    [path] = Path("t").rglob("*.parquet")
    stored = pq.read_table(path)
    names = ["score", "label", "a", "b", "c"]
    schema = pa.schema(map(pa.Field.with_name, stored.schema, names))
    pq.write_table(pa.table(stored.columns, schema), path)
    own = rows[rows.country == "DE"]
    assert_is_sklearn_curve(replay("t", where="country = 'DE'").curve(), own.label, own.score)
    pq.write_table(pa.table(stored.columns, names), path)
    with pytest.raises(InputError, match="mapping"):
        replay("t")


def test_a_shallow_clone_has_the_files_of_its_source(rows, folder):
    settings = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake("the source", rows[:600], configuration=settings)
    shutil.copytree("the source/_delta_log", "t/_delta_log")
    source = Path("the source").absolute().as_uri()
    edit_first_commit("t", lambda add: add.update(path=f"{source}/{add['path']}"))
    assert replay("t").rows == 600
    mark_as_deleted(folder / "t", [3])
    deltalake.write_deltalake("t", rows[600:].reset_index(drop=True), mode="append")
    live = rows.drop([3])
    assert_is_sklearn_curve(replay("t").curve(), live.label, live.score)
    with pytest.raises(InputError, match="keeps some of its files elsewhere"):
        replay("t/*.parquet")


@pytest.mark.parametrize(
    ("values", "where"),
    [
        (pa.array([0.7, 0.1], pa.float32()), "c = 0.7"),
        (pa.array([b"ab", b"cd"]), "c = 'ab'"),
        (pa.array([True, False]), "c = true"),
        (pa.array([86400 * 10**6, 0], pa.timestamp("us", "UTC")), "c > '1970-01-01 12:00'"),
    ],
)
def test_a_partitions_value_keeps_its_type(folder, values, where):
    table = pa.table({"label": [1, 1], "score": [0.9, 0.2], "c": values})
    deltalake.write_deltalake("t", table, partition_by=["c"])
    assert replay("t", where=where).curve().thresholds.tolist() == [0.9]


def test_a_table_that_cannot_be_read_whole_is_refused(live, monkeypatch):
    kept = list(map(Path, deltalake.DeltaTable("lake/t").file_uris()))
    dead = next(path for path in Path("lake/t").glob("country=DE/*") if path.absolute() not in kept)
    with pytest.raises(InputError, match="all been deleted"):
        replay(dead)
    kept[0].unlink()
    with pytest.raises(InputError, match="belongs to the Delta table lake/t, and is missing"):
        replay("lake/t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="pip install deltalake"):
        replay("lake/t/country=DE/*.parquet")


def test_a_deltalake_that_would_count_deleted_rows_is_refused(live, monkeypatch):
    monkeypatch.setattr(deltalake, "__version__", "1.6.6")
    with pytest.raises(InputError, match=r"deltalake 1\.6\.6 .*deltalake>=1\.7"):
        replay("lake/t")
    monkeypatch.setattr(deltalake, "__version__", "1.10.0rc1")
    assert replay("lake/t").rows == len(live)


@pytest.mark.parametrize("hint", ["", '{"vers', "{}"])
def test_the_hint_of_the_last_checkpoint_may_be_damaged(live, bucket, folder, hint):
    (folder / "lake/t/_delta_log/_last_checkpoint").write_text(hint)
    (folder / f"lake/t/_delta_log/{0:020}.json").unlink()  # So that the checkpoint is needed.
    bucket.upload(folder / "lake")
    for source in ("lake/t", bucket.uri("lake/t")):
        assert_is_sklearn_curve(replay(source).curve(), live.label, live.score)


@pytest.mark.parametrize("name", ["request.model", "request.route.model", "top[0].model"])
def test_a_field_that_a_struct_has_gained_is_null_in_older_files(folder, name):
    def append(count, **more):
        request = {"size": 1, **more, "route": {"hops": 2, **more}}
        row = {"label": 1, "score": 0.5, "request": request, "top": [{"p": 0.5, **more}]}
        table = pa.Table.from_pylist([row] * count)
        deltalake.write_deltalake("t", table, mode="append", schema_mode="merge")

    append(3)
    append(2, model="v2")
    for source in ("t", deltalake.DeltaTable("t").to_pyarrow_dataset()):
        assert {key: pr.rows for key, pr in replay(source, by=name).items()} == {"v2": 2, None: 3}
        assert replay(source, where=f"{name} is null").rows == 3
    with pytest.raises(InputError, match="has no column"):
        replay("t", by=f"{name}s")

"""Columnar formats, compression, folders and in-memory tables."""

import bz2
import gzip
import json
import logging
import lzma
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

from streampr import ExactPR, GridPR, InputError, Log, RollingPR, replay
from streampr.sources import arrow
from tests.reference import assert_is_sklearn_curve
from tests.samples import AP, LABELS, SCORES, filled, model

TABLE = pa.table({"id": range(10), "label": LABELS, "score": SCORES})
OTHER = pa.table({"id": [-1], "label": [1], "score": [0.0]})


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


COLUMNAR = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=4),
    "feather": lambda table, path: pyarrow.feather.write_feather(table, path, chunksize=4),
    "stream": write_stream,
}
WRITERS = {
    **COLUMNAR,
    "csv": pyarrow.csv.write_csv,
    "jsonl": lambda table, path: pl.from_arrow(table).write_ndjson(path),
}
CODECS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "joined gzip": lambda data: gzip.compress(data[:30]) + gzip.compress(data[30:]),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.fixture(autouse=True)
def small_raw_batches(monkeypatch):
    monkeypatch.setattr(arrow, "RAW_BATCH_ROWS", 3)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_is_told_from_its_bytes_and_refused_when_cut_short(folder, kind, codec):
    path = folder / "log"
    WRITERS[kind](TABLE, "log")
    data = CODECS[codec](path.read_bytes())
    path.write_bytes(data)
    assert_is_sklearn_curve(replay(path).curve(), LABELS, SCORES)
    # 8 bytes are a stream's end marker. They are also a whole line of the CSV, which cannot tell.
    for cut in [5] if (kind, codec) == ("csv", "plain") else [5, 8]:
        path.write_bytes(data[:-cut])
        with pytest.raises(InputError, match=r"^log.*truncated"):
            replay(path)


@pytest.mark.parametrize("kind", COLUMNAR)
@pytest.mark.parametrize(
    ("labels", "scores"),
    [
        (pa.array(LABELS).cast(pa.bool_()), pa.array(np.float16(SCORES))),
        (pa.array(LABELS, pa.int8()), pa.array([Decimal(str(s)) for s in SCORES])),
        (pa.array([Decimal(y) for y in LABELS]), pa.array(SCORES).dictionary_encode()),
        (pa.array(map(str, LABELS)).dictionary_encode(), pa.array(map(str, SCORES))),
        (pa.array([["no", "yes"][y] for y in LABELS], pa.string_view()), pa.array(SCORES)),
        (pa.array([b"%d" % y for y in LABELS]), pa.array([s > 0.2 for s in SCORES])),
    ],
)
def test_every_column_type_gives_its_exact_values(folder, kind, labels, scores):
    if (kind, labels.type) == ("parquet", pa.string_view()) and pa.cpp_version_info.major < 21:
        pytest.skip("This pyarrow cannot write string views to Parquet.")
    COLUMNAR[kind](pa.table({"label": labels, "score": scores}), "log")
    expected = [float(score) for score in scores.to_pylist()]
    assert_is_sklearn_curve(replay("log", score="score").curve(), LABELS, expected)


def test_decimals_become_the_nearest_float():
    texts = [f"0.{n:017}" for n in np.random.default_rng(0).integers(0, 10**17, 30)]
    curve = replay(pa.table({"label": [1] * 30, "score": map(Decimal, texts)})).curve()
    assert curve.thresholds.tolist() == sorted(map(float, texts), reverse=True)


@pytest.mark.parametrize("kind", COLUMNAR)
@pytest.mark.parametrize(
    "name",
    [
        "pred.score",
        "proba[1]",
        "pair[1]",
        "top[0].p",
        "a.b",
        "by_class[1]",
        "by_name.spam",
        "by_name[spam]",
    ],
)
def test_nested_fields_and_list_elements(folder, kind, name):
    table = pa.table(
        {
            "truth": [{"label": y} for y in [1, *LABELS]],
            "pred": [None] + [{"id": "x", "score": s} for s in SCORES],
            "proba": [[0.5]] + [[1 - s, s] for s in SCORES],
            "pair": pa.array([[0, None]] + [[0, s] for s in SCORES], pa.list_(pa.float64(), 2)),
            "top": [[]] + [[{"p": s}] for s in SCORES],
            "a.b": [None, *SCORES],
            "by_class": pa.array(
                [[(0, 0.5)]] + [[(1, s), (0, 0.5)] for s in SCORES],
                pa.map_(pa.int64(), pa.float64()),
            ),
            "by_name": pa.array(
                [None] + [[("spam", s)] for s in SCORES], pa.map_(pa.string(), pa.float64())
            ),
        }
    )
    COLUMNAR[kind](table, "log")
    pr = replay(Log("log", missing="skip"), label="truth.label", score=name)
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)
    assert pr.skipped == 1


@pytest.mark.parametrize("kind", COLUMNAR)
@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("label", [*LABELS[:7], None, 0, 0], 'row 8: label null in column "label" is missing'),
        ("score", [*SCORES[:9], np.nan], "row 10: score NaN"),
        ("score", [2**53 + 1, None, *range(8)], "row 1: .*float64"),
        ("score", np.arange(10).astype("M8[ms]"), "row 1: .*timestamp"),
    ],
)
def test_a_bad_value_is_reported_with_its_row(folder, kind, column, values, message):
    COLUMNAR[kind](TABLE.drop(column).append_column(column, pa.array(values)), "log")
    with pytest.raises(InputError, match=f"^log, {message}"):
        replay("log")


def test_a_damaged_parquet_page_is_refused(folder):
    pq.write_table(TABLE, "log", compression="none", write_page_checksum=True, use_dictionary=False)
    data = (folder / "log").read_bytes()
    two = np.float64(SCORES[:2]).tobytes()
    (folder / "log").write_bytes(data.replace(two, two[::-1]))
    with pytest.raises(InputError, match="corrupt"):
        replay("log")


def test_arrow_streams_may_follow_one_another(folder):
    write_stream(TABLE, "log")
    (folder / "log").write_bytes((folder / "log").read_bytes() * 2)
    assert replay("log").rows == 20


@pytest.mark.parametrize(
    "convert",
    [
        lambda: TABLE.to_reader(),
        lambda: TABLE.to_pandas().assign(mixed=[1, "a"] * 5),
        lambda: TABLE.to_pandas().set_index("label"),
        lambda: pl.from_arrow(TABLE).with_columns(pl.col("label").cast(str).cast(pl.Categorical)),
        lambda: duckdb.from_arrow(TABLE),
        lambda: [TABLE[:4], Log(TABLE[4:])],
        lambda: TABLE.to_pydict(),
        lambda: dd.from_pandas(TABLE.to_pandas(), 3),
        lambda: dd.from_pandas(TABLE.to_pandas().set_index("id"), 3),
        lambda: pl.from_arrow(TABLE).lazy().with_columns(broken=pl.format("x{}", "id").cast(int)),
        lambda: ds.dataset(TABLE),
        lambda: ds.dataset(pa.concat_tables([TABLE, OTHER])).filter(ds.field("id") >= 0),
        lambda: ds.dataset([TABLE, OTHER]).scanner(filter=ds.field("id") >= 0),
        lambda: iter(TABLE.to_batches(3)),
        lambda: (
            each
            for each in [TABLE[:2].to_pandas(), pl.from_arrow(TABLE[2:5]), TABLE[5:].to_pydict()]
        ),
    ],
)
def test_frames_and_streams_of_every_library_are_sources(convert):
    assert_is_sklearn_curve(replay(convert()).curve(), LABELS, SCORES)
    recent = replay(convert(), time="id", since="5s")  # Which takes a second pass.
    assert_is_sklearn_curve(recent.curve(), LABELS[4:], SCORES[4:])


def test_a_dataset_is_read_by_its_files_and_their_keys(folder):
    table = TABLE.append_column("day", pa.array([1] * 4 + [2] * 6))
    ds.write_dataset(table, "lake", format="parquet", partitioning=["day"], max_rows_per_group=2)
    dataset = ds.dataset("lake", partitioning=["day"])
    assert {key: pr.rows for key, pr in replay(dataset, by="day").items()} == {1: 4, 2: 6}
    parts = [part for whole in dataset.get_fragments() for part in whole.split_by_row_group()]
    some = ds.FileSystemDataset(parts[1:], dataset.schema, dataset.format, dataset.filesystem)
    assert_is_sklearn_curve(replay(some).curve(), LABELS[2:], SCORES[2:])
    assert replay(dataset.filter(ds.field("id") > 6)).rows == 3
    (folder / "lake/1/part-0.parquet").write_bytes(b"PAR1 damaged")
    assert replay(dataset, where="day = 2").rows == 6


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_of_numpy_arrays(folder, save):
    proba, labels = np.column_stack([np.zeros(10), SCORES]), np.array(LABELS, ">i4")[:, None]
    save("log.npz", y_true=labels, proba=proba, short=[0.5], epoch=3, names=np.array([{}] * 10))
    assert_is_sklearn_curve(replay("log.npz", score="proba[1]").curve(), LABELS, SCORES)
    for name, message in {"short": "has shape", "epoch": "has shape", "names": "pickle"}.items():
        with pytest.raises(InputError, match=message):
            replay("log.npz", score=name)
    (folder / "log.npz").write_bytes((folder / "log.npz").read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        replay("log.npz")


def test_int96_times_are_instants(folder):
    times = pa.array([datetime(2026, 3, 2, 3), datetime(4000, 1, 1, 12)])
    table = pa.table({"label": [1, 1], "score": [0.5, 0.5], "t": times})
    for stored, day in ((False, 1), (True, 2)):  # With its schema, Arrow says that it has no zone.
        pq.write_table(table, "log", use_deprecated_int96_timestamps=True, store_schema=stored)
        pr = replay("log", time="t", every="1d", timezone="America/Los_Angeles")
        assert [(key.year, key.day) for key in pr] == [(2026, day), (4000, 1)]


@pytest.mark.parametrize("kind", ["parquet", "feather", "csv"])
def test_periods_and_intervals_of_pandas_in_a_process_without_it(folder, kind):
    frame = pd.DataFrame(
        {"label": [1, 0], "score": [0.9, 0.2], "span": pd.interval_range(0.5, 2.5)}
    )
    frame["month"] = pd.period_range("2026-01", periods=2, freq="M")
    frame["band"] = pd.cut([1, 8], [0, 5, 10], right=False)
    frame = frame.astype({"band": "interval"}) if kind == "parquet" else frame
    getattr(frame, f"to_{kind}")("log")
    flags = "--by", "band,span,month", "--time", "month", "--every", "1mo", "--json"
    found = json.loads(
        subprocess.check_output([sys.executable, "-m", "streampr", "eval", "log", *flags])
    )
    keys = [["[0, 5)", "(0.5, 1.5]", "2026-01"], ["[5, 10)", "(1.5, 2.5]", "2026-02"]]
    assert [g["key"] for g in found["groups"]] == [[*k, f"{k[2]}-01T00:00:00+00:00"] for k in keys]
    assert list(map(list, replay(frame, by=["band", "span", "month"]))) == keys


def test_weights_are_read_and_into_keeps_its_kind_and_rows():
    labels, scores = model(50)
    frame = pd.DataFrame({"label": labels, "score": scores.round(2), "w": scores})
    pr = filled(GridPR(101))
    assert replay(frame, weight="w", into=pr) is pr
    expected = [*LABELS, *labels], [*SCORES, *frame.score], [1] * 10 + list(scores)
    assert_is_sklearn_curve(pr.curve(), *expected)


def test_a_rolling_window_takes_rows_in_order():
    pr = replay(TABLE[5:], into=replay(TABLE[:5], into=RollingPR(7)))
    assert_is_sklearn_curve(pr.curve(), LABELS[3:], SCORES[3:])


@pytest.fixture
def logs(folder):
    """A folder of logs in several formats and schemas, among files that are no logs."""
    root = folder / "logs [v2]"
    for day in ("day=1", "day=2", "_temporary"):
        (root / day).mkdir(parents=True)
    narrow = pa.table({"score": np.float32([0.25]), "label": [False]})
    pq.write_table(narrow, root / "day=1/a.parquet")
    pq.write_table(TABLE[1:5], root / "day=1/b.parquet")
    pyarrow.csv.write_csv(TABLE[5:].rename_columns(["n", "Label", "SCORE"]), root / "day=2/c.csv")
    for name in ("README.md", "_SUCCESS", ".c.csv.crc", "plot.png", "_temporary/part.csv"):
        (root / name).write_text("not a log")
    filled(ExactPR()).save(root / "saved")
    return root


@pytest.mark.parametrize(
    "source",
    [
        "logs [v2]",
        "logs [v2]/day=*/*",
        "logs*/**",
        "l*/day=[12]",
        ["**/*.parquet", "logs [v2]/day=2/c.csv"],
        lambda root: root.absolute().as_uri(),
        lambda root: f"file://{root.absolute()}/day=?/",
        lambda root: root.glob("day=*/*"),
        lambda root: Log(
            "day=?",
            filesystem=pa.fs.SubTreeFileSystem(str(root.absolute()), pa.fs.LocalFileSystem()),
        ),
    ],
)
def test_each_file_of_a_folder_or_glob_is_read_once_by_its_own_schema(logs, source):
    pr = replay(source(logs) if callable(source) else source)
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)


def test_a_column_missing_from_one_file_is_an_error_and_loses_nothing(logs):
    pq.write_table(TABLE.rename_columns(["id", "label", "prob"]), logs / "day=2/d.parquet")
    pr = filled(ExactPR())
    with pytest.raises(InputError, match=r'd\.parquet has no column "score"'):
        replay(logs, into=pr)
    assert (pr.rows, pr.curve().average_precision) == (10, pytest.approx(AP))


@pytest.mark.parametrize("kind", WRITERS)
def test_hive_keys_are_columns(folder, kind):
    for label in (0, 1):
        (folder / f"logs/label={label}").mkdir(parents=True)
        rows = TABLE.filter(np.equal(LABELS, label)).drop("label")
        WRITERS[kind](rows, f"logs/label={label}/part")
    assert_is_sklearn_curve(replay("logs").curve(), LABELS, SCORES)


def test_a_folder_above_the_path_given_is_not_guessed_to_be_the_label(folder):
    (folder / "target=1").mkdir()
    pq.write_table(TABLE, "target=1/own")
    pq.write_table(TABLE.rename_columns(["id", "churned", "score"]), "target=1/other")
    assert_is_sklearn_curve(replay("*/own").curve(), LABELS, SCORES)
    with pytest.raises(InputError, match="no column with a customary name"):
        replay("target=1/other")


@pytest.mark.parametrize("kind", WRITERS)
def test_a_column_named_as_a_score_is_not_guessed_to_be_the_label(cli, folder, kind):
    scores = {"x": [0.8, 0.1, 0.3], "y": [0.1, 0.7, 0.2], "z": [0.1, 0.2, 0.5]}
    WRITERS[kind](pa.table({"label": ["x", "y", "z"], **scores}), "log")
    guessed = cli("eval", "log", "--class-scores", "x,y,z")
    assert 'column "label" as the label' in guessed.err
    assert guessed.out == cli("eval", "log", "--class-scores", "x,y,z", "--label", "label").out
    WRITERS[kind](pa.table({"animal": ["x", "y", "z"], **scores}), "log")
    refused = cli("eval", "log", "--class-scores", "x,y,z")
    assert "Name another column with --label" in refused.err


@pytest.mark.parametrize("name", ["y", "prob"])
def test_a_column_named_as_the_weight_is_not_guessed_but_a_filtered_column_may_be(name):
    log = {"label": LABELS, "score": SCORES, name: [1.0] * len(LABELS)}
    assert replay(log, weight=name).curve().average_precision == pytest.approx(AP)
    with pytest.raises(InputError, match="several columns that could be the"):
        replay(log, where=f"{name} > 0")


def test_the_only_customary_score_may_also_be_the_weight():
    log = {"label": [0, 1, 1], "score": [0.5, 0.25, 0.75]}
    assert replay(log, weight="score").curve().average_precision == pytest.approx(0.75 + 0.25 / 1.5)


def test_a_link_is_not_counted_twice_and_a_hidden_log_is_mentioned(logs, caplog):
    caplog.set_level(logging.INFO, "streampr")
    (logs / "latest").symlink_to("day=2")
    pyarrow.csv.write_csv(TABLE[:3], logs / "_old.csv")
    assert (replay(logs).rows, replay(logs / "_*.csv").rows) == (10, 3)
    assert '"_old.csv"' in caplog.text


def test_an_empty_file_among_others_is_a_failed_export(logs):
    (logs / "day=2/d.parquet").touch()
    with pytest.raises(InputError, match=r"no rows in .*d\.parquet"):
        replay(logs)


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_joined_columnar_files_are_refused(folder, kind):
    COLUMNAR[kind](TABLE, "log")
    (folder / "log").write_bytes(gzip.compress((folder / "log").read_bytes()) * 2)
    with pytest.raises(InputError, match="several files joined"):
        replay("log")
    if kind == "parquet":
        (folder / "log").write_bytes(gzip.decompress((folder / "log").read_bytes()))
        with pytest.raises(InputError, match="several files joined"):
            replay("log")


@pytest.mark.parametrize("signature", ["PAR1", "ARROW1"])
@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_text_like_the_joint_of_two_files_is_only_text(folder, kind, signature):
    notes = pa.array([f"{signature}{signature} and {row}" for row in range(len(TABLE))])
    table = TABLE.append_column("note", notes)
    if kind == "parquet":
        pq.write_table(table, "log", compression="none")
    else:
        pyarrow.feather.write_feather(table, "log", compression="uncompressed")
    (folder / "log").write_bytes(gzip.compress((folder / "log").read_bytes()))
    assert replay("log").curve().average_precision == pytest.approx(AP)


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_a_vector_of_spark_ml_is_a_list_even_if_it_is_sparse(folder, kind):
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": [0.1, 0.7, 0.2]},
        {"type": 0, "size": 3, "indices": [1, 2], "values": [0.6, 0.4]},
        {"type": 0, "size": 3, "indices": [0, 2], "values": [0.9, 0.1]},
        None,
    ]
    WRITERS[kind](pa.table({"label": [1, 2, 0, 1], "p": vectors}), "log")
    log = Log("log", missing="skip")
    curve = replay(log, score="p[1]", into=ExactPR(pos_label=1)).curve()
    assert_is_sklearn_curve(curve, [1, 0, 0], [0.7, 0.6, 0])
    assert_is_sklearn_curve(replay(log, class_scores="p")[2].curve(), [0, 1, 0], [0.2, 0.4, 0.1])
    with pytest.raises(InputError, match=r'holds lists.*"p\[1\]"'):
        replay("log", score="p")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"score": [2**70, 1]}, "cannot be converted"),
        ({"scor": [1, 2], "x": [1, "a"]}, "Did you mean"),
    ],
)
def test_a_frame_that_arrow_cannot_hold_gets_a_message(columns, message):
    with pytest.raises(InputError, match=message):
        replay(pd.DataFrame({"label": [0, 1], **columns}), score="score")


def test_what_is_surprising_but_allowed_is_pointed_out(logs, caplog):
    (logs / "part-7.csv").touch()
    with pytest.warns(UserWarning, match="no rows in .*part-7.csv"):
        assert replay(logs).rows == 10
    with pytest.warns(UserWarning, match="no rows in .*Table"):
        assert replay(TABLE[:0]).rows == 0
    caplog.set_level(logging.INFO, "streampr")
    replay(
        pa.table({"y": ["a", "b", "Total"], "prob": [0.1, 0.2, 0.3]}), into=ExactPR(pos_label="a")
    )
    assert 'Using column "y" as the label and column "prob" as the score' in caplog.text
    assert 'negative: "b", "Total"' in caplog.text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.csv", "absent.csv does not exist"),
        ("*.nothing", "matches no log files"),
        ("bare", "holds no log files"),
        ("broken", "link cannot be read"),
        ("delta", "Delta table"),
        ("logs [v2]/saved", "is a state file"),
        ("~nobody-of-this-name/log", "does not exist"),
        ("", "empty"),
        ([], "Cannot read a log"),
        (np.ones(3), "Cannot read a log"),
        (iter([TABLE, 7]), "Cannot read a log from 7"),
        (
            pa.table(
                {"label": [[(1, 2)]], "score": [0.5]},
                pa.schema({"label": pa.map_(pa.int8(), pa.int8()), "score": pa.float32()}),
            ),
            "is a map",
        ),
    ],
)
def test_a_source_that_is_no_log_is_refused(logs, folder, source, message):
    for name in ("bare", "broken", "delta/_delta_log"):
        (folder / name).mkdir(parents=True)
    (folder / "delta/_delta_log/0.json").touch()
    (folder / "broken/link").symlink_to("nowhere")
    with pytest.raises(InputError, match=message):
        replay(source)


@pytest.mark.parametrize(
    "options", [{"delimiter": "::"}, {"encoding": "hex"}, {"missing": "drop"}, {"decimal": ";"}]
)
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Log("log", **options)

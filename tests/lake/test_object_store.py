import gzip
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, Log, replay
from tests import histories
from tests.lake.conftest import PASSWORD
from tests.reference import assert_is_sklearn_curve
from tests.samples import model


@pytest.fixture
def rows(bucket, folder):
    labels, scores = model(50_000)
    rows = pd.DataFrame({"label": labels, "score": scores, "day": np.arange(50_000) // 5000})
    (folder / "my logs").mkdir()
    rows.to_parquet("my logs/days", partition_cols=["day"])
    rows.to_parquet("my logs/one.parquet", row_group_size=500)
    (folder / "my logs/one").write_bytes(gzip.compress(rows.to_csv().encode()))
    bucket.upload(folder / "my logs")
    return rows


@pytest.mark.parametrize(
    ("path", "days"),
    [
        ("one.parquet", 10),
        ("one", 10),
        ("days", 10),
        ("days/", 10),
        ("days/day=?/*.parquet", 10),
        ("d*/day=[0-2]", 3),
        ("**/day=0/", 1),
    ],
)
def test_files_folders_and_globs(bucket, rows, path, days):
    pr, rows = replay(bucket.uri(f"my logs/{path}"), by="day"), rows[rows.day < days]
    assert list(pr) == list(range(days))
    expected = average_precision_score(rows.label, rows.score)
    assert pr.curve().average_precision == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("path", ["my logs/one.parquet", "my logs/days"])
def test_requests_stay_within_twice_pyarrows(bucket, rows, path):
    def theirs():
        dataset = ds.dataset(f"{bucket.name}/{path}", filesystem=bucket.store, partitioning="hive")
        dataset.to_table(["label", "score"])

    ours = bucket.requests_of(lambda: replay(bucket.uri(path)))
    assert len(ours) <= 2 * len(bucket.requests_of(theirs)), ours


def test_a_partition_that_cannot_match_is_not_requested(bucket, rows):
    log = Log(f"{bucket.name}/my logs/days", filesystem=bucket.store)
    requests = bucket.requests_of(lambda: replay(log, where="day = 3"))
    assert {request.split("/")[-2] for request in requests if "day=" in request} == {"day=3"}


def test_states_baselines_and_outputs(bucket, rows, cli):
    log, uri = bucket.uri("my logs/one.parquet"), bucket.uri
    files = {"--save": "a.state", "--curve": "c.parquet", "--plot": "p.svg", "--report": "r.html"}
    assert (
        cli("eval", log, *(w for flag, name in files.items() for w in (flag, uri(name)))).status
        == 0
    )
    streampr.replay(rows).save(uri("b.state"))
    assert cli("merge", uri("?.state"), "-o", uri("all"), "--json").json["rows"] == 2 * len(rows)
    assert cli("check", uri("all"), "--baseline", uri("a.state"), "--max-drop", 0).status == 0
    assert_is_sklearn_curve(streampr.load(uri("b.state")).curve(), rows.label, rows.score)
    assert len(pd.read_parquet(f"{bucket.name}/c.parquet", filesystem=bucket.store)) == len(rows)
    page = bucket.store.open_input_file(f"{bucket.name}/r.html").read().decode()
    assert f"<h1>s3://{bucket.name}/my logs/one.parquet</h1>" in page
    assert "overwrite an input" in cli("eval", log, "--curve", log).err


@pytest.mark.parametrize(
    "words",
    [
        "eval {absent}",
        "eval {log} --score nothing",
        "eval {log} --save {nowhere}",
        "eval {log} --curve {absent}",
        "eval {log}&colour=red",
        "check {log} --baseline {absent} --max-drop 0",
        "check {log} --baseline {log} --max-drop 0",
        "eval {log} --memory {log}",
        "merge {log} -o out",
        "{log}",
        "eval {log} --missing {log}",
        "monitor {log} {log}",
        "eval {log} --save {folder}",
        "monitor --state {absent}",
    ],
)
def test_no_message_holds_the_password(bucket, rows, cli, words):
    uris = {"log": bucket.uri("my%20logs/one"), "absent": bucket.uri("absent")}
    uris["folder"] = bucket.uri("days/")
    uris["nowhere"] = uris["absent"].replace(bucket.name, "no-such-bucket")
    result = cli(*words.format(**uris).split())
    assert (result.status, "Traceback" in result.err) == (2, False)
    assert not any(part in result.out + result.err for part in ("ss+word", "ss%2Bword"))


def test_python_shows_no_password_either(bucket):
    with pytest.raises(InputError, match="does not exist") as caught:
        replay(bucket.uri("absent"))
    assert PASSWORD not in repr((caught.value, Log(bucket.uri("absent"))))


def test_a_folders_key_does_not_hide_a_finer_column_of_its_name(bucket, folder):
    for day in ("2026-01-30", "2026-01-31", "2026-02-01"):
        (folder / f"t/date={day}").mkdir(parents=True)
        times = pd.date_range(day, periods=4, freq="6h")
        pd.DataFrame({"label": 1, "score": 0.5, "date": times}).to_parquet(
            f"t/date={day}/a.parquet"
        )
    bucket.upload(folder / "t")
    assert replay(bucket.uri("t"), time="date", since="2026-01-31T12:00").rows == 6
    assert replay([bucket.uri("t"), bucket.uri("t/date=*")]).rows == 12


def test_a_history_in_the_store_knows_its_files_and_loses_no_other_jobs_rows(bucket, folder):
    def night(*logs, **options):
        return streampr.evaluate([state, *logs], save=state, **options)

    def other_job_saves(*_):
        if not finished:
            finished.append(night(histories.day(3)))

    for number in range(3):
        histories.write(f"nights/{number}.csv", histories.day(number))
    bucket.upload(folder / "nights")
    state, finished = bucket.uri("history.state"), []
    streampr.evaluate(bucket.uri("nights/0.csv"), save=state)
    assert night(bucket.uri("nights/1.csv")).rows == 800  # 0.csv is merely not named.
    with pytest.raises(InputError, match="Another job has written"):
        night(bucket.uri("nights"), progress=other_job_saves)
    assert night(bucket.uri("nights")).rows == 1600


def put(bucket, path, rows=4):
    frame = pd.DataFrame({"label": [1] * rows, "score": 0.5})
    frame.to_parquet(f"{bucket.name}/{path}", filesystem=bucket.store)


@pytest.mark.parametrize(
    "path",
    [
        "data/a.parquet",
        "logs/day=1/a.parquet",
        "logs/day=1/part-0.parquet",
        "logs/2026/01/31/a.parquet",
        "logs/hour=10%3A00/a.parquet",
        "logs/model=a/year=2026/month=1/day=31/hour=9/part-0.parquet",
    ],
)
def test_one_file_below_partitions_takes_at_most_twice_pyarrows_requests(bucket, path):
    put(bucket, path)
    theirs = bucket.requests_of(
        lambda: pq.read_table(f"{bucket.name}/{path}", filesystem=bucket.store)
    )
    ours = bucket.requests_of(lambda: replay(bucket.uri(path)))
    assert len(ours) <= 2 * len(theirs), ours


def test_a_table_far_above_a_file_is_still_found(bucket):
    path = "t/year=2026/month=1/day=31/hour=9/a.parquet"
    put(bucket, path)
    put(bucket, "t/.hoodie/hoodie.properties")
    with pytest.raises(InputError, match="Hudi table"):
        replay(bucket.uri(path))


def test_a_file_is_the_same_whether_it_is_listed_or_named(bucket):
    put(bucket, "logs/a.parquet")
    put(bucket, "more/b.parquet", 3)
    logs, file, more = map(bucket.uri, ["logs", "logs/a.parquet", "more"])
    assert replay([logs, file]).rows == 4
    streampr.evaluate(logs, save="state")
    assert streampr.evaluate(["state", file]).rows == 4
    assert streampr.evaluate(["state", more]).rows == 7  # The first file is still in place.


def test_a_key_may_hold_what_looks_like_an_escape(bucket):
    put(bucket, "spark/hour=10%3A00/a.parquet")
    put(bucket, "plain/hour=10:00/a.parquet", 3)
    for path in ("spark/hour=10%3A00", "spark/hour=10%253A00/a.parquet", "s*/hour=1?%3A00"):
        assert {key: pr.rows for key, pr in replay(bucket.uri(path), by="hour").items()} == {
            "10:00": 4
        }
    assert replay(bucket.uri("plain/hour=10%3A00")).rows == 3
    state = "spark/hour=10%3A00/a.state"
    replay(bucket.uri("spark")).save(bucket.uri(state))
    assert bucket.store.get_file_info(f"{bucket.name}/{state}").is_file
    assert streampr.load(bucket.uri(state)).rows == 4


def test_a_database_is_fetched_with_its_write_ahead_log(bucket, folder):
    (folder / "runs").mkdir()
    with closing(sqlite3.connect("runs/a.db", isolation_level=None)) as database:
        database.executescript(
            "create table old as select 1 label, 0.5 score; pragma journal_mode = wal;"
            "create table new as select * from old union all select 0, 0.25"
        )
        bucket.upload(folder / "runs")
    for uri in (bucket.uri("runs/a.db#new"), bucket.uri("runs/a.db") + "#new"):
        assert replay(uri).rows == 2

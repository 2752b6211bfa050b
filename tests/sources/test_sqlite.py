"""SQLite files: which table is read, its loosely typed values, and how a state knows it."""

import gzip
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

import streampr
from streampr import InputError, replay
from streampr.inputs.roles import SCORE
from streampr.sources import untyped_rows
from streampr.sources.partitions import find_partitions
from streampr.sources.raw_batches import ReadRequest
from tests.reference import assert_is_sklearn_curve
from tests.samples import AP, LABELS, SCORES

ROWS = list(zip(range(10), map(int, LABELS), map(float, SCORES), strict=True))


@pytest.fixture
def database(folder, monkeypatch):
    """An open connection to a.db, whose table `log` is read a few rows at a time."""
    monkeypatch.setattr(untyped_rows, "RAW_BATCH_VALUES", 8)
    with closing(sqlite3.connect("a.db", isolation_level=None)) as database:
        database.execute("create table log (id integer primary key autoincrement, label, score)")
        database.executemany("insert into log values (?, ?, ?)", ROWS)
        yield database


def test_the_only_table_with_the_wanted_columns_needs_no_name(database):
    database.executescript("create table runs (name); create view broken as select * from gone")
    Path("packed").write_bytes(gzip.compress(Path("a.db").read_bytes()))
    for source in ("a.db", "a.db#log", "*.db#log", "packed"):
        assert_is_sklearn_curve(replay(source).curve(), LABELS, SCORES)
    with pytest.raises(InputError, match=r'a\.db#log has no column "p".*other tables are "runs"'):
        replay("a.db", score="p")
    with pytest.raises(InputError, match=r"a\.db#broken cannot be read by SQLite: no such table"):
        replay("a.db#broken")


def test_one_of_several_tables_and_views_has_to_be_named(database):
    database.execute('create view "top ""#3""" as select * from log limit 3')
    with pytest.raises(InputError, match=r'several tables .*"log", "top .* as in a\.db#log'):
        replay("a.db")
    assert_is_sklearn_curve(replay('a.db#top "#3"').curve(), LABELS[:3], SCORES[:3])
    with pytest.raises(InputError, match=r'a\.db has no table "logs". Its tables are "log", "top'):
        replay("a.db#logs")


def test_a_value_counts_alike_whatever_type_it_was_stored_as(database):
    database.executescript(
        """
        update log set score = cast(score as text), label = cast(label as real) where id % 3 = 0;
        update log set score = cast(score as blob), label = cast(label as text) where id % 4 = 1;
        insert into log values (10, 1, 2), (11, 0, null), (12, 0, '');
        """
    )
    pr = replay("a.db", missing="skip")
    assert_is_sklearn_curve(pr.curve(), [*LABELS, 1], [*SCORES, 2])
    assert pr.skipped == 2


@pytest.mark.parametrize(
    ("value", "fault"),
    [("'high'", '"high"'), ("null", "is missing"), (2**53 + 1, "float64"), ("x'ff'", r"\\xff")],
)
def test_a_bad_value_is_reported_with_its_table_and_row(database, value, fault):
    database.execute(f"update log set score = {value} where id = 7")
    for source, place in {"a.db": 'a.db, table "log"', "a.db#log": "a.db#log"}.items():
        with pytest.raises(InputError, match=f"^{place}, row 8: score .*{fault}"):
            replay(source)


@pytest.mark.parametrize("kind", ["plain", "without rowid", "view"])
def test_an_index_does_not_change_the_order_of_a_join_by_position(database, kind):
    ending = "without rowid" if kind == "without rowid" else ""
    database.executescript(
        f"""
        create table truth (id integer primary key, label, note text) {ending};
        insert into truth select id, label, '' from log;
        create index by_label on truth (label);
        create view seen as select * from truth;
        """
    )
    labels = "a.db#seen" if kind == "view" else "a.db#truth"
    pr = replay("a.db#log", labels=labels, by_position=True)
    assert_is_sklearn_curve(pr.curve(), LABELS, SCORES)


def test_two_tables_of_one_file_are_two_logs(database, cli):
    database.executescript(
        """
        create table copy as select * from log;
        create table scores as select id, score from log;
        create table truth as select id, label from log order by id desc;
        """
    )
    joined = cli("eval", "a.db#scores", "--labels", "a.db#truth", "--id", "id", "--json")
    assert joined.json["average_precision"] == pytest.approx(AP)
    assert replay(["a.db#log", "a.db#copy", "./a.db#log"]).rows == 20
    with pytest.raises(InputError, match="both with and without a table"):
        replay([".", "a.db#log"])
    assert "overwrite an input" in cli("eval", "a.db#log", "--save", "a.db").err


def test_a_state_knows_each_table_although_its_file_grows(database):
    def night(log):
        return streampr.evaluate(["state", log], save="state").rows

    streampr.evaluate("a.db#log", save="state")
    database.execute("create table next as select * from log")
    assert [night("a.db#next"), night("a.db#log"), night("a.db#next")] == [20, 20, 20]
    database.execute("insert into next values (10, 1, 0.5)")
    with pytest.raises(InputError, match=r"a\.db#next is already counted and has changed"):
        night("a.db#next")


@pytest.mark.parametrize(("first", "second"), [("a.db", "a.db#log"), ("a.db#log", "a.db")])
def test_a_state_does_not_count_a_table_again_under_its_files_name(database, first, second):
    streampr.evaluate(first, save="state")
    with pytest.raises(InputError, match="already counted"):
        streampr.evaluate(["state", second])
    with pytest.raises(InputError, match="Both have counted"):
        replay(first).merge(replay(second))


def test_rows_that_are_only_in_the_write_ahead_log_count_once_committed(database, folder):
    database.execute("pragma journal_mode = wal")
    streampr.evaluate("a.db", save=".state")
    database.executescript("insert into log values (10, 1, 0.5); begin; delete from log")
    assert replay("a.db").rows == replay(".").rows == 11
    with pytest.raises(InputError, match="has changed"):
        streampr.evaluate([".state", "a.db"])


def test_reading_changes_nothing_and_leaves_nothing_behind(database, folder):
    database.execute("pragma journal_mode = wal")
    database.close()
    before = Path("a.db").read_bytes()
    assert replay("a.db").rows == 10
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"a.db": before}


def test_a_file_that_is_written_to_while_it_has_no_lock_is_refused(database):
    database.execute("pragma journal_mode = wal")
    database.close()
    [file] = find_partitions("a.db")
    pieces = file.read(ReadRequest({SCORE: None}))
    next(pieces)
    with closing(sqlite3.connect("a.db", isolation_level=None)) as writer:
        writer.execute("create table other as select zeroblob(10000)")
    with pytest.raises(InputError, match="written to while it was read"):
        list(pieces)


def test_a_truncated_file_is_refused(database):
    Path("cut.db").write_bytes(Path("a.db").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.db cannot be read by SQLite: .*malformed"):
        replay("cut.db")


def test_memory_does_not_grow_with_the_rows(database, monkeypatch):
    monkeypatch.setattr(untyped_rows, "RAW_BATCH_VALUES", 1000)
    database.execute("create view many as select a.score from log a, log b, log c, log d, log e")
    [file] = find_partitions("a.db#many")
    tracemalloc.start()
    rows = sum(piece.rows for piece in file.read(ReadRequest({SCORE: None})))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == 10**5
    assert peak < 8 * rows  # Less than the scores alone would take.

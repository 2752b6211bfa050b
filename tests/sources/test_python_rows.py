"""Rows that are Python's own objects, and frames with types that Arrow lacks."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

import streampr
from streampr import InputError, evaluate
from streampr.sources import python_rows

RNG = np.random.default_rng(0)
LABELS = (RNG.random(300) < 0.3).astype(int)
SCORES = RNG.random(300) + 0.4 * LABELS
AP = pytest.approx(average_precision_score(LABELS, SCORES))
ROWS = [
    {"id": number, "label": label, "score": score, "extra": [1, "a", None][number % 3]}
    for number, (label, score) in enumerate(zip(LABELS.tolist(), SCORES.tolist(), strict=True))
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(python_rows, "_BATCH_ROWS", 64)


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table log (id, label, score, extra)")
        database.executemany("insert into log values (:id, :label, :score, :extra)", ROWS)
        yield database


@pytest.mark.parametrize("form", [list, tuple, iter, lambda rows: [rows[:9], rows[9:]]])
def test_dicts_are_rows_whatever_their_other_keys_hold(form):
    assert evaluate(form(ROWS)).average_precision == AP


def test_a_column_of_mixed_values_is_shown_as_text():
    misses = streampr.mistakes(ROWS, threshold=9, rows=300).misses.rows
    assert set(misses["extra"].to_pylist()) == {"1", "a", None}


def test_a_list_of_rows_has_a_short_title_and_can_be_read_twice():
    rows = [row | {"other": -row["score"]} for row in ROWS]
    result = streampr.compare(rows, scores=["other", "score"])
    assert (result.source, result.better) == ("list", "score")


def test_a_list_of_dicts_of_columns_is_still_a_list_of_frames():
    halves = [
        {"label": LABELS[part], "score": list(SCORES[part])} for part in (np.s_[:9], np.s_[9:])
    ]
    assert evaluate(halves).average_precision == AP


def test_a_key_that_rows_lack_is_missing():
    rows = [{"score": 0.1}] * 100 + ROWS
    assert evaluate(rows, unlabelled="skip").average_precision == AP
    with pytest.raises(InputError, match=r"row 0: label .* is missing"):
        evaluate(rows)
    with pytest.raises(InputError, match="others are not"):
        evaluate([*ROWS, 7])


def test_rows_may_be_nested_or_come_from_pandas_or_hold_the_labels():
    nested = [{"label": row["label"], "out": {"score": row["score"]}} for row in ROWS]
    assert evaluate(nested).average_precision == AP
    frame = pd.DataFrame({"label": LABELS, "score": SCORES, "shop": ["a", None, "b"] * 100})
    assert list(evaluate(frame.to_dict("records"), by="shop").groups) == ["a", "b", None]
    scores = {"id": range(300), "score": SCORES}
    assert evaluate(scores, labels=ROWS, id="id").average_precision == AP


@pytest.mark.parametrize(
    "factory",
    [None, sqlite3.Row, lambda cursor, row: dict(sqlite3.Row(cursor, row))],
)
def test_a_cursor_is_a_log(database, factory):
    database.row_factory = factory
    assert evaluate(database.execute("select * from log")).average_precision == AP


def test_a_cursor_is_copied_for_a_second_pass(database):
    cursor = database.execute("select label, score, -score as other from log")
    assert streampr.compare(cursor, scores=["other", "score"]).better == "score"


def test_a_wanted_column_that_a_query_gives_twice_is_refused(database):
    with pytest.raises(InputError, match='2 columns named "score"'):
        evaluate(database.execute("select label, score, -score as score from log"), score="score")


def test_a_connection_of_duckdb_is_a_cursor():
    with duckdb.connect() as connection:
        connection.register("log", pd.DataFrame({"label": LABELS, "score": SCORES}))
        assert evaluate(connection.execute("select * from log")).average_precision == AP


@pytest.mark.parametrize(
    ("labels", "scores", "options"),
    [
        (LABELS.tolist(), SCORES.tolist(), {}),
        (pd.Series(LABELS == 1), pl.Series(SCORES), {}),
        (LABELS[:, None], SCORES[:, None], {}),
        (LABELS, np.column_stack([1 - SCORES, SCORES]), {}),
        (1 - LABELS, np.column_stack([SCORES, 1 - SCORES]), {"pos_label": 0}),
        (np.array(["ham", "spam"])[LABELS], SCORES, {"pos_label": "spam"}),
    ],
)
def test_labels_and_scores_may_be_two_arguments(labels, scores, options):
    assert evaluate(labels, scores, **options).average_precision == AP


def test_a_matrix_of_scores_has_a_column_for_each_class():
    labels = np.arange(300) % 3
    scores = RNG.random((300, 3)) + 0.3 * np.eye(3)[labels]
    expected = pytest.approx(average_precision_score(labels, scores))
    assert evaluate(labels, scores).average_precision == expected
    assert evaluate(np.eye(3, dtype=int)[labels], scores).average_precision == expected


def test_two_arguments_that_are_no_labels_and_scores_are_refused():
    with pytest.raises(InputError, match="300 labels and 299 scores"):
        evaluate(LABELS, SCORES[1:])
    with pytest.raises(InputError, match="give it alone"):
        evaluate("log.csv", "score")


@pytest.mark.parametrize("form", [pl.DataFrame, pl.LazyFrame])
def test_integers_of_128_bits_do_no_harm_in_polars(form):
    ids = [2**100 + number % 2 for number in range(300)]
    frame = form(
        {
            "label": LABELS,
            "score": SCORES,
            "^id$": pl.Series(ids, dtype=pl.Int128),
            "ids": pl.Series([[1]] * 300, dtype=pl.List(pl.Int128)),
        }
    )
    assert evaluate(frame).average_precision == AP
    assert set(evaluate(frame, by="^id$").groups) == set(map(str, ids))


@pytest.mark.parametrize("features", [40, 4000])
def test_an_error_shows_the_likely_columns_however_many_come_first(features):
    row = {f"x{number}": 0.5 for number in range(features)} | {"is_fraud_label": 1, "our_score": 1}
    with pytest.raises(InputError, match=r"is_fraud_label.*our_score") as raised:
        evaluate([row])
    assert len(str(raised.value)) < 1100
    assert (f'"x{features - 1}"' in str(raised.value)) == (features == 40)

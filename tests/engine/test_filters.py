"""Filters keep the rows that DuckDB does, in every format, and skip what cannot match."""

import logging
from datetime import UTC, date, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, InputError, Log, replay
from tests.reference import assert_is_sklearn_curve
from tests.samples import model

pytestmark = pytest.mark.usefixtures("small_raw_batches")


@pytest.fixture
def rows():
    """600 rows, an hour apart, in which every other column has long runs and gaps."""
    (labels, scores), n = model(600, 0.4), np.arange(600)
    frame = pd.DataFrame({"label": labels * 1, "score": scores.round(9)})
    frame["t"] = pd.date_range("2026-03-01", periods=600, freq="h")
    frame["country"] = np.array(["DE", "FR", None, "NA", "Österreich", "US"])[n // 45 % 6]
    frame["amount"] = np.where(n % 7, n / 4, np.nan)
    frame["small"] = np.float32(n // 60 / 10)
    frame["floor"] = pd.array(np.where(n % 50, n // 70, None), "Int64")
    frame["test"] = pd.array(np.where(n % 11, n // 100 % 2 == 0, None), "boolean")
    frame["seen"] = frame.t + pd.to_timedelta(n % 3 - 1, "h")
    frame["id"] = 2**60 + n
    return frame


WRITERS = {
    "parquet": lambda frame: frame.to_parquet("log", row_group_size=20),
    "arrow": lambda frame: frame.to_feather("log"),
    "csv": lambda frame: frame.to_csv("log", index=False),
    "jsonl": lambda frame: frame.assign(small=frame.small.astype(str).astype(float)).to_json(
        "log", orient="records", lines=True, date_format="iso"
    ),
}
FILTERS = [
    "country in ('DE','FR') and amount > 50",
    "country = 'NA' or country == 'Österreich'",
    "country not in ('DE', 'US')",
    "country is null",
    "country is not null and not amount is null",
    "country >= 'FR' and country like '%S'",
    "country not ilike 'd_'",
    "not (amount <= 20 or floor = 3)",
    "100 < amount and amount <> 120.25",
    "amount between 10 and 20.5 or floor not between 1 and 6",
    "floor in (1, 3.0, 8)",
    "floor not in (0, 1)",
    "floor = '2' or floor > '6'",
    "floor is null",
    "small = 0.7 or small <= 0.1",
    "test",
    "not test",
    "test is not true and floor > -1",
    "test = false or test = 1",
    "t >= '2026-03-10' and t < timestamp '2026-03-12 06:00:00'",
    "t = '2026-03-05' or t in ('2026-03-20T07:00:00', '2026-03-21 09:00:00')",
    "seen > t",
    "floor < amount and score > small",
    f"id > {2**60 + 590} or id = {2**60 + 3}",
    "label = 1 or score > 0.5",
]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_filter_keeps_the_rows_that_duckdb_does(rows, folder, kind):
    WRITERS[kind](rows)
    for where in FILTERS:
        expected = duckdb.from_df(rows).filter(where).df()
        pr = replay("log", where=where)
        assert 0 < pr.rows == len(expected) < 600, where
        assert pr.skipped == 0
        assert_is_sklearn_curve(pr.curve(), expected.label, expected.score)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"since": "2026-03-02", "until": "2026-03-03T06:00"}, slice(24, 54)),
        ({"since": date(2026, 3, 25)}, slice(576, None)),
        ({"until": datetime(2026, 3, 2, tzinfo=UTC), "timezone": "+02:00"}, slice(26)),
        ({"since": "2026-03-25", "timezone": "Asia/Tokyo"}, slice(576, None)),
        ({"since": "7d"}, slice(-169, None)),
        ({"since": timedelta(days=2), "until": "1d"}, slice(-49, -25)),
        ({"since": "20260325", "until": 1774483200}, slice(576, 600)),
    ],
)
def test_times_are_from_the_start_and_before_the_end(rows, folder, kind, options, kept):
    WRITERS[kind](rows)
    pr = replay("log", time="t", **options)
    assert_is_sklearn_curve(pr.curve(), rows.label[kept], rows.score[kept])


def test_a_stream_is_kept_for_the_pass_that_finds_its_latest_time(rows, caplog):
    caplog.set_level(logging.INFO, "streampr")
    pr = replay(pa.table(rows).to_reader(50), time="t", since="1d", every="1d")
    assert [member.rows for _, member in pr.items()] == [1, 24]
    assert "since 2026-03-24 23:00:00+00:00" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"where": "id >= 1152921504606847000"},
        {"where": "country = 'US' or amount > 100"},
        {"where": "t > '2026-03-10' and not floor is null"},
        {"where": "small in (0.3, 0.9)"},
        {"time": "t", "since": "7d"},
    ],
)
def test_row_groups_that_cannot_match_are_not_read(rows, folder, options):
    WRITERS["parquet"](rows)
    expected = replay(rows, **options).curve().thresholds.tolist()
    data, end = (folder / "log").read_bytes(), pq.read_metadata("log").row_group(0).column(9)
    size = end.data_page_offset + 8
    (folder / "log").write_bytes(data[:4] + bytes(size) + data[4 + size :])
    assert replay("log", **options).curve().thresholds.tolist() == expected
    with pytest.raises(InputError, match="corrupt"):
        replay("log")


def test_partitions_that_cannot_match_are_not_read(folder):
    for name, text in {
        "day=2026-03-01/v=1": "\0",
        "day=2026-03-02/v=1": "\0",
        "day=2026-03-02/v=2": "1,.5",
    }.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "part.csv").write_text(f"label,score\n{text}\n")
    assert replay(".", where="v > 1").rows == 1
    with pytest.raises(InputError, match="2026-03-02/v=1"):
        replay(".", time="day", since="2026-03-02")
    with pytest.warns(UserWarning, match="No row of the log passes"):
        assert replay(".", where="day < '2026-01-01'").rows == 0


@pytest.mark.parametrize(
    ("kind", "place"), [("parquet", "row 501"), ("csv", "line 502"), ("jsonl", "line 501")]
)
def test_an_error_names_the_files_own_line_and_only_in_a_row_that_is_kept(
    rows, folder, kind, place
):
    rows.loc[[10, 500], "label"] = 7
    WRITERS[kind](rows)
    with pytest.raises(InputError, match=f"log, {place}: label 7"):
        replay("log", where="amount > 100")
    assert replay("log", where="label <> 7").rows == 598


def test_values_that_a_filter_cannot_read(folder):
    (folder / "log").write_text(
        "label;score;size;t\n\n1;0,5;1.500;2026-03-01\n0;0,2;big;\n1;0,1;NA;x\n"
    )
    with pytest.raises(InputError, match='line 4: value "big" in column "size" is not a number'):
        replay("log", where="size > 1000")
    assert replay("log", where="label = 1 and size > 1000").rows == 1
    assert replay("log", where="label = 1 or size <> 1500").rows == 3
    with pytest.raises(InputError, match='line 4: time "" in column "t" is missing'):
        replay("log", time="t", since="2026-01-01")
    pr = replay(Log("log", missing="skip"), time="t", since="2026-01-01", where="score > 0.1")
    assert (pr.rows, pr.skipped) == (1, 1)


def test_na_is_null_among_numbers_and_a_json_field_may_be_rare(folder):
    (folder / "log").write_text("label,score,size\n1,0.5,NA\n0,0.2,7\n")
    assert replay("log", where="size is null").curve().positives == 1
    line = '{"label": 1, "score": 0.5}\n'
    (folder / "log").write_text(line * 2000 + line.replace("}", ', "a": {"b": [0, 4]}}'))
    assert replay("log", where="a.b[1] = 4").rows == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "amount >"}, "cannot be read"),
        ({"where": "amount > 1; drop table x"}, "cannot be read"),
        ({"where": ""}, "cannot be read"),
        ({"where": "__import__('os').system('true')"}, "cannot use"),
        ({"where": "amount + 1 > 2"}, 'cannot use "amount \\+ 1"'),
        ({"where": "amount in (select 1)"}, "cannot use"),
        ({"where": "amount = null"}, "is null"),
        ({"where": 'country = "DE"'}, 'no column "DE".*single quotes'),
        ({"where": "amont > 1"}, 'Did you mean "amount"'),
        ({"where": "t > '01/02/2026'"}, "could be two"),
        ({"where": "t > '2026-02-30'"}, "not a time"),
        ({"where": "t > 5"}, "timestamp"),
        ({"since": "7d"}, "time="),
        ({"time": "t", "since": "7"}, "without a unit"),
        ({"time": "t", "since": "01/02/2026"}, "ambiguous"),
        ({"time": "t", "until": "soon"}, "neither a time nor a duration"),
        ({"time": "t", "since": "1d", "until": "7d"}, "not before"),
    ],
)
def test_a_filter_that_cannot_be_used_is_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        replay(rows, **options)


@pytest.mark.parametrize(
    "command", ["eval", "threshold", "check --min-ap 0", "compare --score score --score small"]
)
def test_every_command_filters(cli, rows, command):
    WRITERS["csv"](rows)
    flags = "--where", "floor > 2", "--where", "test or floor = 5", "--time", "t", "--until", "1d"
    found = cli(*command.split(), "log", *flags, "--json").json
    kept = duckdb.from_df(rows[:-25]).filter("floor > 2 and (test or floor = 5)").df()
    assert found["rows"] == len(kept)
    if command == "eval":
        expected = average_precision_score(kept.label, kept.score)
        assert found["average_precision"] == pytest.approx(expected)


def test_a_state_cannot_be_filtered(cli):
    ExactPR().save("state")
    assert "cannot be filtered" in cli("eval", "state", "--where", "a = 1").err


@pytest.mark.parametrize(
    "where",
    ["v like '2.%'", "price = '2.50'", "t = '2026/01/05'", "t in ('5 Jan 2026', '2027-01-01')"],
)
def test_text_that_spells_a_number_or_a_date(where):
    times = [datetime(2026, 1, 5), datetime(2026, 1, 6)]
    log = {
        "label": [1, 0],
        "score": [0.9, 0.2],
        "v": ["2.0", "12.1"],
        "price": [2.5, 3],
        "t": times,
    }
    assert replay(log, where=where).curve().thresholds.tolist() == [0.9]


def test_a_filter_that_leaves_no_group_writes_an_empty_table(cli, rows):
    WRITERS["csv"](rows)
    assert (
        cli("eval", "log", "--where", "floor > 99", "--by", "floor", "--table", "t.csv").status == 0
    )
    assert pd.read_csv("t.csv").empty


@pytest.mark.parametrize(
    "where",
    [
        "score between symmetric 1 and 0.5",
        "cast(score as int) = 0",
        "score::int = 0",
        "t = cast('2026-01-31 09:30' as date)",
        "t = cast('09:30' as time)",
        "t = cast('2026-01-31 09:30:00.5' as timestamp(0))",
        "t = try_cast('2026-01-31' as date)",
        "score like '0!%' escape '!'",
        "score is distinct from 1",
        "score in (select 1)",
    ],
)
def test_sql_that_is_not_implemented_is_refused_with_a_list_of_what_is(where):
    with pytest.raises(InputError, match=r"cannot use .* It has =, <>"):
        replay({"label": [1], "score": [0.7], "t": ["2026-01-31"]}, where=where)


@pytest.mark.parametrize("odd", ["inf", "-Infinity", "n.d.", "v1-2"])
def test_an_odd_value_does_not_change_how_two_columns_compare_in_other_rows(odd):
    pairs = [("0.30", "0.3"), ("1e3", "1000"), ("1", "2"), ("1", odd), (odd, odd), ("", odd)]
    log = pd.DataFrame(pairs, columns=["a", "b"]).assign(label=0, score=range(6))
    for where, rows in (("a = b", [4, 1, 0]), ("a <> b", [3, 2])):
        assert replay(log, where=where).curve().thresholds.tolist() == rows

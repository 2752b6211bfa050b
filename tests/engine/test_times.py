"""Times that could mislead: dates disguised as numbers, stray rows, and changes of the clock."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from streampr import InputError, Log, evaluate, replay

START = datetime(2026, 1, 1)


def log(times):
    return pd.DataFrame({"label": np.arange(len(times)) % 2, "score": 0.5, "t": times})


@pytest.mark.parametrize(
    ("number", "time_format", "start"),
    [
        (46053, "spreadsheet", "2026-01-31T00"),
        (46053.374999999, "spreadsheet", "2026-01-31T09"),
        (20450, "days", "2025-12-28T00"),
        (9131.375, "days", "1995-01-01T09"),
        (2026, "%Y", "2026-01-01T00"),
        (202602, "%Y%m", "2026-02-01T00"),
        (202630, "%G%V", "2026-07-20T00"),
        (2026032, "%Y%j", "2026-02-01T00"),
        (260131, "%y%m%d", "2026-01-31T00"),
        (1022026, "%d%m%Y", "2026-02-01T00"),
        (2099013109, "%Y%m%d%H", "2099-01-31T09"),
    ],
)
@pytest.mark.parametrize("spelt", [float, str])
def test_a_disguised_date_is_refused_and_its_format_reads_it(number, time_format, start, spelt):
    rows = log([spelt(number)] * 2)
    with pytest.raises(InputError, match=f'column "t" look like .*time_format="{time_format}"'):
        replay(rows, time="t", every="1h")
    [key] = replay(Log(rows, time_format=time_format), time="t", every="1h", timezone="Asia/Tokyo")
    assert key.isoformat() == f"{start}:00:00+09:00"


@pytest.mark.parametrize(
    "flags",
    [
        "--time t --since 7d",
        "--time t --since 2026-01-01",
        "--where t>='2026-01-01'",
        "--label-time t",
        "--labels log.parquet --id id --label-time t",
    ],
)
def test_serials_are_refused_in_any_column_of_times(cli, flags):
    log([46023, 46024, 46025, 46026]).assign(id=range(4)).to_parquet("log.parquet")
    assert "--time-format spreadsheet" in cli("eval", "log.parquet", *flags.split()).err
    assert (
        cli("eval", "log.parquet", *flags.split(), "--time-format", "spreadsheet", "--json").json[
            "rows"
        ]
        == 4
    )


def test_a_few_serials_among_written_dates_are_refused():
    with pytest.raises(InputError, match="serials"):
        replay(log(["2026-01-30"] * 999 + ["46053"]), time="t", every="1d")


@pytest.mark.parametrize("seed", range(5))
def test_elapsed_seconds_that_end_among_day_numbers_need_no_flag(seed):
    times = np.random.default_rng(seed).permutation(7 * 3600)
    assert len(replay(log(times), time="t", every="1h")) == 7


def test_elapsed_seconds_need_no_flag_though_some_files_hold_only_serials(folder):
    rows = log(np.arange(0, 86_400, 10))
    for hour, part in rows.groupby(rows.t // 3600):
        part.to_parquet(f"{hour:02}.parquet")
    assert len(replay(".", time="t", every="1h")) == 24
    assert replay(".", time="t", since=36_000, until=39_600).rows == 360
    assert replay(Log("11.parquet", time_format="seconds"), time="t", since="10m").rows == 61


@pytest.mark.parametrize(
    "stray",
    [datetime(2099, 1, 1), datetime(2026, 9, 1), datetime(2026, 3, 2), datetime(2026, 2, 15)],
)
def test_a_stray_time_does_not_make_rows_mature_and_the_remedy_is_right(folder, stray):
    times = [*pd.date_range(START, periods=40 * 24, freq="h"), stray]
    log(times).to_parquet("log.parquet", row_group_size=100)
    options = {"time": "t", "maturity": "30d"}
    with pytest.raises(InputError, match=r'until 2026-02-09.*as_of="2026-02-09T23:59:59Z"'):
        replay("log.parquet", **options)
    assert replay("log.parquet", as_of="2026-02-09T23:59:59Z", **options).rows == 10 * 24


@pytest.mark.parametrize("options", [{"since": "7d"}, {"since": "7d", "maturity": "1d"}])
def test_traffic_that_resumes_after_a_pause_is_no_stray(options):
    hours = pd.date_range("2025-01-01", "2025-12-31T23:00", freq="h")
    times = hours[(hours < "2025-12-10") | (hours >= "2025-12-30")]
    assert replay(log(times), time="t", **options).rows == (24 if "maturity" in options else 48)


def test_a_duration_counts_back_from_the_latest_time_and_the_result_says_so():
    times = [*pd.date_range(START, periods=40 * 24, freq="h"), datetime(2026, 2, 15)]
    result = evaluate(log(times), time="t", since="7d")
    assert result.rows == 2 * 24 + 1
    assert result.to_dict()["latest_time"] == "2026-02-15 00:00:00+00:00"
    assert "counted back from the latest time, 2026-02-15" in str(result)
    of_state = evaluate(replay(log(times), time="t", every="1d"), since="7d")
    assert (of_state.rows, of_state.to_dict()["latest_time"][:10]) == (24 + 1, "2026-02-16")


@pytest.mark.parametrize("option", ["since", "until"])
def test_a_latest_time_that_is_ahead_of_the_clock_is_refused(option):
    rows = log(pd.date_range("2090-01-01", periods=30))
    for source, options in ((rows, {"time": "t"}), (replay(rows, time="t", every="1d"), {})):
        with pytest.raises(InputError, match=r"2090-01-30.*ahead of this machine's clock"):
            evaluate(source, **options, **{option: "7d"})
    assert replay(rows, time="t", since="7d", as_of="2090-01-30").rows == 8


def test_a_label_from_the_future_is_refused_and_a_late_one_is_not():
    rows = log([START] * 200).assign(came=START)
    rows.loc[0, "came"] = datetime(2026, 9, 1)
    assert replay(rows, time="t", label_time="came", maturity="30d").rows == 200
    rows.loc[0, "came"] = datetime(2099, 1, 1)
    with pytest.raises(InputError, match="in the future"):
        replay(rows, time="t", label_time="came", maturity="30d")


@pytest.mark.parametrize(
    ("times", "rows"),
    [
        ([START, START + timedelta(1), START + timedelta(200)], 1),
        (pd.bdate_range(end="2026-01-30", periods=60), 6),
        (pd.date_range("2010-01-01", periods=200, freq="MS"), 1),
    ],
)
def test_the_last_week_of_a_sparse_log_is_counted(times, rows):
    assert replay(log(times), time="t", since="7d").rows == rows


@pytest.mark.parametrize("every", ["7m", "15m", "25m", "1h", "90m", "2h", "3h", "1d"])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2026-10-24"),
        ("Europe/Berlin", "2026-03-28"),
        ("America/New_York", "2026-10-31"),
        ("Australia/Lord_Howe", "2026-04-04"),
    ],
)
def test_periods_follow_one_another_when_the_clock_changes(every, zone, day):
    minutes = pd.date_range(day, periods=2 * 1440, freq="min", tz=UTC)
    rows = log(minutes).assign(score=np.arange(len(minutes)))
    groups = replay(rows, time="t", every=every, timezone=zone).items()
    assert [n for _, pr in groups for n in pr.curve().thresholds[::-1]] == rows.score.tolist()


@pytest.mark.parametrize(("number", "year"), [(50131, 2005), (131, 2000), (260131, 2026)])
def test_a_declared_format_reads_numbers_that_have_lost_their_leading_zeros(number, year):
    rows = {"t": [number] * 2, "label": [0, 1], "score": [0.1, 0.9]}
    [start] = replay(Log(rows, time_format="%y%m%d"), time="t", every="1d")
    assert (start.year, start.month, start.day) == (year, 1, 31)


def test_a_format_with_a_repeated_directive_is_refused():
    rows = {"t": [20260101] * 2, "label": [0, 1], "score": [0.1, 0.9]}
    with pytest.raises(InputError, match="not a format of times"):
        replay(Log(rows, time_format="%Y%m%m"), time="t", every="1d")

"""Groups, periods and classes read from logs."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streampr import ExactPR, GroupedPR, InputError, Log, MulticlassPR, replay
from tests.reference import assert_is_sklearn_curve
from tests.samples import model

TIMES = pd.to_datetime(["2026-01-31 23:30:00", "2026-02-01 00:10:00", "2026-02-01 12:00:05"])
SECONDS = TIMES.as_unit("s").asi8


def periods(times, every="1d", timezone=None, **options):
    table = pa.table({"t": times, "label": [1] * len(times), "score": [0.5] * len(times)})
    pr = replay(Log(table, **options), time="t", every=every, timezone=timezone)
    return {key and key.isoformat(): member.rows for key, member in pr.items()}


def test_keys_are_the_same_in_every_format(folder):
    frame = pd.DataFrame(
        {
            "c": ["NA", "007", None],
            "n": [1.0, 2.5, 3],
            "b": [True, False, True],
            "label": 1,
            "score": 0.5,
        }
    ).assign(d=date(2026, 1, 31))
    (folder / "logs/v=2").mkdir(parents=True)
    frame.to_parquet("logs/v=2/a")
    frame.assign(c=[" NA", "007", ""]).to_csv("logs/v=2/b", float_format="%g")
    lines = frame.astype({"d": str}).to_json(orient="records", lines=True)
    (folder / "logs/v=2/c").write_text(lines)
    (folder / "logs/v=2/d").write_text(lines + "\n")
    pr = replay("logs", by=["c", "n", "b", "d", "v"])
    keys = [("007", "2.5", False), ("NA", 1, True), (None, 3, True)]
    assert {key: member.rows for key, member in pr.items()} == {
        (*key, "2026-01-31", 2): 4 for key in keys
    }


@pytest.mark.parametrize(
    ("values", "texts", "key"),
    [
        ([1.0], ["1", "1.0", " 1.00"], 1),
        ([-0.0], ["0", "-0.0"], 0),
        ([np.nan], ["", "NaN", "NULL"], None),
        (np.float32([0.1]), ["0.1", "0.10000000149011612"], "0.1"),
        (pd.to_datetime(["2026-01-31 09:30"]), ["2026-01-31 09:30:00"], "2026-01-31T09:30:00"),
        (pd.to_datetime(["2026-01-31"]), ["2026-01-31", "2026-01-31T00:00:00"], "2026-01-31"),
    ],
)
def test_one_value_is_one_key_and_each_spelling_finds_it(folder, values, texts, key):
    (folder / "log").write_text("k,label,score\n" + "".join(f"{t},1,0.5\n" for t in texts))
    pr = replay(["log", pd.DataFrame({"k": values, "label": 1, "score": 0.5})], by="k")
    assert (list(pr), pr.rows) == ([key], len(texts) + 1)
    assert all(text in pr and pr[text] is pr[key] for text in texts)


def test_nan_in_json_is_no_key(folder):
    (folder / "log").write_text(
        "".join(f'{{"k": {k}, "label": 1, "score": 0.5}}\n' for k in ['"a"', "NaN", "null"])
    )
    assert {key: pr.rows for key, pr in replay("log", by="k").items()} == {"a": 1, None: 2}


def test_keys_given_by_hand_stay_as_they_are_until_they_meet_a_log():
    pr = GroupedPR()
    pr.update([1, 1], [0.5, 0.5], groups=["7", "7.0"])
    assert list(pr) == ["7", "7.0"]
    replay(pa.table({"k": [7], "label": [1], "score": [0.5]}), by="k", into=pr)
    pr.update([1, 1], [0.5, 0.5], groups=["7", 7.0])
    assert (list(pr), pr["7.0"].rows) == ([7], 5)


def test_groups_by_a_column_and_a_period_equal_sklearn():
    labels, scores = model(900)
    times = pd.date_range("2026-10-23", periods=900, freq="7min", tz="UTC")
    frame = pd.DataFrame({"t": times, "g": np.arange(900) % 2, "label": labels, "score": scores})
    pr = replay(frame, by="g", time="t", every="1d", timezone="Europe/Paris")
    expected = frame.groupby(["g", frame.t.dt.tz_convert("Europe/Paris").dt.floor("D")])
    assert len(pr) == len(expected) == 10
    for key, rows in expected:
        assert_is_sklearn_curve(pr[key].curve(), rows.label, rows.score)


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        *(SECONDS * 1000**power for power in range(4)),
        SECONDS + 0.75,
        [str(1000 * second) for second in SECONDS],
        *(
            list(TIMES.strftime(form))
            for form in [
                "%Y-%m-%dT%H:%M:%SZ",
                "%Y-%m-%d %H:%M:%S.%f",
                " %Y/%m/%d %H:%M UTC",
                "%Y%m%dT%H%M%SZ",
                "%Y%m%dT%H%MZ",
                "%Y%m%d%H%M%S",
                "%Y%m%d%H%M",
                "%d.%m.%Y %H:%M",
                "%m/%d/%y, %I:%M:%S %p",
                "%d %b %Y %H:%M",
                "%B %d, %Y %I:%M %p",
                "%d-%b-%y %H:%M:%S",
                "%a, %d %b %Y %H:%M:%S +0000",
                "%a %b %d %H:%M:%S UTC %Y",
            ]
        ),
        ["1 Feb 2026 00:30 GMT+1", "31 Jan 2026 19:10 UTC-5", "1 Feb 2026 12:00:05,5"],
        ["2026-02-01T05:00:00+05:30", "2026-01-31T16:10:00-08", "2026-02-01 12:00:05"],
    ],
)
def test_every_way_to_write_a_time_gives_the_same_hours(times):
    hours = ["2026-01-31T23", "2026-02-01T00", "2026-02-01T12"]
    assert periods(times, "1h") == {f"{hour}:00:00+00:00": 1 for hour in hours}


@pytest.mark.parametrize(
    "times",
    [[date(2026, 1, 31)], ["2026-01-31"], [20260131], ["31/1/2026"], ["2026-01-31/2026-02-06"]],
)
def test_a_date_is_a_day_in_the_zone_given(times):
    assert periods(times, timezone="America/New_York") == {"2026-01-31T00:00:00-05:00": 1}


@pytest.mark.parametrize(
    ("every", "zone", "expected"),
    [
        (
            "1h30m",
            None,
            {f"2026-{t}:00+00:00": 1 for t in ("01-31T22:30", "02-01T00:00", "02-01T12:00")},
        ),
        ("1w", None, {"2026-01-26T00:00:00+00:00": 3}),
        ("1mo", None, {"2026-01-01T00:00:00+00:00": 1, "2026-02-01T00:00:00+00:00": 2}),
        ("1d", "-03:30", {"2026-01-31T00:00:00-03:30": 2, "2026-02-01T00:00:00-03:30": 1}),
        ("3mo", "utc", {"2026-01-01T00:00:00+00:00": 3}),
        ("12h", "Asia/Kolkata", {"2026-02-01T00:00:00+05:30": 2, "2026-02-01T12:00:00+05:30": 1}),
    ],
)
def test_periods_follow_the_calendar(every, zone, expected):
    assert periods(SECONDS, every, zone) == expected


def test_the_hour_that_a_clock_repeats_is_two_periods():
    times = ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"]
    assert list(periods(times, "1h", "Europe/Paris")) == [
        "2026-10-25T02:00:00+02:00",
        "2026-10-25T02:00:00+01:00",
    ]
    assert periods(times, "6h", "Europe/Paris") == {"2026-10-25T00:00:00+02:00": 2}


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2026", "01/02/2026"], "row 1: .*ambiguous.*date_order="),
        (["31/01/2026", "01/30/2026"], "row 1: .*not a time, with dates read as dmy"),
        (["2026-02-28", "2026-02-30"], 'row 1: time "2026-02-30" in column "t" is not a time'),
        (["2026-02-28", "soon"], "row 1: .*not a time"),
        (["2026-02-28", "NA"], "row 1: .*is missing"),
        ([1.7e9, np.inf], "row 1: .*not a time"),
        ([20260131, 0, 20260201], "row 1: .*not a time"),
        (["2026-02-28T00:00:00Z", "0001-01-01T00:00:00Z"], "row 1: .*not a time"),
        (["31 Jan 2026", "31 Jan"], "row 1: .*not a time"),
        (["31 Jan 2026 09:00 CST"], "row 0: .*not a time"),
        (["31 Jan 2026 10:00 +2500"], "row 0: .*not a time"),
        (["26-01-31"], "could start with the year"),
        ([True], "not a timestamp"),
    ],
)
def test_a_time_that_cannot_be_read_is_named(times, message):
    with pytest.raises(InputError, match=message):
        periods(times)


def test_a_year_of_two_digits_does_not_depend_on_today():
    assert [day[:4] for day in periods(["31/01/69", "31/01/68"])] == ["1969", "2068"]


def test_options_settle_ambiguous_and_missing_times():
    found = periods(["01/02/2026", ""], date_order="dmy", missing="skip")
    assert found == {"2026-02-01T00:00:00+00:00": 1, None: 0}


def test_groups_by_other_things_do_not_mix():
    table = pa.table({"a": [1], "b": [1], "label": [1], "score": [0.5]})
    pr = replay(table, by="a", into=replay(table, by="A"))
    with pytest.raises(InputError, match="Groups by b cannot be added to groups by A"):
        pr.merge(replay(table, by="b"))
    assert pr[1].rows == 2


@pytest.mark.parametrize(
    ("labels", "columns", "named", "classes"),
    [
        (["dog", "cat", "Dog"], ["dog", "cat"], {}, ["dog", "cat"]),
        (["dog", "cat", "dog"], ["P(dog)", "P(cat)"], {}, ["dog", "cat"]),
        ([2, 1, 2], ["p2", "p1"], {}, [2, 1]),
        ([0, 1, 0], ["a", "b"], {}, [0, 1]),
        ([0, 1, 0], ["p1", "p2"], {}, [0, 1]),
        (["is_a", "is_b", "is_a"], ["p_is_a", "p_is_b"], {}, ["is_a", "is_b"]),
        (
            ["x", "y", "x"],
            ["p_x", "p_y"],
            {"class_scores": ["p_y", "p_x"], "into": MulticlassPR(["x", "y"])},
            ["x", "y"],
        ),
        (["x", "y", "x"], ["a", "b"], {"class_scores": {"x": "a", "y": "b"}}, ["x", "y"]),
        (["x", "y", "x"], ["a", "b"], {"into": MulticlassPR(["x", "y"])}, ["x", "y"]),
    ],
)
def test_each_score_column_finds_its_class(labels, columns, named, classes):
    table = pa.table(
        [[*labels, labels[0]], [0.9, 0.8, 0.1, 0.5], [0.1, 0.2, 0.9, None]], ["label", *columns]
    )
    pr = replay(Log(table, missing="skip"), **{"class_scores": columns, **named})
    assert (list(pr), pr.rows, pr.skipped) == (classes, 3, 1)
    assert [pr[c].curve().average_precision for c in pr] == pytest.approx([5 / 6, 1 / 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_scores": ["a", "b"]}, "not named for the labels"),
        ({"class_scores": {"x": "a", "z": "b"}}, 'row 1: label "y" .* none of the classes'),
        ({"class_scores": {"x": "a", "y": "b"}}, 'row 1: score null in column "b"'),
        ({"class_scores": ["a", "b"], "score": "a"}, "no single score"),
        ({"by": "a", "into": ExactPR()}, "cannot be replayed into"),
        ({"into": GroupedPR()}, "cannot be replayed into"),
        ({"every": "1d"}, "time="),
        ({"time": "a", "every": "1M"}, "not a period"),
        ({"time": "a", "every": "1d", "timezone": "Mars/Olympus"}, "no time zone"),
    ],
)
def test_what_does_not_fit_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        replay(pa.table({"label": ["x", "y"], "a": [0.1, 0.2], "b": [0.3, None]}), **arguments)


@pytest.mark.parametrize(
    ("labels", "columns"),
    [([1, 2], ["a", "b", "c"]), ([1, 2], ["p1", "p2", "p3"]), (["yes", "no"], ["a", "b"])],
)
def test_columns_are_not_paired_with_labels_on_a_guess(labels, columns):
    table = pa.table({"label": labels} | dict.fromkeys(columns, (0.1, 0.2)))
    with pytest.raises(InputError, match="Pair every label"):
        replay(table, class_scores=columns)

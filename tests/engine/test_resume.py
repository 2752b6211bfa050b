"""A job that adds logs to a state counts every row once, however often it is run."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streampr import ExactPR, InputError, evaluate, replay
from streampr.engine import resume
from streampr.sources import contents
from streampr.sources.files import File
from tests.histories import assert_holds, day, night, write

pytestmark = pytest.mark.usefixtures("folder")


def test_a_retry_reads_nothing_and_says_so(cli, monkeypatch):
    write("logs/0.csv", day(0))
    cli("eval", "logs", "--by", "g", "--time", "t", "--every", "1d", "--save", "state")
    write("logs/1.parquet", day(1))
    read, real = [], File.read
    monkeypatch.setattr(
        File, "read", lambda file, *more: read.append(file.name) or real(file, *more)
    )
    for skipped in (1, 2):
        result = cli("eval", "state", "logs", "--save", "state", "--json")
        assert (result.json["rows"], len(result.json["groups"])) == (800, 4)
        assert result.json["already_counted"] == skipped
        assert 'Skipped as already counted: "logs/0.csv"' in result.err
    assert read == ["logs/1.parquet"]


@pytest.mark.parametrize("rows", [5, 400])
@pytest.mark.parametrize("decimals", [1, None])
def test_one_name_may_hold_new_rows_each_day(rows, decimals):
    days = [day(number, rows, decimals) for number in (3, 4, 5, 6)]
    for one_day in days:
        for _ in range(2):  # The retry fetches the file again.
            write("today.csv", one_day)
            result = night("today.csv", time="t")
    assert_holds(result, *days)


def test_without_times_a_file_that_has_changed_needs_the_word_of_the_user(cli):
    write("today.csv", day(0))
    night("today.csv")
    write("today.csv", day(1))
    refusal = cli("eval", "state", "today.csv", "--save", "state")
    assert "No times tell them apart" in refusal.err
    assert "give --append" in refusal.err
    for _ in range(2):
        assert_holds(night("today.csv", append=True), day(0), day(1))
    write("other.csv", day(2))  # The declaration need not be repeated for that change.
    assert_holds(night("other.csv"), day(0), day(1), day(2))


@pytest.mark.parametrize("rows", [9, 400])
@pytest.mark.parametrize("change", ["touch", "rename", "compress"])
def test_the_same_rows_are_known_in_another_file(rows, change):
    write("logs/a.csv", day(3, rows, 3))
    night("logs")
    write("logs/b.csv", day(4, rows))
    if change == "touch":
        os.utime("logs/a.csv", (1, 1))
    else:
        Path("logs/a.csv").unlink()
        write("logs/old/a.csv" if change == "rename" else "logs/a.csv.xz", day(3, rows, 3))
    for _ in range(2):
        assert_holds(night("logs"), day(3, rows, 3), day(4, rows))


def test_equal_files_in_different_partitions_are_different_rows():
    for name in ("model=a", "model=b"):
        write(f"logs/{name}/part.csv", day(0))
        result = night("logs")
    assert_holds(result, day(0), day(0))


@pytest.mark.parametrize("column", ["id", "t"])
def test_files_that_differ_only_in_a_column_that_is_not_read_are_different_rows(column):
    for number in range(3):
        write(f"logs/{number}.parquet", day(0).assign(**{column: day(number)[column]}))
        result = night("logs")
    assert_holds(result, day(0), day(0), day(0))


@pytest.mark.parametrize(("rows", "copy"), [(400, "logs/backup/a.csv"), (2, "logs/b.csv")])
def test_equal_contents_that_may_be_other_rows_are_told_by_times_or_by_the_user(rows, copy):
    write("logs/a.csv", day(3, rows).assign(label=1))
    night("logs")
    timed = replay("logs", time="t", into=ExactPR())
    write(copy, day(3, rows).assign(label=1))
    with pytest.raises(InputError, match=r"same contents as .*append"):
        night("logs")
    assert night("logs", append=True).rows == 2 * rows
    assert replay("logs", time="t", into=timed).rows == rows


def test_a_file_that_is_compressed_before_it_is_removed_is_never_new_and_never_gone():
    write("logs/a.csv", day(0))
    night("logs")
    write("logs/a.csv.gz", day(0))
    assert_holds(night("logs"), day(0))
    Path("logs/a.csv").unlink()
    write("logs/b.csv", day(1))
    assert_holds(night("logs"), day(0), day(1))


def test_a_run_that_keeps_no_state_reads_each_file_once(monkeypatch):
    write("logs/a.csv", day(0))
    digests, real = [], contents.digest_of
    for module in (contents, resume):
        monkeypatch.setattr(module, "digest_of", lambda file: digests.append(1) or real(file))
    evaluate("logs", time="t")
    pr = replay("logs", time="t")
    assert not digests
    pr.save("state")
    os.utime("logs/a.csv", (1, 1))
    assert_holds(night("logs", time="t"), day(0))
    assert_holds(night("logs", time="t"), day(0))
    assert len(digests) == 2  # When it was saved, and after it was touched.


def test_a_file_that_changed_before_its_state_was_saved_is_not_taken_for_what_was_counted():
    write("log.csv", day(0))
    pr = replay("log.csv")
    write("log.csv", day(0), day(1))
    pr.save("state")
    with pytest.raises(InputError, match="has changed"):
        night("log.csv")


@pytest.mark.parametrize("time", [None, "t"])
@pytest.mark.parametrize(
    ("rows", "decimals", "name", "arrange"),
    [
        *[(n, d, "0.csv", pd.concat) for n in (4, 400) for d in (1, None)],
        (400, None, "0.csv", lambda days: pd.concat(days[::-1])),
        (400, None, "0.csv", lambda days: pd.concat(days)[200:]),
        (400, None, "0.csv", lambda days: days[0].assign(label=1 - days[0].label)),
        (400, None, "0.csv", lambda days: days[0].assign(score=days[1].score)),
        (400, 1, "all.parquet", pd.concat),
        (400, None, "all.parquet", lambda days: pd.concat(days).sample(frac=1, random_state=0)),
        (4, None, "all.parquet", lambda days: pd.concat(days).sort_values("score")),
    ],
)
def test_a_log_that_grew_or_was_compacted_is_refused_and_the_state_kept(
    rows, decimals, name, arrange, time
):
    days = [day(number, rows, decimals) for number in (3, 4)]
    write("logs/0.csv", days[0])
    night("logs", time=time)
    before = Path("state").read_bytes()
    Path("logs/0.csv").unlink()
    write(f"logs/{name}", arrange(days))
    with pytest.raises(InputError, match=r"already counted.*append"):
        night("logs", time=time)
    assert Path("state").read_bytes() == before


def test_old_files_may_be_deleted_while_new_ones_come():
    for number in range(5):
        write(f"logs/{number}.parquet", day(number, decimals=2))
        Path(f"logs/{number - 2}.parquet").unlink(missing_ok=True)
        result = night("logs", time="t")
    assert_holds(result, *(day(number, decimals=2) for number in range(5)))


@pytest.mark.parametrize("time", [None, "t"])
def test_a_table_that_was_compacted_is_refused(time):
    deltalake = pytest.importorskip("deltalake")
    for number in range(2):
        deltalake.write_deltalake("table", day(number, decimals=1), mode="append")
        result = night("table", time=time)
    assert_holds(result, day(0, decimals=1), day(1, decimals=1))
    deltalake.DeltaTable("table").optimize.z_order(["score"])
    with pytest.raises(InputError, match="has left its table"):
        night("table", time=time)


def test_a_part_of_a_table_that_is_not_named_has_not_left_it():
    deltalake = pytest.importorskip("deltalake")
    for number in range(2):
        deltalake.write_deltalake(
            "table", day(number).assign(n=number), mode="append", partition_by=["n"]
        )
        result = night(f"table/n={number}")
    assert_holds(result, day(0), day(1))


def test_rows_that_wait_in_a_file_that_is_left_out_stop_the_night_once_they_are_due():
    options = {"time": "t", "maturity": "2D"}
    for number in range(3):
        write(f"logs/{number}.csv", day(number))
    night("logs", **options)
    write("logs/3.csv", day(3))
    with pytest.raises(InputError, match=r"logs/1\.csv from 2026-01-02 .* immature"):
        night("logs/3.csv", **options)
    Path("logs/1.csv").rename("logs/moved.csv")
    result = night("logs/moved.csv", "logs/3.csv", **options)  # Those of 2.csv are not yet due.
    assert_holds(result, day(0), day(1))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_that_were_immature_are_counted_once_they_have_settled(suffix):
    options = {"positives": "positives.csv", "id": "id", "time": "t", "maturity": "36h"}
    for number in range(6):
        write(f"logs/{number}.{suffix}", day(number).drop(columns="label"))
        every = pd.concat(map(day, range(number + 1)))
        known = every[(every.label == 1) & (every.t <= every.t.max() - pd.Timedelta("1D"))]
        write(
            "positives.csv", pd.concat([known, day(0)[day(0).label == 1]])[["id"]].drop_duplicates()
        )
        if number:
            results = [night("logs", **options) for _ in range(2)]
            assert_holds(results[1], every[every.t <= every.t.max() - pd.Timedelta("36h")])
            assert results[0].counts.immature == results[1].counts.immature == 600


@pytest.mark.filterwarnings("ignore:Predictions without", "ignore:Labels without")
def test_rows_whose_labels_came_after_they_were_counted_are_refused():
    options = {"labels": "labels.csv", "id": "id"}
    write("logs/0.csv", day(0)[["id", "score"]])
    write("labels.csv", day(0)[:300])
    night("logs", **options)
    write("logs/1.csv", day(1)[["id", "score"]])
    write("labels.csv", day(0)[:300], day(1))
    assert_holds(night("logs", **options), day(0)[:300], day(1))
    write("labels.csv", day(0), day(1))
    with pytest.raises(InputError, match=r"labels have changed.*maturity"):
        night("logs", **options)


@pytest.mark.parametrize("is_one_file", [False, True])
def test_a_label_that_is_corrected_after_its_row_was_counted_is_refused(is_one_file):
    options = {"labels": "labels", "id": "id"}
    for number in range(2):
        write(f"logs/{number}.csv", day(number)[["id", "score"]])
        if is_one_file:
            write("labels/0.csv", *map(day, range(number + 1)))
        else:
            write(f"labels/{number}.csv", day(number))
        result = night("logs", **options)
    assert_holds(result, day(0), day(1))
    corrected = day(0).assign(label=np.roll(day(0).label, 1))
    write("labels/0.csv", corrected, *[day(1)] * is_one_file)
    with pytest.raises(InputError, match="labels have changed"):
        night("logs", **options)


@pytest.mark.parametrize("option", ["labels", "positives"])
def test_a_correction_is_noticed_in_a_file_that_is_not_named_tonight(option):
    def night_with(number, *days):
        write(f"logs/model=a/{number}.csv", day(number)[["id", "score"]])
        kept = [rows if option == "labels" else rows[rows.label == 1] for rows in days]
        write("labels.csv", *kept)
        options = {option: "labels.csv", "id": "id", "where": "model = 'a'"}
        return night(f"logs/*/{number}.csv", **options)

    night_with(0, day(0))
    assert_holds(night_with(1, day(0), day(1)), day(0), day(1))
    assert_holds(night_with(2, day(2)), day(0), day(1), day(2))
    corrected = day(0)
    corrected = corrected.assign(label=corrected.label.where(corrected.label.cumsum() > 1, 0))
    with pytest.raises(InputError, match="is already counted, and its labels have changed"):
        night_with(3, corrected, day(1), day(2), day(3))


def test_a_file_is_read_again_for_later_times():
    write("log.parquet", day(0), day(1), day(2))
    for until in ("2026-01-02", "2026-01-02", "2026-01-03"):
        result = night("log.parquet", where="g = 'a'", time="t", until=until)
    assert_holds(result, *(rows[rows.g == "a"] for rows in (day(0), day(1))))
    assert result.to_dict()["filters"] == [
        {"where": ["g = 'a'"], "until": "2026-01-03 00:00:00+00:00"}
    ]


def test_a_pipe_is_known_by_its_rows(cli, monkeypatch):
    for number in (0, 1, 1):
        write("input", day(number))
        with Path("input").open() as pipe:
            monkeypatch.setattr("sys.stdin", pipe)
            result = night("-")
    assert_holds(result, day(0), day(1))


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        ({}, {}, True),
        ({}, {"where": "g = 'a'"}, True),
        ({"where": "id < 500"}, {"where": "id > 300"}, True),
        ({"until": "2026-01-02T00:05"}, {"since": "2026-01-02"}, True),
        ({"where": "g = 'a'"}, {"where": "g = 'b'"}, False),
        ({"until": "2026-01-02"}, {"since": "2026-01-02"}, False),
    ],
)
def test_states_merge_only_if_their_rows_are_apart(cli, first, second, overlap):
    write("log.csv", day(0), day(1))
    for name, options in (("a", first), ("b", second)):
        replay("log.csv", time="t", **options).save(name)
    result = cli("merge", "a", "b", "-o", "both", "--json")
    assert "overlap" in result.err if overlap else result.json["rows"] == 800
    assert Path("both").exists() != overlap


@pytest.mark.parametrize(("time", "days"), [("t", [0, 1]), (None, [1])])
def test_states_of_a_file_that_has_changed_merge_if_times_or_the_user_tell_them_apart(
    cli, time, days
):
    write("today.csv", day(0))
    evaluate("today.csv", time=time, save="a")
    write("today.csv", *map(day, days))
    evaluate("today.csv", time=time, save="b")
    assert "give --append" in cli("merge", "a", "b", "-o", "both").err
    assert cli("merge", "a", "b", "-o", "both", "--append", "--json").json[
        "rows"
    ] == 400 + 400 * len(days)
    write("today.csv", day(2))
    evaluate("today.csv", time="t", save="c")
    assert (cli("merge", "a", "c", "-o", "both").status == 0) == (time is not None)


def test_a_partitioned_table_is_counted_once():
    deltalake = pytest.importorskip("deltalake")
    for number in range(2):
        deltalake.write_deltalake("table", day(number), mode="append", partition_by=["g"])
        night("table")
    assert_holds(night("table"), day(0), day(1))


def test_small_files_of_coarse_scores_are_never_taken_for_one_another():
    rng, days = np.random.default_rng(0), []
    for number in range(25):
        labels, scores = rng.permutation([1, 1, *[0] * 48]), rng.choice([0.25, 0.5, 0.75], 50)
        days.append(day(number, 50).assign(label=labels, score=scores))
        write("today.parquet", days[-1])
        result = night("today.parquet", time="t")
    assert_holds(result, *days)


@pytest.mark.parametrize("names_the_folder", [False, True])
@pytest.mark.parametrize("name", ["1.csv", "1.parquet", "no bytes.csv"])
@pytest.mark.parametrize("options", [{}, {"by": "g", "time": "t", "every": "1d"}])
def test_a_night_without_rows_gives_the_states_figures(name, names_the_folder, options):
    write("logs/0.csv", day(0))
    night("logs", **options)
    path = Path("logs", name)
    path.touch()
    if name != "no bytes.csv":
        write(path, day(1)[:0])
    with pytest.warns(UserWarning, match=f"no rows in .*{name}"):
        assert_holds(night("logs" if names_the_folder else path, **options), day(0))
    write("logs/2.csv", day(2))
    assert_holds(night("logs", **options), day(0), day(2))
    write(path, day(1))  # The export is made again, and now has its rows.
    assert_holds(night("logs", **options), day(0), day(1), day(2))


def test_an_empty_file_is_passed_over_beside_one_whose_rows_are_still_maturing():
    write("logs/0.csv", day(0))
    night("logs", time="t", maturity="12h")
    Path("logs/1.jsonl").touch()
    with pytest.warns(UserWarning, match="no rows in"):
        assert_holds(night("logs", time="t", maturity="12h"), day(0)[:200])


def test_a_file_that_is_touched_and_not_named_has_not_changed():
    for number in range(3):
        write(f"{number}.csv", day(number))
        result = night(f"{number}.csv")
        os.utime("0.csv", (1, number))
    assert_holds(result, day(0), day(1), day(2))


def test_a_row_without_a_time_does_not_hide_those_of_its_file():
    days = [rows.assign(t=rows.t.where(rows.index > 0)) for rows in (day(0), day(1))]
    for rows in days:
        write("today.csv", rows)
        result = night("today.csv", time="t", every="1d", missing="skip")
    assert_holds(result, days[0][1:], days[1][1:])


def test_a_file_whose_halves_were_merged_is_counted_whole():
    write("log.csv", day(0), day(1))
    history = replay("log.csv", time="t", until="2026-01-02")
    history.merge(replay("log.csv", time="t", since="2026-01-02"))
    write("new.csv", day(2))
    assert replay("new.csv", time="t", into=history).rows == 1200

"""A job that adds logs to a state counts every row once, however often it is run."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import InputError, evaluate, load, replay
from streampr.sources.files import File
from tests.samples import model

START = pd.Timestamp("2026-01-01")


def day(number, rows=400, decimals=None):
    labels, scores = model(rows, seed=number)
    return pd.DataFrame(
        {
            "id": number * rows + np.arange(rows),
            "label": 1 * labels,
            "score": scores if decimals is None else scores.round(decimals),
            "t": START + pd.to_timedelta(number + np.arange(rows) / rows, "D").round("s"),
            "g": np.where(np.arange(rows) % 3, "a", "b"),
        }
    )


def write(path, *days):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = pd.concat(days)
    rows.to_parquet(path) if str(path).endswith("parquet") else rows.to_csv(path, index=False)


def night(*logs, **options):
    return evaluate([*["state"] * Path("state").exists(), *logs], save="state", **options)


def assert_holds(result, *days):
    rows = pd.concat(days)
    assert result.rows == load("state").rows == len(rows)
    assert result.average_precision == pytest.approx(
        average_precision_score(rows.label, rows.score)
    )


@pytest.fixture(autouse=True)
def _in(folder):
    pass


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
    for each in days:
        for _ in range(2):  # The retry fetches the file again.
            write("today.csv", each)
            result = night("today.csv")
    assert_holds(result, *days)


@pytest.mark.parametrize("rows", [9, 400])
@pytest.mark.parametrize("change", ["touch", "rename", "convert"])
def test_the_same_rows_are_known_in_another_file(rows, change):
    write("logs/a.csv", day(3, rows, 3))
    night("logs")
    write("logs/b.csv", day(4, rows))
    if change == "touch":
        os.utime("logs/a.csv", (1, 1))
    else:
        Path("logs/a.csv").unlink()
        write("logs/old/a.csv" if change == "rename" else "logs/a.parquet", day(3, rows, 3))
    for _ in range(2):
        assert_holds(night("logs"), day(3, rows, 3), day(4, rows))


@pytest.mark.parametrize("folders", [["day=1", "day=2"], ["01", "02"]])
def test_equal_files_in_different_partitions_are_different_rows(folders):
    for name in folders:
        write(f"logs/{name}/part.csv", day(0))
        result = night("logs")
    assert_holds(result, day(0), day(0))


def test_a_copy_elsewhere_is_refused():
    write("logs/a.csv", day(0))
    night("logs")
    shutil.copytree("logs", "backup")
    with pytest.raises(InputError, match=r"same rows as .*already counted"):
        night("backup")


@pytest.mark.parametrize(
    ("rows", "decimals", "name", "arrange"),
    [
        *[(n, d, "0.csv", pd.concat) for n in (4, 400) for d in (1, None)],
        (400, None, "0.csv", lambda days: pd.concat(days[::-1])),
        (400, None, "0.csv", lambda days: pd.concat(days)[200:]),
        (400, None, "0.csv", lambda days: days[0].assign(label=1 - days[0].label)),
        (400, 1, "all.parquet", pd.concat),
        (400, None, "all.parquet", lambda days: pd.concat(days).sample(frac=1, random_state=0)),
        (4, None, "all.parquet", lambda days: pd.concat(days).sort_values("score")),
    ],
)
def test_a_log_that_grew_or_was_compacted_is_refused_and_the_state_kept(
    rows, decimals, name, arrange
):
    days = [day(number, rows, decimals) for number in (3, 4)]
    write("logs/0.csv", days[0])
    night("logs")
    before = Path("state").read_bytes()
    Path("logs/0.csv").unlink()
    write(f"logs/{name}", arrange(days))
    with pytest.raises(InputError, match="already counted"):
        night("logs")
    assert Path("state").read_bytes() == before


def test_old_files_may_be_deleted_while_new_ones_come():
    for number in range(5):
        write(f"logs/{number}.parquet", day(number, decimals=2))
        Path(f"logs/{number - 2}.parquet").unlink(missing_ok=True)
        result = night("logs")
    assert_holds(result, *(day(number, decimals=2) for number in range(5)))


def test_a_table_that_was_compacted_is_refused():
    deltalake = pytest.importorskip("deltalake")
    for number in range(2):
        deltalake.write_deltalake("table", day(number, decimals=1), mode="append")
        result = night("table")
    assert_holds(result, day(0, decimals=1), day(1, decimals=1))
    deltalake.DeltaTable("table").optimize.z_order(["score"])
    with pytest.raises(InputError, match="compacted"):
        night("table")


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


def test_a_file_is_read_again_under_another_filter_and_for_other_times():
    write("log.parquet", day(0), day(1), day(2))
    for where in ("g = 'a'", "g='a'", "g = 'b'"):
        for until in ("2026-01-02", "2026-01-02", "2026-01-03"):
            result = night("log.parquet", where=where, time="t", until=until)
    assert_holds(result, day(0), day(1))
    assert "g = 'a'" in str(result)
    assert "g = 'b'" in result.to_html().replace("&#x27;", "'")
    for where in (None, "score > 0.1"):
        with pytest.raises(InputError, match="already counted"):
            night("log.parquet", where=where)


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


def rare(number):
    """Return a day of rounded probabilities, most of which tie near 0."""
    rows = day(number, 3000)
    logits = np.random.default_rng(number).normal(-8, 3, len(rows))
    return rows.assign(score=(1 / (1 + np.exp(-logits))).round(4))


@pytest.mark.parametrize(
    "rewritten",
    [
        pytest.param(lambda old: [pd.concat([old, rare(3)]).sample(frac=1, random_state=0)]),
        pytest.param(lambda old: [pd.concat([old[3000:], rare(3)])], id="sliding"),
        pytest.param(lambda old: [old[at::3] for at in range(3)], id="split"),
    ],
)
def test_rounded_scores_that_come_back_in_another_order_are_refused(rewritten):
    write("logs/old.csv", old := pd.concat(map(rare, range(3))))
    night("logs")
    Path("logs/old.csv").unlink()
    for at, rows in enumerate(rewritten(old)):
        write(f"logs/{at}.csv", rows)
    with pytest.raises(InputError, match="already counted"):
        night("logs")
    assert load("state").rows == len(old)


@pytest.mark.parametrize("decimals", [2, 3, 4])
def test_new_days_of_rounded_scores_are_not_taken_for_old_ones(decimals):
    days = [rare(number).round({"score": decimals}) for number in range(8)]
    for each in days:
        write("today.parquet", each)
        result = night("today.parquet")
    assert_holds(result, *days)


def test_a_few_rows_that_have_the_scores_of_as_many_others_are_new():
    first = pd.DataFrame({"label": [0, 0, 0], "score": [0.1, 0.1, 0.1]})
    second = pd.DataFrame({"label": [0, 0, 1], "score": [0.1, 0.2, 0.7]})
    for each in (first, second):
        write("today.csv", each)
        result = night("today.csv")
    assert_holds(result, first, second)


@pytest.mark.parametrize(
    "option",
    [{"weight": "id"}, {"maturity": "0"}, {"score": "id"}, {"label": "g", "pos_label": "a"}],
)
def test_a_night_that_forgets_how_the_rows_were_read_is_refused(option):
    write("logs/0.csv", day(0))
    night("logs", time="t", **option)
    write("1.csv", day(1))
    with pytest.raises(InputError, match=f"read with the {next(iter(option))}"):
        night("1.csv", time="t")
    assert night("1.csv", time="t", **option).rows == 800


def test_a_partitioned_table_is_counted_once():
    deltalake = pytest.importorskip("deltalake")
    for number in range(2):
        deltalake.write_deltalake("table", day(number), mode="append", partition_by=["g"])
        night("table")
    assert_holds(night("table"), day(0), day(1))


def test_batches_of_coarse_scores_whose_sums_are_equal_by_chance_are_all_counted():
    rng, days = np.random.default_rng(0), []
    for _ in range(25):
        labels, scores = rng.permutation([1, 1, *[0] * 48]), rng.choice([0.25, 0.5, 0.75], 50)
        days.append(pd.DataFrame({"label": labels, "score": scores}))
        write("today.parquet", days[-1])
        result = night("today.parquet")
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

"""A history equals one run over its files, or the night is refused and the state is kept."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from streampr import InputError, check, evaluate, load
from tests.histories import START, assert_holds, day, night, write

pytestmark = pytest.mark.usefixtures("folder")
HOUR = pd.Timedelta("1h")
OPTIONS = {
    "time": "t",
    "weight": "w",
    "score": "other",
    "where": "g = 'a'",
    "maturity": "30h",
    "by": "g",
    "every": "1d",
    "positives": "positives.csv",
    "histogram": True,
}


def expected_average_precision(rows, options):
    """Return the AP of one run over these rows, and how many of them it counts."""
    if "maturity" in options:
        rows = rows[rows.t <= rows.t.max() - pd.Timedelta(options["maturity"])]
    if "where" in options:
        rows = rows[rows.g == "a"]
    if not rows.label.any():
        return np.nan, len(rows)
    weights = rows.w if "weight" in options else None
    scores = rows[options["score"]]
    return average_precision_score(rows.label, scores, sample_weight=weights), len(rows)


def with_what_they_need(names):
    options = {"score": "score"} | {name: OPTIONS[name] for name in names}
    if options.keys() & {"maturity", "every"}:
        options["time"] = "t"
    if "positives" in options:
        options["id"] = "id"
        if "time" in options:
            options.setdefault("maturity", "0h")
    return options


class Folder:
    """Daily files, to which all that happens to real ones may happen."""

    def __init__(self, rng):
        self.rng = rng
        self.days = {}
        """The rows of every day so far, as they were last written."""
        self.paths = {}

    def add_day(self):
        number = len(self.days)
        rows = day(number, 60, decimals=2).assign(w=lambda rows: 1 + rows.id % 3)
        self.days[number] = rows.assign(other=self.rng.random(60).round(2))
        self._write(f"logs/{number}.{self.rng.choice(['csv', 'parquet'])}", [number])
        every = pd.concat(self.days.values())
        write("positives.csv", every.loc[every.label == 1, ["id"]])

    def touch(self, path):
        os.utime(path, (1, self.rng.integers(10**9)))

    def move(self, path):
        target = f"logs/moved-{Path(path).name}"
        self.paths[target] = self.paths.pop(path)
        Path(path).rename(target)

    def compress(self, path):
        if not path.endswith(".gz"):
            Path(f"{path}.gz").write_bytes(gzip.compress(Path(path).read_bytes()))
            self.paths[f"{path}.gz"] = self.delete(path)

    def delete(self, path):
        Path(path).unlink()
        return self.paths.pop(path)

    def rescore(self, path):
        numbers = self.delete(path)
        for number in numbers:
            self.days[number] = self.days[number].assign(score=self.rng.random(60))
        self._write(f"logs/rescored-{numbers[0]}.csv", numbers)

    def compact(self, _):
        numbers = [number for path in list(self.paths) for number in self.delete(path)]
        self._write(f"logs/all-{len(self.days)}.parquet", numbers)

    def _write(self, path, numbers):
        write(path, *(self.days[number] for number in numbers))
        self.paths[path] = numbers


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(60))
def test_random_nights_equal_one_run_or_are_refused(seed):
    rng = np.random.default_rng(seed)
    folder = Folder(rng)
    names = {name for name in OPTIONS if rng.random() < 0.35}
    harmless = [folder.touch, folder.move, folder.compress]
    is_ordinary = seed % 2 == 0
    events = harmless if is_ordinary else [*harmless, folder.delete, folder.rescore, folder.compact]
    named_days = {}
    for number in range(7):
        if number and rng.random() < 0.6:
            events[rng.integers(len(events))](str(rng.choice(list(folder.paths))))
        folder.add_day()
        is_odd = not is_ordinary and number > 0
        tonight = (
            names ^ {str(rng.choice(list(OPTIONS)))} if is_odd and rng.random() < 0.3 else names
        )
        options = with_what_they_need(tonight)
        paths = list(folder.paths)[-1:] if is_odd and rng.random() < 0.3 else list(folder.paths)
        before = Path("state").read_bytes() if number else None
        try:
            result = night(*paths, **options)
        except InputError:
            assert is_odd
            assert Path("state").read_bytes() == before
            continue
        named_days |= {
            number: folder.days[number] for path in paths for number in folder.paths[path]
        }
        rows = pd.concat(named_days.values())
        value, count = expected_average_precision(rows, options)
        assert result.rows == load("state").rows == count
        assert result.average_precision == pytest.approx(value, nan_ok=True)


CHANGES = [
    {"weight": "id"},
    {"score": "id"},
    {"label": "flag"},
    {"units": "g"},
    {"amounts": "id"},
    {"maturity": "1h"},
    {"where": "g = 'a'"},
    {"since": "2026-01-01T06:00"},
    {"timezone": "Asia/Tokyo"},
    {"positives": {"id": [0]}, "id": "id", "maturity": 0},
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: next(iter(change)))
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_night_is_refused_if_an_option_differs_from_the_historys(change, is_forgotten):
    first, second = (change, {}) if is_forgotten else ({}, change)
    write("logs/0.csv", day(0).assign(flag=1 - day(0).label))
    night("logs", time="t", **first)
    if not (is_forgotten and change.keys() & {"score", "label"}):
        with pytest.raises(InputError, match="The history"):  # Even without a new file.
            night("logs", time="t", **second)
    write("logs/1.csv", day(1).assign(flag=1 - day(1).label))
    with pytest.raises(InputError, match="The history"):
        night("logs", time="t", **second)
    assert night("logs", time="t", **first).rows > 400


@pytest.mark.parametrize("end", [{"until": "2026-01-01T12:00"}, {"as_of": "2026-01-01T12:00"}])
def test_the_end_of_a_history_cannot_move_back(end):
    write("log.csv", day(0))
    night("log.csv", time="t")
    with pytest.raises(InputError, match="already counted rows up to"):
        night("log.csv", time="t", **end)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"where": "g not like 'b%'"}, {"where": "not (G like 'b%')"}),
        ({"where": "g in ('a', 'c') and id >= 0"}, {"where": ["0.0 <= id", "g = 'c' or g = 'a'"]}),
        ({"where": "not (g = 'b' or id < 0)"}, {"where": "id >= 0 and g != 'b'"}),
        ({"where": "id between 0 and 900"}, {"where": "id <= 900 and not id < 0"}),
        ({"maturity": "1d"}, {"maturity": 86_400}),
        ({"score": "score"}, {"score": "Score", "timezone": "Z"}),
        ({}, {"score": "score", "missing": "skip", "maturity": 0, "unlabelled": "negative"}),
    ],
)
def test_options_are_compared_by_their_meaning(first, second):
    write("logs/0.csv", day(0), day(1))
    night("logs", time="t", **first)
    write("logs/1.csv", day(2))
    result = night("logs", time="t", **second)
    assert result.rows == evaluate("logs", time="t", **first).rows
    assert len(result.origin.scan_records) == 1


@pytest.mark.parametrize(
    "where", ["g = 'b'", "g like 'a'", "g = 'a' or id < 5", "g = 'a' and id > 5"]
)
def test_another_filter_is_not_taken_for_the_historys(where):
    night(day(0), where="g = 'a'")
    with pytest.raises(InputError, match="with the filter \"g = 'a'\""):
        night(day(1), where=where)


@pytest.mark.parametrize(
    ("saved", "checked"),
    [
        ({}, {"weight": "id"}),
        ({"weight": "id"}, {}),
        ({"weight": "id"}, {"weight": "score"}),
        ({}, {"negative_rate": 0.5}),
        ({"negative_rate": 0.5}, {"negative_rate": 0.25}),
    ],
)
@pytest.mark.filterwarnings("ignore:Few negatives")
def test_a_baseline_that_counts_its_rows_differently_is_refused(saved, checked):
    evaluate(day(0), save="old", **saved)
    with pytest.raises(InputError, match=r"The baseline has (no|the) (weight|negative rate)"):
        check(day(1), baseline="old", max_drop=0.5, **checked)
    assert check(day(1), baseline="old", max_drop=0.5, **saved)


def positives_of(*days):
    rows = pd.concat(days)
    return rows.loc[rows.label == 1, ["id"]]


@pytest.mark.parametrize("rows", [400, 8000])
@pytest.mark.parametrize("nights_listed", [1, 2, 99])
def test_positives_are_counted_against_the_predictions_of_all_nights(rows, nights_listed):
    options = {"positives": "positives.csv", "id": "id", "time": "t", "maturity": 0}
    days = [day(number, rows) for number in range(5)]
    for number in range(4):
        write(f"logs/{number}.parquet", days[number].drop(columns="label"))
        write("positives.csv", positives_of(*days[: number + 1][-nights_listed:]))
        result = night("logs", **options)
    assert_holds(result, *days[:4])
    write("logs/4.parquet", days[4].drop(columns="label").assign(id=-days[4].id))
    write("positives.csv", positives_of(*days[-nights_listed:]))
    with pytest.raises(InputError, match=r"match no prediction.*unmatched"):
        night("logs", **options)


@pytest.mark.parametrize("options", [{}, {"label_time": "came", "unmatched": "skip"}])
def test_a_history_notices_that_its_maturity_is_short(options):
    every = pd.concat([day(number, 200) for number in range(20)])
    delays = np.random.default_rng(99).exponential(4 * 24, len(every)) * HOUR
    every["came"] = (every.t + delays).dt.round("s")

    def add_night(number):
        end = START + 24 * (number + 1) * HOUR
        write(f"logs/{number}.parquet", day(number, 200).drop(columns="label"))
        write("positives.csv", every.loc[(every.label == 1) & (every.came < end), ["id", "came"]])
        if number >= 3:
            night("logs", positives="positives.csv", id="id", time="t", maturity="3d", **options)

    with pytest.raises(InputError, match="maturity"):
        list(map(add_night, range(20)))


@pytest.mark.parametrize(
    "quiet",
    [{"label": [0, 0], "score": [0.0, 0.0]}, {"label": [1, None], "score": [0.9, 0.1]}],
)
def test_a_quiet_night_is_judged_with_its_history(quiet):
    night(day(0), missing="skip")
    assert night(quiet, missing="skip").rows == 400 + sum(
        label is not None for label in quiet["label"]
    )


def test_a_night_of_stray_rows_does_not_make_the_history_mature():
    options = {"time": "t", "maturity": "1d"}
    for number in range(10):
        write(f"logs/{number}.csv", day(number))
    night("logs", **options)
    write("logs/stray.csv", day(100, rows=20)[:8])
    with pytest.raises(InputError, match="far ahead"):
        night("logs", **options)


def test_a_night_in_another_currency_is_refused():
    night(day(0).assign(amount="$5"), amounts="amount")
    with pytest.raises(InputError, match=r"in \$, and some in €"):
        night(day(1).assign(amount="5 €"), amounts="amount")


@pytest.mark.filterwarnings("ignore:Predictions without a label")
def test_a_monitors_events_are_read_on_every_night():
    Path("logs").mkdir()
    days = day(0), day(1).assign(label=0), day(2)  # One day has no line with a label.
    for number in range(3):
        rows = days[number].assign(time=lambda rows: rows.t.astype(str))
        events = rows[["id", "score", "time"]].to_dict("records")
        events += rows.loc[rows.label == 1, ["id", "label", "time"]].to_dict("records")
        events.sort(key=lambda event: event["time"])
        Path(f"logs/{number}.jsonl").write_text(
            "".join(json.dumps(event) + "\n" for event in events)
        )
        result = night("logs", maturity="12h", unlabelled="negative")
    assert_holds(result, *days[:2], day(2)[:200])


@pytest.mark.skipif(sys.platform == "win32", reason="It has no locks to wait for.")
def test_a_second_job_waits_for_the_first_and_no_rows_are_lost():
    for number in range(3):
        write(f"{number}.csv", day(number))
    night("0.csv")
    jobs = []

    def start_second_job(*_):
        if not jobs:
            command = sys.executable, "-m", "streampr", "eval", "state", "2.csv", "--save", "state"
            jobs.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
            assert b"Waiting for another job" in jobs[0].stderr.readline()

    night("1.csv", progress=start_second_job)
    jobs[0].communicate(timeout=60)
    assert jobs[0].returncode == 0
    assert_holds(evaluate("state"), day(0), day(1), day(2))
    assert not list(Path().glob(".streampr*"))


@pytest.mark.parametrize("option", ["positives", "labels"])
def test_the_labels_of_rows_that_wait_must_come_again_when_those_are_counted(option):
    options = {"id": "id", "time": "t", "maturity": "12h", "unmatched": "skip"}
    for number in range(2):
        write(f"logs/{number}.csv", day(number).drop(columns="label"))
        labels = day(number)[["id", "label"]] if option == "labels" else positives_of(day(number))
        write(f"labels/{number}.csv", labels)
        if number == 0:
            night("logs", **options, **{option: "labels/0.csv"})
    with pytest.raises(InputError, match="not in tonight's log of labels"):
        night("logs", **options, **{option: "labels/1.csv"})
    assert_holds(night("logs", **options, **{option: "labels"}), day(0), day(1)[:200])


@pytest.mark.parametrize("unmatched", [None, "skip"])
def test_labels_that_come_long_after_their_rows_were_counted_are_told_from_strays(unmatched):
    options = {"positives": "positives.csv", "id": "id", "time": "t", "maturity": 0}
    strays = pd.DataFrame({"id": -np.arange(1, 50 if unmatched else 1)})
    prompt = [positives_of(day(number))[::2] for number in range(3)]
    for number in range(3):
        write(f"logs/{number}.csv", day(number).drop(columns="label"))
        write("positives.csv", strays, *prompt[: number + 1])
        night("logs", **options, unmatched=unmatched)
    write("logs/3.csv", day(3).drop(columns="label"))
    write("positives.csv", strays, *prompt, positives_of(day(0), day(3)))
    with pytest.raises(InputError, match="after the history counted their rows"):
        night("logs", **options, unmatched=unmatched)


def test_a_history_does_not_guess_which_positives_it_has_counted_as_missed():
    options = {"positives": "positives.csv", "id": "id", "unmatched": "missed"}
    write("logs/0.csv", day(0)[100:].drop(columns="label"))
    write("positives.csv", positives_of(day(0)))
    for _ in range(2):
        assert night("logs", **options).positives == day(0).label.sum()
    write("positives.csv", positives_of(day(0), day(1)))
    with pytest.raises(InputError, match="counted as missed"):
        night("logs", **options)
    write("logs/1.csv", day(1).drop(columns="label"))
    with pytest.raises(InputError, match="count twice"):
        night("logs", **options)


def test_immature_rows_of_a_data_frame_are_not_lost():
    night(day(0), time="t", maturity="6h")
    with pytest.raises(InputError, match=r"a data frame .* immature"):
        night(day(1), time="t", maturity="6h")


@pytest.mark.filterwarnings("ignore:There are no rows")
def test_a_night_may_have_no_positives():
    quiet = day(1)[day(1).label == 0]
    for number, rows in enumerate([day(0), quiet]):
        write("positives.csv", positives_of(rows))
        write(f"logs/{number}.csv", rows.drop(columns="label"))
        result = night("logs", positives="positives.csv", id="id")
    assert_holds(result, day(0), quiet)

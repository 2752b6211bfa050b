"""The files in `c8fa7e7/` were written by that release, with the functions named `write`.

Neither may change.

A history knows its files by path, size and time. So the logs lie in a file system in memory, whose
clock stands still.
"""

import pickle
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from pyarrow import fs
from sklearn.metrics import average_precision_score

import streampr

FROZEN = Path(__file__).with_name("c8fa7e7")
DAY = 86_400
START = 1_735_689_600
ROWS = 200
HISTORIES = {
    "plain": {},
    "periods": {"by": "country", "time": "time", "every": "1d"},
    "filtered": {"where": "country not like 'B%' and id >= 0"},
    "weighted": {"weight": "weight", "negative_rate": 0.5},
    "maturing": {"time": "time", "maturity": "12h"},
    "joined": {"positives": "positives.csv", "id": "id", "time": "time", "maturity": 0},
}


def day(number):
    ids = number * ROWS + np.arange(ROWS)
    label = (ids % 4 == 0).astype(int)
    return {
        "id": ids,
        "time": START + ids * (DAY // ROWS),
        "country": np.where(ids % 3 == 0, "BR", "US"),
        "weight": 1 + ids % 5,
        "label": label,
        "score": (ids * 37 % 101 + 40 * label) / 256,
    }


def days(count):
    logs = [day(number) for number in range(count)]
    return {name: np.concatenate([log[name] for log in logs]) for name in logs[0]}


def store_with(count):
    """Return a file system that holds the logs of so many days, and the ids of their positives."""
    store = fs._MockFileSystem(datetime(2026, 1, 1, tzinfo=UTC))
    store.create_dir("logs")
    every = days(count)
    files = {f"logs/{number}.csv": day(number) for number in range(count)}
    files["positives.csv"] = {"id": every["id"][every["label"] == 1]}
    for path, columns in files.items():
        rows = [columns.keys(), *zip(*columns.values(), strict=True)]
        with store.open_output_stream(path) as file:
            file.write("".join(",".join(map(str, row)) + "\n" for row in rows).encode())
    return store


def partly_labelled(is_fair):
    """A third of the rows have a label. Unless the sample is fair, so have all the high scores."""
    log = days(20)
    known = log["id"] % 9 < 3
    if not is_fair:
        known |= log["score"] >= 0.3
    return log, known


def write(folder):
    for name, options in HISTORIES.items():
        streampr.evaluate(
            "logs", filesystem=store_with(2), save=folder / f"{name}.state", **options
        )
    history = streampr.replay("logs", filesystem=store_with(2))
    (folder / "plain.pickle").write_bytes(pickle.dumps(history))

    for name, is_fair in (("fair", True), ("selected", False)):
        log, known = partly_labelled(is_fair)
        log["label"] = np.where(known, log["label"], np.nan)
        streampr.replay(log, missing="skip").save(folder / f"{name}.state")

        monitor = streampr.Monitor(window="30d", step="1d", maturity="1d")
        monitor.predict(log["id"], log["score"], START)
        monitor.label(log["id"][known], log["label"][known])
        monitor.advance(START + 2 * DAY)
        monitor.save(folder / f"monitor-{name}.state")


def write_nightly(folder):
    history = streampr.ExactPR()
    for count in range(1, 5):
        streampr.replay("logs", filesystem=store_with(count), into=history, **HISTORIES["maturing"])
    history.save(folder / "maturing-nightly.state")


def true_average_precision(name, count):
    """Return the AP of so many days, as the history of that name reads them."""
    log = days(count)
    weights = np.ones(len(log["id"]))
    if name == "filtered":
        weights = 1.0 * (log["country"] == "US")
    if name == "weighted":
        weights = log["weight"] * np.where(log["label"] == 1, 1, 2)
    if name == "maturing":
        weights = 1.0 * (log["time"] <= log["time"].max() - DAY / 2)
    return average_precision_score(log["label"], log["score"], sample_weight=weights)


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_opens_whole(name):
    curve = streampr.load(FROZEN / f"{name}.state").curve()
    assert curve.average_precision == pytest.approx(true_average_precision(name, 2))


def test_a_pickled_history_opens_whole():
    curve = pickle.loads((FROZEN / "plain.pickle").read_bytes()).curve()
    assert curve.average_precision == pytest.approx(true_average_precision("plain", 2))


@pytest.mark.filterwarnings("ignore:Labels without a prediction", "ignore:Few negatives")
@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_takes_further_nights(name, tmp_path):
    path = FROZEN / f"{name}.state"
    for count in (2, 3, 3, 4):
        history = streampr.load(path)
        path = tmp_path / "history.state"
        logs = streampr.Log("logs", filesystem=store_with(count))
        options = HISTORIES[name] | {"filesystem": store_with(count)}
        result = streampr.evaluate([history, logs], save=path, **options)
        assert result.average_precision == pytest.approx(true_average_precision(name, count))


def test_a_fair_sample_opens_whole():
    log, known = partly_labelled(is_fair=True)
    expected = average_precision_score(log["label"][known], log["score"][known])
    assert streampr.evaluate(FROZEN / "fair.state").average_precision == pytest.approx(expected)


def test_selected_labels_wait_to_be_told_what_the_other_rows_are():
    log, known = partly_labelled(is_fair=False)
    path = FROZEN / "selected.state"
    for read in (lambda: streampr.evaluate(path), lambda: streampr.load(path).curve()):
        with pytest.raises(streampr.InputError, match='unlabelled="estimate"'):
            read()
    skipped = streampr.evaluate(path, unlabelled="skip").average_precision
    assert skipped == pytest.approx(
        average_precision_score(log["label"][known], log["score"][known])
    )
    estimated = streampr.evaluate(path, unlabelled="estimate").average_precision
    assert estimated == pytest.approx(average_precision_score(log["label"], log["score"]), abs=0.01)


def test_a_monitor_that_had_the_default_is_not_taken_to_have_asked_to_skip():
    log, known = partly_labelled(is_fair=True)
    expected = average_precision_score(log["label"][known], log["score"][known])
    fair = streampr.load(FROZEN / "monitor-fair.state")
    assert fair.settled().average_precision == pytest.approx(expected)

    log, known = partly_labelled(is_fair=False)
    selected = streampr.load(FROZEN / "monitor-selected.state")
    assert np.isnan(selected.settled().average_precision)
    resumed = streampr.Monitor(window="30d", step="1d", maturity="1d", unlabelled="estimate")
    resumed.merge(selected)
    expected = average_precision_score(log["label"], log["score"])
    assert resumed.settled().average_precision == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("name", "knows_its_end"), [("plain", False), ("periods", True)])
def test_an_earlier_file_that_is_gone_is_of_any_time_up_to_the_historys_end(name, knows_its_end):
    store = store_with(3)
    store.delete_file("logs/0.csv")
    sources = [streampr.load(FROZEN / f"{name}.state"), "logs"]
    options = HISTORIES[name] | {"filesystem": store, "time": "time"}
    if not knows_its_end:
        with pytest.raises(streampr.InputError, match=r"logs/0\.csv is already counted.*append"):
            streampr.evaluate(sources, **options)
    result = streampr.evaluate(sources, **options, append=not knows_its_end)
    assert result.average_precision == pytest.approx(true_average_precision(name, 3))


def test_an_earlier_file_that_was_moved_is_not_counted_again():
    store = store_with(2)
    store.move("logs/1.csv", "logs/moved.csv")
    history = streampr.load(FROZEN / "periods.state")
    with pytest.raises(streampr.InputError, match="may repeat its rows"):
        streampr.evaluate([history, "logs"], filesystem=store)


def test_a_file_that_was_counted_over_two_nights_is_not_waited_for():
    store = store_with(5)
    for number in range(2):
        store.delete_file(f"logs/{number}.csv")
    sources = [streampr.load(FROZEN / "maturing-nightly.state"), "logs"]
    result = streampr.evaluate(sources, **HISTORIES["maturing"], filesystem=store)
    assert result.average_precision == pytest.approx(true_average_precision("maturing", 5))


def test_the_first_further_night_is_refused_if_its_ids_match_nothing():
    log = day(2)
    broken = {"id": -log["id"], "time": log["time"], "score": log["score"]}
    history = streampr.load(FROZEN / "joined.state")
    with pytest.raises(streampr.InputError, match="match no prediction"):
        streampr.evaluate([history, broken], **HISTORIES["joined"], filesystem=store_with(3))

import gzip
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streampr import ExactPR, InputError, Monitor, load, run_monitor
from tests.monitoring.by_hand import SETTINGS, ByHand, recent_counts
from tests.samples import model

FLAGS = ["--window", "40s", "--step", "10s", "--maturity", "25s", "--thresholds", "0.5"]
FLAGS += ["--unmatched", "skip"]
FOLLOW = ["--follow", "events.jsonl", "--state", "state", "--thresholds", "0.5"]


def stream(rows):
    """Predictions ten a second, and their labels: early, late, repeated or never."""
    labels, scores = model(rows)
    delays = np.random.default_rng(1).uniform(-2, 30, (rows, 2))
    timed = []
    for row in range(rows):
        at = 1_700_000_000 + row / 10
        fields = {"score": scores[row], "time": at, "model": f"v{row % 2}"}
        timed.append((at, {"id": row, **fields}))
        timed += [(at + d, {"id": row, "label": int(labels[row])}) for d in delays[row, : row % 3]]
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def append(text, name="events.jsonl"):
    with Path(name).open("a") as file:
        file.write(text)


def predictions(start, end):
    return lines({"id": row, "score": 0.5, "time": 1.7e9} for row in range(start, end))


def stop(running, number=signal.SIGTERM):
    running.process.send_signal(number)
    running.process.wait(60)
    out, err = running.process.communicate(timeout=60)
    return running.process.returncode, json.loads(out), err


def test_a_file_of_events_gives_the_figures_worked_by_hand(cli):
    events = stream(1000)
    append(lines(events))
    result = cli("monitor", "events.jsonl", *FLAGS, "--by", "model", "--json").json
    expected = ByHand(events)
    assert [group["group"] for group in result["groups"]] == ["v0", "v1"]
    for part in (result, *result["groups"]):
        ap = average_precision_score(*expected.settled(part.get("group")))
        assert part["settled"]["average_precision"] == pytest.approx(ap, abs=1e-12)
        assert recent_counts(part["recent"]) == expected.recent(part.get("group"))
    assert result["dropped"]["unmatched"] == expected.dropped["unmatched"] > 0
    assert f"{ap:.4f}" in cli("monitor", "events.jsonl", *FLAGS, "--by", "model").out


def test_python_does_what_the_flags_do(cli):
    events = stream(1000)
    ExactPR().save("healthy")
    append(lines(events[:700]) + "bad\n")
    errors, options = [], {"by": "model", "state": "state"}
    new = partial(Monitor, **SETTINGS, pos_label=1, resolution=64, max_drop=0.5, baseline="healthy")
    run_monitor(used := new(), "events.jsonl", **options, on_bad_line=errors.append)
    append(lines(events[700:]))
    with pytest.raises(InputError, match="new Monitor"):
        run_monitor(used, "events.jsonl", **options)
    report = run_monitor(new(), Path("events.jsonl"), **options).to_dict()
    assert recent_counts(report["recent"]) == ByHand(events).recent()
    assert ["line 701" in str(error) for error in errors] == [True]
    flags = "--by model --pos-label 1 --resolution 64 --max-drop 0.5 --baseline healthy --json"
    assert report == cli("monitor", "events.jsonl", *FLAGS, *flags.split()).json


def test_a_followed_file_is_read_until_the_caller_says_so(folder):
    append(predictions(0, 5))
    monitor = Monitor()
    result = run_monitor(monitor, "events.jsonl", follow=True, until=lambda: monitor.waiting == 5)
    assert result.lines == {"lines": 5, "bad_lines": 0}


@pytest.mark.parametrize(("window", "step"), [("90m", 540), ("2h", 3600)])
def test_the_default_step_fits_the_window(window, step):
    monitor = Monitor(window=window)
    monitor.predict([1, 2], [0.5, 0.5], [step - 1, step])
    monitor.advance({"90m": 5400, "2h": 7200}[window])
    assert monitor.recent().predictions == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"id": 9, "score": 0.', "not valid JSON"),
        (b"[1, 2]", "not a JSON object"),
        (b"\xff\xfe\0", "not valid JSON"),
        (b'{"id": "\xff", "score": 1}', "not UTF-8"),
        (b'{"score": 0.5}', 'id null in column "id" is missing'),
        (b'{"id": " ", "score": 0.5}', "is missing"),
        (b'{"id": NaN, "score": 0.5}', "is missing"),
        (b'{"id": 9}', "is missing, as is the label"),
        (b'{"id": 9, "score": NaN}', "not a usable number"),
        (b'{"id": 9, "score": "high\\u001b[2J"}', r'"high\x1b[2J"'),
        (b'{"id": 9, "score": 9007199254740993}', "not a usable number"),
        (b'{"id": 9, "score": [0.5]}', "holds a list"),
        (b'{"id": 9, "label": "spam"}', "--pos-label"),
        (b'{"id": 9, "label": -1}', "both 0 and -1"),
        (b'{"id": 9, "score": 0.5, "time": "01/02/2026"}', "not a time"),
        (b'{"id": 9, "score": 0.5, "time": true}', "not a time"),
        (b'{"id": 9, "score": 0.5, "time": 1e300}', "not a time"),
    ],
)
def test_a_bad_line_is_reported_and_costs_no_other(cli, folder, line, message):
    first = b'{"id": 1, "score": 0.9, "label": 0, "time": "2023-11-14T22:13:20Z"}\n'
    (folder / "events").write_bytes(first + line + b'\n{"id": 2, "score": 0.6, "label": 1}\n')
    result = cli("monitor", "events", *FLAGS, "--json")
    assert (result.status, result.json["lines"], result.json["bad_lines"]) == (0, 3, 1)
    assert recent_counts(result.json["recent"]) == (2, 2, 0, 1, 1, 0, 0, 0)
    assert "events, line 2: " in result.err
    assert message in result.err


def test_events_as_people_write_them(cli, folder):
    (folder / "events").write_text(
        '\ufeff{"key": 7, "out": {"p": [0.1, "0.9"]}, "ts": 1700000000000}\r\n\r\n'
        '{"key": 12345678901234567891, "out": {"p": [0, 1]}, "ts": "2023-11-14 23:13:21+01:00"}\n'
        '{"key": "7", "y": "Fraud", "out": null}\n'
        '{"key": 12345678901234567892, "y": "fraud"}\n'
        '{"key": "ééééééééééééééé", "y": "ok"}\n{"key": "ééééééééééééééè", "y": "ok"}\n'
        '{"key": "12345678901234567891", "y": "ok"}',
        encoding="utf-8",
    )
    fields = ["--id", "key", "--score", "out.p[1]", "--label", "y", "--time", "ts"]
    result = cli("monitor", "events", *FLAGS, *fields, "--pos-label", "fraud", "--json")
    assert recent_counts(result.json["recent"]) == (2, 2, 0, 1, 1, 0, 0, 0)
    assert (result.json["now"], result.json["waiting"], result.err) == (1_700_000_001, 5, "")


def test_a_slow_stream_is_answered_at_once_and_moves_on_when_it_stops(start):
    running = start("--window", "2s", "--step", "1s", "--maturity", "1s")
    running.send('{"id": 1, "score": 0.5, "label": 1}\n{"id": 2, ')
    running.wait_for_value("streampr_lines_total", 1)
    running.wait_for(lambda: running.value("streampr_event_time_seconds") > time.time() - 0.5)
    running.wait_for_value("streampr_recent_predictions", 0)
    status, result, err = stop(running, signal.SIGINT)
    assert (status, result["waiting"], result["bad_lines"]) == (130, 0, 0)
    assert "their time is their arrival's" in err


def test_labels_without_times_do_not_hold_the_clock_back(start):
    running = start("--window", "1s", "--step", "1s")
    running.send(predictions(0, 1))
    running.wait_for_value("streampr_waiting_rows", 1)

    def emptied():
        running.send('{"id": 0, "label": 1}\n')
        return running.value("streampr_recent_predictions") == 0

    running.wait_for(emptied)


def test_kills_lose_no_event_and_count_none_twice(start, cli):
    events = stream(6000)
    for event in events:  # An hour to a step, so that no pause here is one.
        event |= {"time": 1.7e9 + 360 * (event["time"] - 1.7e9)} if "time" in event else {}
    text = lines(events)
    size = len(text) // 7 + 1
    parts = [text[at : at + size] for at in range(0, len(text), size)]  # Cut inside lines.
    append(parts[0])
    for written in (1, 3, 5):
        running = start(*FOLLOW, "--maturity", "2h", "--checkpoint-every", "0.05s")
        append(parts[written])
        count = "".join(parts[: written + 1]).count("\n")
        running.wait_for(lambda count=count: load("state").bookmark.lines == count)
        append(parts[written + 1])
        running.process.kill()
        running.process.wait()
    running = start(*FOLLOW, "--maturity", "2h")
    running.wait_for_value("streampr_lines_total", len(events))
    whole = cli("monitor", "events.jsonl", "--thresholds", "0.5", "--maturity", "2h", "--json").json
    assert stop(running) == (0, whole, "")
    assert whole["settled"]["rows"] > 100
    assert load("state").bookmark.lines == len(events)


def renamed():
    Path("events.jsonl").rename("events.jsonl.1")
    Path("events.jsonl").touch()


def copied_and_truncated():
    shutil.copy("events.jsonl", "events.jsonl.1")
    os.truncate("events.jsonl", 0)


@pytest.mark.parametrize("rotate", [renamed, copied_and_truncated])
@pytest.mark.parametrize("stopped", [False, True])
def test_a_rotation_loses_nothing(start, rotate, stopped):
    append(predictions(0, 50))
    running = start(*FOLLOW)
    running.wait_for_value("streampr_waiting_rows", 50)
    stop(running) if stopped else running.process.send_signal(signal.SIGSTOP)
    append(predictions(50, 60))
    rotate()
    append(predictions(60, 200))
    running = start(*FOLLOW) if stopped else running
    running.process.send_signal(signal.SIGCONT)
    running.wait_for_value("streampr_waiting_rows", 200)
    assert stop(running)[1]["lines"] == 200


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ("events.2026-01-01.jsonl", "events.2026-01-02.jsonl"),
        ("events.jsonl.2", "events.jsonl.1"),
        ("events.jsonl.2.gz", "events.jsonl.1"),
    ],
)
def test_two_rotations_lose_nothing(start, names, stopped):
    append(predictions(0, 50))
    running = start(*FOLLOW)
    running.wait_for_value("streampr_waiting_rows", 50)
    stop(running) if stopped else running.process.send_signal(signal.SIGSTOP)
    for at, name in zip((50, 100), names, strict=True):
        append(predictions(at, at + 50))
        path = Path("events.jsonl").rename(name)
        if name.endswith(".gz"):
            packed = gzip.compress(path.read_bytes())
            path.unlink()
            path.write_bytes(packed)
    append(predictions(150, 200))
    running = start(*FOLLOW) if stopped else running
    running.process.send_signal(signal.SIGCONT)
    running.wait_for_value("streampr_waiting_rows", 200)
    assert stop(running)[1]["lines"] == 200


def test_a_feed_that_stalls_comes_back_whole(start):
    running = start("--window", "0.2s", "--step", "0.1s", "--maturity", "0.3s")
    running.send(predictions(0, 5))
    running.wait_for_value("streampr_waiting_rows", 5)
    running.wait_for_value("streampr_recent_predictions", 0)
    time.sleep(1)
    running.send(predictions(5, 10))
    running.wait_for_value("streampr_lines_total", 10)
    result = stop(running)[1]
    assert (result["waiting"], result["dropped"]["late"]) == (10, 0)


def test_new_thresholds_and_limits_keep_the_waiting_ids(cli):
    append(predictions(0, 50))
    cli("monitor", "events.jsonl", "--state", "state", "--thresholds", "0.9")
    append(lines({"id": row, "label": row % 2} for row in range(20)))
    flags = "--thresholds", "0.4", "--min-recall", "0.5", "--max-waiting", "99", "--json"
    [point] = cli("monitor", "events.jsonl", "--state", "state", *flags).json["recent"]["points"]
    assert [point[key] for key in ("threshold", "tp", "fp", "pending")] == [0.4, 10, 10, 30]


def test_the_checkpoints_of_workers_merge(cli):
    for name, first in (("a", 0), ("b", 50)):
        append(predictions(first, first + 50), f"{name}.jsonl")
        cli("monitor", f"{name}.jsonl", "--state", name)
    assert cli("merge", "a", "b", "-o", "both").status == 0
    assert load("both").waiting == 100


def test_a_file_that_was_replaced_is_read_from_its_start_with_a_warning(cli, folder):
    append(predictions(0, 50))
    cli("monitor", "events.jsonl", "--state", "state")
    (folder / "events.jsonl").write_text(predictions(100, 200))
    result = cli("monitor", "events.jsonl", "--state", "state", "--json")
    assert result.json["waiting"] == 150
    assert "after line 50 are lost" in result.err


def test_a_file_that_was_empty_at_the_checkpoint_is_found_after_a_rotation(cli):
    append("")
    cli("monitor", "events.jsonl", "--state", "state")
    append(predictions(0, 50))
    renamed()
    append(predictions(50, 60))
    assert cli("monitor", "events.jsonl", "--state", "state", "--json").json["waiting"] == 60


def test_an_unfinished_last_line_waits_for_the_next_run(cli):
    text = predictions(0, 3)
    for part in (text[:-9], text[-9:]):
        append(part)
        result = cli("monitor", "events.jsonl", "--state", "state", "--window", "15m", "--json")
    assert (result.json["waiting"], result.json["bad_lines"]) == (3, 0)


def test_a_stray_minus_one_costs_no_negatives(cli):
    append(lines({"id": n, "score": 0.9, "label": y} for n, y in enumerate([-1, 0, 0, 1, -1])))
    result = cli("monitor", "events.jsonl", *FLAGS, "--json").json
    assert (result["recent"]["points"][0]["fp"], result["bad_lines"]) == (3, 1)


def test_what_looks_like_a_mistake_is_warned_of(cli):
    events = [(1.7e9, "fraud"), (1.6e9, "ok"), (9e9, "ok")]
    append(lines({"id": t, "score": 0.9, "time": t, "label": y} for t, y in events))
    err = cli("monitor", "events.jsonl", "--by", "modle", "--pos-label", "spam").err
    for words in ('"modle" to group by', 'positive one, "spam"', "as late", "as future"):
        assert words in err


def test_two_monitors_share_neither_a_state_nor_a_port(start, cli):
    append("")
    running = start(*FOLLOW)
    cause = "Error: state is in use by another monitor."
    remedy = "Stop that monitor, or choose another --state."
    assert cli("monitor", *FOLLOW) == (2, "", f"{cause}\n{remedy}\n")
    assert "Cannot listen" in cli("monitor", "events.jsonl", "--listen", running.address).err


def test_a_start_that_fails_leaves_no_state_that_binds_the_next(cli):
    append("")
    command = "monitor", "events.jsonl", "--state", "state"
    assert "Cannot listen" in cli(*command, "--by", "region", "--listen", "no port").err
    assert cli(*command, "--by", "device").status == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["monitor", "events.jsonl", "--state", "state", "--window", "2h"], "window 86400, not"),
        (["monitor", "events.jsonl", "--state", "state", "--pos-label", "2"], "pos label"),
        (["monitor", "events.jsonl", "--state", "exact"], "not the state of a monitor"),
        (["monitor", "events.jsonl", "--state", "events.jsonl"], "not a streampr state"),
        (["monitor", "events.jsonl", "--listen", "http"], "PORT"),
        (["monitor", "events.jsonl", "--maturity", "3 years"], "such as 30s"),
        (["monitor", "events.jsonl", "--state", "state", "--by", "model"], "groups by nothing"),
        (["monitor", "events.jsonl", "--state", "state", "--score", "new"], '"score", not "new"'),
        (["monitor", "absent"], "absent: No such file"),
        (["eval", "state"], "a monitor's checkpoint"),
    ],
)
def test_what_does_not_fit_is_refused_and_no_file_changes(cli, folder, command, message):
    append(predictions(0, 5))
    cli("monitor", "events.jsonl", "--state", "state")
    ExactPR().save("exact")
    files = [folder / name for name in ("events.jsonl", "state", "exact")]
    before = list(map(Path.read_bytes, files))
    result = cli(*command)
    assert (result.status, list(map(Path.read_bytes, files))) == (2, before)
    assert message in result.err


def test_a_terminal_shows_a_live_summary():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "streampr", "monitor"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=terminal, env=environment) as run:
        os.close(terminal)
        run.stdin.write(predictions(0, 3).encode())
        run.stdin.flush()
        shown = b""
        while b"3 predictions" not in shown:
            shown += os.read(screen, 4096)
        assert run.poll() is None
    os.close(screen)
    assert run.returncode == 0


@pytest.mark.parametrize("flag", ["--time", "--unit"])
def test_a_named_field_that_the_predictions_lack_is_refused(cli, flag):
    append(predictions(0, 5))
    result = cli("monitor", "events.jsonl", flag, "tme")
    assert (result.status, 'no field "tme". Its fields are "id"' in result.err) == (2, True)


@pytest.mark.parametrize("field", [{"model.version": "v1"}, {"Model": {"version": "v1"}}])
def test_a_field_is_named_as_for_a_log(cli, field):
    late = [{"id": "a", "score": 0.5} | field, {"id": "a", "is.fraud": 1}]
    append(predictions(0, 500) + lines(late))
    flags = "--by", "model.version", "--label", "is.fraud", "--json"
    [group] = cli("monitor", "events.jsonl", *flags).json["groups"]
    assert (group["group"], group["recent"]["labelled"]) == ("v1", 1)


def test_labels_for_the_positives_alone_give_no_figure_but_the_reason(cli):
    events = [{"id": n, "score": n / 10, "time": 1.7e9} for n in range(4)]
    later = [{"id": f"x{n}", "score": 0, "time": 1.7e9 + 14 * n} for n in (1, 2)]
    append(lines([*events, {"id": 0, "label": 1}, *later]))
    settled = cli("monitor", "events.jsonl", *FLAGS, "--json").json["settled"]
    assert (settled["average_precision"], settled["points"][0]["precision"]) == (None, None)
    assert "--unlabelled negative" in settled["reason"]
    assert "--unlabelled negative" in cli("monitor", "events.jsonl", *FLAGS).out

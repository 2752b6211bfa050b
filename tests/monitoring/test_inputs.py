"""Packed files, and several files at once."""

import bz2
import gzip
import lzma
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from streampr import InputError, Monitor, run_monitor
from streampr.monitoring.daemon import inputs, rotation
from tests.monitoring.by_hand import SETTINGS, ByHand, recent_counts
from tests.monitoring.test_command import FLAGS, FOLLOW, append, lines, predictions, stop, stream


@pytest.mark.parametrize("compression", [gzip, bz2, lzma])
def test_packed_events_on_a_pipe_are_refused(folder, compression):
    os.mkfifo("pipe")
    packed = compression.compress(predictions(0, 5).encode())
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[packed])
    writer.start()
    with pytest.raises(InputError, match="pipe is compressed"):
        run_monitor(Monitor(**SETTINGS), "pipe")
    writer.join()


def test_a_file_that_is_still_being_packed_is_left_alone(start):
    append(predictions(0, 50))
    running = start(*FOLLOW)
    running.wait_for_value("streampr_waiting_rows", 50)
    plain = Path("events.jsonl").rename("events.jsonl.1")
    os.utime(plain, (1e9, 1e9))
    packed = gzip.compress(plain.read_bytes())
    for at, size in ((50, 100), (60, len(packed))):
        Path("events.jsonl.1.gz").write_bytes(packed[:size])
        append(predictions(at, at + 10))
        running.wait_for_value("streampr_waiting_rows", at + 10)
    assert stop(running)[1]["lines"] == 70


def test_a_packed_file_that_was_cut_short_gives_what_it_holds(cli):
    append(predictions(0, 50))
    cli("monitor", "events.jsonl", "--state", "state")
    Path("events.jsonl.1.gz").write_bytes(gzip.compress(predictions(0, 60).encode())[:-8])
    Path("events.jsonl").write_text(predictions(60, 70))
    result = cli("monitor", "events.jsonl", "--state", "state", "--json")
    assert (result.json["waiting"], "cut short" in result.err) == (70, True)


def spooled(events, count=3):
    """Give each id's events to one replica, and each label the time at which it came."""
    Path("spool").mkdir()
    now, timed = 1_700_000_000, []
    for number, event in enumerate(events):
        now = event.get("time", now + 1e-4)
        timed.append({"time": now} | event)
        append(lines(timed[number:]), f"spool/{event['id'] % count}.jsonl")
    return timed


@pytest.mark.parametrize("block", [700, 1 << 21])
def test_backlogs_are_merged_by_time_however_often_the_monitor_restarts(folder, monkeypatch, block):
    monkeypatch.setattr(rotation, "CHUNK_BYTES", block)
    expected = ByHand(events := spooled(stream(1000)))
    append("bad\n", "spool/1.jsonl")
    for _ in range(50):
        reads = iter([False] * 20 + [True])
        monitor = Monitor(**SETTINGS)
        report = run_monitor(
            monitor, "spool/*.jsonl", state="state", until=reads.__next__
        ).to_dict()
        if report["lines"] > len(events):
            break
    assert (report["lines"], report["bad_lines"]) == (len(events) + 1, 1)
    assert recent_counts(report["recent"]) == expected.recent()
    assert {reason: n for reason, n in report["dropped"].items() if n} == expected.dropped


def test_a_wrong_time_holds_back_no_input(cli):
    for name in "ab":
        times = [1.71e9 if (name, n) == ("a", 5) else 1.7e9 + n for n in range(500)]
        events = ({"id": f"{name}{n}", "score": 0.5, "time": at} for n, at in enumerate(times))
        append(lines(events), name)
    assert cli("monitor", "a", "b", *FLAGS, "--json").json["dropped"]["late"] == 0


def test_a_silent_input_stalls_no_other_and_new_files_are_picked_up(folder, monkeypatch):
    monkeypatch.setattr(inputs, "_PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(inputs, "_LOOK_EVERY_SECONDS", 0.0)
    append("", "a.jsonl")
    append(predictions(0, 5), "b.jsonl")
    monitor, deadline = Monitor(), time.monotonic() + 30

    def is_over():
        assert time.monotonic() < deadline
        if monitor.waiting == 5 and not Path("c.jsonl").exists():
            append(predictions(5, 9), "c.jsonl")
            Path("b.jsonl").unlink()
        return monitor.waiting == 9 and len(monitor.bookmark.position) == 2

    run_monitor(monitor, "*.jsonl", follow=True, until=is_over)
    assert monitor.bookmark.lines == 9


def test_files_that_were_moved_or_rotated_are_not_read_again(cli):
    Path("spool").mkdir()
    append(predictions(0, 50), "spool/a.jsonl")
    append(predictions(50, 60), "spool/b.jsonl")
    cli("monitor", "spool/*", "--state", "state")
    Path("spool").rename("moved")
    cli("monitor", "moved/*", "--state", "state")
    Path("moved/a.jsonl").rename("moved/a.jsonl.1")
    append(predictions(60, 70), "moved/a.jsonl")
    result = cli("monitor", "moved/*", "--state", "state", "--json").json
    assert (result["lines"], result["waiting"]) == (70, 70)


def test_a_kill_among_several_inputs_loses_nothing(start, cli):
    events = spooled(stream(3000))
    flags = "spool/*.jsonl", "--thresholds", "0.5"
    running = start(*flags, "--follow", "--state", "state", "--checkpoint-every", "0.05s")
    running.wait_for(lambda: running.value("streampr_lines_total") > 0)
    running.process.send_signal(signal.SIGKILL)
    running.process.wait()
    resumed = cli("monitor", *flags, "--state", "state", "--json").json
    assert (resumed, resumed["lines"]) == (cli("monitor", *flags, "--json").json, len(events))

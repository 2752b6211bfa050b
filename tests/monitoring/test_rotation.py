"""Logs that are rotated: no line is lost, and none counts twice."""

import bz2
import gzip
import hashlib
import lzma
import os
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

from streampr import Monitor, load, run_monitor
from streampr.monitoring.daemon import inputs, rotation
from tests.monitoring.test_command import append, lines, predictions

needs_logrotate = pytest.mark.skipif(
    not shutil.which("logrotate") and not os.environ.get("STREAMPR_REQUIRE_ALL"),
    reason="logrotate is not installed.",
)
pytestmark = pytest.mark.usefixtures("folder", "impatient")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(rotation, "_QUIET_SECONDS", 0.0)
    for name in ("_LOOK_EVERY_SECONDS", "_PATIENCE_SECONDS", "WAIT_SECONDS"):
        monkeypatch.setattr(inputs, name, 0.0)


class Writer:
    """Writes predictions with new ids to a log, which the real logrotate rotates."""

    def __init__(self, options="", path="events.jsonl"):
        self.options, self.path = options, Path(path)
        self.written = self.rotations = 0

    def write(self, count=10):
        append(predictions(self.written, self.written + count), self.path)
        self.written += count

    def rotate(self):
        """Rotate the log, and another worker's whose name starts the same."""
        other = self.path.with_stem(f"{self.path.stem}0")
        append(lines([{"id": f"other {self.rotations}", "score": 0.5}]), other)
        self.rotations += 1
        rules = ["rotate 20", "create", f"dateformat -202601{self.rotations:02}"]
        rules += self.options.split(",")
        logs = f'"{self.path.resolve()}" "{other.resolve()}"'
        Path("rules").write_text(logs + " {\n" + "\n".join(rules) + "\n}\n")
        Path("rules").chmod(0o644)
        subprocess.run(["logrotate", "--force", "--state", "status", "rules"], check=True)

    def go_on(self, rotations, after=10):
        for _ in range(rotations):
            self.write(30)
            self.rotate()
            self.write(after)


def counts(monitor):
    """Return the lines that were read and the distinct ids, which differ if a line came twice."""
    return monitor.bookmark.lines, monitor.waiting


def restarted(*patterns):
    run_monitor(monitor := Monitor(), patterns, state="state")
    return counts(monitor)


def followed(patterns, steps):
    """Follow a log, and take each step after enough reads for all that has been written."""
    script = iter([action for step in [*steps, None] for action in [*[None] * 12, step]])

    def is_over():
        step = next(script, "end")
        if callable(step):
            step()
        return step == "end"

    run_monitor(monitor := Monitor(), patterns, follow=True, state="state", until=is_over)
    return counts(monitor)


def place_after(count, path):
    """Return a place as earlier releases saved it, with neither its first line nor its log."""
    data, status = Path(path).read_bytes(), Path(path).stat()
    data = gzip.decompress(data) if str(path).endswith(".gz") else data
    read = b"".join(data.splitlines(keepends=True)[:count])
    return {
        "offset": len(read),
        "tail": hashlib.sha256(read[-1024:]).hexdigest(),
        "line": count + 1,
        "inode": status.st_ino,
        "written": status.st_mtime,
    }


def save_checkpoint(ids, places):
    """Save a monitor that has read some predictions, with one place for each log."""
    append("".join(predictions(row, row + 1) for row in ids), "read.txt")
    run_monitor(monitor := Monitor(), "read.txt")
    position = {str(Path(log).resolve()): place for log, place in places.items()}
    monitor.take(None, replace(monitor.bookmark, position=position))
    monitor.save("state")


def assert_each_line_counts_once(writer, patterns, running):
    rounds = [(1, 10), (3, 0), (2, 10), (1, 0), (0, 0)]  # After some, the new file stays empty.
    if running:
        result = followed(patterns, [lambda r=r: writer.go_on(*r) for r in rounds])
        assert result == (writer.written, writer.written)
        rounds = [(0, 0), (1, 10)]
    for rotations, after in [(0, 0), *rounds]:
        writer.go_on(rotations, after)
        assert restarted(*patterns) == (writer.written, writer.written)


@needs_logrotate
@pytest.mark.parametrize("moving", ["", "copytruncate"])
@pytest.mark.parametrize("packing", ["", "compress", "compress,delaycompress"])
@pytest.mark.parametrize("naming", ["", "dateext", "extension .jsonl", "dateext,extension .jsonl"])
@pytest.mark.parametrize("pattern", ["events.jsonl", "events[.-]*"])
@pytest.mark.parametrize("running", [False, True])
def test_logrotate_loses_no_line_and_repeats_none(
    caplog, moving, packing, naming, pattern, running
):
    writer = Writer(f"{moving},{packing},{naming}")
    writer.write()
    writer.go_on(3 if "*" in pattern else 0)  # A backlog, where the pattern names it.
    assert_each_line_counts_once(writer, [pattern], running)
    assert "lost" not in caplog.text


@needs_logrotate
@pytest.mark.parametrize("options", ["", "compress", "copytruncate,dateext", "extension .jsonl"])
@pytest.mark.parametrize("running", [False, True])
def test_another_folder_of_old_files_is_read_where_a_pattern_names_it(options, running):
    Path("old").mkdir()
    writer = Writer(f"olddir old,{options}")
    writer.go_on(2)
    assert_each_line_counts_once(writer, ["events.jsonl", "old/events[.-]*"], running)


@needs_logrotate
def test_a_folder_of_old_files_that_is_not_named_is_warned_of(caplog):
    Path("old").mkdir()
    writer = Writer("olddir old")
    writer.write()
    assert followed(["events.jsonl"], [lambda: writer.go_on(1)]) == (50, 50)
    assert "lost" not in caplog.text
    writer.go_on(1)
    assert restarted("events.jsonl") == (60, 60)
    assert "after line 10 are lost. If old files are moved to another folder" in caplog.text


@needs_logrotate
@pytest.mark.parametrize("options", ["nocreate", "nocreate,compress", "addextension .old"])
@pytest.mark.parametrize("running", [False, True])
def test_a_log_may_be_missing_or_its_copies_named_otherwise(options, running):
    writer = Writer(options)
    writer.write()
    if "nocreate" in options:
        writer.write = lambda count: count and Writer.write(writer, count)
    assert_each_line_counts_once(writer, ["events.jsonl*"], running)


@needs_logrotate
@pytest.mark.parametrize("options", ["", "copytruncate,compress", "extension .log,compress"])
@pytest.mark.parametrize("running", [False, True])
def test_a_log_behind_a_symlink_is_rotated_beside_its_target(options, running):
    Path("pod").mkdir()
    writer = Writer(options, "pod/0.log")
    writer.write()
    Path("container.log").symlink_to("pod/0.log")
    assert_each_line_counts_once(writer, ["container.log"], running)


@needs_logrotate
@pytest.mark.parametrize("options", ["", "compress", "extension .jsonl"])
def test_old_copies_are_read_only_once_a_pattern_names_them(options):
    writer = Writer(options)
    writer.go_on(2)
    assert restarted("events.jsonl") == (10, 10)
    writer.go_on(2)
    assert restarted("events.jsonl") == (90, 90)
    assert restarted("events[.-]*") == (160, 160)


@needs_logrotate
@pytest.mark.parametrize("options", ["copytruncate", "copytruncate,compress"])
@pytest.mark.parametrize("running", [False, True])
def test_a_writer_that_keeps_its_place_after_a_truncation_loses_nothing(options, running):
    writer = Writer(options)
    with writer.path.open("w", buffering=1) as file:

        def write(count=10):
            file.write(predictions(writer.written, writer.written + count))
            writer.written += count

        writer.write = write
        write(3000)  # Enough to leave a hole of whole blocks.
        assert_each_line_counts_once(writer, ["events.jsonl"], running)
    assert load("state").bookmark.bad_lines == 0


@needs_logrotate
@pytest.mark.parametrize("options", ["", "compress", "dateext,copytruncate"])
@pytest.mark.parametrize("pattern", ["events.jsonl", "events.jsonl*"])
@pytest.mark.parametrize("after", [0, 10])
@pytest.mark.parametrize("rotations", [0, 2])
def test_a_checkpoint_with_one_place_for_a_log_reads_no_earlier_copy_again(
    options, pattern, after, rotations
):
    writer = Writer(options)
    writer.go_on(2, after)
    restarted("events.jsonl*")
    monitor, log = load("state"), str(writer.path.resolve())
    released = ("offset", "tail", "line", "inode", "written")
    place = {key: monitor.bookmark.position[log][key] for key in released}
    monitor.take(None, replace(monitor.bookmark, position={log: place}))
    monitor.save("state")
    time.sleep(0.02)  # An empty file's place has only its time, which is coarse.
    for named in (pattern, "events.jsonl*"):
        writer.go_on(rotations)
        assert restarted(named) == (writer.written, writer.written)


@needs_logrotate
@pytest.mark.parametrize("options", ["", "compress", "copytruncate"])
@pytest.mark.parametrize("name", ["events.jsonl", "run-20260101.jsonl"])
@pytest.mark.parametrize("wildcard", ["", "*"])
@pytest.mark.parametrize("age", [0, 1, 2])
@pytest.mark.parametrize("rotations", [0, 2])
def test_a_checkpoint_with_one_place_goes_on_from_the_middle_of_any_file(
    options, name, wildcard, age, rotations
):
    writer = Writer(options, name)
    writer.write()
    writer.go_on(3)  # Each copy has 40 lines.
    (file,) = Path().glob(f"{name}.{age}*" if age else name)
    save_checkpoint(range(40 * (3 - age) + 5), {name: place_after(5, file)})
    writer.go_on(rotations)
    assert restarted(name + wildcard) == (writer.written, writer.written)


@needs_logrotate
def test_a_place_that_was_saved_for_one_copy_says_nothing_of_the_older_copies():
    writer = Writer("extension .jsonl")
    writer.write()
    writer.go_on(3)
    places = {
        "events.jsonl": place_after(40, "events.3.jsonl"),
        "events.2.jsonl": place_after(0, "events.2.jsonl"),
        "events.1.jsonl": place_after(5, "events.1.jsonl"),
    }
    save_checkpoint([*range(40), *range(80, 85)], places)
    assert restarted("events[.-]*") == (writer.written, writer.written)


@needs_logrotate
@pytest.mark.parametrize("options", ["nocreate", "nocreate,compress"])
def test_a_checkpoint_with_one_place_repeats_no_copy_while_its_log_is_missing(options):
    writer = Writer(options)
    writer.go_on(2)
    save_checkpoint(range(75), {"events.jsonl": place_after(5, "events.jsonl")})
    for _ in range(2):
        writer.write()
        writer.rotate()
    assert restarted("events.jsonl*") == restarted("events.jsonl*") == (100, 100)
    writer.write()
    assert restarted("events.jsonl*") == (110, 110)


@pytest.mark.parametrize("running", [False, True])
def test_the_rotation_of_a_kubelet_loses_nothing(running):
    Path("pod").mkdir()
    writer = Writer(path="pod/0.log")

    def rotate():
        for plain in Path("pod").glob("0.log.*[0-9]"):
            Path(f"{plain}.tmp").write_bytes(gzip.compress(plain.read_bytes()))
            Path(f"{plain}.tmp").rename(f"{plain}.gz")
            plain.unlink()
        writer.rotations += 1
        writer.path.rename(f"pod/0.log.20260101-1200{writer.rotations:02}")

    writer.rotate = rotate
    writer.write()
    Path("container.log").symlink_to("pod/0.log")
    assert_each_line_counts_once(writer, ["*.log"], running)


def test_a_link_that_is_pointed_at_a_new_file_loses_nothing_of_the_old():
    Path("pod").mkdir()
    for number in range(3):
        append(predictions(20 * number, 20 * number + 10), f"pod/{number}.log")
        Path("link").unlink(missing_ok=True)
        Path("link").symlink_to(f"pod/{number}.log")
        assert restarted("link") == (20 * number + 10, 20 * number + 10)
        append(predictions(20 * number + 10, 20 * number + 20), "link")


def test_a_link_and_its_target_are_one_log():
    append(predictions(0, 10))
    Path("link.jsonl").symlink_to("events.jsonl")
    assert restarted("*.jsonl") == restarted("events.jsonl") == (10, 10)


@pytest.mark.parametrize("pattern", ["events.jsonl", "events.jsonl*"])
def test_lines_that_were_read_between_the_copying_and_the_truncating_repeat_no_others(pattern):
    append(predictions(0, 10))
    steps = [
        lambda: append(predictions(0, 10)[:200], "events.jsonl.1"),
        lambda: shutil.copy("events.jsonl", "events.jsonl.1"),
        lambda: append(predictions(10, 12)),
        lambda: os.truncate("events.jsonl", 0),
        lambda: append(predictions(12, 40)),
    ]
    assert followed([pattern], steps) == restarted(pattern) == (40, 40)


def test_a_writer_may_go_on_in_the_rotated_file():
    append(predictions(0, 10))
    steps = [
        lambda: Path("events.jsonl").rename("events.jsonl.1"),
        lambda: append(predictions(10, 20)),
        lambda: append(predictions(20, 30), "events.jsonl.1"),
    ]
    assert followed(["events.jsonl"], steps) == (30, 30)


@pytest.mark.parametrize("name", ["events.jsonl.1", "events.1.jsonl", "events-20260101.jsonl"])
def test_a_named_file_that_only_looks_like_a_copy_is_followed_too(name):
    append(predictions(0, 10))
    append(predictions(10, 20), name)
    steps = [lambda: append(predictions(20, 30), name), lambda: append(predictions(30, 40))]
    assert followed(["events*"], steps) == (40, 40)


@needs_logrotate
@pytest.mark.parametrize("packing", ["", "compress"])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_numbered_worker_is_not_taken_for_a_dated_copy(packing, is_named):
    options = f"dateext,extension .jsonl,{packing}"
    first, second = Writer(options), Writer(options, "events-1.jsonl")
    second.written = 1000
    patterns = ["events.jsonl", "events-1.jsonl"] if is_named else ["events.jsonl"]
    first.write()
    second.write()
    for writer in (first, second, first, second):
        restarted(*patterns)
        writer.go_on(2)
    expected = 340 if is_named else 170
    assert restarted(*patterns) == (expected, expected)


@needs_logrotate
@pytest.mark.parametrize("options", ["", "compress", "copytruncate"])
def test_files_that_all_begin_with_the_same_line_are_told_apart(options):
    writer = Writer(options)
    for rotations in (0, 1, 3, 2):
        for _ in range(rotations):
            writer.write()
            writer.rotate()
            append('{"started": true}\n')
        writer.write()
        assert restarted("events.jsonl") == (writer.written + writer.rotations, writer.written)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
@pytest.mark.parametrize("log", ["events.jsonl", "run-20260101.jsonl", "3f81726354ab-json.log"])
def test_a_backlog_is_read_oldest_first_however_it_is_packed_or_named(suffix, pack, log):
    for age, name in enumerate([log, f"{log}.9", f"{log}.10.{suffix}"]):
        data = lines([{"id": age, "score": 0.5, "time": 1.7e9 - 86400 * age}]).encode()
        Path(name).write_bytes(pack(data) if age == 2 else data)
        os.utime(name, (1e9, 1e9))
    run_monitor(monitor := Monitor(maturity="1d", window="5d"), f"{log}*")
    assert (monitor.recent().predictions, monitor.dropped["late"]) == (3, 0)


@pytest.mark.parametrize("running", [False, True])
def test_a_packed_log_that_is_still_arriving_loses_no_line(running):
    packed = gzip.compress(predictions(0, 50).encode(), compresslevel=0)
    steps = [
        lambda size=size: Path("events.jsonl.gz").write_bytes(packed[:size])
        for size in (30, 500, 1000, len(packed))
    ]
    if running:
        followed(["*.gz"], steps)
    else:
        for step in steps:
            step()
            restarted("*.gz")
    assert restarted("*.gz") == (50, 50)


def test_a_bad_line_is_reported_under_the_name_of_its_copy(cli):
    append(predictions(0, 2) + "bad\n", "events.jsonl.1")
    append(predictions(2, 4))
    assert "events.jsonl.1, line 3" in cli("monitor", "events.jsonl*").err

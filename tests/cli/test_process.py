"""The program as a real process: pipes, terminals and signals."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from streampr import load
from tests.samples import AP

EVAL = [sys.executable, "-m", "streampr", "eval"]
NAMES = ["--label", "label", "--score", "score"]


@pytest.mark.parametrize(("path", "parquet"), [("-", False), ("-", True), ("/dev/stdin", False)])
def test_a_log_may_come_through_a_pipe(log, path, parquet):
    data = pd.read_csv(log).to_parquet() if parquet else log.read_bytes()
    output = subprocess.check_output([*EVAL, path, "--json"], input=data)
    assert json.load(io.BytesIO(output))["average_precision"] == pytest.approx(AP)


def test_a_log_redirected_to_standard_input_is_not_overwritten(log):
    with log.open() as file:
        result = subprocess.run([*EVAL, "-", "--curve", log], stdin=file, capture_output=True)
    assert (result.returncode, b"overwrite an input" in result.stderr) == (2, True)


def test_a_closed_pipe_ends_quietly_once_the_files_are_written(log):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*EVAL, log, *NAMES, "--save", "state"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")
    assert load("state").rows == 10


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_gives_one_message(log):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*EVAL, log, *NAMES], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 2
    assert result.stderr == b"Error: standard output: No space left on device.\n"


def test_ctrl_c_ends_quietly_and_saves_nothing(folder):
    with subprocess.Popen(
        [*EVAL, "-", *NAMES, "--save", "state"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"label,score\n" + b"1,0.5\n" * 200_000)  # Returns once it is reading.
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == (b"", b"")
    assert (process.returncode, list(folder.iterdir())) == (130, [])


def test_progress_is_shown_on_a_terminal(log):
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    command, screen = [*EVAL, log, "--json"], b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as run:
        os.close(theirs)
        with suppress(OSError):  # As a terminal raises when its last writer has gone.
            while more := os.read(ours, 1 << 16):
                screen += more
        output = run.stdout.read()
    os.close(ours)
    assert b"10 rows" in screen
    assert json.loads(output)["rows"] == 10


def test_names_are_bold_only_on_a_terminal(log):
    ours, theirs = os.openpty()
    subprocess.run([*EVAL, log], stdout=theirs, check=True)
    assert b"\n\x1b[1mRows" in os.read(ours, 1 << 16)
    assert b"\x1b" not in subprocess.check_output([*EVAL, log])
    os.close(ours)
    os.close(theirs)


def test_the_plot_is_the_staircase_of_the_curve(cli, folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "26")
    rows = "1,0.9,1\n0,0.8,6\n1,0.7,1\n1,1.0,0\n"  # A precision of 1, and of 1/4 from half way.
    (folder / "log.csv").write_text("label,score,w\n" + rows)
    lines = cli("eval", "log.csv", "--weight", "w").out.splitlines()
    inside = [line.split("│")[1].rstrip() for line in lines if line.startswith("│")]
    falling = [" " * 10 + "▌"] * 7
    assert inside == ["▀" * 10 + "▌", *falling, " " * 10 + "▀" * 10, "", ""]


def test_the_plot_is_plain_where_the_terminal_is(log):
    output = subprocess.check_output([*EVAL, log], env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert b"+-----" in output
    assert b"\\u" not in output


@pytest.mark.parametrize(
    ("words", "status"), [("- <&-", 2), ("log.csv >&-", 0), ("log.csv 2>&-", 0)]
)
def test_a_closed_standard_stream_gives_no_traceback(log, words, status):
    command = ["sh", "-c", f'"$0" -m streampr eval {words}', sys.executable]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == status
    assert "Traceback" not in run.stderr
    assert "Using column" not in run.stdout


UNUSED = {"pandas", "sqlglot", "wcmatch", "matplotlib", "distributed", "pyarrow.dataset"}
UNUSED |= {"rich", "humanfriendly", "streampr.engine.comparisons"}
UNUSED |= {"streampr.monitoring", "streampr.analysis.diagnosis", "streampr.analysis.sampling"}
UNUSED |= {"streampr.analysis.mistakes"}
UNUSED |= {f"streampr.analysis.{name}" for name in ("comparison", "estimation", "gate")}


@pytest.mark.parametrize("words", [["log.csv"], ["log.csv", "--json"], ["log.parquet"]])
def test_a_plain_eval_imports_nothing_slow_that_it_does_not_use(log, words):
    pd.read_csv(log).to_parquet("log.parquet")
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
    code += "from streampr.cli.main import main; main()"
    run = subprocess.run([sys.executable, "-c", code, "eval", *words], capture_output=True)
    loaded = set(run.stderr.decode().split())
    assert (run.returncode, "streampr.analysis.evaluation" in loaded) == (0, True)
    assert loaded & UNUSED == set()
    assert ("chardet" in loaded) == (words[0] == "log.csv")  # It names the encoding of text.


@pytest.mark.parametrize(
    ("column", "key"),
    [
        (pd.period_range("2026-01", periods=1, freq="M"), "2026-01"),
        (pd.to_datetime(["2026-01-31 09:30:00.000000001"]), "2026-01-31T09:30:00"),
    ],
)
def test_what_pandas_wrote_is_read_though_it_is_not_imported_at_the_start(log, column, key):
    pd.read_csv(log).assign(at=column.repeat(10)).to_parquet("log.parquet")
    assert key.encode() in subprocess.check_output([*EVAL, "log.parquet", "--by", "at", "--json"])


def test_a_new_process_opens_the_state_of_a_monitor():
    path = Path(__file__).parents[1] / "state/ca27561/monitor.state"
    code = "import streampr, sys; print(type(streampr.load(sys.argv[1])).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code, path]).strip() == b"Monitor"

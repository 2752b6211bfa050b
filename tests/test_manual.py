"""The code in the README and the manual runs, and prints what the pages show.

Each page runs from top to bottom in a folder of its own, as a reader would follow it.
"""

import doctest
import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SHELL_ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONUNBUFFERED": "1",  # Keeps the notes and the results in the order that a terminal shows.
}


def run_in_shell(command, last_status=0):
    """Return the exit status, and all that the command printed without spaces at lines' ends."""
    finished = subprocess.run(
        ["bash", "-c", f"(exit {last_status}); {command}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=SHELL_ENVIRONMENT,
    )
    return finished.returncode, re.sub(r" +\n", "\n", finished.stdout)


def check_console(transcript):
    """Three dots stand for any output. A command may fail only if the page shows its status."""
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE)
    assert steps
    status = 0
    for command, shown in steps:
        assert status == 0 or command == "echo $?"
        status, printed = run_in_shell(command, status)
        pattern = ".*".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{printed}"
    assert status == 0, printed


def check_sh(commands):
    """The commands of streampr succeed. The others install it or run these very tests."""
    for command in re.findall(r"^streampr .*", commands, re.MULTILINE):
        status, printed = run_in_shell(command)
        assert status == 0, printed


def check_python(code):
    """The comment after each call of `print` is what it prints."""
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    assert printed.getvalue().splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


CHECKS = {"console": check_console, "sh": check_sh, "python": check_python}


def blocks_of(page):
    pattern = rf"^```({'|'.join(CHECKS)})\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def readers_files(page, folder, request):
    """Give the folder what a reader of the page has: the examples, and for a guide the flights."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    if "make_flight_logs.py" in page.read_text(encoding="utf-8"):
        shutil.copytree(request.getfixturevalue("flight_logs"), folder, dirs_exist_ok=True)


@each_of([page for page in PAGES if blocks_of(page)])
@pytest.mark.usefixtures("readers_files")
def test_a_page_prints_what_it_shows(page):
    for language, code in blocks_of(page):
        CHECKS[language](code)


@each_of([page for page in PAGES if "```pycon" in page.read_text(encoding="utf-8")])
@pytest.mark.usefixtures("readers_files")
def test_a_python_session_gives_what_it_shows(page):
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed


@pytest.mark.parametrize(
    "transcript",
    ["$ echo 1\n2\n", "$ echo 1; echo 2\n1\n", "$ false\n", "$ false\n$ echo 1\n1\n"],
)
def test_a_transcript_that_is_wrong_fails(transcript):
    with pytest.raises(AssertionError):
        check_console(transcript)


def test_the_flights_have_the_figures_that_the_guide_shows(flight_logs):
    """The transcripts are what streampr printed, so scikit-learn vouches for their AP."""
    guide = (ROOT / "docs/guides/evaluate.md").read_text(encoding="utf-8")
    flights = pd.read_parquet(flight_logs / "flights.parquet")
    for month, rows in flights.groupby(flights.time.dt.month):
        expected = average_precision_score(rows.label, rows.score)
        assert re.search(rf"^2013-{month:02}-01 .* {expected:.4f}  \[", guide, re.MULTILINE)

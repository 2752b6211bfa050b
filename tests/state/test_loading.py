"""What a new process imports to open a state. Only a monitor's state may need the monitor."""

import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest

from streampr import ExactPR, Monitor

RELEASED = Path(__file__).with_name("ca27561")
LOAD = "print(type(streampr.load(path)).__name__)"
UNPICKLE = "print(type(pickle.loads(path.read_bytes())).__name__)"
EVALUATE = "try: streampr.evaluate(path)\nexcept streampr.InputError as error: print(error)"


def in_a_new_process(code, file):
    """Return what the code prints, and whether it has imported the monitor."""
    lines = [
        "import pathlib, pickle, sys, streampr",
        "path = pathlib.Path(sys.argv[1])",
        code,
        "print('streampr.monitoring' in sys.modules)",
    ]
    command = [sys.executable, "-c", "\n".join(lines), RELEASED / file]
    *printed, has_monitor = subprocess.check_output(command, text=True).splitlines()
    return " ".join(printed), has_monitor == "True"


@pytest.mark.parametrize(("code", "file"), [(LOAD, "grouped.state"), (UNPICKLE, "grouped.pickle")])
def test_opening_an_accumulator_does_not_import_the_monitor(code, file):
    assert in_a_new_process(code, file) == ("GroupedPR", False)


@pytest.mark.parametrize(("code", "file"), [(LOAD, "monitor.state"), (UNPICKLE, "monitor.pickle")])
def test_a_monitor_opens_before_its_class_has_been_imported(code, file):
    assert in_a_new_process(code, file) == ("Monitor", True)


def test_a_question_refuses_a_monitors_state_without_importing_the_monitor():
    message, has_monitor = in_a_new_process(EVALUATE, "monitor.state")
    assert "monitor.state is a monitor's checkpoint, not an accumulator." in message
    assert "streampr monitor --state" in message
    assert not has_monitor


@pytest.mark.parametrize("kind", [ExactPR, Monitor])
def test_a_pickle_names_only_the_public_load(kind):
    opcodes = pickletools.genops(pickle.dumps(kind(), protocol=3))
    names = {argument for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    assert names == {"streampr load", "_io BytesIO"}

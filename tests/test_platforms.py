"""Systems other than the one that the tests run on."""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

WITHOUT_POSIX = """
import runpy, signal, sys
sys.modules["fcntl"] = None
del signal.SIGHUP, signal.SIGPIPE
"""


def without_posix(program, *arguments):
    command = [sys.executable, "-c", WITHOUT_POSIX + program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, input="")


def test_every_public_name_is_imported_without_fcntl():
    done = without_posix("from streampr import *; print(Monitor().waiting)")
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_the_monitor_says_which_systems_it_needs():
    command = without_posix("runpy.run_module('streampr', run_name='__main__')", "monitor")
    assert (command.returncode, "needs Linux, macOS" in command.stderr) == (2, True)
    call = without_posix("from streampr import *; run_monitor(Monitor())")
    assert "InputError: Running a monitor needs Linux, macOS" in call.stderr


@pytest.mark.parametrize("is_free_threaded", [False, True])
def test_free_threaded_python_is_not_asked_for_the_stable_abi(monkeypatch, is_free_threaded):
    setuptools = pytest.importorskip("setuptools")
    given = {}
    monkeypatch.setattr(setuptools, "setup", given.update)
    monkeypatch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": is_free_threaded}.get)
    runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))
    assert set(given) == (set() if is_free_threaded else {"ext_modules", "options"})

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from streampr.cli.main import run
from tests.samples import KINDS, MERGING

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=3000)
settings.load_profile("seeded")


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


@pytest.fixture(params=MERGING)
def make_merging(request):
    return MERGING[request.param]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return Path()


@pytest.fixture(scope="session")
def flight_logs(tmp_path_factory):
    """A folder with the logs of the guides, which are a year of real flights."""
    logs = tmp_path_factory.mktemp("flights")
    script = Path(__file__).parents[1] / "examples/make_flight_logs.py"
    subprocess.run([sys.executable, script], cwd=logs, check=True)
    return logs


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.getenv("CI"):
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, folder):
    """Run a command line in this process, in an empty working directory."""

    def invoke(*arguments):
        return Result(run(list(map(str, arguments))), *capsys.readouterr())

    return invoke


@pytest.fixture(scope="module")
def client():
    """A Dask cluster of two workers, on loopback."""
    import distributed

    quiet = {"dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        distributed.LocalCluster(2, threads_per_worker=1, host="127.0.0.1", **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client

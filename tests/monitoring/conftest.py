import re
import subprocess
import sys
import time
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Running:
    """A monitor in a process of its own, serving its metrics on a free port."""

    def __init__(self, *flags):
        command = [sys.executable, "-m", "streampr", "monitor", "--json", "--listen", "0", *flags]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(list(map(str, command)), text=True, **pipes)
        self.address = re.search(r"127\.0\.0\.1:\d+", self.process.stderr.readline())[0]

    def send(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def metrics(self):
        return self.get(f"{self.address}/metrics")

    def value(self, name):
        families = text_string_to_metric_families(self.metrics())
        return next(s.value for family in families for s in family.samples if s.name == name)

    def wait_for_value(self, name, value):
        self.wait_for(lambda: self.value(name) == value)

    @staticmethod
    def get(address):
        with LOCAL.open(f"http://{address}", timeout=30) as response:
            return response.read().decode()

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def start(folder):
    started = []
    yield lambda *flags: started.append(Running(*flags)) or started[-1]
    for running in started:
        with running.process:
            running.process.kill()

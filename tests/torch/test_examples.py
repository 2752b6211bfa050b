import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

from sklearn.linear_model import SGDClassifier
from sklearn.metrics import average_precision_score

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_plain_loop(folder, capsys):
    names = runpy.run_path(EXAMPLES / "torch_loop.py")
    scores = names["model"](names["x"][8000:]).detach().cpu()
    expected = average_precision_score(names["y"][8000:].cpu(), scores)
    assert f"Epoch 2: AP {expected:.4f}" in capsys.readouterr().out
    assert list(folder.glob("runs/torch_loop/events.*"))


def test_lightning_on_two_processes_logs_sklearns_value(folder):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, EXAMPLES / "lightning_ddp.py"]
    run = subprocess.run(
        command, capture_output=True, text=True, timeout=240, env=os.environ | loopback
    )
    assert run.returncode == 0, run.stderr
    ours, theirs = re.findall(r"AP (0\.\d+)", run.stdout)
    assert ours == theirs


def test_partial_fit(monkeypatch, capsys):
    scores, decide = [], SGDClassifier.decision_function
    monkeypatch.setattr(
        SGDClassifier, "decision_function", lambda *a: scores.extend(decide(*a)) or decide(*a)
    )
    labels = runpy.run_path(EXAMPLES / "partial_fit.py")["y"]
    recent = average_precision_score(labels[-5000:], scores[-5000:])
    assert capsys.readouterr().out.endswith(f"{recent:.4f}\n")

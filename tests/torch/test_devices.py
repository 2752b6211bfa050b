"""The default device changes no result, and each rank sends from its own GPU.

The meta device stands in for a GPU: a tensor that is made there by mistake cannot be read.
"""

import inspect
import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import distributed

import streampr.torch
from streampr.torch import BinaryAveragePrecision, functional, ranks

GENERATOR = torch.Generator().manual_seed(0)
LOGITS = torch.randn(60, 3, generator=GENERATOR)
CELLS = torch.randint(2, (60, 3), generator=GENERATOR)
BATCHES = {
    "binary": (LOGITS[:, 0], CELLS[:, 0]),
    "multiclass": (LOGITS, torch.arange(60) % 3),
    "multilabel": (LOGITS, CELLS),
}
CLASSES = [name for name in streampr.torch.__all__ if name.lower().startswith(tuple(BATCHES))]
FUNCTIONS = [name for name in dir(functional) if name.startswith(tuple(BATCHES))]
on_grids = pytest.mark.parametrize("thresholds", [None, 5, [0.2, 0.7]])


def batch_and_settings(name, kind, thresholds):
    task = next(task for task in BATCHES if name.lower().startswith(task))
    settings = {"thresholds": thresholds}
    for parameter in inspect.signature(kind).parameters:
        if parameter.startswith(("min_", "num_")):
            settings[parameter] = 0.5 if parameter.startswith("min_") else 3
    return BATCHES[task], settings


@on_grids
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_computes_where_its_batch_is(name, thresholds):
    function = getattr(functional, name)
    batch, settings = batch_and_settings(name, function, thresholds)
    expected = function(*batch, **settings, weight=2.0)
    with torch.device("meta"):
        result = function(*batch, **settings, weight=2.0)
    torch.testing.assert_close(result, expected, equal_nan=True)


@on_grids
@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("device", ["as on a GPU"], indirect=True)
def test_a_metric_on_the_cpu_works_there_whatever_the_default_device(name, thresholds, device):
    kind = getattr(streampr.torch, name)
    batch, settings = batch_and_settings(name, kind, thresholds)
    two_ranks = {"dist_sync_fn": lambda t, group: [t, t], "distributed_available_fn": lambda: True}
    results = []
    for default in ("cpu", "meta"):
        metric, resumed = kind(**settings, **two_ranks), kind(**settings)
        with torch.device(default):
            metric.persistent(True)
            metric.update(*batch)
            step = metric(*batch)
            with metric.sync_context(metric.dist_sync_fn):
                resumed.load_state_dict(metric.state_dict())
            resumed.merge_state(metric)
            saved = metric.state_dict()
            results.append([step, metric.compute(), pickle.loads(pickle.dumps(resumed)).compute()])
            metric.reset()
        assert {tensor.device.type for tensor in saved.values()} == {"cpu"}
    torch.testing.assert_close(*results, equal_nan=True)


def test_a_metric_that_is_built_on_the_default_device_saves_and_loads_its_rows():
    with torch.device("meta"):
        metric = streampr.torch.MulticlassROC(3, thresholds=5)
        metric.persistent(True)
        metric.update(*BATCHES["multiclass"])
        resumed = streampr.torch.MulticlassROC(3, thresholds=5)
        resumed.load_state_dict(metric.state_dict())
        assert {tensor.device for tensor in resumed.compute()} == {metric.device}
    assert resumed.accumulator().rows == 60


@pytest.fixture
def rank_of_four_gpus(monkeypatch):
    """Pretend to be in a process group, on a machine with four GPUs."""
    rank = SimpleNamespace(backends="cuda:nccl", bound_device_id=None, current=0)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_backend_config", lambda group: rank.backends)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: rank.current)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    return rank


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"metric": "cuda:1", "batch": "cuda:2"}, "cuda:1"),
        ({"bound_device_id": torch.device("cuda:3"), "batch": "cuda:2"}, "cuda:3"),
        ({"batch": "cuda:2", "local_rank": 1}, "cuda:2"),
        ({"current": 3, "local_rank": 1}, "cuda:3"),
        ({"local_rank": 1}, "cuda:1"),
        ({"local_rank": 7}, "cuda:0"),
        ({"backends": "cpu:gloo,cuda:nccl", "batch": "cuda:2"}, "cpu"),
        ({"backends": "cpu:gloo,cuda:gloo", "metric": "mps"}, "cpu"),
    ],
)
def test_a_rank_sends_from_its_own_device(rank_of_four_gpus, monkeypatch, facts, expected):
    vars(rank_of_four_gpus).update(facts)
    if "local_rank" in facts:
        monkeypatch.setenv("LOCAL_RANK", str(facts["local_rank"]))
    metric, batch = (torch.device(facts.get(name, "cpu")) for name in ("metric", "batch"))
    assert ranks.sending_device(rank_of_four_gpus, metric, batch) == torch.device(expected)


def test_a_metric_left_on_the_cpu_gathers_on_the_gpu_of_its_rank(rank_of_four_gpus, monkeypatch):
    used = set()
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext(used.add(device)))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: used.add(device) or tensor)
    metric = BinaryAveragePrecision(dist_sync_fn=lambda tensor, group: [tensor, tensor])
    metric.update(*BATCHES["binary"])
    assert (metric.accumulator().rows, used) == (120, {torch.device("cuda:2")})

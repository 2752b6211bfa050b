"""Whole epochs on one device, `compute` included, beside torchmetrics (unchecked) and torcheval.

The batches are made on the device beforehand. Memory is a metric's peak on top of theirs, and is
measured only on a GPU. Each library's value is printed, so that a quick wrong answer shows.

    python benchmarks/bench_gpu.py                               # The batches take up to 6 GB.
    python benchmarks/bench_gpu.py --device cpu --scale 0.002    # Only shows that it runs.
"""

import argparse
import math
from functools import partial
from typing import NamedTuple

import torch
import torcheval.metrics
import torchmetrics
from measure import print_ratio, print_versions, race

import streampr.torch


class Job(NamedTuple):
    title: str
    task: str
    batches: int
    shape: tuple[int, ...]
    """That of one batch of scores."""
    target: float = 2
    """How many times faster than the faster peer streampr is to be."""
    dtype: torch.dtype = torch.float32
    through_forward: bool = False


JOBS = [
    Job("Small batches, through update", "binary", 2000, (256,), 1),
    Job("Small batches, through forward", "binary", 2000, (256,), 1, through_forward=True),
    Job("Clicks", "binary", 1526, (65_536,)),
    Job("Pixels in float32", "binary", 477, (4, 512, 512)),
    Job("Pixels in bfloat16", "binary", 477, (4, 512, 512), dtype=torch.bfloat16),
    Job("527 labels", "multilabel", 80, (250, 527)),
    Job("1,000 classes", "multiclass", 200, (250, 1000)),
]


def batch_of(job, number, device):
    """Return the probabilities and labels of a middling model."""
    noise = torch.randn(job.shape, device=device)
    if job.task == "multiclass":
        rows, classes = job.shape
        target = (torch.arange(rows, device=device) + number * rows) % classes
        return (noise + 3 * torch.nn.functional.one_hot(target, classes)).softmax(1), target
    target = (torch.rand(job.shape, device=device) < 0.05).long()
    return (noise + 1.5 * target - 3).sigmoid().to(job.dtype), target


def with_torchmetrics_api(library, job, data, device):
    sizes = {"num_classes": job.shape[-1], "num_labels": job.shape[-1]}
    metric = library.AveragePrecision(job.task, **sizes, validate_args=False).to(device)
    step = metric if job.through_forward else metric.update
    for batch in data:
        step(*batch)
    return metric.compute()


def with_torcheval(job, data, device):
    if job.task == "binary":
        metric = torcheval.metrics.BinaryAUPRC(device=device)
    elif job.task == "multilabel":
        metric = torcheval.metrics.MultilabelAUPRC(num_labels=job.shape[-1], device=device)
    else:
        metric = torcheval.metrics.MulticlassAUPRC(num_classes=job.shape[-1], device=device)
    for batch in data:
        preds, target = (each.flatten() for each in batch) if job.task == "binary" else batch
        metric.update(preds, target)
        if job.through_forward:  # It has none, so the batch's own value is a second call.
            torcheval.metrics.functional.binary_auprc(preds, target)
    return metric.compute()


def measured(epoch, device):
    """Return an epoch's value and its peak megabytes. Reading the value waits for the device."""
    if device.type != "cuda":
        return float(epoch()), math.nan
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    try:
        value = float(epoch())
    except torch.cuda.OutOfMemoryError:
        return None
    return value, (torch.cuda.max_memory_allocated(device) - before) / 1e6


def run(job, device, scale, rounds):
    torch.manual_seed(0)
    fewest = 1 if job.task == "binary" else 4  # So that every class has a positive.
    count = max(round(job.batches * scale), fewest)
    data = [batch_of(job, number, device) for number in range(count)]
    data[-1][0].sum().item()  # Waits until the device has made them.
    epochs = {
        "streampr": partial(with_torchmetrics_api, streampr.torch, job, data, device),
        "torchmetrics": partial(with_torchmetrics_api, torchmetrics, job, data, device),
        "torcheval": partial(with_torcheval, job, data, device),
    }
    times, results = race({k: partial(measured, v, device) for k, v in epochs.items()}, rounds)
    print(f"\n{job.title}: {count:,} batches of {job.shape}")
    for name, result in results.items():
        if result is None:
            print(f"  {name:14} out of memory")
        else:
            memory = "" if math.isnan(result[1]) else f" {result[1]:9,.0f} MB"
            print(f"  {name:14} {times[name]:9.3f} s{memory}   AP {result[0]:.5f}")
    peers = [name for name, result in results.items() if result and name != "streampr"]
    if device.type == "cuda" and scale == 1 and peers and results["streampr"]:
        print_ratio("  Speed", min(times[name] for name in peers) / times["streampr"], job.target)
        least = min(results[name][1] for name in peers)
        print_ratio("  Device memory", results["streampr"][1] / least, at_most=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="the share of the batches to run")
    parser.add_argument("--rounds", type=int, default=3, help="the best of these is reported")
    options = parser.parse_args()
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.exit(message="There is no GPU. To try the script: --device cpu --scale 0.002\n")
    print_versions("torch", "torchmetrics", "torcheval")
    on_gpu = options.device.type == "cuda"
    print("On", torch.cuda.get_device_name(options.device) if on_gpu else options.device)
    for each in JOBS:
        run(each, options.device, options.scale, options.rounds)

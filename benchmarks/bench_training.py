"""Updates as a training loop makes them, beside torchmetrics and torcheval. Flushes are counted."""

from functools import partial

import torch
import torcheval.metrics
import torchmetrics.classification
from measure import predictions, print_ratio, print_times, print_versions, race

import streampr
import streampr.torch

Theirs = partial(torchmetrics.classification.BinaryAveragePrecision, validate_args=False)
Ours = streampr.torch.BinaryAveragePrecision


def batches(rows, size, device="cpu"):
    labels, scores = predictions(rows, 0.01)
    preds, target = torch.from_numpy(scores).to(device), torch.from_numpy(labels).to(device).long()
    return list(zip(preds.split(size), target.split(size), strict=True))


def epoch(make, data, read=None):
    """Return work that feeds a new metric all the batches, and then perhaps reads it."""

    def work():
        metric = make()
        for first, second in data:
            metric.update(first, second)
        if read:
            read(metric)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    return work


def flush(metric):
    metric._flush()


def small_batches():
    tensors = batches(1 << 21, 256)
    arrays = [(target.numpy(), preds.numpy()) for preds, target in tensors]
    contenders = {
        "ExactPR": epoch(streampr.ExactPR, arrays, flush),
        "HistogramPR": epoch(streampr.HistogramPR, arrays, flush),
        "streampr.torch, exact": epoch(Ours, tensors, flush),
        "torchmetrics, exact": epoch(Theirs, tensors),
        "torchmetrics, 200 bins": epoch(partial(Theirs, thresholds=200), tensors),
        "torcheval, 200 bins": epoch(
            partial(torcheval.metrics.BinaryBinnedAUPRC, threshold=200), tensors
        ),
    }
    times, _ = race(contenders, rounds=3)
    print_times("An update of 256 rows on the CPU", times, "µs", 1e6 / len(tensors))
    print_ratio("  ExactPR", times["torchmetrics, exact"] / times["ExactPR"], 10)
    binned = min(times["torchmetrics, 200 bins"], times["torcheval, 200 bins"])
    print_ratio("  HistogramPR", binned / times["HistogramPR"], 15)


def fresh_value():
    data = batches(10_000_000, 4096)
    ours, theirs = Ours(), Theirs()

    def step(metric):
        metric.update(*data[0])
        return float(metric.compute())

    for metric in (ours, theirs):
        for batch in data:
            metric.update(*batch)
    times, values = race({"streampr": partial(step, ours), "torchmetrics": partial(step, theirs)})
    assert abs(values["streampr"] - values["torchmetrics"]) < 1e-4
    print_times("With 10M rows held, one more batch and a fresh AP", times, "ms", 1e3)
    print_ratio("  Against torchmetrics", times["torchmetrics"] / times["streampr"], 100)


def on_a_gpu():
    data = batches(100_000_000, 65_536, "cuda")
    default = torchmetrics.classification.BinaryAveragePrecision

    def whole(kind, **settings):
        return epoch(lambda: kind(**settings).cuda(), data, lambda metric: metric.compute())

    small = batches(1 << 21, 256, "cuda")
    contenders = {
        "updates, streampr": epoch(lambda: Ours().cuda(), small, flush),
        "updates, torchmetrics": epoch(lambda: Theirs().cuda(), small),
        "exact epoch, streampr": whole(Ours),
        "exact epoch, torchmetrics": whole(default),
        "binned epoch, streampr": whole(Ours, template=streampr.HistogramPR()),
        "binned epoch, torchmetrics": whole(default, thresholds=200),
    }
    times, _ = race(contenders, rounds=2)
    print_times(f"On {torch.cuda.get_device_name()}", times, "s", 1)
    for what, target in (("updates", 2), ("exact epoch", 1), ("binned epoch", 50)):
        print_ratio(
            f"  {what}", times[f"{what}, torchmetrics"] / times[f"{what}, streampr"], target
        )


print_versions("numpy", "torch", "torchmetrics", "torcheval")
small_batches()
fresh_value()
if torch.cuda.is_available():
    on_a_gpu()
else:
    print("\nThere is no GPU, so nothing is measured on one.")

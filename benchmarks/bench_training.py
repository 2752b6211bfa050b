"""Updates as a training loop makes them, beside torchmetrics and torcheval. Flushes are counted."""

from functools import partial

import torch
import torcheval.metrics
import torchmetrics.classification
from measure import predictions, print_ratio, print_times, print_versions, race
from sklearn.metrics import average_precision_score

import streampr
import streampr.torch

Theirs = partial(torchmetrics.classification.BinaryAveragePrecision, validate_args=False)
Ours = streampr.torch.BinaryAveragePrecision


def batches(rows, size):
    labels, scores = predictions(rows, 0.01)
    preds, target = torch.from_numpy(scores), torch.from_numpy(labels).long()
    return list(zip(preds.split(size), target.split(size), strict=True))


def epoch(make, data, read=None):
    """Return work that feeds a new metric all the batches, and then perhaps reads it."""

    def work():
        metric = make()
        for first, second in data:
            metric.update(first, second)
        if read:
            read(metric)

    return work


def flush(counter):
    counter._store.flush() if isinstance(counter, Ours) else counter._flush()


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
    print_ratio("  ExactPR", times["torchmetrics, exact"] / times["ExactPR"], 7)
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


def bfloat16_logits():
    """Print the AP of one ranking as bfloat16 logits, from a modest model to an overconfident one.

    torchmetrics applies a sigmoid in bfloat16, which makes every logit over 6.2 equal to 1.
    """
    generator = torch.Generator().manual_seed(0)
    target = (torch.rand(1_000_000, generator=generator) < 0.01).long()
    ranking = torch.randn(len(target), generator=generator) + 2.5 * target
    print("\nThe AP of 1M bfloat16 logits, 1% of them positive")
    for spread in (1, 2, 3, 4):
        logits = (spread * ranking - 2).bfloat16()
        values = {"scikit-learn": average_precision_score(target, logits.double())}
        for name, metric in (("streampr", Ours()), ("torchmetrics", Theirs())):
            for batch in zip(logits.split(4096), target.split(4096), strict=True):
                metric.update(*batch)
            values[name] = metric.compute()
        figures = ", ".join(f"{name} {value:.3f}" for name, value in values.items())
        print(f"  Standard deviation {spread} within a class: {figures}")


if __name__ == "__main__":
    print_versions("numpy", "torch", "torchmetrics", "torcheval")
    small_batches()
    fresh_value()
    bfloat16_logits()

"""Many curves at once, beside torchmetrics with its validation off: labels, metrics and queries."""

import warnings
from functools import partial

import numpy as np
import torch
import torchmetrics
from measure import predictions, print_ratio, print_times, print_versions, race

import streampr
import streampr.torch

LIBRARIES = {"streampr": streampr.torch, "torchmetrics": torchmetrics.classification}


def tensors(*shape, prevalence=0.005):
    labels, scores = predictions(np.prod(shape), prevalence)
    return torch.from_numpy(scores).view(shape), torch.from_numpy(labels).long().view(shape)


def epoch(make, preds, target, size=256):
    metric = make()
    for batch in zip(preds.split(size), target.split(size), strict=True):
        metric.update(*batch)
    return metric, metric.compute()


def compare(title, work, target, rounds=3):
    times, results = race({name: partial(work, each) for name, each in LIBRARIES.items()}, rounds)
    print_times(title, times, "ms", 1e3)
    print_ratio("  Against torchmetrics", times["torchmetrics"] / times["streampr"], target)
    return results.values()


def mean_ap(library, labels, **settings):
    return library.MultilabelAveragePrecision(labels, validate_args=False, **settings)


def many_labels(rows, labels):
    data = tensors(rows, labels)
    title = f"An epoch's mAP of {rows:,} rows with {labels:,} labels"
    ours, theirs = compare(title, lambda lib: epoch(partial(mean_ap, lib, labels), *data)[1], 5)
    assert abs(ours - theirs) < 1e-5


def binned_labels():
    data = tensors(20_480, 527)
    compare("forward, of 256 rows", lambda lib: mean_ap(lib, 527)(*(t[:256] for t in data)), 1)
    exact = epoch(partial(mean_ap, streampr.torch, 527), *data)[1]
    results = compare(
        "The epoch of 527 labels with thresholds=200",
        lambda lib: epoch(partial(mean_ap, lib, 527, thresholds=200), *data),
        1,
        rounds=1,  # torchmetrics takes over a minute.
    )
    for name, (metric, value) in zip(LIBRARIES, results, strict=True):
        size = sum(state.nbytes for state in metric.metric_state.values())
        print(f"  {name}: a state of {size / 1e6:.1f} MB, and mAP {value:.5f} for {exact:.5f}")


def collection():
    def make(library):
        options = {"task": "binary", "validate_args": False}
        return torchmetrics.MetricCollection(
            library.AveragePrecision(**options),
            library.AUROC(**options),
            library.RecallAtFixedPrecision(min_precision=0.2, **options),
            library.PrecisionRecallCurve(**options),
        )

    data = tensors(1 << 21, prevalence=0.01)
    title = "An epoch of 2M rows with four metrics"
    compare(title, lambda lib: epoch(partial(make, lib), *data, size=1024), 3)


def ranking():
    preds, target = tensors(100_000, 50, prevalence=0.1)
    queries = torch.arange(len(preds))

    def work(library):
        if library is streampr.torch:
            pr = streampr.GroupedPR()
            pr.update(target, preds, groups=queries)
            return pr.mean_average_precision()
        metric = torchmetrics.retrieval.RetrievalMAP(empty_target_action="skip")
        metric.update(preds, target, queries[:, None].expand_as(preds))
        return metric.compute()

    ours, theirs = compare("Mean AP of 100,000 queries of 50 items", work, 10, rounds=2)
    assert abs(ours - theirs) < 1e-4


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Of labels and queries without positives.
    print_versions("numpy", "torch", "torchmetrics")
    many_labels(20_480, 527)
    many_labels(5_120, 5_000)
    binned_labels()
    collection()
    ranking()

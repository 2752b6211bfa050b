"""Exact AP of 10M float32 rows in memory, beside every exact peer. Each may use all cores."""

import rapidstats.metrics
import scors
import sklearn.metrics
import torch
from measure import predictions, print_ratio, print_versions, race
from torcheval.metrics.functional import binary_auprc
from torchmetrics.functional.classification import binary_average_precision

import streampr


def contenders(labels, scores):
    """Give each library its own kind of array, made before the clock starts."""
    preds, target = torch.from_numpy(scores), torch.from_numpy(labels).long()

    def ours():
        pr = streampr.ExactPR()
        pr.update(labels, scores)
        return pr.curve().average_precision

    return {
        "streampr": ours,
        "scikit-learn": lambda: sklearn.metrics.average_precision_score(labels, scores),
        "torchmetrics": lambda: binary_average_precision(preds, target, validate_args=False),
        "torcheval": lambda: binary_auprc(preds, target),
        "rapidstats": lambda: rapidstats.metrics.average_precision(labels, scores),
        "scors": lambda: scors.average_precision(labels, scores),
    }


print_versions("numpy", "scikit-learn", "torch", "torchmetrics", "torcheval", "rapidstats", "scors")
for prevalence, target in ((0.01, 10), (0.5, 4)):
    times, results = race(contenders(*predictions(10_000_000, prevalence)))
    print(f"\n{prevalence:.0%} positives")
    for name, seconds in times.items():
        error = float(results[name]) - results["scikit-learn"]
        print(f"  {name:13} {seconds:6.3f} s   AP off scikit-learn's by {error:8.1e}")
    assert abs(results["streampr"] - results["scikit-learn"]) < 1e-12
    ours = times.pop("streampr")
    print_ratio("  Against the fastest peer", min(times.values()) / ours, target)

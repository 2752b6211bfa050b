"""Each question about several classes, from Python, beside the same job in scikit-learn."""

import warnings
from functools import partial

import numpy as np
from measure import print_ratio, print_times, print_versions, race
from scipy.special import softmax
from sklearn import metrics

import streampr

LEAST_PRECISION = 0.5


def made_up(rows, classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=rows)
    evidence = rng.standard_normal((rows, classes), np.float32)
    evidence[np.arange(rows), labels] += 3
    noise = rng.standard_normal(evidence.shape, np.float32)
    return {"label": labels, "old": softmax(evidence + noise, 1), "new": softmax(evidence, 1)}


def macro_ap(log, model="new"):
    return metrics.average_precision_score(log["label"], log[model])


def evaluated(log):
    predicted = log["new"].argmax(axis=1)
    metrics.confusion_matrix(log["label"], predicted)
    metrics.f1_score(log["label"], predicted, average="macro")
    return macro_ap(log)


def mean_recall(log):
    recalls = []
    for label, scores in enumerate(log["new"].T):
        precision, recall, _ = metrics.precision_recall_curve(log["label"] == label, scores)
        recalls.append(recall[precision >= LEAST_PRECISION].max())
    return np.mean(recalls)


def our_ap(log):
    return streampr.evaluate(log, class_scores="new").to_dict()["average_precision"]


def our_mean_recall(log):
    result = streampr.choose_threshold(log, class_scores="new", min_precision=LEAST_PRECISION)
    return np.mean([chosen["recall"] for chosen in result.to_dict()["classes"]])


def our_difference(log):
    """scikit-learn's has no interval."""
    return streampr.compare(log, class_scores=["old", "new"]).to_dict()["difference"]


JOBS = {
    "evaluate": (our_ap, evaluated),
    "choose_threshold": (our_mean_recall, mean_recall),
    "compare": (our_difference, lambda log: macro_ap(log) - macro_ap(log, "old")),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_versions("numpy", "scikit-learn")
    for rows, classes in ((5000, 5), (1_000_000, 10), (50_000, 1000)):
        log = made_up(rows, classes)
        for name, (ours, theirs) in JOBS.items():
            contenders = {"streampr": partial(ours, log), "scikit-learn": partial(theirs, log)}
            times, results = race(contenders, rounds=2)
            assert np.isclose(*results.values())
            print_times(f"{name}: {rows:,} rows of {classes:,} classes", times, "ms", 1000)
            print_ratio("  Faster", times["scikit-learn"] / times["streampr"], at_least=2)

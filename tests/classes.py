"""A made-up log of three classes, as two models have scored it."""

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import average_precision_score

CLASSES = ["dog", "cat", "fox"]
NEW = [f"new_{name}" for name in CLASSES]
TAGGED = [f"is_{name}" for name in CLASSES]


def animals(rows=3000, seed=0):
    """Each row has one class in `label`, and any number of them in the columns `TAGGED`."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, rows, p=[0.5, 0.35, 0.15])
    is_true = np.eye(3)[truth]
    evidence = rng.normal(is_true * [2, 1.5, 1])
    log = pd.DataFrame(softmax(evidence, axis=1).round(4), columns=CLASSES)
    log[NEW] = softmax(evidence + rng.normal(0.4 * is_true, 0.4), axis=1).round(4)
    log[TAGGED] = np.maximum(is_true, rng.random((rows, 3)) < 0.1).astype(int)
    log["label"] = np.array(CLASSES)[truth]
    log["id"] = np.arange(rows)
    log["shop"] = rng.integers(3, size=rows)
    log["time"] = 1.7e9 + 1000 * log.id
    return log


def class_ap(log, name, prefix=""):
    return average_precision_score(log.label == name, log[prefix + name])


def macro_ap(log, prefix=""):
    return np.mean([class_ap(log, name, prefix) for name in CLASSES if (log.label == name).any()])

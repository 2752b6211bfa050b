"""Rows and accumulators that many tests share."""

import numpy as np

import streampr

LABELS = [0, 1, 1, 1, 1, 0, 1, 0, 0, 0]
SCORES = [0.25, 0.1, 0.25, 0.95, 0.95, 0.25, 0.95, 0.1, 0.1, 0.1]
AP = 5 / 6

# Each is exact on a few rows whose scores are at least 0.001 apart and between 0 and 1.
MERGING = {
    "exact": streampr.ExactPR,
    "histogram": streampr.HistogramPR,
    "grid": lambda **labels: streampr.GridPR(1001, **labels),
}
KINDS = {**MERGING, "rolling": lambda **labels: streampr.RollingPR(10**6, **labels)}


def filled(pr, labels=LABELS, scores=SCORES, **more):
    pr.update(labels, scores, **more)
    return pr


def model(rows, prevalence=0.2, seed=0, separation=1.5):
    """Return the labels and probabilities of a middling classifier."""
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < prevalence
    return labels, 1 / (1 + np.exp(1 - rng.normal(size=rows) - separation * labels))

"""How often 95% intervals hold the truth, in simulations whose truth is known by integration.

Each class's scores are normal with variance 1, and the positives' mean is the separation.
"""

import warnings

import numpy as np
import pyarrow as pa
from scipy.stats import norm
from sklearn.metrics import average_precision_score
from traffic_model import traffic

import streampr
from streampr.analysis.band import RECALLS

TRIALS = 2000
POSITIVES = (50, 500, 5000)
# prevalence, separation, share of negatives kept, spread of the log of the weights
SETTINGS = {
    "weak model": (0.05, 1, 1, 0),
    "middling model": (0.05, 2, 1, 0),
    "strong model": (0.05, 3.5, 1, 0),
    "nearly perfect": (0.3, 5, 1, 0),
    "balanced classes": (0.5, 1.5, 1, 0),
    "uneven weights": (0.05, 2, 1, 1),
    "negatives 1:10": (0.01, 3, 0.1, 0),
    "negatives 1:100": (0.002, 4, 0.01, 0),
}
rng = np.random.default_rng(0)


def true_precision(recall, prevalence, separation):
    alarms = (1 - prevalence) * norm.sf(separation + norm.isf(recall))
    return prevalence * recall / (prevalence * recall + alarms)


def true_ap(prevalence, separation):
    return true_precision((np.arange(10**6) + 0.5) / 10**6, prevalence, separation).mean()


def draw_labels(positives, prevalence, rate=1):
    ones, zeros = rng.poisson([positives, positives * (1 / prevalence - 1) * rate])
    return np.arange(ones + zeros) < ones


def holds(curve, threshold, truths):
    point = curve.at(threshold)
    found = (
        curve.average_precision_interval(),
        curve.precision_interval(point),
        curve.recall_interval(point),
    )
    return [low <= truth <= high for truth, (low, high) in zip(truths, found, strict=True)]


def one_model(positives, prevalence, separation, rate, spread):
    """Return the coverage of AP, and of precision and recall where recall is one half."""
    truths = true_ap(prevalence, separation), true_precision(0.5, prevalence, separation), 0.5
    covered = np.zeros(3)
    for _ in range(TRIALS):
        labels, pr = draw_labels(positives, prevalence, rate), streampr.ExactPR()
        weights = rng.lognormal(0, spread, len(labels)) if spread else None
        pr.update(labels, rng.normal(size=len(labels)) + separation * labels, weights=weights)
        curve = pr.curve().rescaled(negative_rate=rate) if rate < 1 else pr.curve()
        covered += holds(curve, separation, truths)
    return covered / TRIALS


def two_models(positives, correlation, prevalence=0.1, separations=(2, 2.2)):
    """Return the coverage of the difference in AP, and of its band at three recalls."""
    truth = true_ap(prevalence, separations[1]) - true_ap(prevalence, separations[0])
    at = [19, 49, 79]
    gaps = np.diff([true_precision(RECALLS[at], prevalence, each) for each in separations], axis=0)[
        0
    ]
    covered = np.zeros(4)
    for _ in range(TRIALS):
        labels = draw_labels(positives, prevalence)
        a, other = rng.normal(size=(2, len(labels)))
        b = correlation * a + np.sqrt(1 - correlation**2) * other
        table = pa.table(
            {"y": labels, "a": a + separations[0] * labels, "b": b + separations[1] * labels}
        )
        result = streampr.compare(table, scores=["a", "b"])
        (low, high), band = result.difference_interval, result.comparisons[0].band
        covered += [low <= truth <= high, *((band.low[at] <= gaps) & (gaps <= band.high[at]))]
    return covered / TRIALS


def wrong_labels(positives, share=0.003):
    """Return the coverage of AP for a perfect model, a few of whose positives are labelled 0."""
    covered = 0
    for _ in range(TRIALS):
        truly, pr = draw_labels(positives, 0.3), streampr.ExactPR()
        pr.update(truly & (rng.random(len(truly)) > share), truly + rng.random(len(truly)))
        low, high = pr.curve().average_precision_interval()
        covered += low <= 1 - share <= high
    return covered / TRIALS


def repeated_users(trials=TRIALS // 5):
    """Return the coverage without and with units, on 100,000 rows from 5,000 users."""
    logs = (traffic(10**6 + seed, 100_000, 1, users=5000) for seed in range(200))
    labels, scores = np.hstack([(log["label"], log["score"]) for log in logs])
    flagged = scores >= 0.3
    truths = (
        average_precision_score(labels, scores),
        labels[flagged].mean(),
        flagged[labels == 1].mean(),
    )
    covered = np.zeros((2, 3))
    for seed in range(trials):
        log = traffic(seed, 100_000, 1, users=5000)
        for row, units in zip(covered, (None, log["user"]), strict=True):
            pr = streampr.ExactPR()
            pr.update(log["label"], log["score"], units=units)
            row += holds(pr.curve(), 0.3, truths)
    return covered / trials


warnings.filterwarnings("ignore", "Few negatives")
print(f"Percent of {TRIALS:,} trials covered, at {POSITIVES} positives")
print(f"{'':18} {'AP':16}  {'precision':16}  recall")
for name, setting in SETTINGS.items():
    rates = np.transpose([one_model(positives, *setting) for positives in POSITIVES])
    print(f"{name:18}", "    ".join(" ".join(f"{100 * r:4.1f}" for r in row) for row in rates))
for correlation in (0.5, 0.95):
    rates = np.transpose([two_models(positives, correlation) for positives in POSITIVES])
    print(f"Models correlated {correlation}: the difference, and its band at recall 0.2, 0.5, 0.8")
    print(f"{'':18}", "    ".join(" ".join(f"{100 * r:4.1f}" for r in row) for row in rates))
print("AP with a few wrong labels:", *(f"{100 * wrong_labels(n):4.1f}" for n in POSITIVES))
for name, rates in zip(("as rows", "as units"), repeated_users(), strict=True):
    print(f"Repeated users, {name}: AP, precision, recall", *(f"{100 * r:4.1f}" for r in rates))

"""Logs whose truth is known, in which the model's score decides which rows get a label."""

import numpy as np
from sklearn.metrics import average_precision_score

import streampr

THRESHOLD = 0.3


def population(rng, rows, prevalence, blind):
    """Return every row with its truth. The model misses a share `blind` of the positives wholly."""
    truth = rng.random(rows) < prevalence
    signal = truth * (rng.random(rows) >= blind)
    shared, own = rng.standard_normal((2, rows))

    def calibrated(separation, noise):
        odds = np.exp(separation * (noise + separation * (signal - 0.5))) * prevalence
        return odds / (odds + 1 - prevalence)

    score = calibrated(3.0, shared)
    judge = rng.random(rows) < np.where(truth, 0.85, 0.005 + 0.15 * score)
    challenger = calibrated(2.7, 0.6 * shared + 0.8 * own)
    return {"truth": truth, "score": score, "challenger": challenger, "judge": judge}


def true_figures(log):
    truth, flagged = log["truth"], log["score"] >= THRESHOLD
    first, second = (average_precision_score(truth, log[own]) for own in ("score", "challenger"))
    return {
        "AP": first,
        "precision": truth[flagged].mean(),
        "recall": flagged[truth].mean(),
        "challenger's AP": second,
        "difference": second - first,
    }


def reviews(rng, log, flagged=1000, others=500):
    above = log["score"] >= THRESHOLD
    return _drawn(rng, np.where(above, min(flagged / above.sum(), 1), others / (~above).sum()))


def holdout(rng, log, share=0.02):
    return _drawn(rng, np.where(log["score"] >= THRESHOLD, share, 1.0))


def uniform(rng, log, labels=1500):
    return _drawn(rng, np.full(len(log["score"]), labels / len(log["score"])))


def sampled(rng, log, labels=1500, **options):
    probabilities = np.full(len(log["score"]), np.nan)
    source = log | {"row": np.arange(len(probabilities))}
    options = {"scores": ["score"]} | options
    drawn = streampr.sample(source, rows=labels, seed=int(rng.integers(2**32)), **options)
    probabilities[drawn["row"].to_numpy()] = drawn["sampling_probability"].to_numpy()
    return probabilities


def as_seen(log, probabilities, *, recorded=True, unlabelled=None):
    """Return the log as its user has it, with or without the probabilities."""
    seen = {name: log[name] for name in ("score", "challenger")}
    seen["label"] = np.where(np.isnan(probabilities), np.nan, log["truth"])
    seen |= {"sampling_probability": probabilities} if recorded else {}
    return streampr.Log(seen, missing="skip", unlabelled=unlabelled)


def intervals(seen):
    result = streampr.compare(seen, scores=["score", "challenger"])
    curve, point = result.curves[0], result.curves[0].at(THRESHOLD)
    return {
        "AP": curve.average_precision_interval(),
        "precision": curve.precision_interval(point),
        "recall": curve.recall_interval(point),
        "challenger's AP": result.curves[1].average_precision_interval(),
        "difference": result.difference_interval,
    }


def _drawn(rng, chances):
    return np.where(rng.random(len(chances)) < chances, chances, np.nan)

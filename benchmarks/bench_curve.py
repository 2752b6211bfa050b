"""What the questions asked of a curve cost, beside one call of scikit-learn on the same rows."""

import numpy as np
from measure import predictions, race
from sklearn.metrics import average_precision_score

import streampr

labels, scores = predictions(10_000_000, 0.01)
pr = streampr.ExactPR()
pr.update(labels, scores)
few = slice(1_000_000)


def groups():
    grouped = streampr.GroupedPR()
    grouped.update(labels[few], scores[few], groups=np.arange(few.stop) % 10_000)
    return [member.curve().average_precision_interval() for _, member in grouped.items()]


times, _ = race(
    {
        "scikit-learn's AP of 10M rows": lambda: average_precision_score(labels, scores),
        "AP": lambda: pr.curve().average_precision,
        "AP's interval": lambda: pr.curve().average_precision_interval(),
        "choose, with confidence": lambda: pr.curve().choose(min_precision=0.3, confidence=0.95),
        "1M rows into 10,000 groups, and their intervals": groups,
    },
    rounds=3,
)
peer = next(iter(times.values()))
for name, seconds in times.items():
    print(f"{name:50} {1000 * seconds:7.0f} ms {seconds / peer:8.3f} of scikit-learn's")

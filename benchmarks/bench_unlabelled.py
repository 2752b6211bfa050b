"""What is promised of rows without a label, on real flights and by simulation.

python benchmarks/bench_unlabelled.py [refusals | estimates] [runs]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from flights import flights
from sklearn.metrics import average_precision_score

import streampr


def simulated(rows=30_000):
    rng = np.random.default_rng(0)
    label = rng.random(rows) < 0.1
    columns = {
        "label": label.astype(int),
        "score": rng.normal(2.0 * label),
        "shop": rng.integers(200, size=rows),
        "country": rng.choice(3, rows, p=[0.9, 0.09, 0.01]),
        "weight": rng.lognormal(0, 2, rows),
    }
    return pd.DataFrame(columns)


def with_gaps(log, chances, rng):
    return log.assign(label=log.label.where(rng.random(len(log)) < chances))


def refusals(runs):
    """Count the fair samples that are refused. The promise is 1% at most."""
    rng = np.random.default_rng(1)
    month, made_up = flights()[:22_000], simulated(10_000)
    settings = {
        "flights": (month, {}),
        "flights, by carrier and day": (month, {"by": "carrier", "time": "time", "every": "1d"}),
        "flights, weighted by distance": (month, {"by": "dest", "weight": "distance"}),
        "simulated, 200 groups": (made_up, {"by": "shop"}),
        "simulated, very uneven weights": (made_up, {"by": "country", "weight": "weight"}),
    }
    for name, (log, options) in settings.items():
        refused = Counter()
        for share in (0.005, 0.1, 0.5, 0.99):
            for _ in range(runs):
                try:
                    streampr.replay(with_gaps(log, share, rng), missing="skip", **options)
                except streampr.InputError:
                    refused[share] += 1
        print(
            f"{name}: {refused.total()} of {4 * runs} refused, by share {dict(refused)}", flush=True
        )


def estimates(runs):
    """The top 5% of the scores have labels, and a share of the others that differs by group."""
    rng = np.random.default_rng(2)
    quarter, made_up = flights()[:66_000], simulated()
    settings = {
        "flights, by origin": (quarter, "origin"),
        "flights, by day": (quarter.assign(day=quarter.time.dt.dayofyear), "day"),
        "simulated, 3 groups": (made_up, "country"),
        "simulated, 200 groups": (made_up, "shop"),
    }
    for name, (log, by) in settings.items():
        truth = average_precision_score(log.label, log.score)
        truths = {
            key: average_precision_score(rows.label, rows.score) for key, rows in log.groupby(by)
        }
        others = np.array([0.1, 0.2, 0.4])[pd.factorize(log[by])[0] % 3]
        chances = np.where(log.score >= log.score.quantile(0.95), 1, others)
        errors, covered, groups_covered = [], [], []
        for _ in range(runs):
            result = streampr.evaluate(with_gaps(log, chances, rng), by=by, unlabelled="estimate")
            if not np.isnan(result.average_precision):
                errors.append(result.average_precision - truth)
                covered.append(_holds(result, truth))
            for key in rng.choice(list(truths), min(len(truths), 20), replace=False).tolist():
                if not np.isnan(result.groups[key].average_precision):
                    groups_covered.append(_holds(result.groups[key], truths[key]))
        print(
            f"{name}: AP {truth:.3f}, known in {len(errors)} of {runs}, "
            f"bias {np.mean(errors):+.4f}, covered {np.mean(covered):.0%}, "
            f"a group's covered {np.mean(groups_covered):.0%}",
            flush=True,
        )


def _holds(result, truth):
    low, high = result.average_precision_interval
    return low <= truth <= high


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"refusals": refusals, "estimates": estimates}
    for part in sys.argv[1:2] or parts:
        parts[part](int(sys.argv[2]) if sys.argv[2:] else 100)

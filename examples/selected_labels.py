"""Draw a true curve, its estimate from 1,500 chosen labels, and the curve of those rows alone."""

import numpy as np
from matplotlib import pyplot

import streampr

rng = np.random.default_rng(0)
truth = rng.random(1_000_000) < 0.005
items = {"id": np.arange(len(truth)), "score": rng.normal(3.0 * truth)}

drawn = streampr.sample(items, rows=1500, seed=1)
labels = drawn.drop_columns("label").append_column("label", [truth[drawn["id"].to_numpy()]])

logs = {
    "All 1,000,000 labels": streampr.Log(items | {"label": truth}),
    "Estimated from 1,500": streampr.Log(items, labels=labels, id="id"),
    "Those 1,500 alone": streampr.Log(labels, unlabelled="skip"),
}
figure, axes = pyplot.subplots(figsize=(6.4, 4), layout="constrained")
for name, log in logs.items():
    curve = streampr.replay(log).curve()
    curve.plot(axes, f"{name}: AP = {curve.average_precision:.2f}", chance=False)
figure.savefig("selected-labels.png", dpi=110)

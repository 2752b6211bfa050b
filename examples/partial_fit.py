"""Online learning with scikit-learn: each batch is first tested on, and then trained on."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier

import streampr

x, y = make_classification(20_000, weights=[0.95], random_state=0)
model = SGDClassifier(loss="log_loss", alpha=0.01, random_state=0)
so_far, lately = streampr.HistogramPR(), streampr.RollingPR(5000)

first, *batches = np.split(np.arange(len(y)), 100)
model.partial_fit(x[first], y[first], classes=[0, 1])
for number, rows in enumerate(batches, 1):
    scores = model.decision_function(x[rows])
    so_far.update(y[rows], scores)
    lately.update(y[rows], scores)
    model.partial_fit(x[rows], y[rows])
    if number % 33 == 0:
        overall, recent = (pr.curve().average_precision for pr in (so_far, lately))
        print(f"{so_far.rows:,} rows: AP {overall:.4f}, and over the last 5,000 {recent:.4f}")

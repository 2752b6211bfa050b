"""`HistogramPR`: its speed on large batches, and its error for its size beside uniform bins.

With a file name, it also draws the second as docs/images/error-and-memory.png.
"""

import sys

import boost_histogram
import numpy as np
import torch
from measure import predictions, print_ratio, print_times, print_versions, race
from sklearn.metrics import average_precision_score
from torcheval.metrics import BinaryBinnedAUPRC

import streampr

ROWS, BATCH = 20_000_000, 5_000_000


def speed(prevalence, dtype):
    labels, scores = predictions(ROWS, prevalence, dtype)
    batches = list(zip(*(np.split(a, ROWS // BATCH) for a in (labels, scores)), strict=True))

    def ours():
        pr = streampr.HistogramPR()
        for batch in batches:
            pr.update(*batch)
        return pr.curve()

    def torcheval():
        metric = BinaryBinnedAUPRC(threshold=200)
        for target, preds in batches:
            metric.update(torch.from_numpy(preds), torch.from_numpy(target))

    def boost():
        axes = boost_histogram.axis.Regular(200, 0, 1), boost_histogram.axis.Boolean()
        histogram = boost_histogram.Histogram(*axes)
        for target, preds in batches:
            histogram.fill(preds, target)

    times, _ = race({"HistogramPR": ours, "torcheval": torcheval, "boost-histogram": boost}, 3)
    title = f"Batches of 5M, {dtype.__name__}, {prevalence:.0%} positives; the peers at 200 bins"
    print_times(title, times, "ns a row", 1e9 / ROWS)
    print_ratio("  Against torcheval", times["torcheval"] / times["HistogramPR"], at_least=3)
    print_ratio("  Against boost", times["boost-histogram"] / times["HistogramPR"], at_least=1)


def errors():
    """Yield each shape's name, and the bytes and error of both kinds of bins at several sizes."""
    labels, scores = predictions(2_000_000, 0.01, np.float64)
    logits = np.log(scores / (1 - scores))
    shapes = {
        "Spread over 0 to 1": scores,
        "Calibrated to a rare event": 1 / (1 + np.exp(10 - 1.5 * logits)),
        "Overconfident": 1 / (1 + np.exp(-6 * logits)),
    }
    for name, shaped in shapes.items():
        truth, ours, uniform = average_precision_score(labels, shaped), [], []
        for resolution in (4, 16, 64, 256, 1024, 4096):
            pr = streampr.HistogramPR(resolution)
            pr.update(labels, shaped)
            curve = pr.curve()
            ours.append((32 * len(curve.thresholds), abs(curve.average_precision - truth)))
        for bins in (200, 1000, 5000, 25_000, 125_000):  # Each takes two counts of 8 bytes.
            value = average_precision_score(labels, np.floor(shaped * bins))
            uniform.append((16 * bins, abs(value - truth)))
        yield name, ours, uniform


def heavy_tie():
    """Print the width of the bounds where 30% of the rows have one fallback score."""
    labels, scores = predictions(2_000_000, 0.01, np.float64)
    scores[np.random.default_rng(1).random(len(scores)) < 0.3] = 0.6
    print("\nThe width of the bounds, with 30% of the rows tied far below the top")
    for settings in ({}, {"resolution": 65_536}, {"cuts": [0.6]}):
        pr = streampr.HistogramPR(**settings)
        pr.update(labels, scores)
        print(f"  {settings}: {np.diff(pr.curve().average_precision_bounds)[0]:.2g}")


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.3), dpi=110, layout="constrained")
    axes = figure.subplots(1, len(results), sharey=True)
    for ax, (name, ours, uniform) in zip(axes, results, strict=True):
        ax.loglog(*np.transpose(ours), "o-", label="HistogramPR")
        ax.loglog(*np.transpose(uniform), "s--", label="Uniform bins")
        ax.set(title=name, xlabel="Bytes of state")
        ax.grid(color="0.9")
    axes[0].set_ylabel("Error in AP")
    axes[0].legend()
    figure.savefig(path)


print_versions("numpy", "torcheval", "boost-histogram")
for setting in ((0.01, np.float32), (0.5, np.float32), (0.01, np.float64)):
    speed(*setting)
heavy_tie()
results = list(errors())
for name, *kinds in results:
    print(f"\n{name}: the error in AP for a size")
    for kind, points in zip(("HistogramPR", "uniform"), kinds, strict=True):
        print(f"  {kind:12}", "  ".join(f"{size / 1e3:.0f} kB {e:.0e}" for size, e in points))
if sys.argv[1:]:
    draw(results, sys.argv[1])

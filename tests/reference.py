"""Expected values, from scikit-learn, exact arithmetic or the plain wording of a rule."""

import struct
from collections import defaultdict
from fractions import Fraction

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from sklearn.metrics import confusion_matrix_at_thresholds


def exact_ap(labels, scores, weights=None):
    """Return AP as a fraction, or None if there are no positives."""
    masses = defaultdict(lambda: [Fraction(0), Fraction(0)])
    weights = [1] * len(labels) if weights is None else weights
    for label, score, weight in zip(labels, scores, weights, strict=True):
        masses[float(score)][bool(label)] += Fraction(float(weight))
    tp = fp = area = Fraction(0)
    for score in sorted(masses, reverse=True):
        negative, positive = masses[score]
        tp, fp = tp + positive, fp + negative
        area += positive * tp / (tp + fp) if positive else 0
    return area / tp if tp else None


def confusion(labels, scores, threshold, inclusive=True, weights=None):
    """Return (tp, fp, fn, tn) by looking at every row."""
    if np.asarray(scores).dtype == np.float32 and abs(threshold) < 3.4028235677973366e38:
        threshold = float(np.float32(threshold))  # As NumPy compares them.
    labels, scores = np.asarray(labels, bool), np.asarray(scores, np.float64)
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, np.float64)
    flagged = scores >= threshold if inclusive else scores > threshold
    cells = (labels & flagged, ~labels & flagged, labels & ~flagged, ~labels & ~flagged)
    return tuple(weights[cell].sum() for cell in cells)


def matrix(point):
    return point.tp, point.fp, point.fn, point.tn


def assert_is_sklearn_curve(curve, labels, scores, weights=None):
    labels, scores = np.asarray(labels, bool), np.asarray(scores, np.float64)
    used = np.ones(len(labels), bool) if weights is None else np.asarray(weights) > 0
    assert_array_equal(curve.thresholds, np.unique(scores[used])[::-1])
    if not used.any():
        return
    # scikit-learn refuses infinities, so it is given ranks.
    _, fp, _, tp, _ = confusion_matrix_at_thresholds(
        labels, rankdata(scores), pos_label=True, sample_weight=weights
    )
    tolerance = 0 if weights is None else 1e-12
    assert_allclose(curve.tp, tp, rtol=tolerance)
    assert_allclose(curve.fp, fp, rtol=tolerance)
    assert_allclose(curve.precision, tp / (tp + fp), rtol=1e-12)
    assert_allclose(curve.recall, tp / (tp[-1] or np.nan), rtol=1e-12)
    expected = exact_ap(labels, scores, weights)
    assert_allclose(curve.average_precision, np.nan if expected is None else float(expected), 1e-12)


def bin_lows(scores, resolution, cuts=()):
    """Return the lowest score of each bin, splitting cells from the root as the rule is worded."""

    def key(score):
        (bits,) = struct.unpack("<Q", struct.pack("<d", score))
        return 2**64 - 1 - bits if bits >> 63 else bits + 2**63

    cuts = [*cuts, *(float(np.float32(cut)) for cut in cuts if abs(cut) < 3.4028235677973366e38)]
    keys = {float(score) + 0.0: key(float(score) + 0.0) for score in scores}
    cells = [sorted({k >> level for k in keys.values()}, reverse=True) for level in range(65)]
    lows = {}
    for score in sorted(keys):
        level = 64
        while level and (
            keys[score] >> level in cells[level][:resolution]
            or len(cells[level - 1]) <= 8 * resolution
        ):
            level -= 1
        sides = tuple((score > cut) - (score < cut) for cut in cuts)
        lows.setdefault((level, keys[score] >> level, sides), score)
    return sorted(lows.values(), reverse=True)

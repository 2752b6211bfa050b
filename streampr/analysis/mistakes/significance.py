"""How clearly a slice has more than its share of a class's mistakes.

The test compares the slice's share of the mistakes with its share of the other rows. So it holds
however many of each were sampled. It is the likelihood-ratio test of a 2x2 table with a correction
for continuity, which is close to Fisher's exact test far into the tail.
"""

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices

_LEAST_ODDS_RATIO = 1.25
"""A large log shows even tiny differences beyond doubt, and those are not worth a look."""
_NO_MASS = 1e-9
"""Less than this share of a total is what rounding leaves of an empty set of rows."""


def z_scores(inside: Floats, total: Floats, design_effects: Floats) -> Floats:
    """Return each slice's z-score, or 0 unless it has notably more than its share.

    The axes of the sums are those of weights and squared weights, of other rows and mistakes, and
    of the slices. The weights of the mistakes, and those of the others, are 1 on average.

    >>> inside, total = np.array([[[10.0], [30]]] * 2), np.full((2, 2, 1), 100.0)
    >>> z_scores(inside, total, np.ones(1)).round(2).tolist()
    [3.41]
    """
    with np.errstate(all="ignore"):
        outside = total - inside
        share = inside[0].sum(axis=0) / total[0].sum(axis=0)
        # Heavy rows count as fewer. The mistakes or the others may by chance lack the heaviest.
        inflation = (1 - share) * _heaviness(inside, total) + share * _heaviness(outside, total)
        cells = np.array([inside[0], outside[0].clip(0)]) / (inflation * design_effects)
        (right_inside, wrong_inside), (right_outside, wrong_outside) = cells
        is_notable = wrong_inside * right_outside > _LEAST_ODDS_RATIO * right_inside * wrong_outside

        expected = cells.sum(axis=0) * cells.sum(axis=1, keepdims=True) / cells.sum(axis=(0, 1))
        corrected = cells + np.array([[0.5, -0.5], [-0.5, 0.5]])[..., None]
        deviance = 2 * (corrected * np.log(corrected / expected)).sum(axis=(0, 1))
        has_excess = corrected[0, 1] > expected[0, 1]
        return np.where(is_notable & has_excess & (deviance > 0), np.sqrt(deviance), 0.0)


def _heaviness(sums: Floats, total: Floats) -> Floats:
    """Return the weight that counts as one row: the greater of the mistakes' and the others'."""
    weights, squares = sums
    return np.asarray(np.where(weights > _NO_MASS * total[0], squares / weights, 0.0).max(axis=0))


def design_effect(inside: Bools, is_mistake: Bools, weights: Floats, units: Indices) -> float:
    """Return how many rows of a slice say no more than one would, as they share their units.

    That is the variance of the difference between the two shares, with each unit as one draw, over
    its variance with each row as one.
    """
    right_mass, wrong_mass = np.bincount(is_mistake, weights, 2)
    share = weights[inside].sum() / (right_mass + wrong_mass)
    parts = (inside - share) * weights * np.where(is_mistake, 1 / wrong_mass, -1 / right_mass)
    return max(float(np.square(np.bincount(units, parts)).sum() / np.square(parts).sum()), 1.0)

"""How clearly a slice has more than its share of a class's mistakes. `search.py` calls this.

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
_CONTINUITY_CORRECTION = np.array([[0.5, -0.5], [-0.5, 0.5]])[..., None]
"""Yates's: half a mistake moves out of the slice, and the table's margins stay as they are."""


def z_scores(inside: Floats, total: Floats, design_effects: Floats) -> Floats:
    """Return each slice's z-score, or 0 unless it has notably more than its share of mistakes.

    The z-score is the root of G = 2 Σ observed * log(observed / expected). Weighted counts are
    first scaled to the number of independent rows of equal weight that would say as much.

    Args:
        inside: The sums of one class's rows in each slice, with the axes (weights or squared
            weights, right rows or mistakes, slice). The weights of the right rows are 1 on average,
            and so are those of the mistakes.
        total: The same sums for all rows of the class, as one slice.
        design_effects: The `design_effect` of each slice, or 1 if the rows have no units.

    >>> inside, total = np.array([[[10.0], [30]]] * 2), np.full((2, 2, 1), 100.0)
    >>> z_scores(inside, total, np.ones(1)).round(2).tolist()
    [3.41]
    """
    with np.errstate(all="ignore"):
        outside = total - inside
        inside_mass, _ = inside
        outside_mass, _ = outside
        total_mass, _ = total

        # The smaller side of the slice has the more say, as its error is the larger.
        share = inside_mass.sum(axis=0) / total_mass.sum(axis=0)
        row_weight = (1 - share) * _weight_of_one_row(inside, total_mass)
        row_weight += share * _weight_of_one_row(outside, total_mass)
        # The 2x2 tables, with the axes (inside or outside, right rows or mistakes, slice).
        observed = np.array([inside_mass, outside_mass.clip(0)]) / (row_weight * design_effects)
        (right_inside, wrong_inside), (right_outside, wrong_outside) = observed
        is_notable = wrong_inside * right_outside > _LEAST_ODDS_RATIO * right_inside * wrong_outside

        side_totals = observed.sum(axis=1, keepdims=True)
        expected = observed.sum(axis=0) * side_totals / observed.sum(axis=(0, 1))
        corrected = observed + _CONTINUITY_CORRECTION
        g = 2 * (corrected * np.log(corrected / expected)).sum(axis=(0, 1))
        mistakes_inside = (0, 1)
        has_excess = corrected[mistakes_inside] > expected[mistakes_inside]
        return np.where(is_notable & has_excess & (g > 0), np.sqrt(g), 0.0)


def _weight_of_one_row(sums: Floats, total_mass: Floats) -> Floats:
    """Return, for each slice, the weight that counts as one row: Kish's Σ w² / Σ w.

    The mistakes or the right rows may by chance lack the heaviest rows, so the greater of their two
    figures is taken. `sums` has the axes that `z_scores` describes.
    """
    mass, squared_weights = sums
    has_rows = mass > _NO_MASS * total_mass
    return np.asarray(np.where(has_rows, squared_weights / mass, 0.0).max(axis=0))


def design_effect(is_inside: Bools, is_mistake: Bools, weights: Floats, units: Indices) -> float:
    """Return how many rows of a slice say no more than one would, as they share their units.

    The tested figure is the slice's share of the mistakes less its share of the right rows. The
    design effect is its variance with each unit as one draw, over its variance with each row as
    one draw, and is at least 1. Each variance is the sum of the draws' squared residuals.
    """
    right_mass, wrong_mass = np.bincount(is_mistake, weights, minlength=2)
    share = weights[is_inside].sum() / (right_mass + wrong_mass)
    signed_scales = np.where(is_mistake, 1 / wrong_mass, -1 / right_mass)
    row_residuals = (is_inside - share) * weights * signed_scales
    unit_residuals = np.bincount(units, row_residuals)
    ratio = np.square(unit_residuals).sum() / np.square(row_residuals).sum()
    return max(float(ratio), 1.0)

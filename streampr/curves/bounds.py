"""The least and the most that a bin can add to average precision.

The bounds hold for any order, ties and weights of the rows inside each bin. They cover binning
alone, not sampling error.
"""

import numpy as np

from streampr.inputs.arrays import Floats

ROUNDING_MARGIN = 1e-12


def precision_range(
    mass: Floats, tp_above: Floats, fp_above: Floats, fp_through: Floats
) -> tuple[Floats, Floats]:
    """Return the least and the most mean precision of each bin's positives.

    A bin holds positive `mass`, and lies below `tp_above` and `fp_above`. `fp_through` includes
    its own negatives. Precision is highest when its positives tie above all of those, and lowest
    when they lie below them in ever smaller steps, where the mean becomes a logarithm.
    """
    tp = tp_above + mass
    ahead = tp_above + fp_through
    with np.errstate(all="ignore"):
        # Clipped so that log1p(x) / x reaches its limits of 1 and 0 at extreme weights.
        growth = np.clip(mass / ahead, 1e-300, 1e300)
        least = 1 - fp_through / ahead * (np.log1p(growth) / growth)
    return np.where(fp_through > 0, least, 1.0), tp / (tp + fp_above)

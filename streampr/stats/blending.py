"""One estimate from the two readings of the early labels: a smooth model, and an extrapolation.

The model has the less noise, but is biased where the rows are not as smooth as it takes them to be.
The extrapolation has no such bias. So the model counts in full while it lies within the noise of
the extrapolation, and ever less beyond that, as in the estimator of James and Stein. The more
labels there are, the less room that leaves for a bias.
"""

import numpy as np

from streampr.curves.intervals import z_score
from streampr.inputs.arrays import TINY, Floats
from streampr.stats.cohorts import Cohorts
from streampr.stats.estimates import EstimateColumns
from streampr.stats.outcomes import Outcome, OutcomeFigure, OutcomeFigures, OutcomeReader

_TRUSTED_GAP = 2
"""In standard errors of the extrapolated AP. Noise alone makes a larger gap in 5% of logs."""
_TRUSTED_POINT_GAP = 3
"""The same for precision and recall. There may be many thresholds, so each gets more room."""
_ERROR_SHARE = 1 / 2
"""The blend has about this share of the extrapolation's error, which is its least margin."""
_ROUNDING = 1e-6
"""A figure whose labels have all come has no noise, but may still differ by rounding."""


def blended(
    reader: OutcomeReader,
    cohorts: Cohorts,
    modelled: Outcome,
    extrapolated: Outcome,
    estimates: EstimateColumns,
) -> EstimateColumns:
    """Return the figures of the blend, in the intervals of the extrapolation's `estimates`."""
    figures = reader.figures(cohorts, extrapolated)
    trust = _trust(reader.figures(cohorts, modelled), figures)
    from_model = cohorts.segments.repeat(trust) * modelled.positives
    from_extrapolation = cohorts.segments.repeat(1 - trust) * extrapolated.positives
    positives = from_model + from_extrapolation
    per_row = from_model * modelled.per_row + from_extrapolation * extrapolated.per_row
    per_row /= np.maximum(positives, TINY)
    blend = reader.estimates(cohorts, modelled._replace(positives=positives, per_row=per_row))

    least_margin = _ERROR_SHARE * z_score(reader.confidence)
    return blend._replace(
        standard_error=estimates.standard_error,
        average_precision_interval=_holding(
            estimates.average_precision_interval,
            values=blend.average_precision,
            margins=least_margin * figures.average_precision.standard_error,
        ),
        precision_interval=_holding(
            estimates.precision_interval,
            values=blend.precision,
            margins=least_margin * figures.precision.standard_error,
        ),
        recall_interval=_holding(
            estimates.recall_interval,
            values=blend.recall,
            margins=least_margin * figures.recall.standard_error,
        ),
    )


def _trust(modelled: OutcomeFigures, extrapolated: OutcomeFigures) -> Floats:
    """Return the model's share in each cohort's blend, by the figure that strays furthest."""
    strays = [
        _gap_in_errors(modelled.average_precision, extrapolated.average_precision) / _TRUSTED_GAP,
        _gap_in_errors(modelled.precision, extrapolated.precision) / _TRUSTED_POINT_GAP,
        _gap_in_errors(modelled.recall, extrapolated.recall) / _TRUSTED_POINT_GAP,
    ]
    furthest = np.fmax.reduce(np.column_stack(strays), axis=1, initial=1)
    trust: Floats = 1 / furthest**2
    return trust


def _gap_in_errors(modelled: OutcomeFigure, extrapolated: OutcomeFigure) -> Floats:
    gap = np.abs(modelled.value - extrapolated.value.clip(0, 1))
    gap_in_errors: Floats = gap / np.maximum(extrapolated.standard_error, _ROUNDING)
    return gap_in_errors


def _holding(intervals: Floats, values: Floats, margins: Floats) -> Floats:
    """Return intervals that are widened, where need be, to hold the values with their margins."""
    low = np.minimum(intervals[..., 0], values - margins)
    high = np.maximum(intervals[..., 1], values + margins)
    ends: Floats = np.stack([low, high], axis=-1).clip(0, 1)
    return ends

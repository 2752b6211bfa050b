"""One estimate from the two readings of the early labels: a smooth model, and an extrapolation.

`estimator.py` calls this with the two outcomes of `from_early_labels.py`.

The model has less noise, but is biased where the rows are not as smooth as it takes them to be.
The extrapolation has no such bias. So the model counts in full while it lies within the noise of
the extrapolation, and ever less beyond that, as in the estimator of James and Stein. The more
labels there are, the less room that leaves for a bias.
"""

import numpy as np

from streampr.curves.intervals import z_score
from streampr.inputs.arrays import TINY, Floats
from streampr.stats.cohorts import Cohorts
from streampr.stats.estimates import EstimateColumns, clipped_intervals, interval_ends
from streampr.stats.outcomes import Outcome, OutcomeFigure, OutcomeFigures, OutcomeReader

_TRUSTED_GAP = 2
"""In standard errors of the extrapolated AP. Noise alone makes a larger gap in 5% of logs."""
_TRUSTED_POINT_GAP = 3
"""The same for precision and recall. There may be many thresholds, so each gets more room."""
_ERROR_SHARE = 1 / 2
"""The blend has about this share of the extrapolation's error, which is its least margin."""
_LEAST_ERROR = 1e-6
"""A figure whose labels have all come has no noise, but may still differ by rounding."""


def blend_estimates(
    reader: OutcomeReader,
    cohorts: Cohorts,
    modelled: Outcome,
    extrapolated: Outcome,
    extrapolated_estimates: EstimateColumns,
) -> EstimateColumns:
    """Return the figures of the blend of two outcomes, with the intervals of the extrapolation.

    Those intervals are widened where the blend lies outside them, or close to an end.
    """
    extrapolated_figures = reader.figures(cohorts, extrapolated)
    model_share = _model_share(reader.figures(cohorts, modelled), extrapolated_figures)
    blend = reader.estimates(cohorts, _mixed(cohorts, modelled, extrapolated, model_share))

    least_z = _ERROR_SHARE * z_score(reader.confidence)
    return blend._replace(
        standard_error=extrapolated_estimates.standard_error,
        average_precision_interval=_widened_to_hold(
            extrapolated_estimates.average_precision_interval,
            values=blend.average_precision,
            margins=least_z * extrapolated_figures.average_precision.standard_error,
        ),
        precision_interval=_widened_to_hold(
            extrapolated_estimates.precision_interval,
            values=blend.precision,
            margins=least_z * extrapolated_figures.precision.standard_error,
        ),
        recall_interval=_widened_to_hold(
            extrapolated_estimates.recall_interval,
            values=blend.recall,
            margins=least_z * extrapolated_figures.recall.standard_error,
        ),
    )


def _mixed(
    cohorts: Cohorts, modelled: Outcome, extrapolated: Outcome, model_share: Floats
) -> Outcome:
    """Return the weighted mean of two outcomes. It keeps the model's variance, which is zero."""
    from_model = cohorts.segments.repeat(model_share) * modelled.positives
    from_extrapolation = cohorts.segments.repeat(1 - model_share) * extrapolated.positives
    positives = from_model + from_extrapolation
    row_contribution = from_model * modelled.row_contribution
    row_contribution += from_extrapolation * extrapolated.row_contribution
    row_contribution /= np.maximum(positives, TINY)
    return modelled._replace(positives=positives, row_contribution=row_contribution)


def _model_share(modelled: OutcomeFigures, extrapolated: OutcomeFigures) -> Floats:
    """Return the model's share in each cohort's blend: 1 / g², and 1 at most.

    Here g is the largest gap between the outcomes in any figure, in multiples of the trusted gap.
    """
    gaps = [
        _gap_in_errors(modelled.average_precision, extrapolated.average_precision) / _TRUSTED_GAP,
        _gap_in_errors(modelled.precision, extrapolated.precision) / _TRUSTED_POINT_GAP,
        _gap_in_errors(modelled.recall, extrapolated.recall) / _TRUSTED_POINT_GAP,
    ]
    # `fmax` passes over the figures that are NaN.
    largest_gap = np.fmax.reduce(np.column_stack(gaps), axis=1, initial=1)
    share: Floats = 1 / largest_gap**2
    return share


def _gap_in_errors(modelled: OutcomeFigure, extrapolated: OutcomeFigure) -> Floats:
    """Return how far two figures lie apart, in standard errors of the extrapolated figure."""
    gap = np.abs(modelled.value - extrapolated.value.clip(0, 1))
    gap_in_errors: Floats = gap / np.maximum(extrapolated.standard_error, _LEAST_ERROR)
    return gap_in_errors


def _widened_to_hold(intervals: Floats, values: Floats, margins: Floats) -> Floats:
    """Return intervals that are widened, where need be, to hold the values with their margins."""
    low, high = interval_ends(intervals)
    return clipped_intervals(np.minimum(low, values - margins), np.maximum(high, values + margins))

"""The chance of a positive at each age and score, as a smooth model of the early labels has it.

`modelled_labels.py` calls this, with each cohort's rows counted by *stage* of age and by slice of
scores. `rate_fits.py` does the fitting.

The chance is that of the settled rows, shifted on the logit scale by an offset that is smooth in
the score. The offset may be the same at all ages, may have changed once, or may wander. Each of
those hypotheses is fitted, and counts by its posterior probability (Bayesian model averaging).
"""

from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Floats, Indices
from streampr.stats.rate_fits import Counts, fit_rates

STAGE_ENDS = np.array([1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4])
"""The shares of a cohort's rows, from the youngest, that part its *stages* of age.

The young stages are the shorter, since a change there has the fewest labels to show it.
"""
STAGES = len(STAGE_ENDS) + 1
_FEWEST_FOR_A_CHANGE = 30
"""Fewer labels cannot tell the hypotheses apart, so only `_STEADY` is fitted, which is cheap."""
_WANDERING = 0.3
"""How far a stage strays, and drifts, from the one before, as a share of a sudden change."""
_RANK_UNIT = 2
"""An offset of 1 over this many logits of rank is about half a good model's slope of chances."""
_BUMP_PLACES = np.array([-2, -1, 0, 1])
"""In units of rank from the typical positive. More lie below it, where most of the rows are."""
_BUMP_WIDTH = 0.7
"""Neighbouring bumps overlap enough to add up to a smooth curve."""
_BUMP_HEIGHT = 0.5
"""An offset is expected to bend less than it shifts or tilts."""
_COHORTS_AT_ONCE = 256
"""The arrays of this many fits stay in the cache."""


class _Hypothesis(NamedTuple):
    """One way in which the offset may depend on the age."""

    prior: float
    stretch_of_stage: Indices
    """The stages of one *stretch* share an offset."""
    loadings: Floats
    """How much of each independent offset each stretch gets, on the axes (stretch, offset)."""


def _sudden_change(last_changed_stage: int, prior: float) -> _Hypothesis:
    """Return the hypothesis that the stages from the youngest to this one have a further offset."""
    has_changed = np.arange(STAGES) <= last_changed_stage
    return _Hypothesis(
        prior=prior,
        stretch_of_stage=np.where(has_changed, 1, 0),
        loadings=np.array([[1.0, 0.0], [1.0, 1.0]]),
    )


def _wandering(prior: float) -> _Hypothesis:
    """Return the hypothesis that each stage has an offset of its own, close to its neighbours'.

    The offset is the sum of a part that all stages share, a random walk from the oldest stage, and
    noise of each stage's own, such as a storm.
    """
    stages = np.arange(STAGES)
    steps_from_oldest = stages[::-1]
    shared_steps = np.minimum.outer(steps_from_oldest, steps_from_oldest)
    covariance = 1 + _WANDERING**2 * (shared_steps + np.eye(STAGES))
    # Independent offsets with these loadings have that covariance.
    loadings = np.linalg.cholesky(covariance).astype(np.float64)
    return _Hypothesis(prior=prior, stretch_of_stage=stages, loadings=loadings)


_STEADY = _Hypothesis(
    prior=1 / 2, stretch_of_stage=np.zeros(STAGES, np.intp), loadings=np.ones((1, 1))
)
_HYPOTHESES = [
    _STEADY,
    *(_sudden_change(stage, prior=1 / 4 / len(STAGE_ENDS)) for stage in range(len(STAGE_ENDS))),
    _wandering(prior=1 / 4),
]
"""Half of the prior is on no change, and a quarter each on a sudden change and on wandering."""


def modelled_chances(
    labels: Floats, exposure: Floats, base_chances: Floats, ranks: Floats
) -> Floats:
    """Return the chance of a positive on the axes (cohort, stage, slice), in linear time.

    Args:
        labels: The known positives on those axes, counted in independent pieces of evidence.
        exposure: Likewise, the labels that would have come if every row were positive.
        base_chances: The chance by the settled rows, on the axes (cohort, slice).
        ranks: The logit of the share of rows below each slice, on the axes (cohort, slice).
    """
    chances = np.empty_like(labels)

    def fit(cohorts: Indices, hypotheses: list[_Hypothesis]) -> None:
        for start in range(0, len(cohorts), _COHORTS_AT_ONCE):
            block = cohorts[start : start + _COHORTS_AT_ONCE]
            counts = Counts(
                # A label that came sooner than any settled label says nothing of a rate.
                labels=np.where(exposure[block] > 0, labels[block], 0.0),
                exposure=exposure[block],
                base_logits=np.log(base_chances[block] / (1 - base_chances[block])),
                basis=_basis_functions(ranks[block], labels[block].sum(axis=1)),
            )
            chances[block] = _average_over_hypotheses(counts, hypotheses)

    can_show_change = labels.sum(axis=(1, 2)) >= _FEWEST_FOR_A_CHANGE
    fit(np.flatnonzero(can_show_change), _HYPOTHESES)
    fit(np.flatnonzero(~can_show_change), [_STEADY])
    return chances


def _basis_functions(ranks: Floats, labels: Floats) -> Floats:
    """Return a shift, a tilt and some Gaussian bumps, each about as large as it is expected to be.

    They are functions of the rank, so the scale of the scores does not matter. The arguments have
    the axes (cohort, slice), and the result has the axes (cohort, slice, function).
    """
    weights = labels + np.finfo(float).tiny  # The weights of an average must not sum to zero.
    typical_rank = np.average(ranks, axis=1, weights=weights, keepdims=True)
    tilt = ((ranks - typical_rank) / _RANK_UNIT)[..., None]
    shift = np.ones_like(tilt)
    distances = (tilt - _BUMP_PLACES) / _BUMP_WIDTH
    bumps = _BUMP_HEIGHT * np.exp(-(distances**2) / 2)
    return np.concatenate([shift, tilt, bumps], axis=-1)


def _average_over_hypotheses(counts: Counts, hypotheses: list[_Hypothesis]) -> Floats:
    """Fit each hypothesis, and return the mean of their chances by posterior probability.

    That probability is in proportion to the prior times the evidence, in each cohort.
    """
    chances = []  # It gets the axes (hypothesis, cohort, stage, slice).
    log_weights = []  # It gets the axes (hypothesis, cohort).
    for hypothesis in hypotheses:
        # Poisson counts with one rate add up, so a stretch is fitted as one age.
        stretch_count = len(hypothesis.loadings)
        sum_by_stretch = np.eye(stretch_count)[hypothesis.stretch_of_stage].T
        by_stretch = counts._replace(
            labels=sum_by_stretch @ counts.labels, exposure=sum_by_stretch @ counts.exposure
        )
        fit = fit_rates(by_stretch, hypothesis.loadings)
        chances.append(fit.chances[:, hypothesis.stretch_of_stage])
        log_weights.append(np.log(hypothesis.prior) + fit.log_evidence)
    # The largest is taken off first, so that the exponentials stay within float64.
    weights = np.exp(log_weights - np.max(log_weights, axis=0))
    weights /= weights.sum(axis=0)
    averaged: Floats = np.einsum("hc,hcas->cas", weights, chances)
    return averaged

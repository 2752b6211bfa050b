"""The chance of a positive at each age and score, as a smooth model of the early labels has it.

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
"""Fewer labels cannot tell the hypotheses apart, so only the first is fitted, which is cheap."""
_WANDERING = 0.3
"""How far a stage strays, and drifts, from the one before, as a share of a sudden change."""
_RANK_UNIT = 2
"""An offset of 1 over so many logits of rank is about half the slope of a good model's chances."""
_BUMP_PLACES = np.array([-2, -1, 0, 1])
"""In units of rank from the typical positive. More lie below it, where most of the rows are."""
_BUMP_WIDTH = 0.7
"""Neighbouring bumps overlap enough to add up to a smooth curve."""
_BUMP_HEIGHT = 0.5
"""An offset is expected to bend less than it shifts or tilts."""
_COHORTS_AT_ONCE = 256
"""The arrays of so many fits stay in the cache."""


class _Hypothesis(NamedTuple):
    """One way in which the offset may depend on the age."""

    prior: float
    stretches: Indices
    """The stretch of each stage. The stages of a stretch share an offset."""
    loadings: Floats
    """How much of each independent offset (a column) each stretch (a row) gets."""


def _hypotheses() -> list[_Hypothesis]:
    """Half of the prior is on no change, and a quarter each on a sudden change and on wandering."""
    stages = np.arange(STAGES)
    steady = _Hypothesis(prior=1 / 2, stretches=np.zeros(STAGES, np.intp), loadings=np.ones((1, 1)))
    sudden = [
        _Hypothesis(
            prior=1 / 4 / len(STAGE_ENDS),
            stretches=(stages <= last_changed).astype(np.intp),
            loadings=np.array([[1.0, 0.0], [1.0, 1.0]]),
        )
        for last_changed in range(len(STAGE_ENDS))
    ]
    # A random walk from the oldest stage, plus noise of each stage's own, such as a storm.
    shared_steps = np.minimum.outer(stages[::-1], stages[::-1])
    covariance = 1 + _WANDERING**2 * (shared_steps + np.eye(STAGES))
    loadings = np.linalg.cholesky(covariance).astype(np.float64)
    return [steady, *sudden, _Hypothesis(prior=1 / 4, stretches=stages, loadings=loadings)]


_HYPOTHESES = _hypotheses()


def modelled_chances(labels: Floats, exposure: Floats, base: Floats, ranks: Floats) -> Floats:
    """Return the chance of a positive by cohort, stage and score, in time linear in those cells.

    `labels` and `exposure` are as in `Counts`, and count independent pieces of evidence. By cohort
    and score, `base` has the settled chance, and `ranks` the logit of the share of rows below.
    """
    chances = np.empty_like(labels)
    can_show_change = labels.sum(axis=(1, 2)) >= _FEWEST_FOR_A_CHANGE
    for is_chosen, hypotheses in (
        (can_show_change, _HYPOTHESES),
        (~can_show_change, _HYPOTHESES[:1]),
    ):
        chosen = np.flatnonzero(is_chosen)
        for first in range(0, len(chosen), _COHORTS_AT_ONCE):
            cohorts = chosen[first : first + _COHORTS_AT_ONCE]
            counts = Counts(
                # A label that came sooner than any settled label says nothing of a rate.
                labels=np.where(exposure[cohorts] > 0, labels[cohorts], 0.0),
                exposure=exposure[cohorts],
                base=np.log(base[cohorts] / (1 - base[cohorts])),
                shapes=_shapes(ranks[cohorts], labels[cohorts].sum(axis=1)),
            )
            chances[cohorts] = _averaged(counts, hypotheses)
    return chances


def _shapes(ranks: Floats, labels: Floats) -> Floats:
    """Return a shift, a tilt and some bumps, each about as large as it is expected to be.

    They are functions of the rank, so the scale of the scores does not matter.
    """
    typical = np.average(ranks, axis=1, weights=labels + np.finfo(float).tiny, keepdims=True)
    tilt = ((ranks - typical) / _RANK_UNIT)[..., None]
    bumps = _BUMP_HEIGHT * np.exp(-(((tilt - _BUMP_PLACES) / _BUMP_WIDTH) ** 2) / 2)
    return np.concatenate([np.ones_like(tilt), tilt, bumps], axis=-1)


def _averaged(counts: Counts, hypotheses: list[_Hypothesis]) -> Floats:
    chances = []
    log_weights = []
    for prior, stretches, loadings in hypotheses:
        # Poisson counts with one rate add up, so a stretch is fitted as one age.
        merge = np.eye(len(loadings))[stretches].T
        merged = counts._replace(labels=merge @ counts.labels, exposure=merge @ counts.exposure)
        fit = fit_rates(merged, loadings)
        chances.append(fit.chances[:, stretches])
        log_weights.append(np.log(prior) + fit.log_evidence)
    weights = np.exp(log_weights - np.max(log_weights, axis=0))
    weights /= weights.sum(axis=0)
    averaged: Floats = np.einsum("hc,hcas->cas", weights, chances)
    return averaged

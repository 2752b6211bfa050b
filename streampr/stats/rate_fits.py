"""Bayesian regression of counts on a logit scale, for many cohorts at once.

A cell's labels are a Poisson count, whose mean is its exposure times its chance of a positive. The
logit of that chance is a base plus an offset, whose coefficients have standard normal priors. The
mode is found by Fisher scoring, and the evidence by Laplace's approximation.
"""

from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Floats, Indices

_CONVERGED = 1e-2
"""The squared length of a step, in standard errors, under which it would change no figure."""
_MOST_ROUNDS = 30
"""Most fits take under ten. One that is cut short is still better than the base."""
_LARGEST_LOGIT = 30
"""Up to here, a chance and its complement are both above zero in float64."""


class Counts(NamedTuple):
    """Cells of age by score. The first axis of each array is the cohorts."""

    labels: Floats
    """The positives that are known, by age and score."""
    exposure: Floats
    """The labels that would have come if every row were positive, by age and score."""
    base: Floats
    """The logit of the chance before any label is seen, by score."""
    shapes: Floats
    """The functions of the score that an offset is a sum of, by score and function."""

    def take(self, cohorts: Indices) -> "Counts":
        return Counts._make(column[cohorts] for column in self)


class RateFit(NamedTuple):
    chances: Floats
    """By cohort, age and score."""
    log_evidence: Floats
    """It lacks a term that is the same for all fits of a cohort, however its ages are merged."""


def fit_rates(counts: Counts, loadings: Floats) -> RateFit:
    """Fit an offset for each column of `loadings`, which says how much of it each age gets.

    Where labels abound, the base hardly matters:

    >>> labels, exposure = np.array([[[2000.0]]]), np.array([[[10_000.0]]])
    >>> counts = Counts(labels, exposure, base=np.zeros((1, 1)), shapes=np.ones((1, 1, 1)))
    >>> round(fit_rates(counts, np.ones((1, 1))).chances.item(), 2)
    0.2
    """
    cohort_count, _, shape_count = counts.shapes.shape
    coefficients = np.zeros((cohort_count, loadings.shape[1], shape_count))
    chances = _chances(counts, loadings, coefficients)
    log_posterior = _log_posterior(counts, chances, coefficients)
    step_sizes = np.ones(cohort_count)

    # Each cohort stops on its own, so that its fit does not depend on the other cohorts.
    active = np.arange(cohort_count)
    for _ in range(_MOST_ROUNDS):
        moving = counts.take(active)
        steps, lengths = _scoring_steps(moving, loadings, chances[active], coefficients[active])
        tried = coefficients[active] + step_sizes[active, None, None] * steps
        tried_chances = _chances(moving, loadings, tried)
        tried_posterior = _log_posterior(moving, tried_chances, tried)

        is_better = tried_posterior >= log_posterior[active]
        improved = active[is_better]
        coefficients[improved] = tried[is_better]
        chances[improved] = tried_chances[is_better]
        log_posterior[improved] = tried_posterior[is_better]
        step_sizes[active] *= np.where(is_better, 2, 1 / 4)
        step_sizes = np.minimum(step_sizes, 1)
        active = active[lengths > _CONVERGED]
        if not len(active):
            break

    _, log_determinant = np.linalg.slogdet(_information(counts, loadings, chances))
    return RateFit(chances, log_posterior - log_determinant / 2)


def _chances(counts: Counts, loadings: Floats, coefficients: Floats) -> Floats:
    offsets = loadings @ coefficients @ counts.shapes.swapaxes(1, 2)
    logits = (counts.base[:, None] + offsets).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    chances: Floats = 1 / (1 + np.exp(-logits))
    return chances


def _log_posterior(counts: Counts, chances: Floats, coefficients: Floats) -> Floats:
    log_likelihood = counts.labels * np.log(chances) - counts.exposure * chances
    log_prior = -(coefficients**2) / 2
    log_posterior: Floats = log_likelihood.sum(axis=(1, 2)) + log_prior.sum(axis=(1, 2))
    return log_posterior


def _scoring_steps(
    counts: Counts, loadings: Floats, chances: Floats, coefficients: Floats
) -> tuple[Floats, Floats]:
    """Return each cohort's step towards the mode, and its squared length in standard errors."""
    residuals = (counts.labels - counts.exposure * chances) * (1 - chances)
    gradient = loadings.T @ (residuals @ counts.shapes) - coefficients
    information = _information(counts, loadings, chances)
    solved = np.linalg.solve(information, gradient.reshape(len(gradient), -1, 1))
    steps = solved.reshape(gradient.shape).astype(np.float64, copy=False)
    return steps, (gradient * steps).sum(axis=(1, 2))


def _information(counts: Counts, loadings: Floats, chances: Floats) -> Floats:
    """Return each cohort's Fisher information about its coefficients, with that of the prior."""
    cohort_count, _, shape_count = counts.shapes.shape
    age_count, offset_count = loadings.shape
    weights = counts.exposure * chances * (1 - chances) ** 2
    shapes = counts.shapes[:, None]
    by_age = (weights[:, :, None] * shapes.swapaxes(2, 3)) @ shapes

    # Two offsets share the information of the ages that get both.
    pairs = (loadings[:, :, None] * loadings[:, None]).reshape(age_count, -1)
    blocks = pairs.T @ by_age.reshape(cohort_count, age_count, -1)
    blocks = blocks.reshape(cohort_count, offset_count, offset_count, shape_count, shape_count)
    size = offset_count * shape_count
    information: Floats = blocks.swapaxes(2, 3).reshape(cohort_count, size, size) + np.eye(size)
    return information

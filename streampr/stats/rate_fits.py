"""Bayesian regression of counts on a logit scale, for many cohorts at once.

`label_model.py` calls this. Each cohort has cells of age by score. A cell's labels are a Poisson
count, whose mean is its exposure times its chance of a positive:

    logit(chance[age, score]) = base[score] + Σ loadings[age, offset] * offsets[offset, score]

Each offset is a sum of some basis functions of the score. Their *coefficients* have the axes
(cohort, offset, function), and standard normal priors. The posterior's mode is found by Fisher
scoring, and the evidence by Laplace's approximation.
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
_STEP_GROWTH = 2
"""A cohort's step size grows by this factor after a step that helped, up to a whole step."""
_STEP_SHRINKAGE = 1 / 4
"""It shrinks by this factor after a step that overshot, so that it shrinks faster than it grows."""


class Counts(NamedTuple):
    """The cells of some cohorts, and the functions that are fitted to them."""

    labels: Floats
    """The positives that are known, on the axes (cohort, age, score)."""
    exposure: Floats
    """The labels that would have come if every row were positive, on the same axes."""
    base_logits: Floats
    """The logit of the chance before any label is seen, on the axes (cohort, score)."""
    basis: Floats
    """The functions that an offset is a sum of, on the axes (cohort, score, function)."""

    def take(self, cohorts: Indices) -> "Counts":
        """Return the counts of some of the cohorts."""
        return Counts._make(column[cohorts] for column in self)


class RateFit(NamedTuple):
    """The posterior mode of each cohort, and how well the model explains the cohort's labels."""

    chances: Floats
    """It has the axes (cohort, age, score)."""
    log_evidence: Floats
    """It lacks a term that is the same for all fits of a cohort, however its ages are merged."""


def fit_rates(counts: Counts, loadings: Floats) -> RateFit:
    """Fit each cohort's offsets. `loadings` has the axes (age, offset).

    By Laplace's approximation, the log evidence is the log posterior at the mode, less half the log
    determinant of the information there. Where labels abound, the base hardly matters:

    >>> counts = Counts(
    ...     labels=np.array([[[2000.0]]]),
    ...     exposure=np.array([[[10_000.0]]]),
    ...     base_logits=np.zeros((1, 1)),
    ...     basis=np.ones((1, 1, 1)),
    ... )
    >>> round(fit_rates(counts, loadings=np.ones((1, 1))).chances.item(), 2)
    0.2
    """
    cohort_count, _, function_count = counts.basis.shape
    _, offset_count = loadings.shape
    coefficients = np.zeros((cohort_count, offset_count, function_count))
    chances = _chances(counts, loadings, coefficients)
    log_posterior = _log_posterior(counts, chances, coefficients)
    step_sizes = np.ones(cohort_count)

    # Each cohort stops on its own, so that its fit does not depend on the other cohorts.
    active = np.arange(cohort_count)
    for _ in range(_MOST_ROUNDS):
        active_counts = counts.take(active)
        steps, squared_lengths = _scoring_steps(
            active_counts, loadings, chances[active], coefficients[active]
        )
        tried_coefficients = coefficients[active] + step_sizes[active, None, None] * steps
        tried_chances = _chances(active_counts, loadings, tried_coefficients)
        tried_posterior = _log_posterior(active_counts, tried_chances, tried_coefficients)

        # A cohort whose step made its fit worse stays where it was, and tries a shorter step.
        is_better = tried_posterior >= log_posterior[active]
        improved = active[is_better]
        coefficients[improved] = tried_coefficients[is_better]
        chances[improved] = tried_chances[is_better]
        log_posterior[improved] = tried_posterior[is_better]
        step_sizes[active] *= np.where(is_better, _STEP_GROWTH, _STEP_SHRINKAGE)
        step_sizes = np.minimum(step_sizes, 1)

        active = active[squared_lengths > _CONVERGED]
        if not len(active):
            break

    _, log_determinant = np.linalg.slogdet(_information(counts, loadings, chances))
    return RateFit(chances=chances, log_evidence=log_posterior - log_determinant / 2)


def _chances(counts: Counts, loadings: Floats, coefficients: Floats) -> Floats:
    """Return the chances that some coefficients give, on the axes (cohort, age, score)."""
    offsets = loadings @ coefficients @ counts.basis.swapaxes(1, 2)
    logits = (counts.base_logits[:, None] + offsets).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    chances: Floats = 1 / (1 + np.exp(-logits))
    return chances


def _log_posterior(counts: Counts, chances: Floats, coefficients: Floats) -> Floats:
    """Return each cohort's Poisson log likelihood plus its normal log prior, without constants."""
    log_likelihood = counts.labels * np.log(chances) - counts.exposure * chances
    log_prior = -(coefficients**2) / 2
    log_posterior: Floats = log_likelihood.sum(axis=(1, 2)) + log_prior.sum(axis=(1, 2))
    return log_posterior


def _scoring_steps(
    counts: Counts, loadings: Floats, chances: Floats, coefficients: Floats
) -> tuple[Floats, Floats]:
    """Return each cohort's step towards the mode, and its squared length in standard errors.

    The step solves `information @ step = gradient`, and has the axes of the coefficients.
    """
    slopes_in_logits = (counts.labels - counts.exposure * chances) * (1 - chances)
    likelihood_gradient = loadings.T @ (slopes_in_logits @ counts.basis)
    gradient = likelihood_gradient - coefficients  # The prior pulls the coefficients towards 0.
    information = _information(counts, loadings, chances)
    flat_steps = np.linalg.solve(information, gradient.reshape(len(gradient), -1, 1))
    steps = flat_steps.reshape(gradient.shape).astype(np.float64, copy=False)
    return steps, (gradient * steps).sum(axis=(1, 2))


def _information(counts: Counts, loadings: Floats, chances: Floats) -> Floats:
    """Return each cohort's Fisher information about its coefficients, with that of the prior.

    A cell's information about its logit is exposure * p (1 - p)². The result has the axes (cohort,
    coefficient, coefficient), where a coefficient is a flat place in (offset, function).
    """
    cohort_count, _, function_count = counts.basis.shape
    age_count, offset_count = loadings.shape
    cell_information = counts.exposure * chances * (1 - chances) ** 2
    basis = counts.basis[:, None]  # (cohort, 1, score, function)
    weighted_basis = cell_information[:, :, None] * basis.swapaxes(2, 3)
    by_age = weighted_basis @ basis  # (cohort, age, function, function)

    # Two offsets share the information of the ages that get both.
    offset_pairs = loadings[:, :, None] * loadings[:, None]  # (age, offset, offset)
    blocks = offset_pairs.reshape(age_count, -1).T @ by_age.reshape(cohort_count, age_count, -1)
    blocks = blocks.reshape(cohort_count, offset_count, offset_count, function_count, -1)
    blocks = blocks.swapaxes(2, 3)  # (cohort, offset, function, offset, function)
    size = offset_count * function_count
    information: Floats = blocks.reshape(cohort_count, size, size) + np.eye(size)
    return information

"""Choosing a threshold."""

from streampr.curves.steps import Steps


def best_f(steps: Steps, beta: float) -> float:
    """Return the highest threshold with the best F-beta."""
    share = 1 / (1 + beta * beta)
    score = steps.tp / (share * (steps.tp + steps.fp) + (1 - share) * steps.positives.total)
    return float(steps.positives.scores[len(score) - 1 - score[::-1].argmax()])

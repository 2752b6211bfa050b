"""What is said of figures that stand for more rows than were labelled or kept.

This is the only module of the renderers that asks whether a curve is reweighted or down-sampled.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from streampr.curves.curve import Curve
from streampr.curves.design import Treatment
from streampr.curves.reweighted import ReweightedCurve
from streampr.render.figures import mass, ratio, rough_mass
from streampr.render.wording import Facts, assumed_prevalence_fact

if TYPE_CHECKING:  # Every view imports this module, and loads only its own question.
    from streampr.analysis.evaluated import Evaluation

_WIDE = 0.1
"""An interval of AP that is wider than this decides little, so more labels are advised."""


def row_count_facts(
    curve: Curve | None, rows: int, skipped: int, *, skips_unlabelled: bool
) -> Facts:
    """Say how many rows were counted, and what has become of the rows without labels."""
    if curve is not None and curve.is_reweighted:
        without = f", and {skipped:,} without" if skipped else ""
        return [("Rows", f"{rows:,} with labels{without}"), *reweighting_facts(curve)]
    if not skipped:
        return [("Rows", f"{rows:,}")]
    facts = [("Rows", f"{rows:,} ({skipped:,} more skipped)")]
    if skips_unlabelled:
        facts.append(("", "These are the figures of the labelled rows alone."))
    return facts


def reweighting_facts(curve: Curve) -> Facts:
    """Say how a curve was estimated, and which of its scores have no labels."""
    if not isinstance(curve, ReweightedCurve):
        return []
    if curve.design.treatment is Treatment.FAIR_SAMPLE:
        facts = [("Reweighted", "A budget counts every row, so these are estimates for all rows.")]
    elif curve.design.by_probabilities.item():
        facts = [("Reweighted", "These are estimates for all rows, by their chances of a label.")]
    else:
        facts = [
            ("Reweighted", "These are estimates for all rows, as was asked for."),
            ("", "They assume that, at a given score, getting a label is unrelated to the truth."),
        ]
    ranges = [_describe_range(min(ends), max(ends)) for ends in curve.unknown_scores]
    if ranges:
        facts += [
            ("Unknown", f"Rows {' or '.join(ranges)} lack labels, so AP and recall are unknown."),
            ("", "Label a random sample of those rows, such as streampr sample draws."),
        ]
    return facts


def advice(curve: Curve, rows: int, confidence: float) -> Facts:
    """Say how many labels would halve the interval of AP, if it is wide."""
    if not isinstance(curve, ReweightedCurve):
        return []
    low, high = curve.average_precision_interval(confidence)
    if not high - low > _WIDE:
        return []
    factor = curve.labels_to_halve(confidence)
    if not factor:
        return []
    labels = factor * rows
    return [("", f"About {labels:,} labels, chosen in the same way, would halve that range.")]


def positives(curve: Curve) -> str:
    """Write a curve's positives. An estimate of them has only three digits."""
    if curve.unknown_scores:
        return "unknown"
    return rough_mass(curve.positives) if curve.is_reweighted else mass(curve.positives)


def prevalence_facts(result: "Evaluation") -> Facts:
    """Return the positives and their share, each with what it has been corrected for."""
    count = positives(result.curve)
    if observed := result.observed_prevalence:
        return [("Positives", count), assumed_prevalence_fact(result.prevalence, observed)]
    rate = result.curve.negative_rate
    mass_as_counted = result.positives + result.negatives * (rate or 1)
    has_weights = not math.isclose(mass_as_counted, result.rows, rel_tol=1e-12)
    if has_weights and not result.reweighted:
        count += " (total weight)"
    prevalence = ratio(result.prevalence)
    if rate:
        prevalence += f" (corrected for keeping {rate:g} of the negatives)"
    return [("Positives", count), ("Prevalence", prevalence)]


def what_cells_count(
    curve: Curve, rows: int, *, is_estimate: bool, has_assumed_prevalence: bool
) -> str:
    """Say what the cells of a page's confusion matrix hold."""
    if is_estimate:
        where = ", at the assumed prevalence" if has_assumed_prevalence else ""
        return f"The cells are estimates for all rows, with or without a label{where}."
    if has_assumed_prevalence:
        return "The cells are what these rows would give at the assumed prevalence."
    if curve.is_down_sampled:
        return "The negatives are estimates of those that there were before they were sampled."
    counts_rows = curve.positives + curve.negatives == rows
    return "The cells count rows." if counts_rows else "The cells sum the rows' weights."


def written_cells(
    cells: Mapping[str, float], curve: Curve, *, has_assumed_prevalence: bool
) -> dict[str, str]:
    """Write tp, fp, fn and tn. Down-sampling leaves the positives as they were counted."""
    estimates = {"fp", "tn"} if curve.is_down_sampled else set()
    if curve.is_reweighted or has_assumed_prevalence:
        estimates = set(cells)
    return {
        name: rough_mass(value) if name in estimates else mass(value)
        for name, value in cells.items()
    }


def refusal_of_minimums(curve: Curve) -> str | None:
    """Say why a page cannot choose a threshold for a minimum precision or recall, if it cannot."""
    if not curve.is_down_sampled:
        return None
    return (
        "The negatives are down-sampled, so a minimum has to hold by its interval. "
        "Run streampr threshold."
    )


def _describe_range(low: float, high: float) -> str:
    if math.isinf(low) and math.isinf(high):
        return "at all scores"
    if math.isinf(low):
        return f"at scores below {high:.4g}"
    if math.isinf(high):
        return f"at scores above {low:.4g}"
    return f"from {low:.4g} to {high:.4g}"

"""What is said of figures that are estimated from labels which were not a fair sample."""

import math

from streampr.curves.curve import Curve
from streampr.curves.reweighted import ReweightedCurve
from streampr.render.wording import Facts

_WIDE = 0.1


def labelling_facts(curve: ReweightedCurve, rows: int, skipped: int) -> Facts:
    facts = [("Rows", f"{rows:,} with labels" + f", and {skipped:,} without" * bool(skipped))]
    if curve.design.is_fair:
        facts += [("Reweighted", "A budget counts every row, so these are estimates for all rows.")]
    elif curve.design.has_probabilities:
        facts += [("Reweighted", "These are estimates for all rows, by their chances of a label.")]
    else:
        facts += [
            ("Reweighted", "These are estimates for all rows, as was asked for."),
            ("", "They assume that, at a given score, getting a label is unrelated to the truth."),
        ]
    if ranges := [_range(*sorted(ends)) for ends in curve.unknown_scores]:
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
    if not high - low > _WIDE or not (times := curve.labels_to_halve(confidence)):
        return []
    return [("", f"About {times * rows:,} labels, chosen in the same way, would halve that range.")]


def _range(low: float, high: float) -> str:
    if math.isinf(low):
        return "at all scores" if math.isinf(high) else f"at scores below {high:.4g}"
    return f"at scores above {low:.4g}" if math.isinf(high) else f"from {low:.4g} to {high:.4g}"

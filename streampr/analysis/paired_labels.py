"""Several models on labels that were not a fair sample of the rows."""

from collections.abc import Sequence

from streampr.curves.bands import RankBands
from streampr.curves.curve import Curve
from streampr.curves.reweighted import ReweightedCurve, refuse_complaints


def selection_of(curves: Sequence[Curve]) -> tuple[int, RankBands] | None:
    """Return which model's score chose the rows to label, and its bands, if nothing else says.

    Another model's own bands would not do: within them, labels still depend on the first score.
    """
    found = {at: own for at, own in enumerate(curves) if isinstance(own, ReweightedCurve)}
    if not found or any(own.design.has_probabilities for own in found.values()):
        return None
    index = max(found, key=lambda at: found[at].design.bands.evidence)
    refuse_complaints(found[index])
    return index, found[index].design.bands


def known_together(curves: Sequence[Curve]) -> tuple[Curve, ...]:
    """Rows that one model kept from having labels may lie anywhere among another's scores."""
    if not any(own.unknown_scores for own in curves):
        return tuple(curves)
    return tuple(
        own.as_unknown() if isinstance(own, ReweightedCurve) and not own.unknown_scores else own
        for own in curves
    )

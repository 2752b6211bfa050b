"""The figures of several parts of a result together, such as a group's over all its periods."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from streampr.analysis.measurement import Measurement
from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.tally import Tally
from streampr.curves.units import UnitSums

_NOTABLE_DOUBT = 0.02
"""In AP. Parts that were each binned in their own way may leave more open when they are pooled."""


class Pool(Measurement):
    """What was put together from the curves of its parts, and not from their accumulators."""


def pooled(parts: Sequence[Measurement]) -> Measurement | None:
    """Return the parts' rows as one, or None if their curves do not tell what that is.

    Estimates from selected labels do not add up, as each part has its own bands of scores.
    """
    if len(parts) == 1:
        return parts[0]
    curves = [own.curve for own in parts]
    if any(own.is_reweighted for own in curves):
        return None
    spans = reduce(Spans.plus, (own.spans for own in curves))
    amounts = [own.amounts for own in curves if own.amounts is not None]
    curve = Curve(
        _joined([own.positive_runs for own in curves], spans),
        _joined([own.negative_runs for own in curves], spans),
        spans,
        curves[0].sign,
        _unit_sums([own.unit_sums for own in curves if own.unit_sums is not None]),
        _joined(amounts, spans) if amounts else None,
        any(own.has_float32 for own in curves),
        curves[0].negative_rate,
    )
    if len(spans.low) and _doubt(curve) > _NOTABLE_DOUBT + max(map(_doubt, curves)):
        return None
    rows, skipped = sum(own.rows for own in parts), sum(own.skipped for own in parts)
    return Pool(curve, rows, skipped, parts[0].confidence)


def _doubt(curve: Curve) -> float:
    low, high = curve.average_precision_bounds
    return high - low if curve.positives else 0.0


def _joined(parts: Sequence[Runs], spans: Spans) -> Runs:
    return Runs.of(spans.lowered(Tally.merged([tally for own in parts for tally in own.tallies])))


def _unit_sums(parts: Sequence[UnitSums]) -> UnitSums | None:
    """Add the sums up in the bins of the part that has the most. A unit has one bucket in all."""
    if not parts:
        return None
    finest = max(parts, key=lambda own: len(own.lows))
    mass = np.zeros_like(finest.mass)
    for own in parts:
        bins = np.maximum(finest.lows.searchsorted(own.lows, "right") - 1, 0)
        bins, starts = np.unique(bins, return_index=True)
        mass[..., bins] += np.add.reduceat(own.mass, starts, axis=-1)
    return UnitSums(finest.lows, mass)

"""What the training metrics ask of an accumulator."""

import math
from typing import Any, TypeVar

from streampr.accumulators.base import Accumulator, Traits
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.container import Container
from streampr.accumulators.means import Figure, Figures
from streampr.curves.bounds import Spans
from streampr.inputs.batch import Batch, Totals

Same = TypeVar("Same", bound=Accumulator)


def recipe(pr: Accumulator) -> Any:
    return pr.recipe


def settings(pr: Accumulator) -> dict[str, Any]:
    return pr.settings


def traits(pr: Accumulator) -> Traits:
    return pr.traits


def totals(pr: Accumulator) -> Totals:
    return pr.totals


def empty_like(pr: Same, **changes: Any) -> Same:
    return pr.empty(**changes)


def checked(pr: Accumulator, labels: object, scores: object, weights: object) -> list[Batch]:
    return pr.batches(labels, scores, weights)


def ready(pr: Accumulator, labels: object, scores: object, weights: object) -> Any:
    return pr.checked(labels, scores, weights)


def figures(pr: Container[Any], figure: Figure) -> Figures:
    return pr.figures(figure)


def add(pr: Accumulator, prepared: Any) -> None:
    pr.add(prepared)


def absorb(pr: Accumulator, other: Accumulator) -> None:
    pr.absorb(other)


def require_mergeable(pr: Accumulator, other: Accumulator) -> None:
    pr.require_mergeable(other)


def as_coarse_as(pr: Accumulator, other: Accumulator) -> Any:
    """Return `other` at the resolution of `pr`, if its histograms differ only in a higher one."""
    ours, theirs = pr.traits.settings, other.traits.settings
    resolution = ours.get("resolution", math.inf)
    if resolution >= theirs.get("resolution", 0) or ours != theirs | {"resolution": resolution}:
        return other
    return other.rebuilt(HistogramPR(**ours))


def spans(pr: Accumulator) -> list[Spans]:
    """Return, for each curve, the ranges inside which a score may be counted as the lowest."""
    return [leaf.spans() for leaf in pr.leaves() if isinstance(leaf, Buffered)]

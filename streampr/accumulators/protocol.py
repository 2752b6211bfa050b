"""All that other folders may ask of an accumulator, beyond what its users may.

Each kind answers through the abstract methods of `Accumulator`, so no caller has to know which kind
it has. These are functions, and not methods, to keep them out of the public surface.

To feed an accumulator, call `prepare` with checked rows on any thread, and `add` the results
in order.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any, TypeVar

from streampr import threads
from streampr.accumulators.base import Accumulator, Traits, require_same_origin
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.container import Container
from streampr.accumulators.container import recipe as recipe
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.means import Figure, Figures
from streampr.curves.bounds import Spans
from streampr.inputs.batch import Batch, Checked, Totals
from streampr.inputs.keys import Key
from streampr.inputs.labels import Label

Same = TypeVar("Same", bound=Accumulator)


def traits(pr: Accumulator) -> Traits:
    return pr._traits()


def settings(pr: Accumulator) -> dict[str, Any]:
    """Return the arguments that build an empty accumulator like this one."""
    return pr._settings()


def totals(pr: Accumulator) -> Totals:
    """Return the counts of rows by class. With several classes, a row counts once for each."""
    return pr._totals


def origin(pr: Accumulator) -> dict[str, Any]:
    """Return the `score` column and the `negative_rate` that a command has recorded, if any."""
    return pr._origin


def record_origin(pr: Accumulator, **facts: Any) -> None:
    """Record what gives the rows their meaning, which has to agree with what is recorded."""
    known = {name: value for name, value in facts.items() if value is not None}
    require_same_origin(pr._origin, known)
    pr._origin = known | pr._origin


def classes_met(pr: Accumulator) -> list[Label]:
    """Return the classes that have a positive row, in any group."""
    leaves = zip(cycle(pr._traits().classes), pr._leaves())
    return list(dict.fromkeys(label for label, leaf in leaves if leaf._totals.positive_rows))


def empty_like(pr: Same, **changes: Any) -> Same:
    """Return an accumulator without rows that has the same settings, apart from `changes`."""
    return type(pr)(**pr._settings() | changes) if changes else pr._empty()


def grouped(template: Any, names: list[str]) -> GroupedPR:
    """Return groups without rows, whose keys have parts of these names."""
    pr = GroupedPR(template)
    pr._group_by(names)
    return pr


def checked(pr: Accumulator, labels: object, scores: object, weights: object) -> list[Batch]:
    """Return the arguments of `update` as a batch for each class, which `add` takes as it is."""
    return pr._batches(labels, scores, weights)


def ready(pr: Accumulator, labels: object, scores: object, weights: object) -> Any:
    """As `checked`, but in whatever form `add` takes most quickly."""
    return pr._checked(labels, scores, weights)


def figures(pr: Container[Any], figure: Figure) -> Figures:
    return pr._figures(figure)


def prepare(pr: Accumulator, chunk: Sequence[Checked]) -> Any:
    """Do as much of adding rows as changes nothing: part them by key, and sort them."""
    return pr._prepare(chunk)


def by_group(pr: Accumulator, chunk: Sequence[Checked]) -> Iterable[tuple[Key, Sequence[Checked]]]:
    """Return rows parted by their keys, or nothing if the accumulator has no groups."""
    return pr._routed(chunk) if isinstance(pr, GroupedPR) else ()


def add(pr: Accumulator, prepared: Any) -> None:
    pr._atomically(pr._add, prepared)


def fill(pr: Accumulator, prepared: Any) -> None:
    """As `add`, but quicker, for an accumulator that is thrown away if anything goes wrong."""
    pr._add(prepared)


def settle(pr: Accumulator) -> None:
    """Sort the rows that wait, on all threads. Otherwise each curve's first reading does that."""
    leaves = [leaf for leaf in pr._leaves() if isinstance(leaf, Buffered) and leaf.rows > 10_000]
    deque(threads.ahead(Buffered._flush, leaves, len(leaves)), 0)


def absorbs(pr: Accumulator, other: Accumulator) -> bool:
    """Say whether the kind of `pr` can take in the kind of `other`."""
    return pr._absorbs(other)


def absorb(pr: Accumulator, other: Accumulator) -> None:
    """Merge without a check or a copy. No other thread may be using `other`."""
    pr._atomically(pr._append, other)


def require_mergeable(pr: Accumulator, other: Accumulator) -> None:
    pr._check_mergeable(other)


def rebinned(pr: Accumulator, template: Buffered) -> Accumulator:
    """Return an exact or finer accumulator's rows, with each curve in a copy of `template`."""

    def binned(part: Accumulator) -> Accumulator:
        if isinstance(part, Container):
            return empty_like(part, template=binned(part._template))
        return template._empty()

    twin = binned(pr)
    twin._append(pr)
    return twin


def as_coarse_as(pr: Accumulator, other: Accumulator) -> Any:
    """Return `other` at the resolution of `pr`, if its histograms differ only in a higher one."""
    ours, theirs = pr._traits().settings, other._traits().settings
    resolution = ours.get("resolution", math.inf)
    if resolution >= theirs.get("resolution", 0) or ours != theirs | {"resolution": resolution}:
        return other
    return rebinned(other, HistogramPR(**ours))


def spans(pr: Accumulator) -> list[Spans]:
    """Return, for each curve, the ranges inside which a score may be counted as the lowest."""
    return [leaf._spans() for leaf in pr._leaves() if isinstance(leaf, Buffered)]


class Footprint:
    """The memory that an exact accumulator takes, and the way to make it take less."""

    def __init__(self, pr: Accumulator) -> None:
        self._leaves = [leaf for leaf in pr._leaves() if isinstance(leaf, ExactPR)]
        self.curves = len(self._leaves)

    def bytes(self) -> int:
        return sum(leaf._bytes() for leaf in self._leaves)

    def positives(self) -> int:
        """Return at least the number of distinct scores of positives, summed over the curves."""
        return sum(leaf._positive_entries() for leaf in self._leaves)

    def drop_negatives(self) -> None:
        """Keep only the positives, for the first of two passes."""
        for leaf in self._leaves:
            leaf._drop_negatives()

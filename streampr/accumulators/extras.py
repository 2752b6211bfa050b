"""What an accumulator keeps of its rows' extra columns, such as their units and amounts.

A batch carries such columns by name, and an accumulator a summary of each under the same name. A
new one takes a class with this protocol, and a line in `KINDS`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

from streampr.accumulators.amounts import Amounts
from streampr.accumulators.units import Units
from streampr.curves.bounds import Spans
from streampr.inputs.arrays import Array, as_array
from streampr.inputs.batch import Batch, per_row
from streampr.state.node import Node


class SideSummary(Protocol):
    """Immutable. `spans` are the bins of the accumulator that holds it."""

    @staticmethod
    def column(values: Any, batch: Batch) -> Array:
        """Check a value for each row that was given, and return those of the batch's rows."""

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> Self: ...

    @classmethod
    def stored(cls, node: Node) -> Self: ...

    def store(self, node: Node, spans: Spans) -> None: ...

    def plus(self, other: Self) -> Self: ...

    def bounded(self, spans: Spans, bins: int) -> Self:
        """Return it in memory that does not grow with the rows, for a binned accumulator."""

    def curve_fields(self, spans: Spans) -> dict[str, Any]:
        """Return what it adds to a `Curve`."""

    @property
    def bytes(self) -> int:
        """Those that grow with the rows."""


KINDS: dict[str, type[SideSummary]] = {"units": Units, "amounts": Amounts}
Summaries = Mapping[str, SideSummary]


def with_extras(batches: list[Batch], columns: Mapping[str, Any]) -> list[Batch]:
    """Return checked batches with extra columns, which have a value for each row that was given."""
    for name, values in columns.items():
        batches = [batch.with_extra(name, KINDS[name].column(values, batch)) for batch in batches]
    return batches


def extra_columns(scores: object, **given: object) -> dict[str, Array]:
    """Return those of these arguments of `update` that were given, with a value for each score."""
    rows = as_array(scores, "scores")
    return {name: per_row(each, name, rows) for name, each in given.items() if each is not None}


def summarised(batches: Sequence[Batch]) -> Summaries:
    return {name: KINDS[name].of(batches) for name in batches[0].extras}


def joined(first: Summaries, second: Summaries) -> Summaries:
    both = {name: first[name].plus(second[name]) for name in first.keys() & second.keys()}
    return {**first, **second, **both} if second else first

"""Positives that the model never scored. They are counted at a score of minus infinity."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Floats
from streampr.inputs.batch import SCORED, Batch
from streampr.state.node import Node


class Missed(NamedTuple):
    """The summary that marks a curve as having unscored positives, so that no threshold flags them.

    It has no fields. See `extras.Summary` for its methods.
    """

    @staticmethod
    def is_needed_for(batch: Batch) -> bool:
        return SCORED in batch.extras and not batch.extras[SCORED].all()

    @classmethod
    def from_batches(cls, batches: Sequence[Batch]) -> "Missed":
        return cls()

    @classmethod
    def from_node(cls, node: Node) -> "Missed":
        return cls()

    def store(self, node: Node) -> None:
        """Store nothing, as the node's list of summaries already says that there are such rows."""

    def plus(self, other: "Missed") -> "Missed":
        return self

    def in_bins(self, spans: Spans, cuts: Floats) -> "Missed":
        return self

    def in_bins_if_large(self, spans: Spans, bins: int, cuts: Floats) -> "Missed":
        return self

    def attach_to(self, curve: Curve) -> Curve:
        return replace(curve, has_missed=True)

    @property
    def bytes(self) -> int:
        return 0

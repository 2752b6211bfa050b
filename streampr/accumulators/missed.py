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
    """The side summary that marks a curve as having such rows, so that no threshold flags them."""

    @staticmethod
    def is_in(batch: Batch) -> bool:
        return SCORED in batch.extras and not batch.extras[SCORED].all()

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Missed":
        return cls()

    @classmethod
    def stored(cls, node: Node) -> "Missed":
        return cls()

    def store(self, node: Node) -> None:
        """Its name among the node's summaries says all there is."""

    def plus(self, other: "Missed") -> "Missed":
        return self

    def binned(self, spans: Spans, cuts: Floats) -> "Missed":
        return self

    def bounded(self, spans: Spans, bins: int, cuts: Floats) -> "Missed":
        return self

    def applied(self, curve: Curve) -> Curve:
        return replace(curve, has_missed=True)

    @property
    def bytes(self) -> int:
        return 0

"""Which positives of the logs of labels have met a prediction, over all the nights of a history.

A night sees only its own predictions, while its labels may go back to the first night. So a state
keeps the positives whose ids have the lowest fingerprints. That is a fair sample of them all (a
bottom-k sketch), in which an id that comes again is found again. Fewer positives are all kept.
"""

import base64
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streampr.inputs.errors import InputError
from streampr.state.node import Fields, Json

SAMPLE_SIZE = 2048
"""A share of 2% is then known to within 0.3 points, for 22 kB."""
Ids = frozenset[int]
"""Some ids, each given by the high 64 bits of its fingerprint."""


def lowest(ids: Iterable[int]) -> Ids:
    """Return the sample of some ids."""
    return frozenset(sorted(ids)[:SAMPLE_SIZE])


@dataclass(frozen=True)
class Matching:
    """The sample of the positive labels, by what became of each. Its fields' names are stored."""

    matched: Ids = frozenset()
    """The positives that have met a prediction."""
    unmatched: Ids = frozenset()
    late: Ids = frozenset()
    """The unmatched positives that belong to a counted row, and so came after it was counted."""
    searched: Ids = frozenset()
    """The unmatched positives that have been looked for among the counted rows."""
    waiting: Ids = frozenset()
    """A sample of its own: the labels, of either class, of the rows that are not yet counted."""
    has_unlabelled: bool = False
    """Whether some prediction has had no label."""

    @property
    def positives(self) -> Ids:
        return self.matched | self.unmatched

    def share_of(self, ids: Ids) -> float:
        """Return the share of all positives that some ids of the sample stand for."""
        return len(ids) / max(len(self.positives), 1)

    def plus(self, other: "Matching") -> "Matching":
        """Return the sample of both together. A positive is matched if either has matched it."""
        sample = lowest(self.positives | other.positives)
        matched = (self.matched | other.matched) & sample
        unmatched = sample - matched
        return Matching(
            matched=matched,
            unmatched=unmatched,
            late=(self.late | other.late) & unmatched,
            searched=(self.searched | other.searched) & unmatched,
            waiting=lowest(self.waiting | other.waiting),
            has_unlabelled=self.has_unlabelled or other.has_unlabelled,
        )

    def refuse_missing_twice(self, other: "Matching") -> None:
        """Raise if a positive is in both logs of labels, and either side counts it as missed."""
        in_both = self.positives & other.positives
        if in_both & (self.unmatched | other.unmatched):
            raise InputError(
                "The same positives are in two logs of labels, and are unmatched beside at least "
                "one. As missed positives, they would count twice.",
                "Give each part only its own labels, or replay all the logs in one run.",
            )

    def to_json(self) -> Json:
        return {
            name: _as_text(value) if isinstance(value, frozenset) else value
            for name, value in vars(self).items()
        }

    @staticmethod
    def from_json(saved: Fields) -> "Matching":
        fields: Fields = {
            name: _from_text(value) if isinstance(value, str) else value
            for name, value in saved.items()
        }
        return Matching(**fields)


def _as_text(ids: Ids) -> str:
    packed = np.array(sorted(ids), "<u8").tobytes()
    return base64.b64encode(packed).decode()


def _from_text(text: str) -> Ids:
    packed = base64.b64decode(text)
    return frozenset(np.frombuffer(packed, "<u8").tolist())

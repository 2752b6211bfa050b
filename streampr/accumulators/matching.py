"""Which positives of the logs of labels have met a prediction, over all the nights of a history.

A night sees only its own predictions, while its labels may go back to the first night. So a state
keeps the positives whose ids have the lowest fingerprints. That is a fair sample of them all (a
bottom-k sketch), in which an id that comes again is found again. Fewer positives are all kept.
"""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampr.inputs.arrays import Array

SAMPLE_SIZE = 2048
"""A share of 2% is then known to within 0.3 points, for 22 kB."""


@dataclass(frozen=True)
class Matching:
    matched: frozenset[int] = frozenset()
    unmatched: frozenset[int] = frozenset()
    """These two hold the high words of the fingerprints."""
    has_unlabelled: bool = False
    """Whether some prediction has had no label."""

    @property
    def positives(self) -> frozenset[int]:
        return self.matched | self.unmatched

    @property
    def unmatched_share(self) -> float:
        return len(self.unmatched) / max(len(self.positives), 1)

    def plus(self, other: "Matching") -> "Matching":
        sample = frozenset(sorted(self.positives | other.positives)[:SAMPLE_SIZE])
        matched = (self.matched | other.matched) & sample
        return Matching(matched, sample - matched, self.has_unlabelled or other.has_unlabelled)

    def to_json(self) -> dict[str, Any]:
        return {
            "matched": _as_text(self.matched),
            "unmatched": _as_text(self.unmatched),
            "has_unlabelled": self.has_unlabelled,
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Matching":
        matched, unmatched = _from_text(saved["matched"]), _from_text(saved["unmatched"])
        return Matching(matched, unmatched, bool(saved["has_unlabelled"]))


def _as_text(words: frozenset[int]) -> str:
    return base64.b64encode(np.array(sorted(words), "<u8").tobytes()).decode()


def _from_text(text: str) -> frozenset[int]:
    words: Array = np.frombuffer(base64.b64decode(text), "<u8")
    return frozenset(words.tolist())

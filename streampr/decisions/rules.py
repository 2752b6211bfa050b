"""The thresholds of one group or class, and their stored form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampr.inputs.arrays import Floats


@dataclass(frozen=True)
class Rule:
    """What is done with the rows of one group, or with one class's scores in those rows."""

    threshold: float | None
    """A score that reaches it is flagged. None flags no row."""
    auto_threshold: float | None = None
    """A score that reaches it is acted on unseen. None leaves every flagged row to be reviewed."""
    reason: str | None = None
    """Why one of the two could not be chosen."""
    achieved: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The figures on the rows that it was chosen on, named as in `threshold --json`."""

    @property
    def misses_goal(self) -> bool:
        """Whether it flags no row because no threshold met the goal, and not by choice."""
        return self.threshold is None and self.reason is not None

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"threshold": _threshold_to_json(self.threshold)}
        if self.auto_threshold is not None:
            fields["auto_threshold"] = _threshold_to_json(self.auto_threshold)
        if self.reason is not None:
            fields["reason"] = self.reason
        return fields | {"achieved": dict(self.achieved)}

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> "Rule":
        return Rule(
            threshold=_threshold_from_json(saved["threshold"]),
            auto_threshold=_threshold_from_json(saved.get("auto_threshold")),
            reason=saved.get("reason"),
            achieved=dict(saved.get("achieved", {})),
        )


def thresholds_of(rules: Sequence[Rule], *, auto: bool = False) -> Floats:
    """Return each rule's threshold, or its upper one, with NaN where it has none."""
    thresholds = [rule.auto_threshold if auto else rule.threshold for rule in rules]
    return np.array(thresholds, np.float64)


def _threshold_to_json(threshold: float | None) -> float | str | None:
    if threshold is not None and math.isinf(threshold):
        return str(threshold)  # JSON has no infinite numbers.
    return threshold


def _threshold_from_json(saved: object) -> float | None:
    if saved is None:
        return None
    is_number = isinstance(saved, int | float) and not isinstance(saved, bool)
    threshold = float(str(saved)) if is_number or saved in ("inf", "-inf") else math.nan
    if math.isnan(threshold):
        raise ValueError(f"the threshold {saved!r} is no number")
    return threshold

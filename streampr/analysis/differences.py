"""The result of `compare`."""

from dataclasses import dataclass, field
from typing import Any

from streampr.analysis.band import Band
from streampr.analysis.choice import ThresholdChoice
from streampr.analysis.measurement import MeasuredPoint, Measurement, labelling_keys
from streampr.analysis.result import Result
from streampr.analysis.tables import Fields, given
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval
from streampr.inputs.keys import Key

_OF_AP = "difference", "difference_bounds", "difference_interval"
_AT_THE_POINT = "gain", "gain_interval", "newly_caught", "newly_missed"


@dataclass(frozen=True)
class ComparedModel(Measurement):
    """One model's own figures."""

    choice: ThresholdChoice | None = None
    """With a goal, the model's threshold for it."""

    @property
    def point(self) -> MeasuredPoint | None:
        """None without a goal, or if this model cannot meet it."""
        return self.choice.point if self.choice else None

    def _keys(self) -> Fields:
        if self.choice is None:
            return self.curve_keys()
        point = {"point": self.choice._point_keys() or None}
        return self.curve_keys() | point | given({"reason": self.choice.reason})


@dataclass(frozen=True)
class Challenger:
    """A model set against the incumbent, which is the first. Differences are this one's lead."""

    score: str
    """Its column."""
    incumbent: str
    difference: float
    """In AP."""
    difference_bounds: Interval
    """Certain to hold the exact difference; equal unless binning cost something."""
    difference_interval: Interval | None
    """For sampling error. None where it would not hold: with down-sampling, or few positives."""
    gain: float | None = None
    """With a goal, its lead in the comparison's `measure`, each model at its own threshold."""
    gain_interval: Interval | None = None
    """It allows for the thresholds having been chosen on these rows."""
    newly_caught: float | None = None
    """The positives that it catches and the incumbent misses."""
    newly_missed: float | None = None
    """The positives that the incumbent catches and it misses."""
    band: Band | None = field(default=None, repr=False, compare=False)

    @property
    def better(self) -> str | None:
        """The column that the rows show to be better, if any: by the gain, or else by AP."""
        interval = self.gain_interval
        if self.gain is None and self.difference_interval:
            # It must be clear of sampling error wherever binning leaves the difference.
            (low, high), (least, most) = self.difference_interval, self.difference_bounds
            interval = low + least - self.difference, high + most - self.difference
        if interval is None:
            return None
        return self.score if interval[0] > 0 else self.incumbent if interval[1] < 0 else None

    def _keys(self) -> Fields:
        names = "score", *_OF_AP, *(_AT_THE_POINT if self.gain is not None else ()), "better"
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """The result of `compare`."""

    models: dict[str, ComparedModel]
    """Each model's figures, by its column."""
    comparisons: tuple[Challenger, ...]
    """Each model after the first. Their intervals all hold together, at the `confidence`."""
    rows: int
    skipped: int
    confidence: float
    measure: str | None = None
    """With a goal, what the gains are in, such as "positives caught" or "cost saved"."""
    groups: "dict[Key, Comparison] | None" = field(default=None, repr=False)
    """The comparison in each group, if there are groups."""

    @property
    def scores(self) -> tuple[str, ...]:
        """The models' columns."""
        return self.comparisons[0].incumbent, *(own.score for own in self.comparisons)

    @property
    def curves(self) -> tuple[Curve, ...]:
        """The models' curves."""
        return tuple(self.models[name].curve for name in self.scores)

    @property
    def difference(self) -> float:
        """The second model's AP minus the first's."""
        return self.comparisons[0].difference

    @property
    def difference_bounds(self) -> Interval:
        """Those of the second model."""
        return self.comparisons[0].difference_bounds

    @property
    def difference_interval(self) -> Interval | None:
        """That of the second model."""
        return self.comparisons[0].difference_interval

    @property
    def better(self) -> str | None:
        """The column that leads most among those shown to beat the incumbent.

        It is the incumbent's if that beats all the others, and None if the rows show neither.
        """
        if winners := [own for own in self.comparisons if own.better == own.score]:
            return max(winners, key=lambda own: own.gain or own.difference).score
        return self.scores[0] if all(own.better for own in self.comparisons) else None

    def _keys(self) -> Fields:
        keys = {name: getattr(self, name) for name in ("rows", "skipped", *_OF_AP, "better")}
        keys |= labelling_keys(self.curves[0], self.skipped) | given({"measure": self.measure})
        keys |= {"confidence": self.confidence, "models": self._models()}
        keys |= {"comparisons": [own._keys() for own in self.comparisons]}
        return keys | self._keys_of(self.groups, Comparison._keys)

    def _models(self) -> list[Fields]:
        return [{"score": name} | self.models[name]._keys() for name in self.scores]

    def _records(self) -> tuple[list[str], list[tuple[tuple[Key, ...], Fields]]]:
        """A row for each model. Those after the first have the differences."""
        rows: list[Any] = []
        for key, own in self._by_group(self.groups):
            leads: list[Fields] = [{}, *(each._keys() for each in own.comparisons)]
            rows += [(key, model | lead) for model, lead in zip(own._models(), leads, strict=True)]
        return self.key_names, rows

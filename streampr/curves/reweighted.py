"""The curve of all rows, estimated from labels that were not a fair sample of them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, SupportsFloat

import numpy as np

from streampr.curves.bands import scaled_by_band
from streampr.curves.choice import Candidates, Goal
from streampr.curves.curve import Curve, _read_only
from streampr.curves.design import LabelDesign, Unseen
from streampr.curves.intervals import UNDEFINED, Interval, z_score
from streampr.curves.point import OperatingPoint
from streampr.curves.resampling import BandFigure, BandModel, average_precision, reach
from streampr.curves.runs import Runs
from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError

_MOST_CANDIDATES = 100
_NO_EDGES = np.empty(0)


def reweighted(curve: Curve, unseen: Unseen, *, even_if_fair: bool = False) -> Curve:
    """Return the curve of all rows, given that of the labelled ones. A fair sample's is its own."""
    design = LabelDesign.of(curve.runs, curve.spans, unseen, even_if_fair=even_if_fair)
    if design is None:
        return curve
    own = curve._fields
    bands, shares = design.bands, design.shares
    # The squares of the rows make each band as uncertain as its labels are.
    times = bands.rows / np.maximum(bands.mass.sum(axis=0), 1e-300)
    weights, ones = bands.row_weights * times, np.ones(len(shares))
    imputed = unseen.imputed
    if imputed is None:
        more_positives = scaled_by_band(design.unlabelled, bands, shares, weights)
        more_negatives = scaled_by_band(design.unlabelled, bands, 1 - shares, weights)
    else:
        more_positives, more_negatives = imputed.positives, imputed.negatives
    positives, negatives = (
        scaled_by_band(runs, bands, ones, weights) for runs in design.labelled.rows
    )
    own["positive_runs"] = Runs(positives.tallies + more_positives.tallies)
    own["negative_runs"] = Runs(negatives.tallies + more_negatives.tallies)
    if curve.amounts is not None and imputed is not None:
        own["amounts"] = curve.amounts.plus(imputed.amounts)
    elif curve.amounts is not None:
        own["amounts"] = scaled_by_band(curve.amounts.plus(unseen.amounts), bands, times, times)
    return ReweightedCurve(**own, design=design)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReweightedCurve(Curve):
    """Each unlabelled row counts as the share of positives among the labels of its band.

    A figure that needs a band without labels is NaN.
    """

    design: LabelDesign

    @property
    def is_reweighted(self) -> bool:
        return True

    @property
    def unknown_scores(self) -> list[tuple[float, float]]:
        lows, highs = self.design.bands.unknown_spans
        ends = zip(highs[::-1].tolist(), lows[::-1].tolist(), strict=True)
        return [(self.sign * high, self.sign * low) for high, low in ends]

    @property
    def positives(self) -> float:
        return self._if_known(self.positive_runs.total)

    @property
    def negatives(self) -> float:
        return self._if_known(self.negative_runs.total)

    @cached_property
    def average_precision(self) -> float:
        return self._if_known(self.steps.mean(self.steps.precision()))

    @property
    def trapezoid_pr_area(self) -> float:
        return self._if_known(super().trapezoid_pr_area)

    @property
    def roc_auc(self) -> float:
        return self._if_known(super().roc_auc)

    def recall_at_k(self, k: float) -> float:
        return self._if_known(super().recall_at_k(k))

    def point_at(self, threshold: SupportsFloat, *, inclusive: bool = True) -> OperatingPoint:
        point = super().point_at(threshold, inclusive=inclusive)
        if not self.unknown_scores:
            return point
        names = ["fn", "tn", "recall", "f1"]
        names += ["amount_missed", "amount_recall"] * (self.amounts is not None)
        if point.tp + point.fp > self._known_rows:
            names += ["tp", "fp", "precision", *["amount_caught"] * (self.amounts is not None)]
        unknown: Any = dict.fromkeys(names, math.nan)
        return replace(point, **unknown)

    def average_precision_interval(self, confidence: float = 0.95) -> Interval:
        return self._interval(self.average_precision, average_precision, confidence)

    def precision_interval(self, point: OperatingPoint, confidence: float = 0.95) -> Interval:
        return self._at(point, confidence, of_recall=False)

    def recall_interval(self, point: OperatingPoint, confidence: float = 0.95) -> Interval:
        return self._at(point, confidence, of_recall=True)

    def precision_interval_between(
        self, upper: OperatingPoint, lower: OperatingPoint, confidence: float
    ) -> Interval:
        edges = np.array([self.edge_of(upper), self.edge_of(lower)])
        lows, rows = self._lows_with(edges), lower.tp + lower.fp - upper.tp - upper.fp
        value = (lower.tp - upper.tp) / (rows or math.nan)
        figure = partial(_precision, (lows < edges[0]) & (lows >= edges[1]))
        return self._interval(value, figure, confidence, edges=edges)

    def band_model(self, figure: BandFigure, edges: Floats) -> tuple[BandModel, Floats]:
        return self.design.model(figure, edges)[0], self._lows_with(edges)

    def scaled(self, positives: float = 1.0, negatives: float = 1.0) -> Curve:
        factor = self.design.negative_factor * negatives / positives
        design = self.design._replace(negative_factor=factor)
        return replace(self, **self._scaled(positives, negatives, design=design))

    @property
    def labelled_positives(self) -> float:
        positives = self.design.labelled.rows[0]
        return positives.total / (positives.typical_weight or 1)

    @property
    def optimism(self) -> float:
        return 0.0

    def design_effect(self, confidence: float) -> float:
        """Return how many labelled rows count as one, where they come in units."""
        z, units = z_score(confidence), self.unit_sums
        if units is None or not units.buckets:
            return 1.0
        weights: Any = [runs.typical_weight or 1.0 for runs in self.design.labelled.rows]
        return units.of_average_precision(weights) * units.widening(z)

    def labels_to_halve(self, confidence: float) -> int | None:
        """Return how many times the labels, chosen in the same way, would halve AP's interval."""

        def width(times: float) -> float:
            low, high = self._interval(self.average_precision, average_precision, confidence, times)
            return high - low

        half = width(1) / 2
        return next((times for times in (2, 3, 4, 6, 10, 20) if width(times) <= half), None)

    def as_unknown(self) -> "ReweightedCurve":
        """Return it with no figure known, as when another model kept rows from having labels."""
        bands = self.design.bands._replace(unknown=np.ones(len(self.design.bands.lows), bool))
        return replace(self, design=self.design._replace(bands=bands))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(ReweightedCurve, design=self.design), super().__reduce__()[1]

    def _if_known(self, value: float) -> float:
        return math.nan if self.design.bands.unknown.any() else value

    @cached_property
    def _known_rows(self) -> float:
        """The mass above the first band without labels."""
        bands = self.design.bands
        lows = np.append(np.inf, bands.lows)[[bands.unknown.argmax()]]
        above = sum(float(runs.mass_above(lows, inclusive=True)[0]) for runs in self.runs)
        return above * (1 + 1e-9) if bands.unknown.any() else math.inf

    def _flagged(self, runs: Runs) -> Floats:
        rows = sum(Curve._flagged(self, each) for each in self.runs)
        return _read_only(np.where(rows > self._known_rows, np.nan, super()._flagged(runs)))

    def _interval(
        self,
        value: float,
        figure: BandFigure,
        confidence: float,
        more_labels: float = 1,
        edges: Floats = _NO_EDGES,
    ) -> Interval:
        """With more edges, the bands give another estimate, and the interval is centred on that."""
        effect = self.design_effect(confidence) / more_labels
        if math.isnan(value):
            return UNDEFINED
        model, mass, squares = self.design.model(figure, edges)
        below, above = reach(model.value, mass, squares * effect, confidence)
        centre = float(model.value(mass)) if len(edges) else value
        return min(max(centre + below, 0.0), value), max(min(centre + above, 1.0), value)

    def _at(self, point: OperatingPoint, confidence: float, *, of_recall: bool) -> Interval:
        """Return an interval at a threshold, from bands that have an edge there."""
        edges = np.array([self.edge_of(point)])
        figure = partial(_recall if of_recall else _precision, self._lows_with(edges) >= edges)
        own = point.recall if of_recall else point.precision
        return self._interval(own, figure, confidence, edges=edges)

    def _lows_with(self, edges: Floats) -> Floats:
        return np.union1d(self.design.bands.lows, edges)[::-1]

    def candidates(self, goal: Goal) -> Candidates:
        if goal.fills_budget:  # The number of rows that are flagged is always known.
            tp, fp = (Curve._flagged(self, runs) for runs in self.runs)
            return Candidates(self.thresholds, tp, fp, self.precision, self.recall, tp)
        if self.unknown_scores and not goal.needs_only_precision:
            raise InputError(
                "Some scores have no labels, so recall is unknown, and this goal needs it.",
                "Label some of those rows, or choose by `min_precision=` or `max_flagged=`.",
            )
        known = self.thresholds[~np.isnan(self.tp)] if self.unknown_scores else None
        points = super().candidates(replace(goal, confidence=None))
        if known is not None:
            points = Candidates(*(own[np.isin(points.thresholds, known)] for own in points))
            if not len(points.tp):
                raise InputError(
                    "The highest scores have no labels, so no threshold can be chosen."
                )
        if goal.confidence is None:
            return points
        # Each limit takes a simulation, so only some thresholds are tried.
        flagged = points.tp + points.fp
        ranks = np.geomspace(flagged[0], flagged[-1], _MOST_CANDIDATES)
        tried = np.unique(flagged.searchsorted(ranks).clip(max=len(flagged) - 1))
        points = Candidates(*(own[tried] for own in points))
        for name, of_recall in (("precision", False), ("recall", True)):
            if getattr(goal, f"min_{name}") is not None:
                lows = [
                    self._at(self.point_at(each), goal.confidence, of_recall=of_recall)[0]
                    for each in points.thresholds
                ]
                points = points._replace(**{name: np.array(lows)})
        return points


def _precision(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    precision: Floats = (positives @ flagged) / ((positives + negatives) @ flagged)
    return precision


def _recall(flagged: Bools, positives: Floats, negatives: Floats) -> Floats:
    recall: Floats = (positives @ flagged) / positives.sum(axis=-1)
    return recall

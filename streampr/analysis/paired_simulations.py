"""Intervals for a difference between two models that no formula gives, found by simulation.

`contest.py` needs them for the gain at a goal, and for the difference in an AP that is estimated
from selected labels. Each model's scores are cut into *bands*. A *cell* has the rows that lie in
one band of the incumbent and in one band of the challenger, and the second pass sums the rows in
each cell. `curves/resampling.py` then draws each cell's mass at random. The same draws go into both
models' figures, which is what makes the interval paired.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from streampr.analysis.paired import PairedRows, Sums
from streampr.curves.choice import Goal
from streampr.curves.conversion import label_designs
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals, z_score
from streampr.curves.resampling import BandModel, average_precision_of_bands, simulate_margins
from streampr.curves.segments import Segments
from streampr.curves.sorting import search
from streampr.inputs.arrays import TINY, Array, Floats, Indices
from streampr.inputs.batch import PROBABILITY, Batch
from streampr.inputs.days import DAY_BUCKETS, DAYS

_NEARBY_SCORES = 3
"""So many distinct scores on each side of a threshold are looked at for ties.

More would find ties that a redrawn threshold reaches less often, at the cost of more cells.
"""
_HEAVY_TIE = 20
"""In rows. A smaller tie moves a figure by little, whether or not it could be parted."""
_DAY_BUCKETS_AND_UNDATED = DAY_BUCKETS + 1
"""The rows without a day go to one more bucket, which the jackknife never leaves out."""
_POWERS = (1, 2)
"""The weights are summed, and so are their squares, which give each cell's variance."""


class _BandedModel(NamedTuple):
    """One model's bands of scores, and how its figure follows from the rows in them."""

    model: BandModel
    lows: Floats
    """The lowest score of each band. They descend, and end with minus infinity."""

    @property
    def band_count(self) -> int:
        return len(self.lows)

    def bands_of(self, scores: Array) -> Indices:
        """Return the number of the band that each score lies in."""
        return np.searchsorted(-self.lows, -scores.astype(np.float64))


class Simulation:
    """The sampling error of a challenger's lead in some figure, on the rows of one curve.

    Its sums are one array with the axes (power, class, portion, slot).

    - The powers are `_POWERS`.
    - The classes are the positives, the negatives and, if they count, the amounts.
    - The portions are those of the `BandModel`. There are two if the incumbent's estimate
      has stand-ins: the labelled rows as themselves, and as stand-ins for rows without a label.
    - The slots are the cells. Where there are days, the incumbent's bands on each day follow, and
      then the challenger's bands on each day.
    """

    def __init__(
        self,
        incumbent_curve: Curve,
        incumbent: _BandedModel,
        challenger: _BandedModel,
        *,
        has_amounts: bool,
    ) -> None:
        self._incumbent = incumbent
        self._challenger = challenger
        self._cell_shape = (incumbent.band_count, challenger.band_count)
        self._has_amounts = has_amounts
        self._days = incumbent_curve.day_sums
        self._shortfall = _shortfall_of(incumbent_curve)

    @staticmethod
    def for_ap(incumbent: Curve, challenger: Curve) -> "Simulation":
        """Return the simulation of the difference in AP."""
        no_edges = np.empty(0)
        return Simulation(
            incumbent_curve=incumbent,
            incumbent=_BandedModel(*incumbent.band_model(average_precision_of_bands, no_edges)),
            challenger=_BandedModel(*challenger.band_model(average_precision_of_bands, no_edges)),
            has_amounts=False,
        )

    @staticmethod
    def for_gain(
        incumbent: Curve,
        challenger: Curve,
        goal: Goal,
        *,
        incumbent_edge: float,
        challenger_edge: float,
    ) -> "Simulation":
        """Return the simulation of the gain at a goal. Each draw chooses both thresholds again.

        A model's edge is the lowest stored score that its chosen threshold flags.
        """
        return Simulation(
            incumbent_curve=incumbent,
            incumbent=_bands_for_goal(incumbent, goal, incumbent_edge),
            challenger=_bands_for_goal(challenger, goal, challenger_edge),
            has_amounts=incumbent.amounts is not None and goal.counts_amounts,
        )

    def sum_batches(self, incumbent: Batch, challenger: Batch) -> Floats:
        """Return what some rows add to the sums, given the same rows as scored by each model."""
        incumbent_bands = self._incumbent.bands_of(incumbent.scores)
        challenger_bands = self._challenger.bands_of(challenger.scores)
        cells = np.ravel_multi_index((incumbent_bands, challenger_bands), self._cell_shape)

        # Each run of slots is given by every row's slot in the run, and by the run's length.
        slot_runs = [(cells, math.prod(self._cell_shape))]
        if self._days is not None:
            days = np.minimum(incumbent.extras[DAYS], DAY_BUCKETS).astype(np.intp)
            bands_by_model = (incumbent_bands, challenger_bands)
            for bands, band_count in zip(bands_by_model, self._cell_shape, strict=True):
                slot_runs.append((days * band_count + bands, _DAY_BUCKETS_AND_UNDATED * band_count))

        sums = []
        for values in self._values_to_sum(incumbent):
            by_run = [np.bincount(slots, values, minlength=length) for slots, length in slot_runs]
            sums.append(np.concatenate(by_run))
        class_count = 3 if self._has_amounts else 2
        portion_count = 2 if self._shortfall else 1
        return np.reshape(sums, (len(_POWERS), class_count, portion_count, -1))

    def _values_to_sum(self, rows: Batch) -> Iterator[Floats]:
        """Yield a value for each row, for each power, then each class, then each portion."""
        weights = rows.weights_or_ones()
        # By inverse-probability weighting, this is the mass that a labelled row stands for.
        represented = weights * (self._shortfall or 1) / rows.extras.get(PROBABILITY, 1.0)
        class_factors: list[Array] = [rows.positive, ~rows.positive]
        if self._has_amounts:
            class_factors.append(rows.column("amounts"))
        for power in _POWERS:
            if self._shortfall:
                as_themselves = weights**power
                portions = [as_themselves, represented**power - as_themselves]
            else:
                portions = [represented**power]
            for class_factor in class_factors:
                for portion in portions:
                    yield portion * class_factor**power

    def margins(
        self, sums: Floats, confidence: float, design_effect: float, day_effect: float
    ) -> Interval:
        """Return what to add to the lead to get its limits. The first margin is not positive.

        Args:
            sums: The total of `sum_batches` over all rows of the curve.
            confidence: The level of the interval.
            design_effect: What the variance of each cell is multiplied by.
            day_effect: The design effect of days on the incumbent's AP.
        """
        cell_count = math.prod(self._cell_shape)
        below, above = self._margins_from_cells(sums[..., :cell_count], confidence, design_effect)
        if self._days is None:
            return below, above
        mass_by_day, _ = sums[..., cell_count:]
        # The table of days has a single curve, so each of these arrays gets an axis of length 1.
        leads = self._leads_without_each_day(mass_by_day)[None]
        from_cells = Intervals(low=np.array([below]), high=np.array([above]))
        day_effects = np.array([day_effect])
        z = z_score(confidence)
        return self._days.margins_of_difference(leads, from_cells, day_effects, z).at(0)

    def _margins_from_cells(
        self, cell_sums: Floats, confidence: float, design_effect: float
    ) -> Interval:
        """Return the margins from redrawing the cells, which have the axes of the whole sums."""
        # Only the cells that have rows are drawn, and each portion of a cell is drawn apart.
        all_mass, _ = cell_sums
        portions, cells = np.nonzero(all_mass.any(axis=0))
        mass, squares = cell_sums[:, :, portions, cells]  # Each has the axes (class, drawn cell).
        incumbent_bands, challenger_bands = np.unravel_index(cells, self._cell_shape)
        incumbent = self._incumbent.model.on_cells(portions, incumbent_bands)
        challenger = self._challenger.model.on_cells(portions, challenger_bands)

        def lead(drawn_mass: Floats) -> Floats:
            return challenger.value(drawn_mass) - incumbent.value(drawn_mass)

        return simulate_margins(lead, mass, squares * design_effect, confidence)

    def _leads_without_each_day(self, mass_by_day: Floats) -> Floats:
        """Return the jackknife's leads, in which each model's threshold is chosen again.

        `mass_by_day` has the axes (class, portion, slot), and only the slots after the cells.
        """
        incumbent_slots = _DAY_BUCKETS_AND_UNDATED * self._incumbent.band_count
        incumbent_mass = mass_by_day[..., :incumbent_slots]
        challenger_mass = mass_by_day[..., incumbent_slots:]
        incumbent_figures = _figures_without_each_day(self._incumbent.model, incumbent_mass)
        challenger_figures = _figures_without_each_day(self._challenger.model, challenger_mass)
        return challenger_figures - incumbent_figures


class Simulations:
    """A `PairedStatistic` with a `Simulation` for some curves. Its sums are keyed by curve."""

    def __init__(self, by_curve: Mapping[int, Simulation]) -> None:
        self.by_curve = by_curve

    def sum_rows(self, rows: PairedRows) -> Sums:
        if rows.curve_of_row is None:
            return {0: self.by_curve[0].sum_batches(rows.incumbent, rows.challenger)}
        order = rows.curve_of_row.argsort(kind="stable")
        segments = Segments.from_sizes(np.bincount(rows.curve_of_row, minlength=rows.curve_count))
        sums: Sums = {}
        for curve, simulation in self.by_curve.items():
            rows_of_curve = order[segments.slice_of(curve)]
            if len(rows_of_curve):
                incumbent = rows.incumbent.take(rows_of_curve)
                challenger = rows.challenger.take(rows_of_curve)
                sums[curve] = simulation.sum_batches(incumbent, challenger)
        return sums


def _shortfall_of(curve: Curve) -> float | None:
    """Return the `shortfall` of a curve's `InverseProbabilityWeights`, or None if it has none."""
    design = label_designs([curve]).get(0)
    if design is None or design.probability_weights is None:
        return None
    return float(design.probability_weights.shortfall.item())


def _bands_for_goal(curve: Curve, goal: Goal, edge: float) -> _BandedModel:
    """Return bands that are fine near a threshold, with the most that a goal achieves on them.

    No threshold can part a tie. So a heavy tie near the edge gets a band to itself, which is
    flagged whole or not at all.
    """
    ties = _heavy_ties(curve, edge)
    just_above_ties = np.nextafter(ties, np.inf)
    model, lows = curve.band_model(goal.attainable, np.concatenate([[edge], ties, just_above_ties]))
    # Which bands are ties is known only once the bands are.
    figure = partial(goal.attainable, are_ties=np.isin(lows, ties))
    return _BandedModel(model=model._replace(figure=figure), lows=lows)


def _figures_without_each_day(model: BandModel, mass: Floats) -> Floats:
    """Return a model's figure without each day that has rows, for a jackknife.

    `mass` has the axes (class, portion, slot), where a slot is `day * band count + band`. The other
    days are scaled up to all the rows, so that a budget and a count keep their size.
    """
    class_count, portion_count, slot_count = mass.shape
    band_count = slot_count // _DAY_BUCKETS_AND_UNDATED
    # The model's cells are here its own bands, once for each portion.
    cell_count = portion_count * band_count
    portions, bands = np.divmod(np.arange(cell_count), band_count)
    by_slot = mass.reshape(class_count, portion_count, _DAY_BUCKETS_AND_UNDATED, band_count)
    days_first = by_slot.transpose(2, 0, 1, 3)
    by_day = days_first.reshape(_DAY_BUCKETS_AND_UNDATED, class_count, cell_count)

    rows_by_day = by_day[:, :2].sum(axis=(1, 2))  # A third class has amounts, and not rows.
    all_rows = rows_by_day.sum()
    days: Indices = np.flatnonzero(rows_by_day[:DAY_BUCKETS])
    other_days = (by_day.sum(axis=0) - by_day[days]).clip(0)  # Axes: (day left out, class, cell).
    scales = all_rows / np.maximum(all_rows - rows_by_day[days], TINY)
    return model.on_cells(portions, bands).value(other_days * scales[:, None, None])


def _heavy_ties(curve: Curve, edge: float) -> Floats:
    """Return the scores near an edge that at least `_HEAVY_TIE` rows share, in ascending order."""
    nearby = []
    for runs in curve.runs:
        for tally in runs.tallies:
            nearby += _distinct_scores_around(tally.scores, edge)
    scores = np.unique(np.array(nearby, np.float64))
    mass_at_scores = sum(
        runs.mass_above(scores, inclusive=True) - runs.mass_above(scores, inclusive=False)
        for runs in curve.runs
    )
    heavy: Floats = scores[mass_at_scores >= _HEAVY_TIE * min(curve.row_weights)]
    return heavy


def _distinct_scores_around(sorted_scores: Array, edge: float) -> list[float]:
    """Return the `_NEARBY_SCORES` distinct scores on each side of an edge.

    Where a side has fewer, the score at that end of the array is repeated.
    """
    # The scores from `start` up to `end` have been looked at.
    [start] = search(sorted_scores, np.array([edge]), "left")
    end = start
    nearby = []
    for _ in range(_NEARBY_SCORES):
        next_below = sorted_scores.take(start - 1, mode="clip")
        next_above = sorted_scores.take(end, mode="clip")
        nearby += [next_below, next_above]
        start = sorted_scores.searchsorted(next_below, "left")
        end = sorted_scores.searchsorted(next_above, "right")
    return nearby

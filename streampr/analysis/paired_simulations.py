"""Intervals for a difference between two models that no formula gives, such as a gain.

Both models' scores are cut into bands, and the rows are summed in the cells that those form. The
same random weights of the cells then go into both models' figures.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from streampr.analysis.paired import PairedRows, Sums
from streampr.curves.choice import Goal
from streampr.curves.curve import Curve
from streampr.curves.intervals import Interval, Intervals, z_score
from streampr.curves.resampling import BandModel, average_precision, margins
from streampr.curves.segments import Segments
from streampr.curves.sorting import search
from streampr.curves.views import label_designs
from streampr.inputs.arrays import TINY, Array, Floats, Indices
from streampr.inputs.batch import PROBABILITY, Batch
from streampr.inputs.days import DAY_BUCKETS, DAYS

_NEARBY_SCORES = 3
"""So many distinct scores on each side of a threshold are looked at for ties."""
_HEAVY_TIE = 20
"""In rows. A smaller tie moves a figure by little, whether or not it could be parted."""
Pair = tuple[Curve, Curve]


class Simulations:
    """A difference that takes a simulation for each curve. Only some of the curves have one."""

    def __init__(self, by_curve: Mapping[int, "Resampled"]) -> None:
        self.by_curve = by_curve

    def of(self, rows: PairedRows) -> Sums:
        if rows.curves is None:
            return {0: self.by_curve[0].of(rows.first, rows.second)}
        order = rows.curves.argsort(kind="stable")
        segments = Segments.of_sizes(np.bincount(rows.curves, minlength=rows.curve_count))
        sums = {}
        for curve, resampled in self.by_curve.items():
            if len(places := order[segments.slice_of(curve)]):
                sums[curve] = resampled.of(rows.first.take(places), rows.second.take(places))
        return sums


class Resampled:
    """The difference in any figure of bands, on the rows of one curve.

    Its sums are by power of the weights, class, kind and cell. With a shortfall there are two
    kinds: the rows as themselves, and as stand-ins. The cells are the pairs of both models' bands.
    Where there are days, each model's bands on each day follow those.
    """

    def __init__(
        self, curves: Pair, bands: Sequence[tuple[BandModel, Floats]], has_amounts: bool
    ) -> None:
        self._models = [model for model, _ in bands]
        self._lows = [lows for _, lows in bands]
        self._shape = [len(lows) for lows in self._lows]
        self._has_amounts = has_amounts
        self._days = curves[0].day_sums
        design = label_designs(curves).get(0)
        self._shortfall = design.stand_ins.shortfall.item() if design and design.stand_ins else None

    @staticmethod
    def of_ap(curves: Pair) -> "Resampled":
        bands = [curve.band_model(average_precision, np.empty(0)) for curve in curves]
        return Resampled(curves, bands, has_amounts=False)

    @staticmethod
    def of_gain(curves: Pair, goal: Goal, edges: Sequence[float]) -> "Resampled":
        """Take each model's threshold. A heavy tie near it is a band that cannot be parted."""
        bands = []
        for curve, edge in zip(curves, edges, strict=True):
            ties = _heavy_ties(curve, edge)
            around = np.concatenate([[edge], ties, np.nextafter(ties, np.inf)])
            model, lows = curve.band_model(goal.attainable, around)
            figure = partial(goal.attainable, are_ties=np.isin(lows, ties))
            bands.append((model._replace(figure=figure), lows))
        return Resampled(curves, bands, curves[0].amounts is not None)

    def of(self, first: Batch, second: Batch) -> Floats:
        bands = [
            np.searchsorted(-lows, -batch.scores.astype(np.float64))
            for lows, batch in zip(self._lows, (first, second), strict=True)
        ]
        groupings = [(np.ravel_multi_index(bands, self._shape), math.prod(self._shape))]
        if self._days is not None:
            # The rows without a day go to one more bucket, which is never left out.
            days = np.minimum(first.extras[DAYS], DAY_BUCKETS).astype(np.intp)
            for of_rows, count in zip(bands, self._shape, strict=True):
                groupings.append((days * count + of_rows, (DAY_BUCKETS + 1) * count))
        sums = [
            np.concatenate([np.bincount(cells, values, size) for cells, size in groupings])
            for values in self._values(first)
        ]
        return np.reshape(sums, (2, 3 if self._has_amounts else 2, -1, len(sums[0])))

    def _values(self, rows: Batch) -> Iterator[Floats]:
        """Yield what each row adds to a sum, for each power, class and kind."""
        weights = rows.weights_or_ones()
        speaks_for = weights * (self._shortfall or 1) / rows.extras.get(PROBABILITY, 1.0)
        classes: list[Array] = [rows.positive, ~rows.positive]
        if self._has_amounts:
            classes.append(rows.column("amounts"))
        for power in (1, 2):
            kinds = [speaks_for**power]
            if self._shortfall:
                kinds = [weights**power, speaks_for**power - weights**power]
            for of_class in classes:
                for kind in kinds:
                    yield kind * of_class**power

    def margins(
        self, sums: Floats, confidence: float, design_effect: float, day_effect: float
    ) -> Interval:
        """Return how far below and above its estimate the difference may lie.

        The `design_effect` is that of the cells, and the `day_effect` that of the first model's AP.
        """
        cell_count = math.prod(self._shape)
        kinds, cells = np.nonzero(sums[0, :, :, :cell_count].any(axis=0))
        bands = np.unravel_index(cells, self._shape)
        first, second = map(BandModel.on_cells, self._models, (kinds, kinds), bands)
        mass, squares = sums[:, :, kinds, cells]
        below, above = margins(
            lambda mass: second.value(mass) - first.value(mass),
            mass,
            squares * design_effect,
            confidence,
        )
        if self._days is None:
            return below, above
        # Each model's threshold is chosen again without each day.
        by_day = np.split(sums[0, :, :, cell_count:], [(DAY_BUCKETS + 1) * self._shape[0]], axis=-1)
        first_figures, second_figures = map(_without_each_day, self._models, by_day)
        of_rows = Intervals(np.array([below]), np.array([above]))
        changes = (second_figures - first_figures)[None]
        effects = np.array([day_effect])
        return self._days.margins_of_difference(changes, of_rows, effects, z_score(confidence)).at(
            0
        )


def _without_each_day(model: BandModel, mass: Floats) -> Floats:
    """Return a model's figure without each day that has rows, given its bands on each day.

    The other days are scaled up to all the rows, so that a budget and a count keep their size.
    """
    classes, kinds, _ = mass.shape
    days_first = mass.reshape(classes, kinds, DAY_BUCKETS + 1, -1).transpose(2, 0, 1, 3)
    bands = days_first.shape[-1]
    by_day = days_first.reshape(DAY_BUCKETS + 1, classes, kinds * bands)
    rows = by_day[:, :2].sum(axis=(1, 2))
    days: Indices = np.flatnonzero(rows[:-1])
    left = (by_day.sum(axis=0) - by_day[days]).clip(0)
    scales = rows.sum() / np.maximum(rows.sum() - rows[days], TINY)
    on_cells = model.on_cells(*np.divmod(np.arange(kinds * bands), bands))
    return on_cells.value(left * scales[:, None, None])


def _heavy_ties(curve: Curve, edge: float) -> Floats:
    """Return those of the few scores on each side of an edge that many rows share."""
    tallies, near = [tally for runs in curve.runs for tally in runs.tallies], []
    for tally in tallies:
        ends = np.repeat(search(tally.scores, np.array([edge]), "left"), 2)
        for _ in range(_NEARBY_SCORES):
            below, above = tally.scores.take(ends - (1, 0), mode="clip")
            ends = np.array(
                [tally.scores.searchsorted(below), tally.scores.searchsorted(above, "right")]
            )
            near += [below, above]
    scores = np.unique(np.array(near, np.float64))
    mass = sum(
        runs.mass_above(scores, inclusive=True) - runs.mass_above(scores, inclusive=False)
        for runs in curve.runs
    )
    heavy: Floats = scores[mass >= _HEAVY_TIE * min(curve.row_weights)]
    return heavy

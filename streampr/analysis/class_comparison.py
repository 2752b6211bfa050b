"""Models of several classes: the difference in macro AP, and in each class's AP.

The intervals are paired. A second pass sums how much each row moves each class's difference. For
the macro AP, a row's moves in all classes are added up first, since the classes share their rows.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.differences import Comparisons, Leads, level_of_each
from streampr.analysis.macro import ByClass, MacroMean
from streampr.analysis.measurement import Measurements
from streampr.analysis.models import Models
from streampr.analysis.paired import Influences, PairedRows, Sums, add_sums, places_of_rows
from streampr.columns.rows import RowReader
from streampr.curves.intervals import FEW_POSITIVES, Intervals, z_score
from streampr.curves.point import share_of
from streampr.curves.segments import weighted_counts
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import Scan
from streampr.engine.shapes import with_groups
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.keys import Key

_UNSEEN_POSITIVE = 0.5
"""Rare classes weigh as much as any in the macro AP, and their few rows understate how much it
varies. So each class is taken to have so many more positives that only one model finds. Agresti
and Min add the same half to paired proportions."""


def compare_classes(
    scan: Scan, models: Models, confidence: float
) -> tuple[Accumulator, list[Comparisons]]:
    """Return the first model's rows, and the comparisons of all rows and of any groups."""
    assert models.classes is not None
    query = scan.query
    columns, _ = scan.peek(models.columns(query))
    empty, reader, _ = with_groups(query, models.classes.empty, columns, models.classes.lists)
    budget = Budget(limit=query.bytes / len(models.names))
    by_model = []
    for model in range(len(models.names)):
        of_model = copy(reader)
        of_model.only_model = model
        by_model.append(accumulate(scan, of_model, empty, budget)[0])

    levels = [_ModelFigures([Measurements.from_all_rows(pr, confidence) for pr in by_model])]
    if groups := [pr for pr in by_model if isinstance(pr, GroupedPR)]:
        levels.append(_ModelFigures([Measurements.from_groups(pr, confidence) for pr in groups]))
    sums = scan.run(_ClassSums(reader, [level.pairing for level in levels])).sums
    comparisons = [
        level.result(models.names, of_level) for level, of_level in zip(levels, sums, strict=True)
    ]
    return by_model[0], comparisons


class _ModelSums(NamedTuple):
    """The sums for one model beside the incumbent."""

    by_class: Sums
    macro: Sums


class _Pairing(NamedTuple):
    """What the second pass needs to know of all rows, or of the groups."""

    group_places: dict[Key, int] | None
    class_places: Indices
    """Where each class's curve is, in a row for each group."""
    class_counts: Indices
    """The number of classes in each group's macro AP."""
    influences: Sequence[Influences]
    """One for each model after the first."""

    def sums_of(self, chunk: list[Checked]) -> list[_ModelSums]:
        groups, classes = self.class_places.shape
        rows, row_classes = _row_numbers(chunk, classes)
        row_count = sum(map(_given_rows, chunk))
        row_groups = np.zeros(len(rows), np.intp)
        if self.group_places is not None:
            row_groups = places_of_rows(chunk, self.group_places, rows)
        curves = self.class_places[row_groups, row_classes]

        def of_model(model: int) -> Batch:
            columns = range(model * classes, (model + 1) * classes)
            return Batch.joined([part.batches[column] for column in columns for part in chunk])

        # Each row of the log has a cell for each class. Any one of those stands for the row.
        cell_of_row = np.zeros(row_count, np.intp)
        cell_of_row[rows] = np.arange(len(rows))
        incumbent = of_model(0)
        one_for_each_row = incumbent._replace(kept=None).take(cell_of_row)
        whole_rows = PairedRows(one_for_each_row, one_for_each_row, row_groups[cell_of_row], groups)

        sums = []
        for model, influences in enumerate(self.influences, 1):
            cells = PairedRows(incumbent, of_model(model), curves, groups * classes)
            moves = influences.moves(cells)
            shares = moves / np.maximum(self.class_counts, 1)[row_groups]
            macro_moves = weighted_counts(rows, shares, row_count)
            by_class = influences.sums_of(cells, moves)
            sums.append(_ModelSums(by_class, influences.sums_of(whole_rows, macro_moves)))
        return sums


def _given_rows(part: Checked) -> int:
    """Return a number that the places of all its rows are below."""
    if part.keys is not None:
        return len(part.keys.codes)
    return len(part.batches[0].scores) + part.batches[0].totals.skipped


def _row_numbers(chunk: list[Checked], classes: int) -> tuple[Indices, Indices]:
    """Return the row and the class of each counted cell, class by class."""
    starts = np.cumsum([0, *map(_given_rows, chunk)]).tolist()
    by_class = []
    for column in range(classes):
        batches = [part.batches[column] for part in chunk]
        places = [np.arange(len(b.scores)) if b.kept is None else b.kept for b in batches]
        by_class.append(np.concatenate(list(map(np.add, starts, places))))
    return np.concatenate(by_class), np.arange(classes).repeat(list(map(len, by_class)))


class _ClassSums(RowReducer[list[list[_ModelSums]]]):
    def __init__(self, reader: RowReader, pairings: Sequence[_Pairing]) -> None:
        super().__init__(reader)
        self._pairings = pairings
        self.sums = [[_ModelSums({}, {}) for _ in pairing.influences] for pairing in pairings]

    def prepare(self, chunk: list[Checked]) -> list[list[_ModelSums]]:
        if not any(len(batch.scores) for part in chunk for batch in part.batches):
            return []
        return [pairing.sums_of(chunk) for pairing in self._pairings]

    def take(self, prepared: list[list[_ModelSums]]) -> None:
        for totals, of_chunk in zip(self.sums, prepared, strict=False):
            for total, new in zip(totals, of_chunk, strict=True):
                add_sums(total.by_class, new.by_class)
                add_sums(total.macro, new.macro)

    def merge(self, other: Self) -> None:
        self.take(other.sums)


class _ModelFigures:
    """Every model's figures on all rows, or on the groups, with their curves in one order."""

    def __init__(self, measured: Sequence[Measurements]) -> None:
        incumbent = measured[0]
        assert isinstance(incumbent.mean, MacroMean)
        self._confidence = incumbent.confidence
        self._mean = incumbent.mean
        self._classes = classes = incumbent.mean.classes
        self._macro = []
        self._by_class = []
        for model in measured:
            assert isinstance(model.mean, MacroMean)
            curves = _in_order_of(model.mean.classes.curves, classes.curves)
            mean = MacroMean.from_classes(classes._replace(curves=curves))
            pooled = _in_order_of(model.curves, incumbent.curves)
            self._macro.append(Measurements(pooled, self._confidence, mean=mean))
            self._by_class.append(Measurements(curves, self._confidence))

    @property
    def pairing(self) -> _Pairing:
        incumbent, *others = self._by_class
        groups = self._macro[0].curves
        return _Pairing(
            group_places=None if groups.is_all_rows else groups.index_by_key,
            class_places=self._classes.places,
            class_counts=self._mean.sizes,
            influences=[
                Influences(incumbent.table, model.table, needs_days=groups.table.days is not None)
                for model in others
            ],
        )

    def result(self, names: Sequence[str], sums: Sequence[_ModelSums]) -> Comparisons:
        level = level_of_each(self._confidence, len(names))
        macro_leads = []
        class_leads = []
        for model, of_model in enumerate(sums, 1):
            below, above = _margins(of_model.macro, self._macro[0], level)
            unseen = z_score(level) * self._error_from_unseen_positives
            margins = Intervals(-np.hypot(below, unseen), np.hypot(above, unseen))
            macro_leads.append(Leads.in_ap(model, self._macro[0], self._macro[model], margins))

            margins = _margins(of_model.by_class, self._by_class[0], level)
            lead = Leads.in_ap(model, self._by_class[0], self._by_class[model], margins)
            class_leads.append(lead)

        macro = Comparisons(names, self._macro, choices=[], leads=macro_leads, measure=None)
        by_class = Comparisons(names, self._by_class, choices=[], leads=class_leads, measure=None)
        return replace(macro, classes=ByClass(self._classes.labels, by_class, self._classes.places))

    @property
    def _error_from_unseen_positives(self) -> Floats:
        """One positive moves its class's AP by at most its share of the class's positives."""
        shares = 1 / np.maximum(self._classes.curves.positive_rows, 1)
        of_sum = np.sqrt(self._mean.sum_by_group(_UNSEEN_POSITIVE * shares**2))
        return share_of(of_sum, self._mean.sizes.astype(np.float64))


def _margins(sums: Sums, incumbent: Measurements, level: float) -> Intervals:
    """Return how far each interval reaches from its difference, or NaN with too few positives."""
    has_enough = incumbent.curves.positive_rows >= FEW_POSITIVES
    below, above = np.full((2, len(has_enough)), np.nan)
    if sums:
        margins = Influences.margins(sums, incumbent.table, level)
        below[has_enough] = margins.low[has_enough]
        above[has_enough] = margins.high[has_enough]
    return Intervals(below, above)


def _in_order_of(curves: KeyedCurves, other: KeyedCurves) -> KeyedCurves:
    """Models have the same keys, but one that had to be binned may hold them in another order."""
    if curves.keys == other.keys:
        return curves
    places = np.array([curves.index_by_key[key] for key in other.keys], np.intp)
    return replace(curves.take(places, other.keys), listed=other.listed)

"""`compare` for models of several classes: the difference in macro AP, and in each class's AP.

The log is read once for each model's curves, and once more for the paired intervals. That last pass
sums each row's influence on each class's difference (see `paired.py`). For the macro AP, a row's
influences in all classes are added up before they are squared, since the classes share their rows.

An *entry* is one row's score for one class. A *breakdown* is either all rows, taken as a single
group, or the user's groups. The same work is done for each breakdown.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.differences import (
    INCUMBENT,
    ComparedLog,
    Comparisons,
    Leads,
    level_for_each_challenger,
    no_margins,
)
from streampr.analysis.macro import ByClass, MacroMean
from streampr.analysis.measurement import Measurements
from streampr.analysis.models import Models
from streampr.analysis.paired import LeadInfluence, PairedRows, Sums, add_sums, groups_of_rows
from streampr.columns.rows import RowReader
from streampr.curves.intervals import FEW_POSITIVES, Intervals, z_score
from streampr.curves.point import share_of
from streampr.curves.segments import weighted_counts
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import MemoryBudget
from streampr.engine.reducers import RowReducer
from streampr.engine.scan import Scan
from streampr.engine.shapes import shape_with_groups
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.keys import Key

_UNSEEN_POSITIVES = 0.5
"""Each class is taken to have so many more positives that only one model finds.

Rare classes weigh as much as any in the macro AP, and their few rows understate how much it varies.
Agresti and Min add the same half to paired proportions.
"""


def compare_classes(scan: Scan, models: Models, confidence: float) -> ComparedLog:
    """Read the log, and compare the models on all rows and on each group."""
    assert models.classes is not None
    query = scan.query
    columns, _ = scan.peek(models.columns(query))
    shape = shape_with_groups(query, models.classes.empty, columns, models.classes.lists)
    budget_of_a_model = MemoryBudget(limit=query.memory_limit / len(models.names))
    rows_by_model = []
    for model in range(len(models.names)):
        model_reader = copy(shape.reader)
        model_reader.only_model = model
        pr, _ = accumulate(scan, model_reader, shape.empty, budget_of_a_model)
        rows_by_model.append(pr)

    breakdowns = [
        _ModelFigures([Measurements.from_all_rows(pr, confidence) for pr in rows_by_model])
    ]
    grouped = [pr for pr in rows_by_model if isinstance(pr, GroupedPR)]
    if grouped:
        breakdowns.append(
            _ModelFigures([Measurements.from_groups(pr, confidence) for pr in grouped])
        )

    pairings = [breakdown.pairing() for breakdown in breakdowns]
    sums_by_breakdown = scan.run(_ClassSums(shape.reader, pairings)).sums
    comparisons = [
        breakdown.result(models.names, sums)
        for breakdown, sums in zip(breakdowns, sums_by_breakdown, strict=True)
    ]
    return ComparedLog(
        pr=rows_by_model[INCUMBENT],
        all_rows=comparisons[0],
        groups=comparisons[1] if grouped else None,
    )


class _ChallengerSums(NamedTuple):
    """The sums of the rows' influences on one challenger's leads."""

    by_class: Sums
    """With a curve for each class in each group."""
    macro: Sums
    """With a curve for each group."""


class _Entries(NamedTuple):
    """Where a chunk's counted entries come from. All entries of the first class come first."""

    row_of_entry: Indices
    """The row's number among all rows that the chunk was given, skipped rows included."""
    class_of_entry: Indices
    row_count: int
    """A number that is above that of every row."""

    @staticmethod
    def from_chunk(chunk: list[Checked], class_count: int) -> "_Entries":
        """Find the incumbent's entries. Every other model has its entries in the same order."""
        *first_rows, row_count = np.cumsum([0, *map(_count_given_rows, chunk)]).tolist()
        rows_by_class = []
        for class_index in range(class_count):
            row_numbers = []
            for first_row, rows in zip(first_rows, chunk, strict=True):
                batch = rows.batches[class_index]
                kept = np.arange(len(batch.scores)) if batch.kept is None else batch.kept
                row_numbers.append(np.add(first_row, kept))
            rows_by_class.append(np.concatenate(row_numbers))
        entry_counts = [len(row_numbers) for row_numbers in rows_by_class]
        return _Entries(
            row_of_entry=np.concatenate(rows_by_class),
            class_of_entry=np.arange(class_count).repeat(entry_counts),
            row_count=row_count,
        )


def _count_given_rows(rows: Checked) -> int:
    """Return a number that the places of all these rows are below, skipped rows included."""
    if rows.keys is not None:
        return len(rows.keys.codes)
    batch = rows.batches[0]
    return len(batch.scores) + batch.totals.skipped


def _entries_of_model(chunk: list[Checked], model: int, class_count: int) -> Batch:
    """Return one model's entries as one batch, in the order of `_Entries`."""
    # The rows have a batch for each class of the first model, then of the second, and so on.
    columns = range(model * class_count, (model + 1) * class_count)
    return Batch.joined([rows.batches[column] for column in columns for rows in chunk])


class _Pairing(NamedTuple):
    """What the last pass needs to know of one breakdown."""

    group_of_key: dict[Key, int] | None
    """None for all rows."""
    class_places: Indices
    """The index of each class's curve, with the axes (group, class)."""
    classes_in_mean: Indices
    """The number of classes in each group's macro AP."""
    lead_influences: Sequence[LeadInfluence]
    """For each challenger, the influence of an entry on the lead in its class."""

    def sum_chunk(self, chunk: list[Checked]) -> list[_ChallengerSums]:
        """Return what some rows add to the sums of each challenger."""
        group_count, class_count = self.class_places.shape
        entries = _Entries.from_chunk(chunk, class_count)
        if self.group_of_key is None:
            group_of_entry = np.zeros(len(entries.row_of_entry), np.intp)
        else:
            group_of_entry = groups_of_rows(chunk, self.group_of_key, entries.row_of_entry)
        curve_of_entry = self.class_places[group_of_entry, entries.class_of_entry]
        incumbent = _entries_of_model(chunk, INCUMBENT, class_count)
        whole_rows = _whole_rows(incumbent, entries, group_of_entry, group_count)

        sums = []
        for challenger, lead_influence in enumerate(self.lead_influences, start=1):
            paired_entries = PairedRows(
                incumbent=incumbent,
                challenger=_entries_of_model(chunk, challenger, class_count),
                curve_of_row=curve_of_entry,
                curve_count=group_count * class_count,
            )
            entry_on_class = lead_influence.influences(paired_entries)
            entry_on_macro = entry_on_class / np.maximum(self.classes_in_mean, 1)[group_of_entry]
            row_on_macro = weighted_counts(entries.row_of_entry, entry_on_macro, entries.row_count)
            by_class = lead_influence.sum_influences(paired_entries, entry_on_class)
            macro = lead_influence.sum_influences(whole_rows, row_on_macro)
            sums.append(_ChallengerSums(by_class=by_class, macro=macro))
        return sums


def _whole_rows(
    batch: Batch, entries: _Entries, group_of_entry: Indices, group_count: int
) -> PairedRows:
    """Return each row of a chunk once, for its group, its unit and its day. Its scores are unused.

    Any entry of a row can stand for the row. A skipped row has no entry, and borrows the chunk's
    first. That does no harm, as its influence is 0.
    """
    entry_of_row = np.zeros(entries.row_count, np.intp)
    entry_of_row[entries.row_of_entry] = np.arange(len(entries.row_of_entry))
    rows = batch._replace(kept=None).take(entry_of_row)
    return PairedRows(
        incumbent=rows,
        challenger=rows,
        curve_of_row=group_of_entry[entry_of_row],
        curve_count=group_count,
    )


_AllSums = list[list[_ChallengerSums]]
"""For each breakdown, the sums of each challenger."""


class _ClassSums(RowReducer[_AllSums]):
    """The last pass, which gathers the sums of all breakdowns."""

    def __init__(self, reader: RowReader, pairings: Sequence[_Pairing]) -> None:
        super().__init__(reader)
        self._pairings = pairings
        self.sums: _AllSums = [
            [_ChallengerSums(by_class={}, macro={}) for _ in pairing.lead_influences]
            for pairing in pairings
        ]

    def prepare(self, chunk: list[Checked]) -> _AllSums:
        """Return what some rows add to the sums, or an empty list if all of them were skipped."""
        if not any(len(batch.scores) for rows in chunk for batch in rows.batches):
            return []
        return [pairing.sum_chunk(chunk) for pairing in self._pairings]

    def take(self, prepared: _AllSums) -> None:
        if not prepared:
            return
        for totals, additions in zip(self.sums, prepared, strict=True):
            for total, addition in zip(totals, additions, strict=True):
                add_sums(total.by_class, addition.by_class)
                add_sums(total.macro, addition.macro)

    def merge(self, other: Self) -> None:
        self.take(other.sums)


class _ModelFigures:
    """Every model's figures on all rows, or on the groups, with the curves in one order."""

    def __init__(self, measured_by_model: Sequence[Measurements]) -> None:
        """Put each model's curves in the incumbent's order. Each model must have a `MacroMean`."""
        incumbent = measured_by_model[INCUMBENT]
        assert isinstance(incumbent.mean, MacroMean)
        self._confidence = incumbent.confidence
        self._incumbent_mean = incumbent.mean
        self._classes = incumbent.mean.classes
        self._macro: list[Measurements] = []
        """For each model, its macro AP in each group."""
        self._by_class: list[Measurements] = []
        """For each model, its AP for each class in each group."""
        for measured in measured_by_model:
            assert isinstance(measured.mean, MacroMean)
            class_curves = _in_order_of(measured.mean.classes.curves, self._classes.curves)
            mean = MacroMean.from_classes(self._classes._replace(curves=class_curves))
            pooled = _in_order_of(measured.curves, incumbent.curves)
            self._macro.append(Measurements(pooled, self._confidence, mean=mean))
            self._by_class.append(Measurements(class_curves, self._confidence))

    def pairing(self) -> _Pairing:
        """Return what the last pass needs to know of this breakdown."""
        incumbent, *challengers = self._by_class
        groups = self._macro[INCUMBENT].curves
        has_days = groups.table.days is not None
        return _Pairing(
            group_of_key=None if groups.is_all_rows else groups.index_by_key,
            class_places=self._classes.places,
            classes_in_mean=self._incumbent_mean.member_counts,
            lead_influences=[
                LeadInfluence(incumbent.table, challenger.table, needs_days=has_days)
                for challenger in challengers
            ],
        )

    def result(self, names: Sequence[str], sums: Sequence[_ChallengerSums]) -> Comparisons:
        """Return the comparisons of macro AP, and those of the classes, from the last pass."""
        level = level_for_each_challenger(self._confidence, len(names))
        macro_leads = []
        class_leads = []
        for challenger, challenger_sums in enumerate(sums, start=1):
            macro_leads.append(self._macro_leads(challenger, challenger_sums.macro, level))
            class_leads.append(self._class_leads(challenger, challenger_sums.by_class, level))
        by_class = Comparisons(
            names=names, models=self._by_class, choices=[], leads=class_leads, measure=None
        )
        classes = ByClass(
            labels=self._classes.labels, answers=by_class, places=self._classes.places
        )
        return Comparisons(
            names=names,
            models=self._macro,
            choices=[],
            leads=macro_leads,
            measure=None,
            classes=classes,
        )

    def _macro_leads(self, challenger: int, sums: Sums, level: float) -> Leads:
        """Return a challenger's leads in macro AP.

        The error from unseen positives is independent of that from the rows, so the two margins are
        added in quadrature.
        """
        incumbent = self._macro[INCUMBENT]
        from_rows = _margins_from_rows(sums, incumbent, level)
        from_unseen = z_score(level) * self._standard_error_from_unseen_positives()
        margins = Intervals(
            low=-np.hypot(from_rows.low, from_unseen), high=np.hypot(from_rows.high, from_unseen)
        )
        return Leads.from_margins(challenger, incumbent, self._macro[challenger], margins)

    def _class_leads(self, challenger: int, sums: Sums, level: float) -> Leads:
        """Return a challenger's leads in the AP of each class."""
        incumbent = self._by_class[INCUMBENT]
        margins = _margins_from_rows(sums, incumbent, level)
        return Leads.from_margins(challenger, incumbent, self._by_class[challenger], margins)

    def _standard_error_from_unseen_positives(self) -> Floats:
        """Return what `_UNSEEN_POSITIVES` adds to the error of each group's lead in macro AP.

        One positive moves the AP of a class with n positives by at most 1 / n. So for k classes the
        standard error is sqrt(sum(`_UNSEEN_POSITIVES` / n²)) / k.
        """
        mean = self._incumbent_mean
        largest_influence = 1 / np.maximum(self._classes.curves.positive_rows, 1)
        error_of_sum = np.sqrt(mean.sum_by_group(_UNSEEN_POSITIVES * largest_influence**2))
        return share_of(error_of_sum, mean.member_counts.astype(np.float64))


def _margins_from_rows(sums: Sums, incumbent: Measurements, level: float) -> Intervals:
    """Return `LeadInfluence.margins`, with NaN for a curve that has too few positives."""
    if not sums:  # There were no rows.
        return no_margins(len(incumbent.curves))
    margins = LeadInfluence.margins(sums, incumbent.table, level)
    has_enough = incumbent.curves.positive_rows >= FEW_POSITIVES
    return Intervals(
        low=np.where(has_enough, margins.low, np.nan),
        high=np.where(has_enough, margins.high, np.nan),
    )


def _in_order_of(curves: KeyedCurves, reference: KeyedCurves) -> KeyedCurves:
    """Return some curves in the order of the `reference`, which has the same keys.

    A model that had to be binned may hold its keys in another order than the other models.
    """
    if curves.keys == reference.keys:
        return curves
    places = np.array([curves.index_by_key[key] for key in reference.keys], np.intp)
    return replace(curves.take(places, reference.keys), listed=reference.listed)

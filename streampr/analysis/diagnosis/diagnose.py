"""`diagnose`: its options, the order of its steps, and its result.

The docstring of this package defines the terms, and says which file does each step.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Unpack

import numpy as np

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.analysis.diagnosis.causes import CauseFinder
from streampr.analysis.diagnosis.census import Census
from streampr.analysis.diagnosis.changes import Change
from streampr.analysis.diagnosis.coded import Passes, passes_over
from streampr.analysis.diagnosis.features import FEWEST_ROWS, OTHER
from streampr.analysis.diagnosis.gaps import RoughGaps, rough_gaps
from streampr.analysis.diagnosis.immature import first_immature
from streampr.analysis.diagnosis.labels import require_fair_sample
from streampr.analysis.diagnosis.space import SearchSpace
from streampr.analysis.diagnosis.sums import LogSums
from streampr.analysis.diagnosis.weak import WeakSlice, find_weak_slices
from streampr.analysis.doubts import warn_about_curve
from streampr.analysis.measurement import Measurement, Measurements
from streampr.analysis.question import Refused, WithoutEffect, asking
from streampr.analysis.result import Result
from streampr.analysis.result_tables import Fields, KeyedTable
from streampr.curves.cells import Cells
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.engine.filters import as_moment
from streampr.engine.query import Query
from streampr.engine.scan import scanning
from streampr.engine.shapes import shape_with_groups
from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Grouping, Key, key_text
from streampr.inputs.numbers import as_count, as_number
from streampr.inputs.roles import UNIT, WEIGHT
from streampr.notes import warn
from streampr.options import QuestionOptions, with_options

_MOST_DEPTH = 6
"""The number of slices grows exponentially with the columns that one slice may name."""
_CELL_EDGES = 256
"""The most scores at which cells are cut. More would make the APs closer, and the sums larger."""
_FEWEST_ON_BOTH_SIDES = 2 * FEWEST_ROWS
"""With fewer rows than this, no start has `FEWEST_ROWS` of them on each side."""
_CANNOT_USE = (
    Refused("query", "A diagnosis is of rows that are not ranked within queries"),
    WithoutEffect("amounts", "A diagnosis is of AP, which counts rows"),
    WithoutEffect("resolution", "A diagnosis bins the scores in its own way"),
    WithoutEffect("append", "A diagnosis adds no rows to a state"),
)


@dataclass(frozen=True)
class Diagnosis(Result):
    """The result of `diagnose`."""

    curve: Curve
    """The curve of all rows, with their scores in bins."""
    rows: int
    skipped: int
    changes: tuple[Change, ...]
    """The strongest first, by their effects over their errors. A suspected fall goes before all."""
    weak: tuple[WeakSlice, ...]
    detectable: float
    """The least change in ranking, everywhere, that is likely to be reported. NaN if none is."""
    periods: tuple[datetime, ...] = field(repr=False)
    """When each period that has rows begins."""
    slices: int
    """How many slices were searched."""
    confidence: float = field(kw_only=True)
    immature_from: datetime | None = field(default=None, kw_only=True)
    """With `include_immature`, the start of the first period that may still gain positives."""

    @property
    def measured(self) -> Measurement:
        """The figures of all rows."""
        curves = KeyedCurves.from_curve(self.curve, self.rows, self.skipped)
        return Measurements(curves, self.confidence).row(0)

    def _facts(self) -> Fields:
        return self.measured.json_fields() | {
            "changes": list(map(vars, self.changes)),
            "weak": list(map(vars, self.weak)),
            "confidence": self.confidence,
            "detectable": self.detectable,
            "periods": self.periods,
            "slices": self.slices,
            "immature_from": self.immature_from,
        }

    def _main_table(self) -> KeyedTable:
        rows = [vars(change) | {"where": slice_name(change.where)} for change in self.changes]
        return KeyedTable.from_rows([], [ALL_ROWS] * len(rows), rows)


def slice_name(where: Mapping[str, Key]) -> str:
    """Return a slice's name, such as "country=DE and device=ios", or "all rows"."""
    return " and ".join(f"{name}={key_text(value)}" for name, value in where.items()) or "all rows"


@with_options(QuestionOptions)
def diagnose(
    source: object,
    *,
    depth: int = 2,
    min_change: float = 0.005,
    include_immature: bool = False,
    suspected_since: str | datetime | float | None = None,
    confidence: float = 0.95,
    template: Buffered | None = None,
    **options: Unpack[QuestionOptions],
) -> Diagnosis:
    """Find since when and for whom AP has changed, and which slices the model is weak on.

    `by` names the columns to search. Without `time`, only weak slices are looked for. `every` is a
    day by default. The log is read twice.

    Args:
        source: A `Log`, or anything that one is made of.
        depth: The most columns that one slice may name (default 2).
        min_change: Hide the effects on AP that are smaller (default 0.005).
        include_immature: Search the rows that are younger than the maturity too, as after an alarm.
        suspected_since: When a fault is thought to have begun, as an alarm says. Also test ROC AUC.
        confidence: The level of the intervals (default 0.95).
        template: An empty accumulator that says how to read the labels.
        **options: Any option of `Log`.

    >>> labels, days = [1, 0] * 400, [f"2026-01-0{day}" for day in range(1, 9) for _ in range(100)]
    >>> scores = [0.9, 0.1] * 250 + [0.1, 0.1] * 150
    >>> [change] = diagnose({"label": labels, "score": scores, "time": days}, time="time").changes
    >>> str(change.start.date()), change.kind, round(change.effect, 2)
    ('2026-01-06', 'ranking', -0.5)
    """
    depth = as_count(depth, "depth", 1, _MOST_DEPTH)
    z = z_score(confidence)
    min_change = as_number(min_change, "least change", 0, 1)
    with asking(source, options, _CANNOT_USE) as question:
        query = _query_to_search(question.query, template)
        searched_maturity = 0.0
        if include_immature:
            query, searched_maturity = _with_immature_rows(query)
        suspected_time = _suspected_time(suspected_since, query)
        grouping = _columns_to_search(query)
        empty = HistogramPR(**query.template(given=template)._rule.settings)

        with scanning(query, needs_several_passes=True) as scan:
            columns, _ = scan.peek(query.columns())
            # The reader's keys are only the periods. The columns to search are coded apart.
            reader = shape_with_groups(query.but(by=None), empty, columns).reader
            census = scan.run(Census(reader, empty, grouping, depth, query.memory_limit))
            scan.verify(census.reader)
            curve = census.pr.curve()
            if census.pr._has_labelling:
                require_fair_sample(scan, reader, census)
            space = _search_space(census, curve)
            immature_from = first_immature(space.periods, searched_maturity)
            if immature_from is not None:
                space = replace(
                    space,
                    first_immature=space.periods.index(immature_from),
                    has_false_negatives=query.unlabelled_are_negative,
                )

            # Slices and periods without rows divide by zero, and the tests pass over their NaNs.
            with passes_over(scan, reader, space) as passes, np.errstate(all="ignore"):
                searched, gaps = _slices_worth_searching(passes, space, query.memory_limit)
                weak = find_weak_slices(
                    passes,
                    space,
                    searched,
                    gaps,
                    census.positives.sample(),
                    min_change=min_change,
                    memory=query.memory_limit,
                )
                finder = CauseFinder(
                    passes=passes,
                    space=space,
                    searched=searched,
                    average_precision=curve.average_precision,
                    min_change=min_change,
                    memory=query.memory_limit,
                )
                changes, detectable = finder.find_changes(z)
                if suspected_time is not None:
                    changes = _with_suspected_fall_first(changes, finder, suspected_time, z)

        warn_about_curve(curve, census.pr.rows)
        result = Diagnosis(
            curve=curve,
            rows=census.pr.rows,
            skipped=census.pr.skipped,
            changes=tuple(changes),
            weak=tuple(weak),
            detectable=detectable,
            periods=tuple(space.periods),
            slices=len(searched),
            confidence=confidence,
            immature_from=immature_from,
            grouping=query.grouping,
        )
        return question.answered(result, scan.origin(census.reader), scan.counts)


def _query_to_search(query: Query, template: Buffered | None) -> Query:
    """Return the query with the template's labels and with periods, or raise if it cannot serve."""
    query = query.with_label_rule(query.template(given=template)._rule)
    query.refuse_missed("A diagnosis")
    query.refuse_classes("A diagnosis")
    if query.log.columns.time is not None:
        query = query.but(every=query.log.groups.every or "1d")
    return query


def _with_immature_rows(query: Query) -> tuple[Query, float]:
    """Return a query that keeps the immature rows, and the maturity in seconds that it had."""
    maturity = query.maturity
    if maturity:
        return query.but(maturity=0), maturity
    if query.log.filter.maturity is None:
        raise InputError("Nothing says which rows are immature.", "Give `maturity=`.")
    return query, maturity


def _columns_to_search(query: Query) -> Grouping:
    """Return the query's columns and periods, or raise if it has none or repeats a column."""
    if query.grouping is None:
        cause = "A diagnosis takes one column of scores, and something to search."
        raise InputError(cause, "Give the columns with `by=`, the times with `time=`, or both.")
    if len({name.casefold() for name in query.grouping.by}) < len(query.grouping.by):
        raise InputError("A column to search is named twice.", "Name each column once in `by=`.")
    return query.grouping


def _suspected_time(given: str | datetime | float | None, query: Query) -> float | None:
    """Return the option `suspected_since` in epoch seconds, if it is given."""
    if given is None:
        return None
    if query.log.columns.time is None:
        raise InputError("A suspected start needs the rows' times.", "Give `time=`.")
    moment = as_moment(given, "suspected start", query.zone, query.log.format.time_format)
    if not isinstance(moment, float):
        raise InputError(f"The suspected start {shown(given)} is a duration.", "Give a time.")
    return moment


def _with_suspected_fall_first(
    changes: list[Change], finder: CauseFinder, suspected_time: float, z: float
) -> list[Change]:
    """Put the falls in ranking since a time first. If AP shows none, look for a fall in ROC AUC."""
    periods = finder.space.periods
    # The suspected start is the period that holds the time.
    begun = [period for period in periods if period.timestamp() <= suspected_time]
    start = len(begun) - 1
    if start < 1:
        warn("No period ends before the suspected start, so there is nothing to compare with.")
        return changes

    all_falls = [change for change in changes if change.kind == "ranking" and change.effect < 0]
    # A fall that starts one period early counts too.
    falls = [fall for fall in all_falls if fall.start >= periods[start - 1]]
    if not falls:
        suspect = finder.find_fall_in_roc_auc(start, z)
        if suspect is not None:
            # An earlier fall in the same slice that has not ended is the same fault.
            falls = [
                fall for fall in all_falls if fall.where == suspect.where and fall.until is None
            ]
            falls = falls or [suspect]
    return falls + [change for change in changes if change not in falls]


def _search_space(census: Census, curve: Curve) -> SearchSpace:
    """Return what the first pass says is to be searched, or raise if a class has too few rows."""
    _require_enough_rows(census, curve)
    slices = census.slices()
    for column in slices.columns:
        if column.levels == [OTHER]:
            warn(f"No value of the column {shown(column.name)} is common enough to search.")

    cells = _cells_at_even_recalls(curve)
    positives, negatives = map(cells.mass_by_cell, curve.runs)
    _, influences = cells.ap_and_influences(positives, negatives)

    typical_positive_weight, _ = curve.row_weights
    negative_rate = curve.negative_rate or 1.0
    weight_scales = 1 / typical_positive_weight * np.array([1, 1 / negative_rate])
    is_weighted = WEIGHT in census.columns or np.any(weight_scales != 1)
    return SearchSpace(
        slices=slices,
        periods=sorted(census.periods),
        cells=cells,
        influences=influences,
        weight_scales=weight_scales if is_weighted else None,
        has_units=UNIT in census.columns,
    )


def _require_enough_rows(census: Census, curve: Curve) -> None:
    """Raise unless both classes have the rows for a test. Rows that all weigh 0 count as none."""
    totals = census.pr._totals
    rows = 0
    if curve.positives and curve.negatives:
        rows = min(totals.positive_rows, totals.negative_rows)
    if rows < _FEWEST_ON_BOTH_SIDES:
        remedy = "Give it more rows, or use eval for the figures of these."
        if totals.positive_rows and not totals.negative_rows:
            remedy = 'If only the positives get a label, give `unlabelled="negative"`.'
        raise InputError(
            f"A diagnosis needs {_FEWEST_ON_BOTH_SIDES} positives and as many negatives, "
            f"and one class has {rows}.",
            remedy,
        )


def _cells_at_even_recalls(curve: Curve) -> Cells:
    """Return cells that are cut at the positives' scores, with about as many positives in each."""
    steps = curve.steps
    recalls = steps.recall()[::-1]  # Ascending, and so from the highest score down.
    scores = steps.positives.scores[::-1]
    places = recalls.searchsorted(np.linspace(0, 1, _CELL_EDGES)).clip(max=len(recalls) - 1)
    return Cells(np.unique(scores[places]))


def _slices_worth_searching(
    passes: Passes, space: SearchSpace, memory: float
) -> tuple[Indices, RoughGaps]:
    """Count every slice's rows. Return the slices with enough for a test, and their rough gaps."""
    numbers = []
    gap_sizes = []
    gap_errors = []
    chunk_size = LogSums.chunk_size(space, memory, detailed=False)
    # The chunks are made one by one, as the numbers of all slices could fill the memory.
    for first in range(0, space.slices.count, chunk_size):
        chunk = np.arange(first, min(first + chunk_size, space.slices.count))
        sums = passes.run(LogSums(space, chunk, detailed=False))
        kept = np.flatnonzero(sums.rows >= _FEWEST_ON_BOTH_SIDES)
        gaps = rough_gaps(sums.moments.at(kept))
        # Every chunk's sums begin with the whole log, which belongs only to the first chunk.
        is_in_chunk = sums.numbers[kept] >= first
        numbers.append(sums.numbers[kept][is_in_chunk])
        gap_sizes.append(gaps.size[is_in_chunk])
        gap_errors.append(gaps.error[is_in_chunk])
    all_gaps = RoughGaps(size=np.concatenate(gap_sizes), error=np.concatenate(gap_errors))
    return np.concatenate(numbers), all_gaps

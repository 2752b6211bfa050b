"""The passes of a diagnosis, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Unpack

import numpy as np

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.keyed_curves import ALL_ROWS, KeyedCurves
from streampr.analysis.diagnosis.causes import Causes
from streampr.analysis.diagnosis.census import Census
from streampr.analysis.diagnosis.changes import Change
from streampr.analysis.diagnosis.coded import Passes, Strata, passes_over
from streampr.analysis.diagnosis.immature import first_immature
from streampr.analysis.diagnosis.labels import require_fair_sample
from streampr.analysis.diagnosis.slices import FEWEST_ROWS, OTHER
from streampr.analysis.diagnosis.sums import LogSums
from streampr.analysis.diagnosis.weak import WeakSlice, shortfalls, weak_slices
from streampr.analysis.doubts import warn_about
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
from streampr.engine.shapes import with_groups
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.errors import InputError, shown
from streampr.inputs.keys import Grouping, Key, key_text
from streampr.inputs.numbers import as_count, as_number
from streampr.inputs.roles import UNIT, WEIGHT
from streampr.notes import warn
from streampr.options import QuestionOptions, with_options

_EDGES = 256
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
    """Of all rows, binned."""
    rows: int
    skipped: int
    changes: tuple[Change, ...]
    """The strongest first, by their effects over their errors. A suspected fall goes before all."""
    weak: tuple[WeakSlice, ...]
    detectable: float
    """The least change in ranking, everywhere, that is likely to be reported. NaN if none is."""
    periods: tuple[datetime, ...] = field(repr=False)
    """The starts of those that have rows."""
    slices: int
    """How many were searched."""
    confidence: float = field(kw_only=True)
    immature_from: datetime | None = field(default=None, kw_only=True)
    """With `include_immature`, the start of the first period that may still gain positives."""

    @property
    def measured(self) -> Measurement:
        """The figures of all rows."""
        curves = KeyedCurves.from_curve(self.curve, self.rows, self.skipped)
        return Measurements(curves, self.confidence).row(0)

    def _facts(self) -> Fields:
        found = {name: list(map(vars, getattr(self, name))) for name in ("changes", "weak")}
        names = "confidence", "detectable", "periods", "slices", "immature_from"
        return self.measured.curve_keys() | found | {name: getattr(self, name) for name in names}

    def _main_table(self) -> KeyedTable:
        rows = [vars(change) | {"where": slice_name(change.where)} for change in self.changes]
        return KeyedTable.of_rows([], [ALL_ROWS] * len(rows), rows)


def slice_name(where: Mapping[str, Key]) -> str:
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
    depth, z = as_count(depth, "depth", 1, 6), z_score(confidence)
    min_change = as_number(min_change, "least change", 0, 1)
    with asking(source, options, _CANNOT_USE) as question:
        query = question.query.with_labels_of(question.query.template(given=template)._rule)
        query.refuse_missed("A diagnosis")
        query.refuse_classes("A diagnosis")
        if query.log.columns.time is not None:
            query = query.but(every=query.log.groups.every or "1d")
        maturity = query.waiting if include_immature else 0.0
        if maturity:
            query = query.but(maturity=0)
        elif include_immature and query.log.filter.maturity is None:
            raise InputError("Nothing says which rows are immature.", "Give `maturity=`.")
        suspected_time = _suspected_time(suspected_since, query)
        grouping = _columns_to_search(query)
        empty = HistogramPR(**query.template(given=template)._rule.settings)
        with scanning(query, again=True) as scan:
            columns, _ = scan.peek(query.columns())
            _, reader, _ = with_groups(query.but(by=None), empty, columns)
            census = scan.run(Census(reader, empty, grouping, depth, query.bytes))
            scan.verify(census.reader)
            pr, curve = census.pr, census.pr.curve()
            if pr._has_labelling:
                require_fair_sample(scan, reader, census)
            strata = _strata(census, curve, curve.negative_rate or 1.0)
            immature_from = first_immature(strata.periods, maturity)
            if immature_from is not None:
                strata = replace(
                    strata,
                    first_immature=strata.periods.index(immature_from),
                    has_false_negatives=query.unlabelled_are_negative,
                )
            with passes_over(scan, reader, strata) as passes, np.errstate(all="ignore"):
                searched, first_order = _worth_searching(passes, strata, query.bytes)
                limits = min_change, query.bytes
                weak = weak_slices(
                    passes, strata, searched, first_order, census.samples[0], *limits
                )
                causes = Causes(passes, strata, searched, curve.average_precision, *limits)
                changes, detectable = causes.changes(z)
                if suspected_time is not None:
                    changes = _with_suspect(changes, causes, suspected_time, z)
        warn_about(curve, pr.rows)
        found = tuple(changes), tuple(weak), detectable, tuple(strata.periods), len(searched)
        result = Diagnosis(
            curve,
            pr.rows,
            pr.skipped,
            *found,
            confidence=confidence,
            immature_from=immature_from,
            grouping=query.grouping,
        )
        return question.answered(result, scan.origin(census.reader), scan.counts)


def _columns_to_search(query: Query) -> Grouping:
    if query.grouping is None:
        cause = "A diagnosis takes one column of scores, and something to search."
        raise InputError(cause, "Give the columns with `by=`, the times with `time=`, or both.")
    if len({name.casefold() for name in query.grouping.by}) < len(query.grouping.by):
        raise InputError("A column to search is named twice.")
    return query.grouping


def _suspected_time(given: str | datetime | float | None, query: Query) -> float | None:
    if given is None:
        return None
    if query.log.columns.time is None:
        raise InputError("A suspected start needs the rows' times.", "Give `time=`.")
    moment = as_moment(given, "suspected start", query.zone, query.log.format.time_format)
    if not isinstance(moment, float):
        raise InputError(f"The suspected start {shown(given)} is a duration.", "Give a time.")
    return moment


def _with_suspect(changes: list[Change], causes: Causes, time: float, z: float) -> list[Change]:
    """Put the fall in ranking since a time first. If AP shows none, look for one in ROC AUC."""
    periods = causes.strata.periods
    start = sum(period.timestamp() <= time for period in periods) - 1
    if start < 1:
        warn("No period ends before the suspected start, so there is nothing to compare with.")
        return changes
    falls = [
        change
        for change in changes
        if change.kind == "ranking" and change.effect < 0 and change.start >= periods[start - 1]
    ]
    if not falls and (suspect := causes.suspected(start, z)):
        falls = [change for change in changes if _is_same_fall(change, suspect)] or [suspect]
    return falls + [change for change in changes if change not in falls]


def _is_same_fall(change: Change, suspect: Change) -> bool:
    is_lasting_fall = change.kind == "ranking" and change.effect < 0 and change.until is None
    return is_lasting_fall and change.where == suspect.where


def _strata(census: Census, curve: Curve, negative_rate: float) -> Strata:
    totals = census.pr._totals
    rows = (
        min(totals.positive_rows, totals.negative_rows)
        if curve.positives and curve.negatives
        else 0
    )
    if rows < 2 * FEWEST_ROWS:
        raise InputError(
            f"A diagnosis needs {2 * FEWEST_ROWS} positives and as many negatives, "
            f"and one class has {rows}."
        )
    slices = census.slices()
    for column in slices.columns:
        if column.levels == [OTHER]:
            message = f"No value of the column {shown(column.name)} is common enough to search."
            warn(message)
    steps = curve.steps
    at = steps.recall()[::-1].searchsorted(np.linspace(0, 1, _EDGES)).clip(max=len(steps.tp) - 1)
    cells = Cells(np.unique(steps.positives.scores[::-1][at]))
    _, parts = cells.parts(*map(cells.counted, curve.runs))
    weights = 1 / curve.row_weights[0] * np.array([1, 1 / negative_rate])
    scales = weights if WEIGHT in census.columns or np.any(weights != 1) else None
    return Strata(slices, sorted(census.periods), cells, parts, scales, UNIT in census.columns)


def _worth_searching(passes: Passes, strata: Strata, memory: float) -> tuple[Indices, Floats]:
    """Return the slices that have the rows for a test on both sides, and their `shortfalls`."""
    numbers, first_order = [], []
    count, room = strata.slices.count, LogSums.room(strata, memory, full=False)
    for first in range(0, count, room):
        totals = passes.run(LogSums(strata, np.arange(first, min(first + room, count)), full=False))
        kept = np.flatnonzero(totals.rows >= 2 * FEWEST_ROWS)
        is_own = totals.numbers[kept] >= first  # All rows are the first slice of every share.
        numbers.append(totals.numbers[kept][is_own])
        first_order.append(shortfalls(totals.moments.at(kept))[:, is_own])
    return np.concatenate(numbers), np.hstack(first_order)

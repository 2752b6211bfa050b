"""The passes of a diagnosis, and its result."""

import warnings
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np

from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered, as_template
from streampr.analysis.curves import single_curve
from streampr.analysis.diagnosis.census import Census
from streampr.analysis.diagnosis.changes import Change, changes_of
from streampr.analysis.diagnosis.search import ChangeSearch, Finding
from streampr.analysis.diagnosis.slices import FEWEST_ROWS, OTHER
from streampr.analysis.diagnosis.sums import Strata, Sums
from streampr.analysis.diagnosis.weak import WeakSlice, weak_slices
from streampr.columns.rows import RowReader
from streampr.curves.cells import Cells
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.engine.query import Query
from streampr.engine.scan import Reading, Scan, scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import as_count, as_number

_MOST_FINDINGS = 12
_EDGES = 256


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`."""

    curve: Curve
    """Of all rows, binned."""
    rows: int
    skipped: int
    changes: tuple[Change, ...]
    """The strongest first, by their effects over their errors."""
    weak: tuple[WeakSlice, ...]
    detectable: float
    """The least change in ranking, everywhere, that is likely to be reported. NaN if none is."""
    periods: tuple[datetime, ...] = field(repr=False)
    """The starts of those that have rows."""
    slices: int
    """How many were searched."""


def diagnose(
    source: object,
    *,
    depth: int = 2,
    min_change: float = 0.005,
    template: Buffered | None = None,
    negative_rate: float | None = None,
    confidence: float = 0.95,
    **options: Any,
) -> Diagnosis:
    """Find since when, and in which slices of a log, AP has changed, and which slices are weak.

    Args:
        source: The log, which is anything that `replay` reads. It is read twice, and once more for
            each finding.
        depth: The most columns that one slice may name.
        min_change: Effects on AP that are smaller are not reported.
        template: An empty accumulator that says how to read the labels.
        negative_rate: The share of the negatives that the log kept.
        confidence: The level of the effects' intervals.
        **options: As for `replay`. `by` names the columns to search. Without `time`, only weak
            slices are looked for. `every` is a day by default.

    >>> labels, days = [1, 0] * 400, [f"2026-01-0{day}" for day in range(1, 9) for _ in range(100)]
    >>> scores = [0.9, 0.1] * 250 + [0.1, 0.1] * 150
    >>> [change] = diagnose({"label": labels, "score": scores, "time": days}, time="time").changes
    >>> str(change.start.date()), change.kind, round(change.effect, 2)
    ('2026-01-06', 'ranking', -0.5)
    """
    query = daily_by_default(Query(source, **options))
    return diagnosed(query, depth, min_change, template, negative_rate, confidence)[0]


def daily_by_default(query: Query) -> Query:
    return replace(query, every=query.every or (None if query.time is None else "1d"))


def diagnosed(
    query: Query,
    depth: int,
    min_change: float,
    template: Buffered | None,
    negative_rate: float | None,
    confidence: float,
) -> tuple[Diagnosis, Reading]:
    """Return the diagnosis, and what its scan has found."""
    depth, z = as_count(depth, "depth", 1, 6), z_score(confidence)
    min_change = as_number(min_change, "least change", 0, 1)
    if query.grouping is None or query.class_scores is not None:
        cause = "A diagnosis takes one column of scores, and something to search."
        raise InputError(cause, "Give the columns with `by=`, the times with `time=`, or both.")
    by = list(query.grouping.by)
    if len({name.casefold() for name in by}) < len(by):
        raise InputError("A column to search is named twice.")
    rule = as_template(HistogramPR() if template is None else template).traits.rule
    with scanning(query, again=True) as scan:
        columns, _ = scan.peek(query.columns(query.score))
        empty = HistogramPR(**rule.settings)
        _, reader, _ = with_groups(replace(query, by=None), empty, columns)
        census = scan.run(Census(reader, empty, by, depth, query.bytes))
        scan.verify(census.reader)
        curve = single_curve(census.pr, negative_rate)
        strata = _strata(census, curve, negative_rate or 1.0)
        with np.errstate(all="ignore"):
            sums = scan.run(Sums(reader, strata, []))
            weak = weak_slices(strata, sums, census.samples[0], min_change)
            changes, detectable = _changes(scan, reader, strata, sums, curve, min_change, z)
    pr, periods = census.pr, tuple(strata.periods)
    found = tuple(changes), tuple(weak), detectable, periods, strata.slices.count
    return Diagnosis(curve, pr.rows, pr.skipped, *found), scan.reading


def _strata(census: Census, curve: Curve, negative_rate: float) -> Strata:
    rows = min(census.pr.totals[:2]) if curve.positives and curve.negatives else 0
    if rows < 2 * FEWEST_ROWS:
        raise InputError(
            f"A diagnosis needs {2 * FEWEST_ROWS} positives and as many negatives, "
            f"and one class has {rows}."
        )
    slices = census.slices()
    for column in slices.columns:
        if column.levels == [OTHER]:
            message = f"No value of the column {shown(column.name)} is common enough to search."
            warnings.warn(message, stacklevel=4)
    steps = curve.steps
    at = steps.recall()[::-1].searchsorted(np.linspace(0, 1, _EDGES)).clip(max=len(steps.tp) - 1)
    cells = Cells(np.unique(steps.positives.scores[::-1][at]))
    _, parts = cells.parts(*map(cells.counted, curve.runs))
    weights = 1 / curve.row_weights[0] * np.array([1, 1 / negative_rate])
    return Strata(slices, sorted(census.periods), cells, parts, weights)


def _changes(
    scan: Scan, reader: RowReader, strata: Strata, sums: Sums, curve: Curve, least: float, z: float
) -> tuple[list[Change], float]:
    """Return the changes, and the least that could have been found."""
    if strata.count < 2:
        return [], np.nan
    findings: list[Finding] = []
    masses = []
    search = ChangeSearch(strata, sums.moments, curve.average_precision, least)
    detectable = float(np.maximum(search.detectable(), least))
    while finding := search.best({(each.kind, each.number) for each in findings}):
        if len(findings) == _MOST_FINDINGS:
            message = f"The search ended after {_MOST_FINDINGS} causes, and there are more."
            warnings.warn(message, stacklevel=4)
            break
        findings.append(finding)
        sums = scan.run(Sums(reader, strata, [each.correction for each in findings]))
        masses.append(sums.latest)
        search = ChangeSearch(strata, sums.moments, curve.average_precision, least)
    changes = [
        change
        for finding, mass in zip(findings, masses, strict=True)
        for change in changes_of(search.refitted(finding), mass, strata, z)
        if abs(change.effect) >= least
    ]
    changes.sort(key=lambda each: (each.effect_interval[1] - each.effect) / abs(each.effect))
    return changes, detectable

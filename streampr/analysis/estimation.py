"""How a model is doing on the rows whose labels have yet to come."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.exact import ExactPR
from streampr.analysis.curves import rescaled_quietly, single_curve
from streampr.analysis.reference import query_for
from streampr.analysis.unsettled import Unsettled
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.engine.accumulate import Needs, accumulate
from streampr.engine.query import Query
from streampr.engine.scan import Reading, Scan, scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Key, parts_of, respelt
from streampr.inputs.numbers import as_number, as_thresholds
from streampr.inputs.times import DAY, as_duration
from streampr.sources.pieces import Wanted
from streampr.stats.delays import AGES, FEWEST_DELAYS, Delays
from streampr.stats.estimates import Cohort, Estimate, Estimator, FittedEstimator


@dataclass(frozen=True)
class Estimates:
    """The result of `estimate`."""

    rows: int
    """How many rows the estimates are for."""
    settled: Curve
    """What was measured on the rows that the estimates learnt from."""
    settled_rows: int
    settled_skipped: int
    from_scores: Estimate
    """It assumes that a score means what it did, and so cannot see a model that has gone wrong."""
    from_early_labels: Estimate | None
    """It assumes that labels take as long to come as they did. None without their times."""
    agree: bool | None
    """False if the two differ by more than noise, and None if there are not two."""
    groups: "dict[Key, Estimates] | None" = None


def estimate(
    source: object,
    *,
    reference: object = None,
    recent: object = None,
    thresholds: object = (),
    template: Buffered | None = None,
    negative_rate: float | None = None,
    confidence: float = 0.95,
    **options: Any,
) -> Estimates:
    """Estimate the curve of the rows of a log that are too young for their labels to be complete.

    Args:
        source: The log, which is anything that `replay` reads.
        reference: A labelled log, or an accumulator, to learn from in place of the log's own
            settled rows. The log then needs no labels, and all its rows are estimated.
        recent: Estimate the rows of this last stretch of time, such as "14d", and no others.
        thresholds: Those at which to estimate precision and recall.
        template: An empty accumulator that says how to read labels, and how to hold settled rows.
        negative_rate: The share of the negatives that the logs kept.
        confidence: The level of the intervals.
        **options: As for `replay`. Without a reference, `time` and `maturity` are needed. With
            `label_time` there is an estimate from early labels too. `by` and `every` give groups.

    >>> reference = {"label": [1, 0, 0, 0] * 50, "score": [0.8, 0.8, 0.1, 0.1] * 50}
    >>> result = estimate({"score": [0.8] * 10 + [0.1] * 90}, reference=reference)
    >>> result.from_scores.positives, result.from_early_labels
    (5.0, None)
    """
    rate = 1.0 if negative_rate is None else as_number(negative_rate, "negative rate", 0, 1, "(]")
    estimator = Estimator(as_thresholds(thresholds, "threshold").tolist(), confidence, rate)
    template = ExactPR() if template is None else template
    return estimated(Query(source, **options), reference, recent, template, estimator)[0]


def estimated(
    query: Query, reference: object, recent: object, template: Buffered, estimator: Estimator
) -> tuple[Estimates, Reading]:
    """Return the estimates, and what the scan has found."""
    span = _span(query, reference, recent)
    z_score(estimator.confidence)
    delays, cuts = Delays(), estimator.thresholds
    aged = span < math.inf or query.label_time is not None
    with scanning(query, again=reference is None, aged=aged) as scan:
        if reference is None:
            settled, columns = _settled(scan, template, cuts)
        else:
            settled = _referred_to(reference, query, template, cuts, delays)
            columns = query.columns(query.score)
        if query.label_time is None:  # Without their times, the labels so far say nothing.
            columns = {role: name for role, name in columns.items() if role != "label"}
        if reference is not None:
            columns, _ = scan.peek(columns, unsettled=True)
        settings = settled.traits.rule.settings
        empty, *_ = with_groups(query, HistogramPR(cuts=cuts, **settings), columns)
        reader = RowReader(columns, empty.traits, query.grouping)
        found = scan.run(Unsettled(reader, empty, query, scan.as_of, span), unsettled=True)
    _require_settled(found, scan.as_of)
    delays.merge(found.delays)
    counts = {name: value for name, value in scan.reading.counts.items() if name != "immature"}
    result = _estimates(query, settled, found, delays, estimator)
    return result, scan.reading._replace(counts=counts)


def _span(query: Query, reference: object, recent: object) -> float:
    """Return the age below which a row is estimated."""
    if query.class_scores is not None:
        raise InputError("An estimate takes one column of scores, and not several classes.")
    if query.units is not None:
        raise InputError("An estimate takes rows as independent.", "Leave out `units=`.")
    if query.amounts is not None:
        raise InputError("An estimate has no amounts.", "Leave out `amounts=`.")
    if reference is None and not query.waiting:
        remedy = "Give `time=` and `maturity=` for the log's own settled rows, or a `reference=`."
        raise InputError("An estimate has to learn from rows whose labels are complete.", remedy)
    if query.time is None and (recent is not None or query.label_time is not None):
        raise InputError("A row's age is counted from its time.", "Name the column with `time=`.")
    if recent is not None:
        return as_duration(recent, "recent stretch")
    return query.waiting if reference is None else math.inf


def _settled(scan: Scan, template: Buffered, cuts: Sequence[float]) -> tuple[Accumulator, Wanted]:
    """Return the settled rows, in groups without periods, and the columns that they are from."""
    query = replace(scan.query, every=None)
    columns, _ = scan.peek(query.columns(query.score))
    empty, reader, _ = with_groups(query, template, columns)
    return accumulate(scan, reader, empty, query.bytes, Needs(cuts)), columns


def _referred_to(
    reference: object, query: Query, template: Buffered, cuts: Sequence[float], delays: Delays
) -> Accumulator:
    """Return the reference's rows. From a log with the times of its labels, learn the delays."""
    if isinstance(reference, Accumulator):
        if template.traits.rule.lower_is_positive > reference.traits.rule.lower_is_positive:
            raise InputError("The reference was not saved with lower scores as the positive ones.")
        return reference
    own = query_for(reference, query)
    with scanning(own, again=own.label_time is not None) as scan:
        settled, columns = _settled(scan, template, cuts)
        if own.label_time is not None:
            reader = RowReader(columns, template.traits, None)
            found = scan.run(Unsettled(reader, template, own, math.inf, 0), unsettled=True)
            delays.merge(found.delays)
    return settled


def _require_settled(found: Unsettled, as_of: float) -> None:
    """Refuse to learn from rows that still lack their labels, as both estimates would be low."""
    if shortfall := found.late.shortfall(found.maturity, as_of - found.delays.columns[0]):
        missing, enough = shortfall
        units = ("d", DAY), ("h", 3600), ("m", 60), ("s", 1)
        unit, length = next((each for each in units if enough >= 2 * each[1]), units[-1])
        raise InputError(
            f"Labels take longer than the maturity: the rows taken as settled still lack about "
            f"{missing:.0%} of their positives.",
            f'Give `maturity="{math.ceil(enough / length)}{unit}"` or more.',
        )


def _estimates(
    query: Query, settled: Accumulator, found: Unsettled, delays: Delays, estimator: Estimator
) -> Estimates:
    rate = None if estimator.negative_rate == 1 else estimator.negative_rate
    whole, fitted = single_curve(settled, rate), estimator.fit(settled.curve(), delays, AGES)
    if fitted.calibration is None:
        raise InputError(
            "The settled rows, or the reference, lack positives or negatives to learn from.",
            "Filter less, or read a longer log. Choose the rows to estimate with `recent=`, "
            "not `since=`.",
        )
    if fitted.by_age is None and query.label_time is not None:
        cause = f"Under {FEWEST_DELAYS} settled positives have a label time"
        warnings.warn(f"{cause}, so there is no estimate from early labels.", stacklevel=4)
    if not found.pr.rows:
        warnings.warn("There are no rows to estimate.", stacklevel=4)

    @cache
    def learnt_from(own: Accumulator) -> tuple[Curve, FittedEstimator]:
        return rescaled_quietly(curve := own.curve(), rate), fitted.for_group(curve)

    def of(young: Accumulator, by_age: Any, own: Accumulator, groups: int) -> Estimates:
        curve, learnt = (whole, fitted) if own is settled else learnt_from(own)
        result = learnt.estimate(Cohort.of(young.curve(), young.rows, by_age), groups)
        both = cast(Estimate, result.from_scores), result.from_early_labels
        return Estimates(result.rows, curve, own.rows, own.skipped, *both, result.agree)

    pr: Any = found.pr
    result = of(pr, sum(found.ages.values(), np.zeros(len(AGES))), settled, 1)
    if not query.grouping:
        return result
    settled_of, none = _by_group(settled, query.grouping.by), np.zeros(len(AGES))
    groups = {
        key: of(member, found.ages.get(key, none), settled_of(key), len(pr))
        for key, member in pr.items()
    }
    return replace(result, groups=groups)


def _by_group(settled: Any, by: Sequence[str]) -> Callable[[Key], Accumulator]:
    """Return what finds the settled rows of a group, by those of its columns that they have."""
    names = settled.traits.grouping
    ours = [name.casefold() for name in by]
    # Groups that were made in Python have no names, and are taken to be the log's.
    theirs = ours if names == [] else [name.casefold() for name in names or ()]
    if not (shared := [name for name in ours if name in theirs]):
        return lambda _: settled

    def common(key: Key, names: list[str]) -> tuple[Key, ...]:
        return tuple(map(dict(zip(names, parts_of(respelt(key)), strict=False)).get, shared))

    members: dict[tuple[Key, ...], Accumulator] = {}
    for key, member in settled.items():
        if (own := common(key, theirs)) in members:
            member = member.copy()
            member.merge(members[own])
        members[own] = member
    none = ExactPR()
    return lambda key: members.get(common(key, ours), none)

"""How a model is doing on the rows whose labels have yet to come."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.doubts import warn_about
from streampr.analysis.estimated import Estimates, Estimations
from streampr.analysis.groups import GroupResults
from streampr.analysis.measurement import Measurements, require_two_classes
from streampr.analysis.outputs import check_outputs
from streampr.analysis.queries import queries_of
from streampr.analysis.question import Refused, WithoutEffect, asking
from streampr.analysis.reference import query_for
from streampr.analysis.settled_groups import settled_groups
from streampr.analysis.unsettled import Unsettled
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.one_class import state_of_one_class
from streampr.engine.query import Query
from streampr.engine.scan import Scan, scanning
from streampr.engine.shapes import with_groups
from streampr.engine.states import state_in
from streampr.inputs.errors import InputError
from streampr.inputs.roles import TIME, ColumnKind, Roles, by_role, without_kind
from streampr.inputs.thresholds import as_threshold_list
from streampr.inputs.times import as_duration
from streampr.notes import note, warn
from streampr.options import QuestionOptions, with_options
from streampr.sources.log import Log
from streampr.stats.cohorts import Cohorts, strata_of
from streampr.stats.delays import AGES, FEWEST_DELAYS, Delays
from streampr.stats.estimates import DISAGREE
from streampr.stats.estimator import Estimator, SettledGroups
from streampr.stats.maturity import refuse_short_maturity
from streampr.stats.outcomes import OutcomeReader

_CANNOT_USE = (
    Refused("query", "An estimate is of rows that are not ranked within queries"),
    Refused("amounts", "An estimate has no amounts"),
    WithoutEffect("append", "An estimate adds no rows to a state"),
)


@with_options(QuestionOptions)
def estimate(
    source: object,
    *,
    reference: object = None,
    recent: object = None,
    thresholds: object = None,
    confidence: float = 0.95,
    template: Buffered | None = None,
    **options: Unpack[QuestionOptions],
) -> Estimates:
    """Estimate AP on the rows whose labels have yet to come, from scores and from early labels.

    Without a reference, `time` and `maturity` are needed. The estimate from early labels needs
    `label_time`.

    Args:
        source: A `Log`, or anything that one is made of.
        reference: Learn from this labelled log or state, in place of the log's own settled rows.
            The log then needs no labels, and all its rows are estimated.
        recent: Estimate the rows of this last stretch of time, such as 14d, and no older ones.
        thresholds: Estimate precision and recall at these: a list, or a range such as 0:0.9:0.1.
        confidence: The level of the intervals (default 0.95).
        template: An empty accumulator that says how to read labels, and how to hold settled rows.
        **options: Any option of `Log`.

    >>> reference = {"label": [1, 0, 0, 0] * 50, "score": [0.8, 0.8, 0.1, 0.1] * 50}
    >>> result = estimate({"score": [0.8] * 10 + [0.1] * 90}, reference=reference)
    >>> result.from_scores.positives, result.from_early_labels
    (5.0, None)
    """
    z_score(confidence)  # A level that is out of range is refused before any row is read.
    cuts = as_threshold_list(thresholds)
    delays = Delays()
    with asking(source, options, _CANNOT_USE) as question:
        query = question.query.with_labels_of(question.query.template(given=template)._rule)
        query.refuse_missed("An estimate")
        query.refuse_classes("An estimate")
        span = _span(query, reference, recent)
        has_label_times = query.log.columns.label_time is not None
        if reference is not None:
            sources = [reference] if isinstance(reference, Log) else reference
            reference_query = Query(Log.of(sources, query.log.of_files))
            check_outputs(question.outputs, reference_query.files)
            settled, delays = _read_reference(reference_query, query, template, cuts)
            if query.lacks_maturity:  # No row of the log is taken as settled.
                query = query.but(maturity=0)

        needs_ages = span < math.inf or has_label_times
        with scanning(query, again=reference is None, aged=needs_ages) as scan:
            if reference is None:
                settled, columns = _read_settled(scan, template, cuts)
            else:
                columns = query.columns()
            if not has_label_times:  # Without their times, the labels so far say nothing.
                columns = without_kind(columns, ColumnKind.LABEL)
            if reference is not None:
                columns, _ = scan.peek({**columns, **_time_column(query)}, unsettled=True)
            # The young rows are counted as they were sampled, and the estimator corrects them.
            rule = replace(query.rule_over(settled._rule), negative_rate=None)
            empty, *_ = with_groups(query, HistogramPR(cuts=cuts, **rule.settings), columns)
            row_reader = RowReader(columns, empty)
            curve = settled.curve()
            measured = Measurements(KeyedCurves.of_all_rows(settled, curve), confidence, cuts)
            reducer = Unsettled(row_reader, empty, query, scan.as_of, span, strata_of(curve, cuts))
            young = scan.run(reducer, unsettled=True)

        _require_long_enough_maturity(young)
        delays.merge(young.delays)
        outcome_reader = OutcomeReader(
            thresholds=cuts,
            confidence=confidence,
            negative_rate=_negative_rate(query, template, settled),
            burst_size=_burst_size(query, curve, delays),
        )
        estimator = _fit(outcome_reader, curve, delays, young, scan.as_of)
        if has_label_times and estimator.completeness is None:
            _warn_of_no_early_estimate(curve)
        if not young.pr.rows:
            warn("There are no rows to estimate.")

        result = _estimate_all_rows(estimator, young, measured).row(0)
        if young.first_time <= young.last_time:
            result = replace(
                result,
                first_time=datetime.fromtimestamp(young.first_time, query.zone),
                last_time=datetime.fromtimestamp(young.last_time, query.zone),
            )
        if query.grouping is not None:
            groups = _estimate_groups(estimator, young, settled, measured)
            any_disagrees = (groups.estimated.verdicts == DISAGREE).any()
            agree = False if any_disagrees else result.agree
            result = replace(
                result, agree=agree, groups=GroupResults(groups), grouping=query.grouping
            )
        warn_about(curve, settled.rows)
        counts = replace(scan.counts, immature=None)
        return question.answered(result, scan.origin(row_reader), counts)


# Reading the rows.


def _span(query: Query, reference: object, recent: object) -> float:
    """Return the age below which a row is estimated."""
    if reference is None and not query.waiting:
        remedy = "Give `time=` and `maturity=` for the log's own settled rows, or a `reference=`."
        raise InputError("An estimate has to learn from rows whose labels are complete.", remedy)
    needs_ages = recent is not None or query.log.columns.label_time is not None
    if needs_ages and query.log.columns.time is None:
        raise InputError("A row's age is counted from its time.", "Name the column with `time=`.")
    if recent is not None:
        return as_duration(recent, "recent stretch")
    return query.waiting if reference is None else math.inf


def _time_column(query: Query) -> Roles:
    time = query.log.columns.time
    return {} if time is None else by_role(TIME, time)


def _read_settled(
    scan: Scan, template: Buffered | None, cuts: Sequence[float]
) -> tuple[Accumulator, Roles]:
    """Return the settled rows, in groups without periods, and the columns that they are from."""
    query = scan.query.but(every=None)
    columns, _ = scan.peek(query.columns())
    empty, reader, _ = with_groups(query, query.template(cuts, template), columns)
    settled, *_ = accumulate(scan, reader, empty, Budget(cuts, limit=query.bytes))
    return settled, columns


def _read_reference(
    reference: Query, query: Query, template: Buffered | None, cuts: Sequence[float]
) -> tuple[Accumulator, Delays]:
    """Return the reference's rows and, if it is a log with the times of its labels, its delays."""
    rule = query.template(given=template)._rule
    state = state_in(reference.without(reference.log.of_files), rule.negative_rate)
    if state is not None:
        state = state_of_one_class(state, query)
        require_two_classes(state)
        if queries_of(state) is not None:
            cause = "The reference holds rankings, and an estimate is of rows that are not ranked."
            raise InputError(cause, "Give the logs that it was made from.")
        if rule.min_label not in (None, state._rule.min_label):
            cause = "The reference counts other grades as positive than these rows do."
            raise InputError(cause, "Save it with the same `min_label=`.")
        if rule.lower_is_positive and not state._rule.lower_is_positive:
            raise InputError("The reference was not saved with lower scores as the positive ones.")
        return state, Delays()

    reference = query_for(reference, query)
    has_label_times = reference.log.columns.label_time is not None
    with scanning(reference, again=has_label_times) as scan:
        settled, columns = _read_settled(scan, template, cuts)
        if not has_label_times:
            return settled, Delays()
        empty = reference.template(cuts, template)
        reader = RowReader(columns, empty)
        only_delays = Unsettled(
            reader, empty, reference, as_of=math.inf, span=0, strata=np.empty(0)
        )
        return settled, scan.run(only_delays, unsettled=True).delays


def _require_long_enough_maturity(young: Unsettled) -> None:
    """Refuse to learn delays from rows that still lack labels. They are the newest settled rows."""
    if len(young.delays):
        stretch = np.ptp(young.delays.positives.times)
        refuse_short_maturity([young.late.counts()], young.maturity, stretch)


# Learning from the settled rows.


def _negative_rate(query: Query, template: Buffered | None, settled: Accumulator) -> float:
    """Return the share of its negatives that the log has kept."""
    rate = query.template(given=template)._rule.negative_rate
    if rate is None and settled._design.is_down_sampled:
        kept = settled._design.negative_rate
        note(f"The reference kept {kept:g} of its negatives, and the log is taken to have all.")
    return rate or 1.0


def _burst_size(query: Query, settled: Curve, delays: Delays) -> float:
    """Return how many positives come together. Without their times, all those of a unit do."""
    if len(delays) >= FEWEST_DELAYS and delays.positives.units.any():
        return delays.positives.burst_size()
    sums = settled.unit_sums
    if sums is not None and sums.buckets:
        positive_weight, _ = settled.row_weights
        positives_by_bucket = sums.mass[0].sum(axis=-1) / positive_weight
        return max(float(positives_by_bucket.var(ddof=1) / positives_by_bucket.mean()), 1)
    if query.log.columns.units is not None and settled.positives:
        raise InputError("The reference was saved without units.", "Save it again with `units=`.")
    return 1.0


def _fit(
    reader: OutcomeReader, settled: Curve, delays: Delays, young: Unsettled, now: float
) -> Estimator:
    if settled.unknown_scores:
        cause = "Some scores of the settled rows, or the reference, have no labels to learn from."
        raise InputError(cause, "Label a random sample of them, such as streampr sample draws.")
    cuts = [settled.sign * threshold for threshold in reader.thresholds]
    pace = delays.pace(young.young, cuts, now)
    # Labels that the score selects say nothing early of the rows that it passes over.
    completeness = None if pace is None or settled.is_reweighted else pace.at(AGES)
    if reader.negative_rate != 1:  # The chances are to be those of rows that are sampled alike.
        settled = settled.scaled(negatives=reader.negative_rate)
    estimator = Estimator.fit(reader, settled, completeness, delays.labelled_share)
    if estimator.calibration is None:
        raise InputError(
            "The settled rows, or the reference, lack positives or negatives to learn from.",
            "Filter less, or read a longer log. Choose the rows to estimate with `recent=`, "
            "not `since=`.",
        )
    return estimator


def _warn_of_no_early_estimate(settled: Curve) -> None:
    if settled.is_reweighted:
        cause = "The settled rows are themselves an estimate"
    else:
        cause = f"Under {FEWEST_DELAYS} settled positives have a label time"
    warn(f"{cause}, so there is no estimate from early labels.")


# Estimating.


def _estimate_all_rows(
    estimator: Estimator, young: Unsettled, measured: Measurements
) -> Estimations:
    curves = KeyedCurves.of_all_rows(young.pr, young.pr.curve())
    cohorts = Cohorts.of_table(curves.table, curves.rows, *young.ages.of_all_rows())
    estimated = estimator.estimate(cohorts, days=young.days(young.day_sizes.of_all_rows()))
    return Estimations(curves, estimated, measured, np.zeros(1, np.intp))


def _estimate_groups(
    estimator: Estimator, young: Unsettled, settled: Accumulator, of_all_settled: Measurements
) -> Estimations:
    assert isinstance(young.pr, GroupedPR)
    curves = young.pr._keyed_curves()
    cohorts = Cohorts.of_table(
        curves.table, curves.rows, *young.ages.of_groups(curves.index_by_key)
    )
    days = young.days(young.day_sizes.of_groups(curves.index_by_key))
    matched = settled_groups(settled, curves.keys, young.pr._grouping)
    if matched is None:
        estimated = estimator.estimate(cohorts, comparisons=len(curves), days=days)
        return Estimations(curves, estimated, of_all_settled, np.zeros(len(curves), np.intp))

    settled_curves, places = matched
    reader = estimator.reader
    measured = Measurements(settled_curves, reader.confidence, reader.thresholds)
    as_sampled = settled_curves.table
    if reader.negative_rate != 1:
        as_sampled = as_sampled.scaled(negatives=reader.negative_rate)
    groups = SettledGroups(as_sampled, places)
    estimated = estimator.estimate(cohorts, groups, comparisons=len(curves), days=days)
    return Estimations(curves, estimated, measured, places)

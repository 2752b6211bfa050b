"""The question `estimate`: how a model is doing on the rows whose labels have yet to come.

It learns from *settled* rows, whose labels are complete: the log's own old rows, or a reference. It
then estimates the *young* rows. This module reads the rows and puts the result together, and
`stats/estimator.py` does the statistics. docs/reference/late-labels.md explains the two methods.
"""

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
from streampr.analysis.doubts import warn_about_curve
from streampr.analysis.estimated import EstimateAnswers, Estimates
from streampr.analysis.groups import GroupResults
from streampr.analysis.measurement import Measurements, require_two_classes
from streampr.analysis.outputs import check_outputs
from streampr.analysis.queries import as_rankings
from streampr.analysis.question import Refused, WithoutEffect, asking
from streampr.analysis.reference import fit_reference_to_log
from streampr.analysis.settled_groups import match_settled_curves
from streampr.analysis.unsettled import YoungRowCounter
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import MemoryBudget
from streampr.engine.one_class import state_of_one_class
from streampr.engine.query import Query
from streampr.engine.scan import Scan, scanning
from streampr.engine.shapes import shape_with_groups
from streampr.engine.states import state_if_no_logs
from streampr.inputs.errors import InputError
from streampr.inputs.labels import LabelRule
from streampr.inputs.roles import TIME, ColumnKind, Roles, by_role, without_kind
from streampr.inputs.thresholds import as_threshold_list
from streampr.inputs.times import as_duration
from streampr.notes import note, warn
from streampr.options import QuestionOptions, with_options
from streampr.sources.log import Log
from streampr.stats.cohorts import Cohorts, stratum_edges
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
    with asking(source, options, _CANNOT_USE) as question:
        rule = question.query.template(given=template)._rule
        query = question.query.with_label_rule(rule)
        query.refuse_missed("An estimate")
        query.refuse_classes("An estimate")
        span = _span_of_young_rows(query, reference, recent)

        # A reference gives the settled rows before the log is read.
        if reference is not None:
            reference_query = _query_of_reference(reference, query)
            check_outputs(question.outputs, reference_query.files)
            settled, delays = _read_reference(reference_query, query, template, cuts)
            if query.lacks_maturity:  # No row of the log is taken as settled.
                query = query.but(maturity=0)

        needs_ages = span < math.inf or _has_label_times(query)
        with scanning(query, needs_several_passes=reference is None, needs_ages=needs_ages) as scan:
            if reference is None:  # A first pass reads the log's own settled rows.
                settled, settled_columns = _read_settled(scan, template, cuts)
                delays = Delays()
                columns = _without_untimed_labels(settled_columns, query)
            else:
                columns = _find_columns_of_young_rows(scan)
            empty = _empty_for_young_rows(query, settled, cuts, columns)
            row_reader = RowReader(columns, empty)
            settled_curve = settled.curve()
            all_settled = KeyedCurves.of_all_rows(settled, settled_curve)
            measured = Measurements(all_settled, confidence, cuts)
            counter = YoungRowCounter(
                row_reader,
                empty,
                query,
                as_of=scan.as_of,
                span=span,
                stratum_edges=stratum_edges(settled_curve, cuts),
            )
            young = scan.run(counter, unsettled=True)

        _require_long_enough_maturity(young)
        delays.merge(young.delays)
        outcome_reader = OutcomeReader(
            thresholds=cuts,
            confidence=confidence,
            negative_rate=_negative_rate_of_log(query, template, settled),
            burst_size=_burst_size(query, settled_curve, delays),
        )
        estimator = _fit_estimator(outcome_reader, settled_curve, delays, young, scan.as_of)
        if _has_label_times(query) and estimator.completeness is None:
            _warn_of_no_early_estimate(settled_curve)
        if not young.pr.rows:
            warn("There are no rows to estimate.")

        result = _build_result(query, estimator, young, settled, measured)
        warn_about_curve(settled_curve, settled.rows)
        counts = replace(scan.counts, immature=None)  # They were estimated, and not left out.
        return question.answered(result, scan.origin(row_reader), counts)


# Reading the rows.


def _has_label_times(query: Query) -> bool:
    return query.log.columns.label_time is not None


def _span_of_young_rows(query: Query, reference: object, recent: object) -> float:
    """Return the age in seconds below which a row is estimated, or raise if options are lacking."""
    if reference is None and not query.maturity:
        remedy = "Give `time=` and `maturity=` for the log's own settled rows, or a `reference=`."
        raise InputError("An estimate has to learn from rows whose labels are complete.", remedy)
    needs_ages = recent is not None or _has_label_times(query)
    if needs_ages and query.log.columns.time is None:
        raise InputError("A row's age is counted from its time.", "Name the column with `time=`.")
    if recent is not None:
        return as_duration(recent, "recent stretch")
    return query.maturity if reference is None else math.inf


def _read_settled(
    scan: Scan, template: Buffered | None, cuts: Sequence[float]
) -> tuple[Accumulator, Roles]:
    """Return the settled rows, in groups without periods, and the columns that they are from."""
    query = scan.query.but(every=None)
    columns, _ = scan.peek(query.columns())
    shape = shape_with_groups(query, query.template(cuts, template), columns)
    settled, _ = accumulate(
        scan, shape.reader, shape.empty, MemoryBudget(cuts, limit=query.memory_limit)
    )
    return settled, columns


def _without_untimed_labels(columns: Roles, query: Query) -> Roles:
    """Leave out the column of labels unless they have times, as early labels then say nothing."""
    return columns if _has_label_times(query) else without_kind(columns, ColumnKind.LABEL)


def _find_columns_of_young_rows(scan: Scan) -> Roles:
    """Look at the first rows of a log that has a reference, and return the columns to read."""
    query = scan.query
    columns = _without_untimed_labels(query.columns(), query)
    if query.log.columns.time is not None:
        columns = {**columns, **by_role(TIME, query.log.columns.time)}
    columns, _ = scan.peek(columns, unsettled=True)
    return columns


def _empty_for_young_rows(
    query: Query, settled: Accumulator, cuts: Sequence[float], columns: Roles
) -> Accumulator:
    """Return histograms in the query's groups, which read labels as the settled rows' were read."""
    # The young rows are counted as they were sampled, and the estimator corrects them.
    rule = replace(query.override_rule(settled._rule), negative_rate=None)
    return shape_with_groups(query, HistogramPR(cuts=cuts, **rule.settings), columns).empty


def _require_long_enough_maturity(young: YoungRowCounter) -> None:
    """Raise if the rows that delays are learnt from, the newest settled rows, still lack labels."""
    if len(young.delays):
        seconds_learnt_from = np.ptp(young.delays.positives.times)
        refuse_short_maturity([young.delay_counter.counts()], young.maturity, seconds_learnt_from)


# Reading a reference.


def _query_of_reference(reference: object, query: Query) -> Query:
    """Return a query of the reference's sources, with the log's options for opening files."""
    # A `Log` keeps its own options for files only if it is in a list.
    sources = [reference] if isinstance(reference, Log) else reference
    return Query(Log.of(sources, query.log.of_files))


def _read_reference(
    reference: Query, query: Query, template: Buffered | None, cuts: Sequence[float]
) -> tuple[Accumulator, Delays]:
    """Return the reference's rows and, if it is a log with the times of its labels, its delays."""
    rule = query.template(given=template)._rule
    state = state_if_no_logs(reference.without(reference.log.of_files), rule.negative_rate)
    if state is not None:
        state = state_of_one_class(state, query)
        _require_usable_reference(state, rule)
        return state, Delays()

    reference = fit_reference_to_log(reference, query)
    with scanning(reference, needs_several_passes=_has_label_times(reference)) as scan:
        settled, columns = _read_settled(scan, template, cuts)
        if not _has_label_times(reference):
            return settled, Delays()
        # A second pass learns the delays. With a span of 0, every row is settled and none is young.
        empty = reference.template(cuts, template)
        counter = YoungRowCounter(
            RowReader(columns, empty),
            empty,
            reference,
            as_of=math.inf,
            span=0,
            stratum_edges=np.empty(0),
        )
        return settled, scan.run(counter, unsettled=True).delays


def _require_usable_reference(state: Accumulator, rule: LabelRule) -> None:
    """Raise unless a state has unranked rows of two classes, read as the log's rule reads them."""
    require_two_classes(state)
    if as_rankings(state) is not None:
        cause = "The reference holds rankings, and an estimate is of rows that are not ranked."
        raise InputError(cause, "Give the logs that it was made from.")
    if rule.min_label not in (None, state._rule.min_label):
        cause = "The reference counts other grades as positive than these rows do."
        raise InputError(cause, "Save it with the same `min_label=`.")
    if rule.lower_is_positive and not state._rule.lower_is_positive:
        cause = "The reference was not saved with lower scores as the positive ones."
        raise InputError(cause, "Save it with `lower_is_positive=True`.")


# Learning from the settled rows.


def _negative_rate_of_log(query: Query, template: Buffered | None, settled: Accumulator) -> float:
    """Return the share of its negatives that the log has kept. The reference's may differ."""
    rate = query.template(given=template)._rule.negative_rate
    if rate is None and settled._design.is_down_sampled:
        kept = settled._design.negative_rate
        note(f"The reference kept {kept:g} of its negatives, and the log is taken to have all.")
    return rate or 1.0


def _burst_size(query: Query, settled: Curve, delays: Delays) -> float:
    """Return how many positives come together, which is what variances are multiplied by.

    With enough times of positives, bursts are told by their times. Otherwise all the positives of a
    unit are one burst. The size is then the index of dispersion, variance / mean, of the number of
    positives in the buckets that units are hashed to. That is 1 for independent positives.
    """
    if len(delays) >= FEWEST_DELAYS and delays.positives.units.any():
        return delays.positives.burst_size()
    unit_sums = settled.unit_sums
    if unit_sums is not None and unit_sums.used_bucket_count:
        positive_mass, _ = unit_sums.mass  # Each class's mass has the axes (bucket, bin).
        positive_weight, _ = settled.row_weights
        positives_by_bucket = positive_mass.sum(axis=-1) / positive_weight
        dispersion = float(positives_by_bucket.var(ddof=1) / positives_by_bucket.mean())
        return max(dispersion, 1)
    if query.log.columns.units is not None and settled.positives:
        raise InputError("The reference was saved without units.", "Save it again with `units=`.")
    return 1.0


def _fit_estimator(
    reader: OutcomeReader, settled: Curve, delays: Delays, young: YoungRowCounter, now: float
) -> Estimator:
    """Learn what a score means and how fast labels come, or raise if there is too little."""
    if settled.unknown_scores:
        cause = "Some scores of the settled rows, or the reference, have no labels to learn from."
        raise InputError(cause, "Label a random sample of them, such as streampr sample draws.")

    # Scores are held negated if lower scores are positive, so the thresholds are too.
    signed_thresholds = [settled.sign * threshold for threshold in reader.thresholds]
    pace = delays.pace(young.immature_positives, signed_thresholds, now)
    completeness = None
    # Labels that the score selects say nothing early of the rows that it passes over.
    if pace is not None and not settled.is_reweighted:
        completeness = pace.completeness_at(AGES)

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
    """Warn that there is no estimate from early labels, although the labels have times."""
    if settled.is_reweighted:
        cause = "The settled rows are themselves an estimate"
    else:
        cause = f"Under {FEWEST_DELAYS} settled positives have a label time"
    warn(f"{cause}, so there is no estimate from early labels.")


# Estimating.


def _build_result(
    query: Query,
    estimator: Estimator,
    young: YoungRowCounter,
    settled: Accumulator,
    all_settled: Measurements,
) -> Estimates:
    """Estimate all young rows, and any groups. `all_settled` has the figures of `settled`."""
    result = _estimate_all_rows(estimator, young, all_settled).row(0)
    if young.has_times:
        result = replace(
            result,
            first_time=datetime.fromtimestamp(young.first_time, query.zone),
            last_time=datetime.fromtimestamp(young.last_time, query.zone),
        )
    if query.grouping is None:
        return result
    groups = _estimate_groups(estimator, young, settled, all_settled)
    any_group_disagrees = (groups.estimated.verdicts == DISAGREE).any()
    return replace(
        result,
        agree=False if any_group_disagrees else result.agree,
        groups=GroupResults(groups),
        grouping=query.grouping,
    )


def _estimate_all_rows(
    estimator: Estimator, young: YoungRowCounter, all_settled: Measurements
) -> EstimateAnswers:
    """Estimate all young rows as one cohort."""
    curves = KeyedCurves.of_all_rows(young.pr, young.pr.curve())
    ages = young.ages.ages_of_all_rows()
    cohorts = Cohorts.from_table(curves.table, curves.rows, ages.by_age, ages.early_positives)
    days = young.cohort_days(young.day_mass.effective_days_of_all_rows())
    return EstimateAnswers(
        young=curves,
        estimated=estimator.estimate(cohorts, days=days),
        settled=all_settled,
        settled_places=np.zeros(1, np.intp),
    )


def _estimate_groups(
    estimator: Estimator, young: YoungRowCounter, settled: Accumulator, all_settled: Measurements
) -> EstimateAnswers:
    """Estimate each group of young rows, beside its own settled rows or else beside all of them.

    `measured` is only shown beside the estimates. `settled_groups` calibrates them, so its
    negatives are scaled to the log's sampling rate.
    """
    assert isinstance(young.pr, GroupedPR)
    curves = young.pr._keyed_curves()
    ages = young.ages.ages_of_groups(curves.index_by_key)
    cohorts = Cohorts.from_table(curves.table, curves.rows, ages.by_age, ages.early_positives)
    days = young.cohort_days(young.day_mass.effective_days_of_groups(curves.index_by_key))

    matched = match_settled_curves(settled, curves.keys, young.pr._grouping)
    if matched is None:
        measured = all_settled
        settled_places = np.zeros(len(curves), np.intp)
        settled_groups = None
    else:
        reader = estimator.reader
        measured = Measurements(matched.curves, reader.confidence, reader.thresholds)
        settled_places = matched.places
        sampled_like_log = matched.curves.table
        if reader.negative_rate != 1:
            sampled_like_log = sampled_like_log.scaled(negatives=reader.negative_rate)
        settled_groups = SettledGroups(sampled_like_log, settled_places)

    # All groups share one chance of a false disagreement.
    estimated = estimator.estimate(cohorts, settled_groups, comparisons=len(curves), days=days)
    return EstimateAnswers(
        young=curves, estimated=estimated, settled=measured, settled_places=settled_places
    )

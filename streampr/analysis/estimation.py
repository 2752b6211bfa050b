"""How a model is doing on the rows whose labels have yet to come."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.exact import ExactPR
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.doubts import warn_about
from streampr.analysis.measurement import Measurement, require_two_classes
from streampr.analysis.outputs import check_outputs
from streampr.analysis.question import Refused, WithoutEffect, asking
from streampr.analysis.reference import query_for
from streampr.analysis.result import Result
from streampr.analysis.result_tables import Fields, KeyedTable
from streampr.analysis.unsettled import Ages, Unsettled
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve
from streampr.curves.intervals import z_score
from streampr.engine.accumulate import accumulate
from streampr.engine.budget import Budget
from streampr.engine.query import Query
from streampr.engine.scan import Scan, scanning
from streampr.engine.shapes import with_groups
from streampr.engine.states import state_in
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key, parts_of, respelt
from streampr.inputs.roles import TIME, ColumnKind, Roles, by_role, without_kind
from streampr.inputs.thresholds import as_threshold_list
from streampr.inputs.times import as_duration
from streampr.notes import note, warn
from streampr.options import QuestionOptions, with_options
from streampr.sources.log import Log
from streampr.stats.delays import AGES, FEWEST_DELAYS, Delays
from streampr.stats.early import strata_of
from streampr.stats.estimates import Cohort, Estimate, Estimator, FittedEstimator
from streampr.stats.maturity import refuse_short_maturity

_CANNOT_USE = (
    Refused("class_scores", "An estimate takes one column of scores, and not several classes"),
    Refused("amounts", "An estimate has no amounts"),
    WithoutEffect("append", "An estimate adds no rows to a state"),
)


@dataclass(frozen=True)
class Estimates(Result):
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
    """False if the two differ by more than noise, in all rows together or in any group. Otherwise
    it is True if their intervals overlap, and None if they do not, or if there are not two."""
    groups: "dict[Key, Estimates] | None" = None
    agree_in_total: bool | None = None
    """The same for all rows together, whatever their groups show."""
    first_time: datetime | None = None
    """That of the oldest row that is estimated. None without times, and in a group."""
    last_time: datetime | None = None
    """That of the newest."""
    measured: Measurement = field(kw_only=True, repr=False, compare=False)
    """The figures of the settled rows."""

    def _facts(self) -> Fields:
        facts = self._own_keys() | {"first_time": self.first_time, "last_time": self.last_time}
        if self.groups is not None:
            facts["agree_in_total"] = self.agree_in_total
        return facts | {"confidence": self.measured.confidence}

    def _groups(self) -> KeyedTable | None:
        if self.groups is None:
            return None
        rows = [group._own_keys() for group in self.groups.values()]
        return KeyedTable.of_rows(self.key_names, list(self.groups), rows)

    def _main_table(self) -> KeyedTable:
        return self._groups() or KeyedTable.of_rows([], [ALL_ROWS], [self._own_keys()])

    def _own_keys(self) -> Fields:
        return {
            "rows": self.rows,
            "settled": self.measured.curve_keys(),
            "from_scores": asdict(self.from_scores),
            "from_early_labels": self.from_early_labels and asdict(self.from_early_labels),
            "agree": self.agree,
        }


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
    z_score(confidence)
    delays, cuts = Delays(), as_threshold_list(thresholds)
    with asking(source, options, _CANNOT_USE) as question:
        query = question.query.with_labels_of(question.query.template(given=template).rule)
        query.refuse_missed("An estimate")
        span, is_timed = _span(query, reference, recent), query.log.columns.label_time is not None
        if reference is not None:
            given = Query(
                Log.of([reference] if isinstance(reference, Log) else reference, query.log.of_files)
            )
            check_outputs(question.outputs, given.files)
            settled = _referred_to(given, query, template, cuts, delays)
            if query.lacks_maturity:  # No row of the log is taken as settled.
                query = query.but(maturity=0)
        with scanning(query, again=reference is None, aged=span < math.inf or is_timed) as scan:
            if reference is None:
                settled, columns = _settled(scan, template, cuts)
            else:
                columns = query.columns()
            if not is_timed:  # Without their times, the labels so far say nothing.
                columns = without_kind(columns, ColumnKind.LABEL)
            if reference is not None:
                columns = {**columns, **_time_column(query)}
                columns, _ = scan.peek(columns, unsettled=True)
            # The young rows are counted as they were sampled, and the estimator corrects them.
            rule = replace(query.rule_over(settled.rule), negative_rate=None)
            empty, *_ = with_groups(query, HistogramPR(cuts=cuts, **rule.settings), columns)
            reader = RowReader(columns, empty)
            measured = Measurement.of(settled, confidence, cuts)
            young = Unsettled(
                reader, empty, query, scan.as_of, span, strata_of(measured.curve, cuts)
            )
            found = scan.run(young, unsettled=True)
        _require_settled(found)
        delays.merge(found.delays)
        rate = _negative_rate(query, template, settled)
        estimator = Estimator(cuts, confidence, rate, _burst_size(query, measured.curve, delays))
        curve = _as_sampled(measured.curve, rate)
        _require_labels(curve)
        pace = delays.pace(found.young, [curve.sign * cut for cut in cuts], scan.as_of)
        # Labels that the score selects say nothing early of the rows that it passes over.
        by_age = pace.at(AGES) if pace and not curve.is_reweighted else None
        fitted = estimator.fit(curve, by_age, delays.labelled_share)
        result = _estimates(query, settled, measured, found, fitted)
        warn_about(result.settled, result.settled_rows)
        return question.answered(result, scan.origin(reader), replace(scan.counts, immature=None))


def _time_column(query: Query) -> Roles:
    return {} if (time := query.log.columns.time) is None else by_role(TIME, time)


def _negative_rate(query: Query, template: Buffered | None, settled: Accumulator) -> float:
    """Return the share of its negatives that the log has kept."""
    ours = query.template(given=template).rule.negative_rate
    if ours is None and settled.design.is_down_sampled:
        theirs = settled.design.negative_rate
        note(f"The reference kept {theirs:g} of its negatives, and the log is taken to have all.")
    return ours or 1.0


def _burst_size(query: Query, curve: Curve, delays: Delays) -> float:
    """Return how many positives come together. Without their times, all those of a unit do."""
    if len(delays) >= FEWEST_DELAYS and delays.positives.units.any():
        return delays.positives.burst_size()
    if (sums := curve.unit_sums) is not None and sums.buckets:
        positives = sums.mass[0].sum(axis=-1) / curve.row_weights[0]
        return max(float(positives.var(ddof=1) / positives.mean()), 1)
    if query.log.columns.units is not None and curve.positives:
        raise InputError("The reference was saved without units.", "Save it again with `units=`.")
    return 1.0


def _span(query: Query, reference: object, recent: object) -> float:
    """Return the age below which a row is estimated."""
    if reference is None and not query.waiting:
        remedy = "Give `time=` and `maturity=` for the log's own settled rows, or a `reference=`."
        raise InputError("An estimate has to learn from rows whose labels are complete.", remedy)
    if query.log.columns.time is None and (recent, query.log.columns.label_time) != (None, None):
        raise InputError("A row's age is counted from its time.", "Name the column with `time=`.")
    if recent is not None:
        return as_duration(recent, "recent stretch")
    return query.waiting if reference is None else math.inf


def _settled(
    scan: Scan, template: Buffered | None, cuts: Sequence[float]
) -> tuple[Accumulator, Roles]:
    """Return the settled rows, in groups without periods, and the columns that they are from."""
    query = scan.query.but(every=None)
    columns, _ = scan.peek(query.columns())
    empty, reader, _ = with_groups(query, query.template(cuts, template), columns)
    return accumulate(scan, reader, empty, Budget(cuts, limit=query.bytes))[0], columns


def _referred_to(
    reference: Query, query: Query, template: Buffered | None, cuts: Sequence[float], delays: Delays
) -> Accumulator:
    """Return the reference's rows. From a log with the times of its labels, learn the delays."""
    rule = query.template(given=template).rule
    if (
        state := state_in(reference.without(reference.log.of_files), rule.negative_rate)
    ) is not None:
        require_two_classes(state)
        if rule.lower_is_positive > state.rule.lower_is_positive:
            raise InputError("The reference was not saved with lower scores as the positive ones.")
        return state
    own = query_for(reference, query)
    is_timed = own.log.columns.label_time is not None
    with scanning(own, again=is_timed) as scan:
        settled, columns = _settled(scan, template, cuts)
        if is_timed:
            empty = own.template(cuts, template)
            unsettled = Unsettled(RowReader(columns, empty), empty, own, math.inf, 0, np.empty(0))
            delays.merge(scan.run(unsettled, unsettled=True).delays)
    return settled


def _require_labels(settled: Curve) -> None:
    if settled.unknown_scores:
        cause = "Some scores of the settled rows, or the reference, have no labels to learn from."
        raise InputError(cause, "Label a random sample of them, such as streampr sample draws.")


def _require_settled(found: Unsettled) -> None:
    """Refuse to learn delays from rows that still lack labels. They are the newest settled rows."""
    if len(found.delays):
        stretch = np.ptp(found.delays.positives.times)
        refuse_short_maturity([found.late.counts()], found.maturity, stretch)


def _estimates(
    query: Query,
    settled: Accumulator,
    whole: Measurement,
    found: Unsettled,
    fitted: FittedEstimator,
) -> Estimates:
    estimator = fitted.estimator
    if fitted.calibration is None:
        raise InputError(
            "The settled rows, or the reference, lack positives or negatives to learn from.",
            "Filter less, or read a longer log. Choose the rows to estimate with `recent=`, "
            "not `since=`.",
        )
    if fitted.by_age is None and query.log.columns.label_time is not None:
        cause = f"Under {FEWEST_DELAYS} settled positives have a label time"
        cause = (
            "The settled rows are themselves an estimate" if whole.curve.is_reweighted else cause
        )
        warn(f"{cause}, so there is no estimate from early labels.")
    if not found.pr.rows:
        warn("There are no rows to estimate.")

    @cache
    def learnt_from(own: Accumulator) -> tuple[Measurement, FittedEstimator]:
        if own is settled:
            return whole, fitted
        measured = Measurement.of(own, estimator.confidence, estimator.thresholds)
        return measured, fitted.for_group(_as_sampled(measured.curve, estimator.negative_rate))

    def of(young: Accumulator, ages: Ages, own: Accumulator, groups: int) -> Estimates:
        measured, learnt = learnt_from(own)
        cohort = Cohort.of(young.curve(), young.rows, ages.table(found.strata), ages.positives)
        result = learnt.estimate(cohort, groups)
        assert result.from_scores is not None  # The estimator has a calibration.
        return Estimates(
            result.rows,
            measured.curve,
            own.rows,
            own.skipped,
            result.from_scores,
            result.from_early_labels,
            result.agree,
            agree_in_total=result.agree,
            measured=measured,
        )

    pr = found.pr
    every = Ages()
    for ages in found.ages.values():
        every.merge(ages)
    result = of(pr, every, settled, 1)
    if found.first_time <= found.last_time:
        first, last = (
            datetime.fromtimestamp(t, query.zone) for t in (found.first_time, found.last_time)
        )
        result = replace(result, first_time=first, last_time=last)
    if not (query.grouping and isinstance(pr, GroupedPR)):
        return result
    settled_of = _by_group(settled, query.grouping.by)
    groups = {
        key: of(member, found.ages[key], settled_of(key), len(pr)) for key, member in pr.items()
    }
    agree = False if any(own.agree is False for own in groups.values()) else result.agree
    return replace(result, agree=agree, groups=groups, grouping=query.grouping)


def _as_sampled(curve: Curve, rate: float) -> Curve:
    """Return the curve that rows would have if they had kept this share of their negatives."""
    return curve if rate == 1 else curve.scaled(negatives=rate)


def _by_group(settled: Accumulator, by: Sequence[str]) -> Callable[[Key], Accumulator]:
    """Return what finds the settled rows of a group, by those of its columns that they have."""
    if not isinstance(settled, GroupedPR):
        return lambda _: settled
    ours = [name.casefold() for name in by]
    # Groups that were made in Python have no names, and are taken to be the log's.
    theirs = [name.casefold() for name in settled.grouping.names or ours]
    if not (shared := [name for name in ours if name in theirs]):
        return lambda _: settled

    def common(key: Key, names: list[str]) -> tuple[Key, ...]:
        return tuple(map(dict(zip(names, parts_of(respelt(key)), strict=False)).get, shared))

    members = dict(settled.regrouped(Grouping(), {k: common(k, theirs) for k in settled}).items())
    none = ExactPR()
    return lambda key: members.get(common(key, ours), none)

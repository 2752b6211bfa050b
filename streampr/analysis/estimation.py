"""How a model is doing on the rows whose labels have yet to come."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampr.accumulators import protocol
from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import HistogramPR
from streampr.accumulators.buffered import Buffered
from streampr.accumulators.exact import ExactPR
from streampr.analysis.curves import rescaled_quietly, single_curve
from streampr.analysis.unsettled import AGES, Unsettled
from streampr.columns.rows import RowReader
from streampr.curves.curve import Curve, sign_of
from streampr.curves.intervals import z_score
from streampr.engine.accumulate import Needs, accumulate
from streampr.engine.query import Query
from streampr.engine.scan import Reading, Scan, scanning
from streampr.engine.shapes import with_groups
from streampr.inputs.errors import InputError, listed
from streampr.inputs.keys import Key, parts_of
from streampr.inputs.numbers import as_number, as_thresholds
from streampr.inputs.times import as_duration
from streampr.sources.pieces import Wanted
from streampr.stats.delays import FEWEST_DELAYS, Completeness, Delays
from streampr.stats.estimates import OWN_CALIBRATION, Calibration, Estimate, Estimator, Rows, agree

_TOO_LATE = 0.02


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
        settings = protocol.traits(settled).rule.settings
        empty, *_ = with_groups(query, HistogramPR(cuts=cuts, **settings), columns)
        reader = RowReader(columns, protocol.traits(empty), query.grouping)
        found = scan.run(Unsettled(reader, empty, query, scan.as_of, span), unsettled=True)
    delays.add(*found.delays.columns)
    counts = {name: value for name, value in scan.reading.counts.items() if name != "immature"}
    return _Learner(query, settled, found, delays, estimator).estimates(), scan.reading._replace(
        counts=counts
    )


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
        if (
            protocol.traits(template).rule.lower_is_positive
            > protocol.traits(reference).rule.lower_is_positive
        ):
            raise InputError("The reference was not saved with lower scores as the positive ones.")
        return reference
    shared = "label", "score", "weight", "by", "where", "threads", "memory", "client"
    own = Query(reference, **{name: getattr(query, name) for name in shared})
    if query.label_time is not None and query.id is None:
        own = replace(
            own, time=query.time, label_time=query.label_time, unlabelled=query.unlabelled
        )
    own = replace(own, timezone=query.timezone if own.time or own.where else None)
    with scanning(own, again=own.label_time is not None) as scan:
        settled, columns = _settled(scan, template, cuts)
        if own.label_time is not None:
            reader = RowReader(columns, protocol.traits(template), None)
            found = scan.run(Unsettled(reader, template, own, math.inf, 0), unsettled=True)
            delays.add(*found.delays.columns)
    return settled


class _Learner:
    def __init__(
        self, query: Query, settled: Any, found: Unsettled, delays: Delays, estimator: Estimator
    ) -> None:
        self._query, self._settled, self._found, self._estimator = query, settled, found, estimator
        self._rate = None if estimator.negative_rate == 1 else estimator.negative_rate
        self._whole = single_curve(settled, self._rate)
        if not self._whole.positives or not self._whole.negatives:
            raise InputError(
                "The settled rows, or the reference, lack positives or negatives to learn from.",
                "Read a longer log, and choose the rows to estimate with `recent=`, not `since=`.",
            )
        self._pooled = Calibration.of(settled.curve())
        self._calibrations: dict[Key, Calibration] = {}
        self._by_age = None
        if len(delays) >= FEWEST_DELAYS:
            self._by_age = delays.at(
                AGES, [sign_of(self._whole) * cut for cut in estimator.thresholds]
            )
            if query.waiting and (late := delays.share_over(query.waiting)) > _TOO_LATE:
                message = (
                    f"{late:.0%} of the positives' labels took longer than the maturity, so the"
                )
                warnings.warn(f"{message} youngest settled rows still lack some.", stacklevel=4)
        elif query.label_time is not None:
            message = (
                f"Under {FEWEST_DELAYS} settled positives have a label time, so the delays are"
            )
            warnings.warn(
                f"{message} unknown, and there is no estimate from early labels.", stacklevel=4
            )

    def estimates(self) -> Estimates:
        pr: Any = self._found.pr
        ages = self._found.ages
        if not pr.rows:
            warnings.warn("There are no rows to estimate.", stacklevel=4)
        whole = self._of(pr, self._settled, self._pooled, ages.values(), 1)
        if not self._query.grouping:
            return replace(whole, settled=self._whole)
        groups = {
            key: self._of(member, *self._learnt_for(key), [ages[key]], len(pr))
            for key, member in pr.items()
        }
        return replace(whole, settled=self._whole, groups=groups)

    def _learnt_for(self, key: Key) -> tuple[Accumulator, Calibration]:
        """Return the settled rows of a key's group, and their calibration or that of all rows."""
        by = list(self._query.grouping.by) if self._query.grouping else []
        theirs = protocol.traits(self._settled).grouping
        if not by or theirs is None:
            return self._settled, self._pooled
        if theirs and [name.casefold() for name in theirs] != [name.casefold() for name in by]:
            raise InputError(
                f"The reference has groups by {listed(theirs)}, and not by {listed(by)}."
            )
        own = parts_of(key)[: len(by)] if len(by) > 1 else parts_of(key)[0]
        if own not in self._settled:
            return ExactPR(), self._pooled
        member = self._settled[own]
        if protocol.totals(member).positive_rows < OWN_CALIBRATION:
            return member, self._pooled
        if own not in self._calibrations:
            self._calibrations[own] = Calibration.of(member.curve())
        return member, self._calibrations[own]

    def _of(
        self,
        pr: Accumulator,
        settled: Accumulator,
        calibration: Calibration,
        ages: Iterable[Any],
        comparisons: int,
    ) -> Estimates:
        rows, early = Rows.of(pr.curve()), None
        scored = self._estimator.from_scores(rows, calibration)
        if self._by_age is not None:
            mass = sum(ages, np.zeros(len(AGES)))
            shares = mass @ self._by_age.shares / (mass.sum() or 1) * self._found.labelled_share
            completeness = Completeness(self._by_age.edges, shares.clip(max=1), self._by_age.sizes)
            early = self._estimator.from_early_labels(rows, completeness)
        curve = rescaled_quietly(settled.curve(), self._rate)
        return Estimates(
            pr.rows,
            curve,
            settled.rows,
            settled.skipped,
            scored,
            early,
            agree(scored, early, comparisons),
        )

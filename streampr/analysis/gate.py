"""Gating a model: whether it meets some requirements, on all rows and in each group."""

from dataclasses import replace
from typing import NamedTuple, Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.baselines import Baselines, require_comparable
from streampr.analysis.decision_check import DecisionCheck
from streampr.analysis.doubts import warn_about, warn_about_means
from streampr.analysis.groups import GroupResults
from streampr.analysis.judgement import STATUSES, CheckResult, Judgements, status_of_parts
from streampr.analysis.macro import ByClass, MacroMean
from streampr.analysis.measurement import Measurements
from streampr.analysis.outputs import check_outputs
from streampr.analysis.parts import Parted
from streampr.analysis.queries import QueryMean, queries_of
from streampr.analysis.question import Refused, UnusableOption, WithoutEffect, asking
from streampr.analysis.requirements import Requirements
from streampr.engine.budget import Budget
from streampr.engine.one_class import state_of_one_class
from streampr.engine.query import Query
from streampr.engine.scan import ScanCounts
from streampr.engine.states import rows_of, state_in
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.keys import Grouping
from streampr.notes import warn
from streampr.options import QuestionOptions, with_options
from streampr.sources.log import Log


@with_options(QuestionOptions)
def check(
    pr: object,
    *,
    decision: object = None,
    min_ap: float | None = None,
    threshold: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    baseline: object = None,
    max_drop: float | None = None,
    min_positives: int | None = None,
    by_group: bool = False,
    each_class: bool = False,
    confidence: float | None = None,
    **options: Unpack[QuestionOptions],
) -> CheckResult:
    """Gate a model: say whether it meets some requirements, fails one, or has too little data.

    A binned figure passes only if its worst case does, and an estimated one if its whole interval
    does. Figures from down-sampled negatives are estimates too. With `by` or `every`, each group is
    judged as well as all rows. The check then fails if any group does. An undecided one does not
    count. With several classes, the AP is their macro AP, and with `query` it is the mean AP.

    Args:
        pr: Logs, state files or accumulators, as for `evaluate`.
        decision: Require the goal of this saved decision, at its thresholds and in its groups.
        min_ap: Require this AP.
        threshold: The threshold at which precision or recall is required.
        min_precision: Require this precision at the threshold.
        min_recall: Require this recall at the threshold.
        baseline: The saved state of an earlier model, with the same weight and negative rate.
        max_drop: Require an AP that is no more than this below the baseline's.
        min_positives: Judge nothing on fewer positive rows.
        by_group: Judge each group that an accumulator or a state has.
        each_class: Hold every class to the limits too, and not only their macro AP.
        confidence: Pass or fail only what the data show at this level.
        **options: Any option of `Log`.

    >>> log = {"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}
    >>> check(log, min_ap=0.8).status, check(log, min_ap=0.8, min_positives=30).status
    ('passed', 'undecided')
    """
    requirements = Requirements(
        min_ap=min_ap,
        threshold=threshold,
        min_precision=min_precision,
        min_recall=min_recall,
        has_baseline=baseline is not None,
        max_drop=max_drop,
        min_positives=min_positives,
        confidence=confidence,
        has_decision=decision is not None,
    )
    unusable: UnusableOption = WithoutEffect("amounts", "A check counts rows and not amounts")
    decided = None
    if decision is not None:
        decided = DecisionCheck.of(decision, min_precision, min_recall)
        options = decided.options(pr, options, intervals=confidence is not None)
        unusable = Refused("query", "A decision is for rows that are not ranked within queries")
    with asking(pr, options, [unusable]) as question:
        query = question.query
        earlier = None
        if baseline is not None:
            saved = Query(Log(baseline))
            check_outputs(question.outputs, saved.files)
            earlier = _baseline_in(saved, query)
        rows, parted, counts = _read(query, requirements, decided)
        if earlier is not None:
            require_comparable(earlier, rows)
        _require_judgeable(rows, requirements, each_class)

        whole = Measurements.from_all_rows(rows, requirements.level)
        by_key = None
        if by_group or (query.grouping is not None and query.grouping.without_queries.names):
            by_key = Measurements.from_groups(_with_groups(rows), requirements.level)
        parts = 1 if by_key is None else 1 + len(by_key.curves)
        if each_class or decided:
            parts *= 1 + len(rows.classes)
        judge = _Judge(requirements, each_class, parts, decided, parted)

        baselines = None if earlier is None else Baselines.of_all_rows(earlier)
        of_all_rows = judge.judged(whole, baselines)
        result = of_all_rows.row(0)
        if by_key is not None and rows._grouping is not None:
            baselines = _baselines_of_groups(earlier, by_key.curves, rows._grouping)
            groups = judge.judged(by_key, baselines)
            worst = min(status_of_parts(groups.status).item(), of_all_rows.status.item())
            grouping = rows._grouping.without_queries
            result = replace(
                result, status=STATUSES[worst], groups=GroupResults(groups), grouping=grouping
            )
        if baseline is not None:
            result = replace(result, baseline=saved.title)
        if decided is not None:
            common = None if decided.decision.by else decided.decision.threshold
            result = replace(result, policy=decided.policy, threshold=common)
        warn_about_means(result.measured)
        if not isinstance(whole.mean, QueryMean):
            warn_about(result.measured.curve, rows.rows, None if by_key is None else by_key.table)
        return question.answered(result, rows.origin, counts)


class _Judge(NamedTuple):
    """Judges the curve of all rows, or those of the groups, and any classes of those curves."""

    requirements: Requirements
    each_class: bool
    parts: int
    """How many curves can fail the check."""
    decided: DecisionCheck | None
    parted: Parted | None
    """With a decision, the rows as its budget counts them."""

    def judged(self, measured: Measurements, baselines: Baselines | None) -> Judgements:
        criteria = self.requirements.criteria(measured, baselines)
        if self.decided and self.parted:
            criteria += self.decided.criteria(self.parted, measured.curves)
        judgements = self.requirements.judge(measured, criteria, baselines, self.parts)
        if not ((self.each_class or self.decided) and isinstance(measured.mean, MacroMean)):
            return judgements

        classes = measured.mean.classes
        of_classes = Measurements(classes.curves, self.requirements.level)
        baselines = baselines.of_classes(classes) if baselines and self.each_class else None
        criteria = self.requirements.criteria(of_classes, baselines) if self.each_class else []
        if self.decided and self.parted:
            criteria += self.decided.criteria_of_classes(self.parted, measured.curves, classes)
        by_class = self.requirements.judge(of_classes, criteria, baselines, self.parts)
        return replace(judgements, classes=ByClass(classes.labels, by_class, classes.places))


def _baseline_in(saved: Query, query: Query) -> Accumulator:
    if (state := state_in(saved, None)) is None:
        remedy = "Save the earlier model's logs with `save=`, and give that file."
        raise InputError(f"The baseline {saved.title} is not a streampr state.", remedy)
    return state_of_one_class(state, query)


def _read(
    query: Query, requirements: Requirements, decided: DecisionCheck | None
) -> tuple[Accumulator, Parted | None, ScanCounts]:
    """Return the rows to judge and, with a decision, the same rows with any budget's periods."""
    if decided is None:
        rows, counts = rows_of(query, Budget(requirements.thresholds))
        return rows, None, counts
    with_periods, budget = decided.policy.to_read(query)
    pr, counts = rows_of(with_periods, Budget(decided.cuts, to_merge=budget.to_merge))
    decided.require_fit(pr)
    if decided.policy.period is None:
        return pr, Parted(pr, pr._grouping, has_periods=False), counts
    parted = Parted(pr, query.grouping, has_periods=True)
    rows = parted.whole if parted.groups is None else parted.groups
    rows.origin = pr.origin
    return rows, parted, counts


def _require_judgeable(pr: Accumulator, requirements: Requirements, each_class: bool) -> None:
    if each_class and not pr.classes:
        remedy = "Give `class_scores=` without `pos_label=`, or leave out `each_class=True`."
        raise InputError("There are no classes to judge one by one.", remedy)
    if requirements.threshold is None:
        return
    if queries_of(pr) is not None:
        cause = "A ranking is judged by its mean AP, and has no threshold."
        raise InputError(cause, "Leave out `threshold=` or `query=`.")
    if pr.classes and not each_class:
        raise InputError(
            "Each class has its own precision and recall at a threshold.",
            "Give `each_class=True` to judge them all, or `pos_label=` to judge one.",
        )


def _with_groups(pr: Accumulator) -> GroupedPR:
    has_only_queries = (
        pr._grouping is not None
        and pr._grouping.has_queries
        and (not pr._grouping.without_queries.names)
    )
    if not isinstance(pr, GroupedPR) or has_only_queries:
        raise InputError(f"{shown(pr)} has no groups to judge.")
    return pr


def _baselines_of_groups(
    earlier: Accumulator | None, groups: KeyedCurves, grouping: Grouping
) -> Baselines | None:
    if earlier is None:
        return None
    baselines = Baselines.of_groups(earlier, groups, grouping)
    if (baselines.places < 0).any():
        new = [groups.keys[index] for index in groups.order if baselines.places[index] < 0]
        warn(f"The baseline lacks these groups, so their drop is unknown: {listed(new)}.")
    return baselines

"""`check`: whether a model meets some requirements, on all rows and in each group and class.

This file reads the rows, and decides which curves are judged. `requirements.py` judges them,
`baselines.py` finds what a drop is measured from, and `decision_check.py` has the limits of a saved
decision. The result is in `judgement.py`.
"""

from dataclasses import replace
from typing import NamedTuple, Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.baselines import NO_BASELINE, Baselines, require_comparable
from streampr.analysis.decision_check import DecisionCheck
from streampr.analysis.doubts import warn_about_curve, warn_about_means
from streampr.analysis.groups import GroupResults
from streampr.analysis.judgement import STATUSES, CheckResult, Judgements, combine_statuses
from streampr.analysis.macro import ByClass, ClassCurves, MacroMean
from streampr.analysis.measurement import Measurements
from streampr.analysis.outputs import check_outputs
from streampr.analysis.parts import Parted
from streampr.analysis.queries import QueryMean, as_rankings
from streampr.analysis.question import Refused, UnusableOption, WithoutEffect, asking
from streampr.analysis.requirements import Requirements
from streampr.engine.budget import MemoryBudget
from streampr.engine.one_class import state_of_one_class
from streampr.engine.query import Query
from streampr.engine.scan import ScanCounts
from streampr.engine.states import accumulate_sources, state_if_no_logs
from streampr.inputs.errors import InputError, listed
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
    decision_check = None
    unusable: UnusableOption
    if decision is None:
        unusable = WithoutEffect("amounts", "A check counts rows and not amounts")
    else:
        unusable = Refused("query", "A decision is for rows that are not ranked within queries")
        decision_check = DecisionCheck.from_arguments(decision, min_precision, min_recall)
        with_intervals = confidence is not None
        options = decision_check.complete_options(pr, options, with_intervals=with_intervals)

    with asking(pr, options, [unusable]) as question:
        query = question.query
        baseline_state = None
        baseline_title = None
        if baseline is not None:
            baseline_query = Query(Log(baseline))
            check_outputs(question.outputs, baseline_query.files)
            baseline_state = _load_baseline(baseline_query, query)
            baseline_title = baseline_query.title
        rows = _read_rows(query, requirements, decision_check)
        if baseline_state is not None:
            require_comparable(baseline_state, rows.pr)
        _require_judgeable(rows.pr, requirements, each_class)

        whole = Measurements.from_all_rows(rows.pr, requirements.level)
        groups = None
        if by_group or _has_named_groups(query.grouping):
            groups = Measurements.from_groups(_require_groups(rows.pr), requirements.level)
        judge = _Judge(
            requirements=requirements,
            decision_check=decision_check,
            each_class=each_class,
            baseline=baseline_state,
            rows=rows,
            whole=whole,
            groups=groups,
        )
        result = replace(judge.result(), baseline=baseline_title)

        warn_about_means(result.measured)
        if not isinstance(whole.mean, QueryMean):
            group_table = None if groups is None else groups.table
            warn_about_curve(result.measured.curve, rows.pr.rows, group_table)
        return question.answered(result, rows.pr.origin, rows.counts)


class _RowsToJudge(NamedTuple):
    """The rows to judge."""

    pr: Accumulator
    """The rows in the user's groups, without the periods of a budget."""
    parted: Parted | None
    """With a decision, the same rows with the periods of any budget. Otherwise None."""
    counts: ScanCounts


class _Judge(NamedTuple):
    """Judges the curve of all rows, the curves of any groups, and any classes of those curves."""

    requirements: Requirements
    decision_check: DecisionCheck | None
    each_class: bool
    """Whether each class is held to the `requirements`. A decision always applies to each class."""
    baseline: Accumulator | None
    rows: _RowsToJudge
    whole: Measurements
    groups: Measurements | None

    def result(self) -> CheckResult:
        """Return the result of the check, whose status takes in that of any groups."""
        baselines = None if self.baseline is None else Baselines.from_all_rows(self.baseline)
        all_rows = self._judge_curves(self.whole, baselines)
        result = all_rows.row(0)

        grouping = self.rows.pr._grouping
        if self.groups is not None and grouping is not None:
            group_baselines = _baselines_of_groups(self.baseline, self.groups.curves, grouping)
            groups = self._judge_curves(self.groups, group_baselines)
            worst_status = min(combine_statuses(groups.status).item(), all_rows.status.item())
            result = replace(
                result,
                status=STATUSES[worst_status],
                groups=GroupResults(groups),
                grouping=grouping.without_queries,
            )
        if self.decision_check is not None:
            decision = self.decision_check.decision
            common_threshold = None if decision.by else decision.threshold
            result = replace(result, policy=self.decision_check.policy, threshold=common_threshold)
        return result

    @property
    def _judges_classes(self) -> bool:
        """Whether the rows' classes, if they have any, are judged one by one."""
        return self.each_class or self.decision_check is not None

    @property
    def _curves_in_check(self) -> int:
        """The number of curves that can fail the check: all rows, each group, and their classes."""
        count = 1
        if self.groups is not None:
            count += len(self.groups.curves)
        if self._judges_classes:
            count *= 1 + len(self.rows.pr.classes)
        return count

    def _judge_curves(self, measured: Measurements, baselines: Baselines | None) -> Judgements:
        """Judge the curve of all rows or the groups' curves, together with any of their classes."""
        criteria = self.requirements.criteria(measured, baselines)
        if self.decision_check is not None and self.rows.parted is not None:
            criteria += self.decision_check.criteria(self.rows.parted, measured.curves)
        judgements = self.requirements.judge(measured, criteria, baselines, self._curves_in_check)
        if self._judges_classes and isinstance(measured.mean, MacroMean):
            classes = self._judge_classes(measured.curves, measured.mean.classes, baselines)
            judgements = replace(judgements, classes=classes)
        return judgements

    def _judge_classes(
        self, pooled: KeyedCurves, classes: ClassCurves, pooled_baselines: Baselines | None
    ) -> ByClass[Judgements]:
        """Judge each class of some curves, given the curves that pool them and their baselines."""
        measured = Measurements(classes.curves, self.requirements.level)
        baselines = None
        criteria = []
        if self.each_class:
            if pooled_baselines is not None:
                baselines = pooled_baselines.for_classes(classes)
            criteria += self.requirements.criteria(measured, baselines)
        if self.decision_check is not None and self.rows.parted is not None:
            criteria += self.decision_check.criteria_of_classes(self.rows.parted, pooled, classes)
        judgements = self.requirements.judge(measured, criteria, baselines, self._curves_in_check)
        return ByClass(labels=classes.labels, answers=judgements, places=classes.places)


def _load_baseline(baseline_query: Query, query: Query) -> Accumulator:
    """Return the baseline's state, narrowed to one class if the new rows' `query` names one."""
    state = state_if_no_logs(baseline_query, negative_rate=None)
    if state is None:
        remedy = "Save the earlier model's logs with `save=`, and give that file."
        raise InputError(f"The baseline {baseline_query.title} is not a streampr state.", remedy)
    return state_of_one_class(state, query)


def _read_rows(
    query: Query, requirements: Requirements, decision_check: DecisionCheck | None
) -> _RowsToJudge:
    """Read the rows, so that they stay exact at every threshold that they are judged at."""
    if decision_check is None:
        pr, counts = accumulate_sources(query, MemoryBudget(cuts=requirements.thresholds))
        return _RowsToJudge(pr=pr, parted=None, counts=counts)

    query_with_periods, policy_budget = decision_check.policy.to_read(query)
    budget = MemoryBudget(cuts=decision_check.all_thresholds, to_merge=policy_budget.to_merge)
    pr, counts = accumulate_sources(query_with_periods, budget)
    decision_check.require_fit(pr)
    if decision_check.policy.period is None:
        return _RowsToJudge(
            pr=pr, parted=Parted(pr, pr._grouping, has_periods=False), counts=counts
        )
    parted = Parted(pr, query.grouping, has_periods=True)
    without_periods = parted.whole if parted.groups is None else parted.groups
    without_periods.origin = pr.origin
    return _RowsToJudge(pr=without_periods, parted=parted, counts=counts)


def _require_judgeable(pr: Accumulator, requirements: Requirements, each_class: bool) -> None:
    """Raise if `each_class` or `threshold` makes no sense for rows of this kind."""
    if each_class and not pr.classes:
        remedy = "Give `class_scores=` without `pos_label=`, or leave out `each_class=True`."
        raise InputError("There are no classes to judge one by one.", remedy)
    if requirements.threshold is None:
        return
    if as_rankings(pr) is not None:
        cause = "A ranking is judged by its mean AP, and has no threshold."
        raise InputError(cause, "Leave out `threshold=` or `query=`.")
    if pr.classes and not each_class:
        raise InputError(
            "Each class has its own precision and recall at a threshold.",
            "Give `each_class=True` to judge them all, or `pos_label=` to judge one.",
        )


def _has_named_groups(grouping: Grouping | None) -> bool:
    """Say whether rows are grouped by a column or a period. Queries do not count as groups."""
    return grouping is not None and bool(grouping.without_queries.names)


def _require_groups(pr: Accumulator) -> GroupedPR:
    """Return the accumulator, or raise if it has no groups, or only queries."""
    if isinstance(pr, GroupedPR):
        # Groups that were made in Python have no names, and are groups all the same.
        has_only_queries = pr._grouping.has_queries and not _has_named_groups(pr._grouping)
        if not has_only_queries:
            return pr
    remedy = "Name a column of groups with `by=`, or leave out `by_group=True`."
    raise InputError("The rows have no groups to judge.", remedy)


def _baselines_of_groups(
    baseline: Accumulator | None, groups: KeyedCurves, grouping: Grouping
) -> Baselines | None:
    """Return each group's baseline, if there is a baseline. Warn of the groups that it lacks."""
    if baseline is None:
        return None
    baselines = Baselines.from_groups(baseline, groups, grouping)
    is_new = baselines.index_of_baseline == NO_BASELINE
    if is_new.any():
        new_keys = [groups.keys[index] for index in groups.order if is_new[index]]
        warn(f"The baseline lacks these groups, so their drop is unknown: {listed(new_keys)}.")
    return baselines

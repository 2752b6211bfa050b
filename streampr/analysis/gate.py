"""Gating a model: whether it meets some requirements, on all rows and in each group."""

from dataclasses import replace
from typing import Unpack

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.baselines import Baselines, require_comparable
from streampr.analysis.doubts import warn_about, warn_about_means
from streampr.analysis.groups import Groups
from streampr.analysis.judgement import STATUSES, CheckResult, Judgements, status_of_parts
from streampr.analysis.macro import ByClass, MacroMean
from streampr.analysis.measurement import Measurements
from streampr.analysis.outputs import check_outputs
from streampr.analysis.queries import QueryMean, queries_of
from streampr.analysis.question import WithoutEffect, asking
from streampr.analysis.requirements import Requirements
from streampr.engine.budget import Budget
from streampr.engine.one_class import state_of_one_class
from streampr.engine.query import Query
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
    with asking(
        pr, options, [WithoutEffect("amounts", "A check counts rows and not amounts")]
    ) as question:
        query, earlier = question.query, None
        if baseline is not None:
            saved = Query(Log(baseline))
            check_outputs(question.outputs, saved.files)
            if (earlier := state_in(saved, None)) is None:
                remedy = "Save the earlier model's logs with `save=`, and give that file."
                raise InputError(f"The baseline {saved.title} is not a streampr state.", remedy)
            earlier = state_of_one_class(earlier, query)
        requirements = Requirements(
            min_ap=min_ap,
            threshold=threshold,
            min_precision=min_precision,
            min_recall=min_recall,
            has_baseline=earlier is not None,
            max_drop=max_drop,
            min_positives=min_positives,
            confidence=confidence,
        )
        rows, counts = rows_of(query, Budget(requirements.thresholds))
        if earlier is not None:
            require_comparable(earlier, rows)
        _require_judgeable(rows, requirements, each_class)

        whole = Measurements.of_all_rows(rows, requirements.level)
        by_key = None
        if by_group or (query.grouping is not None and query.grouping.without_queries.names):
            by_key = Measurements.of_groups(_with_groups(rows), requirements.level)
        parts = 1 if by_key is None else 1 + len(by_key.curves)
        if each_class:
            parts *= 1 + len(rows.classes)

        def judged(measured: Measurements, baselines: Baselines | None) -> Judgements:
            judgements = requirements.judge(measured, baselines, parts)
            if not (each_class and isinstance(measured.mean, MacroMean)):
                return judgements
            classes = measured.mean.classes
            of_classes = Measurements(classes.curves, requirements.level)
            by_class = judged(of_classes, baselines and baselines.of_classes(classes))
            return replace(judgements, classes=ByClass(classes.labels, by_class, classes.places))

        of_all_rows = judged(whole, None if earlier is None else Baselines.of_all_rows(earlier))
        result = of_all_rows.row(0)
        if by_key is not None and rows.grouping is not None:
            groups = judged(by_key, _baselines_of_groups(earlier, by_key.curves, rows.grouping))
            worst = min(status_of_parts(groups.status).item(), of_all_rows.status.item())
            grouping = rows.grouping.without_queries
            result = replace(
                result, status=STATUSES[worst], groups=Groups(groups), grouping=grouping
            )
        if baseline is not None:
            result = replace(result, baseline=saved.title)
        warn_about_means(result.measured)
        if not isinstance(whole.mean, QueryMean):
            warn_about(result.measured.curve, rows.rows, None if by_key is None else by_key.table)
        return question.answered(result, rows.origin, counts)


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
        pr.grouping is not None
        and pr.grouping.has_queries
        and (not pr.grouping.without_queries.names)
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

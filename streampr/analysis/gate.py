"""Gating a model: whether it meets some requirements, on all rows and in each group."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.grouped import GroupedPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.baselines import Baselines, require_comparable
from streampr.analysis.doubts import warn_about
from streampr.analysis.groups import Groups
from streampr.analysis.judgement import STATUSES, UNDECIDED, CheckResult, Judgements
from streampr.analysis.measurement import require_two_classes
from streampr.analysis.outputs import check_outputs
from streampr.analysis.question import WithoutEffect, asking
from streampr.analysis.requirements import Requirements
from streampr.engine.budget import Budget
from streampr.engine.query import Query
from streampr.engine.states import rows_of, state_in
from streampr.inputs.errors import InputError, listed, shown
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
    confidence: float | None = None,
    **options: Unpack[QuestionOptions],
) -> CheckResult:
    """Gate a model: say whether it meets some requirements, fails one, or has too little data.

    A binned figure passes only if its worst case does, and an estimated one if its whole interval
    does. Figures from down-sampled negatives are estimates too. With `by` or `every`, each group is
    judged as well as all rows. The check then fails if any group does. An undecided one does not
    count.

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
            require_two_classes(earlier)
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
        require_two_classes(rows)

        groups = None
        if by_group or query.grouping is not None:
            groups = _judge_groups(requirements, rows, earlier)
        whole = requirements.judge(
            KeyedCurves.of_all_rows(rows, rows.curve()),
            None if earlier is None else Baselines.of_all_rows(earlier),
            parts=1 if groups is None else 1 + len(groups.curves),
        )
        result = whole.row(0)
        if groups is not None:
            # A group that is undecided does not count, unless all of them are.
            decided = groups.status[groups.status != UNDECIDED]
            worst = np.append(decided if len(decided) else groups.status, whole.status).min()
            result = replace(
                result, status=STATUSES[worst], groups=Groups(groups), grouping=rows.grouping
            )
        warn_about(
            result.measured.curve, rows.rows, None if groups is None else groups.curves.table
        )
        return question.answered(result, rows.origin, counts)


def _judge_groups(
    requirements: Requirements, pr: Accumulator, earlier: Accumulator | None
) -> Judgements:
    if not isinstance(pr, GroupedPR):
        raise InputError(f"{shown(pr)} has no groups to judge.")
    curves = pr.keyed_curves()
    baselines = None
    if earlier is not None:
        baselines = Baselines.of_groups(earlier, curves, pr.grouping)
        if (baselines.places < 0).any():
            new = [curves.keys[index] for index in curves.order if baselines.places[index] < 0]
            warn(f"The baseline lacks these groups, so their drop is unknown: {listed(new)}.")
    return requirements.judge(curves, baselines, parts=1 + len(curves))

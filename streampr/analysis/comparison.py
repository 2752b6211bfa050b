"""`compare`: several models on the same rows, by their AP and by what each achieves for one goal.

The first model is the *incumbent*, and each other model is a *challenger*. This file checks the
arguments, and `models.py` finds the models' scores. One of three files then reads the log:
`class_comparison.py` for several classes, `ranking_comparison.py` for rows that are ranked within
queries, and otherwise `curve_comparison.py`. The result is in `differences.py`.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

import numpy as np

from streampr.accumulators.buffered import Buffered
from streampr.analysis.class_comparison import compare_classes
from streampr.analysis.curve_comparison import compare_curves
from streampr.analysis.differences import ComparedLog, Comparison, Comparisons
from streampr.analysis.doubts import warn_about_curve, warn_about_means
from streampr.analysis.groups import GroupResults
from streampr.analysis.models import find_models
from streampr.analysis.outputs import check_outputs
from streampr.analysis.policy import Policy
from streampr.analysis.question import Refused, UnusableOption, WithoutEffect, asking
from streampr.analysis.ranking_comparison import compare_rankings
from streampr.curves.choice import ROUNDING, Goal
from streampr.curves.intervals import z_score
from streampr.engine.scan import scanning
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping
from streampr.notes import caution
from streampr.options import ColumnName, QuestionOptions, with_options


@with_options(QuestionOptions)
def compare(
    source: object,
    *,
    scores: Sequence[ColumnName] = (),
    against: object = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_flagged: float | str | None = None,
    max_fpr: float | None = None,
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    beta: float | None = None,
    confidence: float = 0.95,
    template: Buffered | None = None,
    **options: Unpack[QuestionOptions],
) -> Comparison:
    """Compare models on the same rows, by their AP or by what they catch at a threshold.

    With a goal, as for `choose_threshold`, each model gets its own threshold, and the verdict is on
    what they achieve there. A row that lacks any score is an error, or is skipped for all models.
    The log is read twice: for the curves, and then for the intervals of their differences.

    For several classes, `class_scores` has an item for each model, as in
    `[{"cat": "old_cat", "dog": "old_dog"}, {"cat": "new_cat", "dog": "new_dog"}]`, and the verdict
    is on macro AP. With `query`, it is on the mean AP, paired by query.

    Args:
        source: A `Log`, or anything that one is made of.
        scores: The columns of two or more models' scores, the incumbent's first.
        against: Another model's log, or a list of such logs, whose rows are paired by `id`.
        min_precision: Compare what the models catch at this precision.
        min_recall: Compare their precision at this recall.
        max_flagged: Compare what they catch within this budget, such as 500, 500/1d or 5%.
        max_fpr: Compare what they catch at this false-positive rate.
        fp_cost: Compare their least total costs, with this cost for a false alarm.
        fn_cost: The cost of a miss or, with amounts, of each unit of amount that is missed.
        beta: Compare their best F-beta.
        confidence: The level of the intervals (default 0.95).
        template: An empty accumulator to copy for each model; by default an `ExactPR`.
        **options: Any option of `Log`.

    >>> log = {"y": [1, 0] * 50, "old": [0.5, 0.5] * 50, "new": [0.7, 0.2] * 50}
    >>> result = compare(log, scores=["old", "new"])
    >>> result.difference, result.better
    (0.5, 'new')
    """
    z_score(confidence)  # This refuses a bad level before any log is read.
    policy = Policy.of(
        min_precision=min_precision,
        min_recall=min_recall,
        max_flagged=max_flagged,
        max_fpr=max_fpr,
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        beta=beta,
    )
    has_goal = policy.goal != Goal()
    other_logs = _as_list_of_logs(against)
    unusable = _unusable_options(has_goal=has_goal, has_other_logs=bool(other_logs))

    with asking(source, options, unusable, settles_columns=False) as question, ExitStack() as stack:
        models = find_models(question.query, scores, other_logs, template, stack)
        check_outputs(question.outputs, models.other_files)
        query = models.query
        empty = query.template(given=template)
        is_ranked = query.log.groups.query is not None
        compares_means = is_ranked or models.classes is not None
        if has_goal and compares_means:
            raise InputError(
                "Rankings, and models of several classes, are compared by their mean AP.",
                "Leave out the goal, or name one class with `pos_label=`.",
            )

        query_with_periods, budget = policy.to_read(query)
        scan = stack.enter_context(scanning(query_with_periods, needs_several_passes=True))
        if models.classes is not None:
            compared = compare_classes(scan, models, confidence)
        elif is_ranked:
            compared = compare_rankings(scan, models, empty, confidence)
        else:
            compared = compare_curves(
                scan=scan,
                models=models,
                template=empty,
                policy=policy if has_goal else None,
                budget=replace(budget, limit=query.memory_limit),
                confidence=confidence,
            )
        result = _result_of(compared, query.grouping)

        for model in result.models.values():
            warn_about_means(model)
            if not is_ranked:
                warn_about_curve(model.curve, compared.pr.rows)
        if compared.groups is not None and not compares_means and not has_goal:
            _warn_if_groups_contradict(result, compared.groups)
        return question.answered(result, compared.pr.origin, scan.counts)


def _as_list_of_logs(against: object) -> list[object]:
    """Return the argument `against`, which is None, one log or several logs, as a list."""
    if against is None:
        return []
    if isinstance(against, list | tuple):
        return list(against)
    return [against]


def _unusable_options(*, has_goal: bool, has_other_logs: bool) -> list[UnusableOption]:
    """Return the options of a log that this comparison has no use for."""
    unusable: list[UnusableOption] = [
        WithoutEffect("append", "A comparison adds no rows to a state")
    ]
    if not has_goal:
        unusable.append(WithoutEffect("amounts", "Without a goal, a comparison is of AP"))
    if has_other_logs:
        unusable.append(Refused("client", "The logs of several models are paired on this machine"))
    return unusable


def _result_of(compared: ComparedLog, grouping: Grouping | None) -> Comparison:
    """Return the comparison on all rows, with its challengers' bands and with any groups."""
    result = compared.all_rows.row(0)
    if compared.bands is not None:
        pairs = zip(result.comparisons, compared.bands, strict=True)
        challengers = tuple(replace(challenger, band=band) for challenger, band in pairs)
        result = replace(result, comparisons=challengers)
    if compared.groups is not None:
        result = replace(
            result,
            groups=GroupResults(compared.groups),
            grouping=grouping.without_queries if grouping else None,
        )
    return result


def _warn_if_groups_contradict(result: Comparison, groups: Comparisons) -> None:
    """Warn if a model wins only by how its scores compare between groups, and not within them.

    That is so if its mean AP over the groups beats that of no other model.
    """
    if result.better is None or len(groups.curves) < 2:
        return
    ap = np.array([model.average_precision for model in groups.models])  # Axes: (model, group).
    all_models_have_ap = ~np.isnan(ap).any(axis=0)
    if not all_models_have_ap.any():
        return
    mean_ap = ap[:, all_models_have_ap].mean(axis=1)
    winner = result.scores.index(result.better)
    lowest_of_the_others = np.delete(mean_ap, winner).min()
    if mean_ap[winner] <= lowest_of_the_others + ROUNDING:
        caution(
            f"{result.better} is better on all rows pooled, and no better within the groups on "
            "average. If rows are ranked within those groups, name them with `query=`."
        )

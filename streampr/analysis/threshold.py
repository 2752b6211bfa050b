"""Choosing a threshold for a goal, for all rows and for each group."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.classes import MulticlassPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.choice import Choices, ClassChoices, ThresholdChoice
from streampr.analysis.deciding import require_lasting_groups
from streampr.analysis.doubts import warn_about
from streampr.analysis.groups import GroupResults
from streampr.analysis.macro import ClassCurves
from streampr.analysis.parts import Parted
from streampr.analysis.policy import Policy
from streampr.analysis.prevalence import Shift, as_prevalence
from streampr.analysis.queries import queries_of
from streampr.analysis.question import Question, Refused, asking
from streampr.analysis.shared_budget import HeldOut, require_shareable, shared
from streampr.engine.accumulate import accumulate
from streampr.engine.scan import ScanCounts, scanning
from streampr.engine.shapes import shape_of
from streampr.engine.states import has_states, rows_of
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import USUAL_CONFIDENCE
from streampr.notes import caution
from streampr.options import Destination, QuestionOptions, with_options

_CANNOT_USE = (Refused("query", "A threshold is for rows that are not ranked within queries"),)


@with_options(QuestionOptions)
def choose_threshold(
    source: object,
    *,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_flagged: float | str | None = None,
    max_fpr: float | None = None,
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    beta: float | None = None,
    auto_precision: float | None = None,
    share_budget: bool = False,
    prevalence: float | None = None,
    confidence: float | None = None,
    save: Destination | None = None,
    **options: Unpack[QuestionOptions],
) -> ThresholdChoice:
    """Choose a threshold: the one with the best F1, unless another goal is given.

    The four limits combine with each other, and with the costs or `beta`. With `by` or `every`,
    each group gets a threshold too. With several classes, each class gets its own, under `classes`.

    Args:
        source: Logs, state files or accumulators, as for `evaluate`.
        min_precision: Find the most recall at this precision or more.
        min_recall: Find the most precision at this recall or more.
        max_flagged: Flag no more rows than this: 500 in all, 500/1d on an average day, or 5%.
        max_fpr: Find the most recall that flags no more than this share of the negatives.
        fp_cost: Find the least total cost, with this cost for a false alarm.
        fn_cost: The cost of a miss or, with amounts, of each unit of amount that is missed.
        beta: Find the best F-beta.
        auto_precision: Also find an upper threshold that is shown to have this precision, above
            which rows are acted on unseen. The budget is then for the rows between the two.
        share_budget: Give the groups one budget, and the thresholds that catch the most within it.
        prevalence: Choose for a future in which this share of the rows is positive.
        confidence: Hold a minimum at the lower end of its interval at this level. With
            `auto_precision` or down-sampled negatives, the default is 0.95.
        save: Write the decision to this .json file, for a service to apply and for `check`.
        **options: Any option of `Log`.

    >>> log = {"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}
    >>> choice = choose_threshold(log, fp_cost=5, fn_cost=1)
    >>> choice.threshold, choice.cost, choice.cost_without_flags
    (0.9, 1.0, 2.0)
    """
    policy = Policy.of(
        min_precision=min_precision,
        min_recall=min_recall,
        max_flagged=max_flagged,
        max_fpr=max_fpr,
        fp_cost=fp_cost,
        fn_cost=fn_cost,
        beta=beta,
        auto_precision=auto_precision,
        confidence=confidence,
    )
    prevalence = as_prevalence(prevalence)
    level = (policy.auto or policy.goal).confidence or USUAL_CONFIDENCE
    with asking(source, options, _CANNOT_USE, decision=save) as question, ExitStack() as stack:
        query = question.query
        if save is not None:
            require_lasting_groups(query.grouping)
        with_periods, budget = policy.to_read(query, is_shared=share_budget)
        held_out = None
        if share_budget:
            require_shareable(policy, query)
        if share_budget and not has_states(query):  # A second pass is to test the gain.
            scan = stack.enter_context(scanning(with_periods, again=True))
            empty, reader, _ = shape_of(scan, None, query.template())
            pr, _ = accumulate(scan, reader, empty, replace(budget, limit=query.bytes))
            counts = scan.counts
            held_out = HeldOut(scan, query, reader.columns)
        else:
            pr, counts = rows_of(with_periods, budget)
        if queries_of(pr) is not None:
            cause = "The state holds rankings, and a threshold is for rows that are not ranked."
            raise InputError(cause, "Give the logs that it was made from.")
        if pr.classes and (share_budget or prevalence):
            cause = "Each class has a budget and a prevalence of its own."
            remedy = "Leave out `share_budget=True` and `prevalence=`, or give `pos_label=`."
            raise InputError(cause, remedy)

        parted = Parted(pr, query.grouping, has_periods=policy.period is not None)
        if pr.classes:
            return _answered(question, _for_each_class(parted, pr, policy, level), pr, counts)
        observed = (
            parted.whole._curve_of_all_rows() if policy.counts_all_rows else parted.whole.curve()
        )
        shift = Shift.to(prevalence, observed)
        whole = parted.with_periods(KeyedCurves.of_all_rows(pr, observed)).shifted(shift)
        result = Choices.made(whole, policy, level, with_limits=True).row(0)
        result = replace(result, observed_prevalence=prevalence and observed.prevalence)

        choices = None
        if parted.groups is not None:
            curves = parted.groups._keyed_curves(of_all_rows=policy.counts_all_rows)
            groups = parted.with_periods(curves).shifted(shift)
            if share_budget:
                choices, together = shared(whole, groups, policy, level, held_out, shift)
            else:
                choices = Choices.made(groups, policy, level, with_limits=True)
                together = choices.together()
            result = replace(
                result,
                groups=GroupResults(choices),
                grouping=parted.groups._grouping,
                together=together if len(curves) and max_flagged is not None else None,
            )
        if result.point is None and not (choices and choices.chosen.has_point.any()):
            raise InputError(str(result.reason))
        warn_about(result.curve, result.rows, None if choices is None else choices.table)
        return _answered(question, result, pr, counts)


def _answered(
    question: Question, result: ThresholdChoice, pr: Accumulator, counts: ScanCounts
) -> ThresholdChoice:
    """Return the finished result, having saved its decision if that was asked for."""
    labels = question.query.rule_over(pr._rule)
    if isinstance(pr._group_template, MulticlassPR):
        labels = replace(labels, pos_label=None)  # Each class is positive in turn.
    save = question.outputs["decision"]
    if save is not None:
        _warn_of_lacking_thresholds(result)
    result = question.answered(replace(result, labels=labels), pr.origin, counts)
    if save is not None:
        result.to_decision().save(save)
    return result


def _warn_of_lacking_thresholds(result: ThresholdChoice) -> None:
    def lacking(choices: Choices) -> int:
        judged = choices.classes.answers if isinstance(choices, ClassChoices) else choices
        return int(np.count_nonzero(~judged.chosen.has_point))

    kind = "groups" if result.classes is None else "classes in groups"
    if result.group_columns is not None and (count := lacking(result.group_columns)):
        caution(
            f"No threshold meets the goal for {count:,} of the {kind}, so the decision flags none "
            "of their rows."
        )
    if count := lacking(result.own_row[0]):
        rows = "any row of a new group" if result.classes is None else f"{count:,} of the classes"
        caution(f"No common threshold meets the goal, so the decision does not flag {rows}.")


def _for_each_class(
    parted: Parted, pr: Accumulator, policy: Policy, confidence: float
) -> ThresholdChoice:
    with_unlabelled = policy.counts_all_rows
    pooled = KeyedCurves.of_all_rows(pr, parted.whole.curve())
    classes = ClassCurves.of_all_rows(parted.whole, with_unlabelled=with_unlabelled)
    choices = [ClassChoices.of_classes(parted, pooled, classes, policy, confidence)]
    result = choices[0].row(0)
    if parted.groups is not None:
        pooled = parted.groups._keyed_curves()
        classes = ClassCurves.of_groups(parted.groups, with_unlabelled=with_unlabelled)
        choices.append(ClassChoices.of_classes(parted, pooled, classes, policy, confidence))
        result = replace(result, groups=GroupResults(choices[1]), grouping=parted.groups._grouping)
    if not any(part.classes.answers.chosen.has_point.any() for part in choices):
        label, choice = next(iter(choices[0].classes.rows(0).items()))
        raise InputError(f"No class can meet the goal. For {shown(label)}: {choice.reason}")
    warn_about(result.curve, result.rows, choices[-1].classes.answers.table)
    return result

"""`choose_threshold`: choosing a threshold for a goal, for all rows and for each group or class.

This module reads the log, and puts the result together. `policy.py` chooses the thresholds,
`shared_budget.py` does so for groups that share a budget, and `choice.py` holds their figures.
"""

from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.classes import MulticlassPR
from streampr.accumulators.keyed_curves import KeyedCurves
from streampr.analysis.choice import Choices, ClassChoices, ThresholdChoice
from streampr.analysis.deciding import require_lasting_groups
from streampr.analysis.doubts import warn_about_curve
from streampr.analysis.groups import GroupResults
from streampr.analysis.macro import ClassCurves
from streampr.analysis.parts import Parted
from streampr.analysis.policy import Policy
from streampr.analysis.prevalence import Shift, as_prevalence
from streampr.analysis.queries import as_rankings
from streampr.analysis.question import Question, Refused, asking
from streampr.analysis.shared_budget import (
    FoldPass,
    choose_within_shared_budget,
    require_shareable,
)
from streampr.engine.accumulate import accumulate
from streampr.engine.query import Query
from streampr.engine.scan import ScanCounts, scanning
from streampr.engine.shapes import shape_of
from streampr.engine.states import accumulate_sources, has_states
from streampr.inputs.errors import InputError, shown
from streampr.inputs.numbers import USUAL_CONFIDENCE
from streampr.notes import caution
from streampr.options import Destination, QuestionOptions, with_options

_CANNOT_USE = (Refused("query", "A threshold is for rows that are not ranked within queries"),)
"""The options of a log that `choose_threshold` refuses."""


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
    # With an upper threshold, only its goal is sure to hold the user's confidence.
    level = (policy.auto or policy.goal).confidence or USUAL_CONFIDENCE
    with asking(source, options, _CANNOT_USE, decision=save) as question, ExitStack() as stack:
        query = question.query
        if save is not None:
            require_lasting_groups(query.grouping)
        rows = _read_rows(query, policy, stack, share_budget=share_budget)
        pr = rows.pr
        if as_rankings(pr) is not None:
            cause = "The state holds rankings, and a threshold is for rows that are not ranked."
            raise InputError(cause, "Give the logs that it was made from.")
        if pr.classes and (share_budget or prevalence):
            cause = "Each class has a budget and a prevalence of its own."
            remedy = "Leave out `share_budget=True` and `prevalence=`, or give `pos_label=`."
            raise InputError(cause, remedy)

        parted = Parted(pr, query.grouping, has_periods=policy.period is not None)
        if pr.classes:
            result = _choose_for_each_class(parted, pr, policy, level)
        else:
            result = _choose_for_two_classes(
                parted, rows, policy, level, prevalence=prevalence, share_budget=share_budget
            )
        return _finish(question, result, pr, rows.counts)


class _CountedSource(NamedTuple):
    """What reading the source has given."""

    pr: Accumulator
    """The rows. With a budget for each period, they are grouped by those periods too."""
    counts: ScanCounts
    second_pass: FoldPass | None
    """How to read the log again, to test a shared budget's gain. None if that is not to be done."""


def _read_rows(
    query: Query, policy: Policy, stack: ExitStack, *, share_budget: bool
) -> _CountedSource:
    """Count the rows that a policy needs. A log to be read again stays open as long as `stack`."""
    query_with_periods, memory_budget = policy.to_read(query, is_shared=share_budget)
    if share_budget:
        require_shareable(policy, query)
    if not share_budget or has_states(query):  # A saved state cannot give its rows again.
        pr, counts = accumulate_sources(query_with_periods, memory_budget)
        return _CountedSource(pr=pr, counts=counts, second_pass=None)

    scan = stack.enter_context(scanning(query_with_periods, needs_several_passes=True))
    shape = shape_of(scan, None, query.template())
    pr, _ = accumulate(
        scan, shape.reader, shape.empty, replace(memory_budget, limit=query.memory_limit)
    )
    second_pass = FoldPass(scan=scan, query=query, columns=shape.reader.columns)
    return _CountedSource(pr=pr, counts=scan.counts, second_pass=second_pass)


def _choose_for_two_classes(
    parted: Parted,
    rows: _CountedSource,
    policy: Policy,
    confidence: float,
    *,
    prevalence: float | None,
    share_budget: bool,
) -> ThresholdChoice:
    """Choose a threshold for all rows and for each group, in a log with one score for each row.

    Raise if neither all rows nor any group can meet the goal.
    """
    if policy.counts_all_rows:
        observed_curve = parted.whole._curve_of_all_rows()
    else:
        observed_curve = parted.whole.curve()
    shift = Shift.to(prevalence, observed_curve)
    whole = parted.with_periods(KeyedCurves.of_all_rows(rows.pr, observed_curve)).shifted(shift)
    result = Choices.for_policy(whole, policy, confidence, with_limits=True).row(0)
    if prevalence is not None:
        result = replace(result, observed_prevalence=observed_curve.prevalence)

    group_choices = None
    if parted.groups is not None:
        group_curves = parted.groups._keyed_curves(of_all_rows=policy.counts_all_rows)
        groups = parted.with_periods(group_curves).shifted(shift)
        if share_budget:
            group_choices, totals = choose_within_shared_budget(
                whole, groups, policy, confidence, rows.second_pass, shift
            )
        else:
            group_choices = Choices.for_policy(groups, policy, confidence, with_limits=True)
            totals = group_choices.together()
        shows_totals = len(group_curves) > 0 and policy.goal.max_flagged is not None
        result = replace(
            result,
            groups=GroupResults(group_choices),
            grouping=parted.groups._grouping,
            together=totals if shows_totals else None,
        )

    any_group_has_point = group_choices is not None and group_choices.chosen.has_point.any()
    if result.point is None and not any_group_has_point:
        raise InputError(str(result.reason))
    warn_about_curve(
        result.curve, result.rows, None if group_choices is None else group_choices.table
    )
    return result


def _choose_for_each_class(
    parted: Parted, pr: Accumulator, policy: Policy, confidence: float
) -> ThresholdChoice:
    """Choose a threshold for each of several classes, in all rows and in each group.

    Raise if no class can meet the goal anywhere.
    """
    with_unlabelled = policy.counts_all_rows
    pooled = KeyedCurves.of_all_rows(pr, parted.whole.curve())
    classes = ClassCurves.from_all_rows(parted.whole, with_unlabelled=with_unlabelled)
    whole = ClassChoices.for_classes(parted, pooled, classes, policy, confidence)
    result = whole.row(0)
    has_any_point = whole.classes.answers.chosen.has_point.any()
    finest_curves = whole.classes.answers.table

    if parted.groups is not None:
        pooled = parted.groups._keyed_curves()
        classes = ClassCurves.from_groups(parted.groups, with_unlabelled=with_unlabelled)
        groups = ClassChoices.for_classes(parted, pooled, classes, policy, confidence)
        result = replace(result, groups=GroupResults(groups), grouping=parted.groups._grouping)
        has_any_point = has_any_point or groups.classes.answers.chosen.has_point.any()
        finest_curves = groups.classes.answers.table

    if not has_any_point:
        first_label = whole.classes.labels[0]
        reason = whole.classes.results_in(0)[first_label].reason
        raise InputError(f"No class can meet the goal. For {shown(first_label)}: {reason}")
    warn_about_curve(result.curve, result.rows, finest_curves)
    return result


def _finish(
    question: Question, result: ThresholdChoice, pr: Accumulator, counts: ScanCounts
) -> ThresholdChoice:
    """Add the label rule, origin and notes to a result, and write the files that were asked for."""
    labels = question.query.override_rule(pr._rule)
    if isinstance(pr._group_template, MulticlassPR):
        labels = replace(labels, pos_label=None)  # Each class is positive in turn.
    decision_path = question.outputs["decision"]
    if decision_path is not None:
        _warn_of_missing_thresholds(result)  # First, so that the result has these warnings too.
    result = question.answered(replace(result, labels=labels), pr.origin, counts)
    if decision_path is not None:
        result.to_decision().save(decision_path)
    return result


def _warn_of_missing_thresholds(result: ThresholdChoice) -> None:
    """Warn of the rows that a saved decision will never flag, as no threshold meets their goal."""
    has_classes = result.classes is not None
    if result.group_columns is not None:
        missing = _count_missing_thresholds(result.group_columns)
        if missing:
            kind = "classes in groups" if has_classes else "groups"
            caution(
                f"No threshold meets the goal for {missing:,} of the {kind}, so the decision flags "
                "none of their rows."
            )

    whole, _ = result.answers_and_index
    missing = _count_missing_thresholds(whole)
    if missing:
        rows = f"{missing:,} of the classes" if has_classes else "any row of a new group"
        caution(f"No common threshold meets the goal, so the decision does not flag {rows}.")


def _count_missing_thresholds(choices: Choices) -> int:
    """Return how many curves got no threshold. With several classes, their curves are counted."""
    if isinstance(choices, ClassChoices):
        choices = choices.classes.answers
    return int(np.count_nonzero(~choices.chosen.has_point))
